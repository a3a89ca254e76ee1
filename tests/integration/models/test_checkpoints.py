import json
import os
import shutil

import numpy as np
import pytest
import torch
from commands import (
    SMALL,
    assert_fairseq_refused,
    assert_refused,
    generate,
    lines_of,
    natlev,
    run,
    train,
    write,
)
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_natlev import Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.modules.network import pack
from fairseq_natlev.tasks import checkpoints
from fairseq_natlev.tasks.scorer import TransformerScorer


def test_the_stock_checkpoint_gives_the_stock_output(real_data, tmp_path):
    stock = real_data / "stock"
    text = real_data / "multi30k/tok/test"
    subwords = ("--srcdict", stock / "dict.txt", "--bpe-codes", stock / "codes")
    natlev(
        "prepare",
        "-s",
        "en",
        "-t",
        "de",
        "--testpref",
        text,
        *subwords,
        "--destdir",
        tmp_path / "data",
    )
    natlev(
        "export",
        tmp_path / "data",
        "--path",
        stock / "levenshtein.pt",
        "--destdir",
        tmp_path / "model",
    )
    ours = natlev("translate", tmp_path / "model", "--input", f"{text}.en").lines
    theirs = lines_of(stock / "output/levenshtein.test.de")
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 990


def save_untrained(data, path, *flags):
    """A stock model as fairseq-train would build it. Stock LevT cannot train without libnat."""
    args = options.parse_args_and_arch(options.get_training_parser(), [str(data), *SMALL, *flags])
    cfg = convert_namespace_to_omegaconf(args)
    model = tasks.setup_task(cfg.task).build_model(cfg.model).eval()
    state = {"cfg": {"model": cfg.model, "task": dict(cfg.task)}, "model": model.state_dict()}
    torch.save(state | {"optimizer_history": [{"best_loss": 0}], "extra_state": {}}, path)
    return model


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--share-all-embeddings --encoder-learned-pos --decoder-learned-pos --activation-fn gelu",
        "--no-share-discriminator --no-share-maskpredictor --early-exit 1,2,2",
        "--no-share-discriminator --share-discriminator-maskpredictor --early-exit 1,2,6",
    ],
)
@torch.no_grad()
def test_stock_variants_convert_exactly(data, tmp_path, flags):
    kind = ("--task", "translation_lev", "--arch", "levenshtein_transformer")
    stock = save_untrained(data, tmp_path / "stock.pt", *kind, *flags.split())
    ours = checkpoints.load_model([tmp_path / "stock.pt"], DataFolder(data))
    encoded = stock.encoder(torch.tensor([[0, 7, 8, 9, 2]]), None)
    inputs = {
        "normalize": False,
        "encoder_out": encoded,
        "prev_output_tokens": torch.tensor([[0, 5, 3, 2]]),
    }
    memory = ours.encode([[7, 8, 9]]).source_cache
    canvas = pack([[0, 5, ours.placeholder, 2]], ours.device)
    for theirs, head, layers in (
        (stock.decoder.forward_word_del(**inputs)[0][0], ours.deletion_head, ours.deletion_layers),
        (stock.decoder.forward_mask_ins(**inputs)[0][0], ours.gap_logits, ours.placeholder_layers),
        (
            stock.decoder.forward_word_ins(**inputs)[0][0, :, 3:],
            ours.word_logits,
            ours.token_layers,
        ),
    ):
        assert torch.allclose(head(ours.read(*canvas, memory, layers)), theirs, atol=1e-4)


@pytest.mark.parametrize(
    "flags", ["", "--encoder-normalize-before --decoder-learned-pos", "--layernorm-embedding"]
)
@torch.no_grad()
def test_the_teacher_scores_as_fairseq_does(data, tmp_path, flags):
    stock = save_untrained(data, tmp_path / "teacher.pt", "--arch", "transformer", *flags.split())
    teacher = TransformerScorer.load(tmp_path / "teacher.pt", DataFolder(data))
    assert (teacher.network is None) == (flags == "--layernorm-embedding")
    # Some begin alike, for one source or for two, and the last spans two blocks of logits.
    sources = [[5, 6, 7, 8], [9]]
    rows = [1, 0, 1, 1, 0, 1, 1, 1]
    outputs = [[4, 5, 6], [7], [], [4, 5], [4, 5, 6], [4, 5, 6, 7], [4, 8, 6], [4, 5, 9] * 40]
    for row, output, scores in zip(
        rows, outputs, teacher.read(sources).token_scores(rows, outputs), strict=True
    ):
        logits = stock(torch.tensor([[*sources[row], 2]]), None, torch.tensor([[2, *output]]))[0][0]
        expected = logits.log_softmax(1)[range(len(scores)), [*output, 2]]
        assert scores == pytest.approx(expected.tolist(), abs=1e-4)


