"""What would fail or crawl on a GPU, as far as a CPU can show it."""

import copy
import re
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from commands import ROOT
from fairseq import iterative_refinement_generator
from fairseq.data import Dictionary
from fairseq.optim.adam import Adam
from fairseq.trainer import Trainer

from benchmarks import gpu_check
from fairseq_natlev.criterions import FertilityFinetuneCriterion, LevenshteinCriterion
from fairseq_natlev.distillation.distill import DistillSettings
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.edits import oracle
from fairseq_natlev.modules import (
    Embedder,
    Encoder,
    Layout,
    StackShape,
    TableProjection,
    make_table,
)
from fairseq_natlev.recipes.data_stages import on_a_shared_gpu
from fairseq_natlev.recipes.training import batching
from fairseq_natlev.tasks import optimizers


def test_attention_never_tries_cudnn(monkeypatch):
    attend = F.scaled_dot_product_attention
    enabled = []
    monkeypatch.setattr(
        F,
        "scaled_dot_product_attention",
        lambda *a: enabled.append(torch.backends.cuda.cudnn_sdp_enabled()) or attend(*a),
    )
    encoder = Encoder(StackShape(8, 8, 2, 1, True), Embedder(make_table(9, 8), 9, False, 0))
    with torch.inference_mode():
        encoder(torch.tensor([4, 5]), Layout([2], torch.device("cpu")))
    assert enabled == [False]


def test_the_output_product_keeps_the_dictionarys_size(monkeypatch):
    linear = F.linear
    rows = []
    monkeypatch.setattr(
        F, "linear", lambda x, weight, *_: rows.append(len(weight)) or linear(x, weight)
    )
    logits = TableProjection(slice(3, 16))(*(torch.empty(n, 4, device="meta") for n in (5, 17)))
    assert (rows, logits.shape) == ([16], (5, 13))


def test_running_out_of_memory_is_not_remembered(monkeypatch):
    device = torch.device("cpu")
    pairs = oracle._self_check_pairs
    oracle.cuda_fault.cache_clear()

    def full():
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(oracle, "_self_check_pairs", full)
    with pytest.raises(torch.OutOfMemoryError):
        oracle.cuda_fault(device)
    monkeypatch.setattr(oracle, "_self_check_pairs", pairs)
    assert oracle.cuda_fault(device) is None


@pytest.mark.parametrize("criterion", [LevenshteinCriterion, FertilityFinetuneCriterion])
def test_a_worker_that_lost_its_batch_sends_a_whole_log(criterion, monkeypatch):
    monkeypatch.setattr("fairseq.distributed.utils.all_reduce_dict", lambda data, **_: data)
    trainer = SimpleNamespace(
        get_criterion=lambda: criterion, device="cpu", data_parallel_process_group=None
    )
    assert list(Trainer._fast_stat_sync_sum(trainer, [], 1)[0][0]) == list(criterion.empty_log())


def test_stocks_generator_numbers_its_sentences_on_their_device():
    class Reached(Exception):
        pass

    class Model:
        def eval(self):
            raise Reached(iterative_refinement_generator.torch.arange(2).device.type)

    generator = iterative_refinement_generator.IterativeRefinementGenerator(Dictionary())
    with pytest.raises(Reached, match="meta"):
        generator.generate([Model()], {"net_input": {"src_tokens": torch.ones(2, device="meta")}})


def test_exit_does_not_wait_for_a_loader():
    calls = []
    worker = SimpleNamespace(
        join=lambda timeout: calls.append("join"),
        is_alive=lambda: True,
        terminate=lambda: calls.append("terminate"),
    )
    torch.utils.data.dataloader._MultiProcessingDataLoaderIter._clean_up_worker(worker)
    assert calls == ["terminate"]


def test_distillation_fits_itself_to_the_device(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16 << 30)
    )
    options = TeacherOptions()
    devices = map(torch.device, ("cpu", "cuda"))
    fitted = [(options.precision_on(device), options.batch_tokens(device)) for device in devices]
    assert fitted == [("float32", 2000), ("float16", 8000)]
    assert options.precision_on(torch.device("cuda"), is_t5=True) == "float32"
    shared = on_a_shared_gpu(DistillSettings(ROOT, ROOT, options), shards=4)
    assert shared.options.batch_tokens(torch.device("cuda")) == 2000


@pytest.mark.parametrize("gpus", range(1, 18))
def test_any_number_of_gpus_reaches_the_batch_size(gpus):
    max_tokens, batches = batching(65_536, 8192, gpus)
    assert max_tokens <= 8192
    assert 65_536 <= max_tokens * batches * gpus < 65_536 + batches * gpus


def test_batched_updates_are_fairseqs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((3, 4), (5,))]
    theirs = copy.deepcopy(ours)
    batched, looped = (Adam(side, lr=0.1, eps=0.01, weight_decay=0.1) for side in (ours, theirs))
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        optimizers.batched_adam_step(batched)
        looped.step()
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(ours, theirs, strict=True))

    whole = torch.nn.Parameter(torch.arange(17.0))
    whole.grad = torch.zeros(17)
    flat = SimpleNamespace(fp16_params=ours, fp32_params={0: whole})
    optimizers.batched_gather(flat)
    optimizers.batched_scatter(flat)
    assert torch.equal(whole.grad[12:], ours[1].grad)
    assert ours[1].tolist() == [12, 13, 14, 15, 16]


def test_the_check_reports_every_outcome(tmp_path, monkeypatch):
    checks = gpu_check.Checks(tmp_path, torch.device("cpu"))
    assert gpu_check.run_checks({"oracle": checks.oracle})[1]
    answers = iter([oracle.oracle_actions, lambda a, b: oracle.oracle_actions(a, a)])
    monkeypatch.setattr(gpu_check, "oracle_actions", lambda *pair: next(answers)(*pair))
    losses = iter([1.0, 1.0, 1.3])
    monkeypatch.setattr(checks, "_train", lambda *_: (next(losses), "Loaded checkpoint"))

    def one_gpu():
        raise gpu_check.Skipped("one GPU")

    chosen = {
        "oracle": checks.oracle,
        "training": lambda: checks.training("fertility"),
        "workers": one_gpu,
    }
    report, passed = gpu_check.run_checks(chosen)
    assert not passed
    assert re.findall(r"### \w+: (\w+)", report) == ["FAILED", "FAILED", "skipped"]
    assert "labels differ on random" in report
    assert "valid losses differ" in report
