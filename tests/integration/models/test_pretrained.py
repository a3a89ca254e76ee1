"""Our network as a T5 and as a Marian model, and students that start from one."""

import itertools
from argparse import Namespace
from types import SimpleNamespace

import pytest
import torch
from commands import OPTIMISER, lines_of, natlev, prepare, run, write
from hub import PROMPT

from benchmarks import t5_baseline
from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.backends.torch_teacher import TorchTeacher
from fairseq_natlev.convert.pretrained import Pretrained, load_pretrained
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks.checkpoints import load_model

SOURCE = "the old dog sees the mice ."
TARGET = "der alte hund sieht die maus ."


@pytest.fixture(scope="module", params=["T5", "gated T5", "Marian"])
def original(request, hub_model):
    return hub_model(request.param)


@pytest.fixture(scope="module")
def folder(original, built, corpus):
    def make(path):
        for name in ("train.en", "train.de", "valid.en", "valid.de"):
            write(path / name, lines_of(corpus / name)[: 60 if "train" in name else 3])
        prepare(path, path / "data", "--vocabulary-from", original)
        natlev("align", path / "data")

    return DataFolder(built(f"data of {original.name}", make) / "data")


def theirs(original, prompt):
    """The encoder's states for SOURCE, and the log-probabilities of TARGET's tokens."""
    tokenizer = load_pretrained("AutoTokenizer", original)
    inputs = tokenizer(f"{prompt} {SOURCE}".strip(), text_target=TARGET, return_tensors="pt")
    output = load_pretrained("AutoModelForSeq2SeqLM", original)(**inputs)
    return (
        output.encoder_last_hidden_state[0],
        output.logits[0],
        inputs["labels"][0],
    )


@torch.no_grad()
def test_the_imported_teacher_has_the_originals_states_and_scores(original, folder):
    prompt = PROMPT if "T5" in original.name else ""
    prompt_ids = " ".join(map(str, folder.as_ids(prompt, 0)))
    scorer = TorchTeacher(Pretrained(original).network(folder, prompt_ids))
    states, logits, labels = theirs(original, prompt)
    source = folder.as_ids(SOURCE, 0)
    target = folder.as_ids(TARGET)
    assert torch.allclose(scorer.network.encode([source]).states, states, atol=1e-4)
    # Ours has no class for padding, nor for the rows that fill up T5's table.
    ids = Pretrained(original).ids()
    logits[
        :, [n for n in range(logits.shape[1]) if n not in ids.values() or n == ids["<pad>"]]
    ] = -1e9
    expected = logits.log_softmax(-1).gather(1, labels[:, None]).flatten().tolist()
    assert scorer.read([source]).token_scores([0], [target])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("original", ["T5"], indirect=True)
def test_the_pruned_rival_trains_and_is_the_same_network_as_a_t5(original, folder, monkeypatch):
    prompt_ids = " ".join(map(str, folder.as_ids(PROMPT, 0)))
    teacher = Pretrained(original).network(folder, prompt_ids)
    pairs = [folder.as_ids(SOURCE, 0)], [folder.as_ids(TARGET)]
    rival = t5_baseline.pruned(teacher, folder, pairs, layers=1, width=12)

    def states():
        return rival.read_targets(pairs[1], rival.encode(pairs[0]).source_cache).detach()

    before = states()
    settings = Namespace(tokens_per_update=99, minutes=1, lr=0.1)
    clock = SimpleNamespace(process_time=itertools.count(step=20).__next__)
    monkeypatch.setattr(t5_baseline, "time", clock)
    assert t5_baseline.train(rival, teacher, pairs, settings) == 2
    inputs = load_pretrained("AutoTokenizer", original)(
        SOURCE, text_target=TARGET, return_tensors="pt"
    )
    output = t5_baseline.as_t5(rival, original).eval()(**inputs, output_hidden_states=True)
    assert torch.allclose(output.decoder_hidden_states[-1][0], states(), atol=1e-4)
    assert not torch.allclose(before, states(), atol=1e-4)


def test_another_vocabulary_is_refused(original, data):
    with pytest.raises(NatlevError, match="--vocabulary-from"):
        Pretrained(original).network(DataFolder(data))


def test_a_student_takes_its_sizes_and_weights_and_runs_on_each_back_end(
    original, folder, kind, tmp_path
):
    name = f"natlev_{kind}"
    prompt = PROMPT if "T5" in original.name else ""
    flags = ["--user-dir", "fairseq_natlev", "--task", name, "--arch", name, "--criterion", name]
    flags += [
        "--teacher",
        original,
        "--teacher-init",
        "all",
        "--freeze-encoder",
        "--freeze-embeddings",
    ]
    flags += ["--prompt", prompt] if prompt else []
    flags += ["--spare-slots", 1] if kind == "fertility" else []
    run(
        "fairseq-train",
        folder.path,
        *flags,
        *OPTIMISER,
        "--optimizer",
        "relative_adam",
        "--max-update",
        3,
        "--save-dir",
        tmp_path,
    )
    path = tmp_path / "checkpoint_last.pt"
    with torch.no_grad():
        found = load_model([path], folder).encode([folder.as_ids(SOURCE, 0)]).states
        assert torch.allclose(found, theirs(original, prompt)[0], atol=1e-4)
    natlev("export", folder.path, "--path", path, "--no-tune", "--destdir", tmp_path / "model")
    on_torch, on_onnx = (
        Translator.load(tmp_path / "model", backend=backend, max_len_b=20).translate_detailed(
            [SOURCE]
        )[0]
        for backend in ("torch", "onnx")
    )
    assert on_onnx.text == on_torch.text
    assert on_onnx.score == pytest.approx(on_torch.score, abs=1e-3)