def test_export_averages_and_stands_alone(data, checkpoint, kind, tmp_path, sources):
    state = checkpoints.load_state(checkpoint(kind))
    original = state["model"]
    state["model"] = {name: 3 * weight for name, weight in original.items()}
    torch.save(state, tmp_path / "tripled.pt")  # its configuration is now omegaconf's objects
    copy = shutil.copytree(data, tmp_path / "data")
    natlev(
        "export",
        copy,
        "--path",
        f"{checkpoint(kind)}:{tmp_path}/tripled.pt",
        "--destdir",
        tmp_path / "m",
    )
    shutil.rmtree(copy)
    averaged = checkpoints.load_state(tmp_path / "m/model.pt")
    assert all(torch.allclose(averaged["model"][name], 2 * original[name]) for name in original)
    assert "last_optimizer_state" not in averaged
    assert str(data).encode() not in (tmp_path / "m/model.pt").read_bytes()
    assert len(Translator.load(tmp_path / "m").translate(sources[:2])) == 2


def test_export_refuses_what_does_not_fit(data, checkpoint, teacher, tmp_path):
    def export(folder, path, *flags):
        return natlev(
            "export", folder, "--path", path, "--destdir", tmp_path / "m", *flags, check=False
        )

    ours = checkpoint("levenshtein")
    assert_refused(export(data, f"{ours}:{checkpoint('fertility')}"), "cannot be averaged")
    assert_refused(export(data, teacher), "holds a transformer")
    assert_refused(
        export(data, ours, "--bpe-codes", write(tmp_path / "c", ["a b 1"])), "not the codes"
    )
    other = shutil.copytree(data, tmp_path / "data")
    write(other / "dict.de.txt", lines_of(other / "dict.de.txt")[::-1])
    assert_refused(export(other, ours), "another dictionary")
    result = train(other, "levenshtein", tmp_path, 1, "--finetune-from-model", ours, check=False)
    assert_fairseq_refused(result, "another dictionary")
    (other / "natlev.json").unlink()
    assert_refused(export(other, ours), "--bpe-codes")
    assert not (tmp_path / "m").exists()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("fault", ["cut", "foreign", "newer"])
def test_bad_checkpoints_are_refused_everywhere(data, checkpoint, exported, tmp_path, fault):
    bad = tmp_path / "bad.pt"
    state = torch.load(checkpoint("levenshtein"))
    changes = {
        "foreign": {"args": Trap(tmp_path / "ran")},
        "newer": {"task_state": {"natlev_format": 99}},
    }
    torch.save(state | changes.get(fault, {}), bad)
    if fault == "cut":
        bad.write_bytes(bad.read_bytes()[:50_000])
    cause = {"cut": "cut short", "foreign": "not safe to load", "newer": "format version 99"}[fault]
    for command in ("export", "distill"):
        assert_refused(
            natlev(command, data, "--path", bad, "--destdir", tmp_path / "m", check=False),
            bad,
            cause,
        )
    assert_refused(
        natlev("translate", exported("levenshtein"), "--teacher", bad, check=False), bad, cause
    )
    assert_fairseq_refused(generate(data, "levenshtein", bad, check=False), bad, cause)
    assert_fairseq_refused(
        train(data, "levenshtein", tmp_path, 1, "--restore-file", bad, check=False), bad, cause
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("record", ["natlev.json", "fertilities/natlev.json", "model"])
def test_newer_folders_are_refused_by_name(data, exported, tmp_path, record):
    folder = shutil.copytree(
        exported("fertility") if record == "model" else data, tmp_path / "copy"
    )
    path = folder / ("natlev.json" if record == "model" else record)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    command = "translate" if record == "model" else "align"
    assert_refused(natlev(command, folder, check=False), path, "version 99 is newer")
    if record != "model":
        assert_fairseq_refused(train(folder, "fertility", tmp_path, 1, check=False), "version 99")


@pytest.mark.parametrize("spelling", [b"numpy._core", b"numpy.core"])
def test_numpy_metrics_load_safely(teacher, tmp_path, spelling):
    state = torch.load(teacher)
    state["extra_state"]["bleu"] = [np.arange(4), np.float64(1.5)]
    torch.save(state, tmp_path / "with.pt", _use_new_zipfile_serialization=False)
    (tmp_path / "with.pt").write_bytes(
        (tmp_path / "with.pt").read_bytes().replace(b"numpy._core", spelling)
    )
    assert (
        checkpoint_utils.load_checkpoint_to_cpu(tmp_path / "with.pt")["extra_state"]["bleu"][1]
        == 1.5
    )


def test_fields_that_an_old_checkpoint_lacks_get_their_defaults(data, checkpoint, tmp_path):
    state = torch.load(checkpoint("levenshtein"))
    del state["cfg"]["model"]["max_insertions"]
    torch.save(state, tmp_path / "old.pt")
    assert (
        generate(data, "levenshtein", tmp_path / "old.pt").best
        == generate(data, "levenshtein", checkpoint("levenshtein")).best
    )


def test_a_plain_fairseq_folder_with_two_dictionaries(corpus, tmp_path, kind, sources):
    prefixes = [part for s in ("train", "valid", "test") for part in (f"--{s}pref", corpus / s)]
    run("fairseq-preprocess", "-s", "en", "-t", "de", *prefixes, "--destdir", tmp_path / "data")
    natlev("align", tmp_path / "data")
    train(tmp_path / "data", kind, tmp_path, 30)
    natlev(
        "export",
        tmp_path / "data",
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--destdir",
        tmp_path / "m",
        "--no-tune",
    )
    generated = generate(tmp_path / "data", kind, tmp_path / "checkpoint_last.pt").best
    assert Translator.load(tmp_path / "m").translate(sources) == generated
