"""Teachers with the data's own dictionary: old checkpoints, CTranslate2 and ready text."""

import shutil
import sys
import types
from argparse import Namespace

import pytest
import torch
from commands import (
    SMALL,
    assert_fairseq_refused,
    assert_refused,
    generate,
    lines_of,
    natlev,
    write,
)
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_natlev import NatlevError
from fairseq_natlev.corpus.prepare import PrepareSettings
from fairseq_natlev.corpus.prepare import prepare as prepare_here
from fairseq_natlev.distillation.checkpoint import CheckpointTeacher
from fairseq_natlev.distillation.distill import DistillSettings, distill
from fairseq_natlev.distillation.teachers import Source, TeacherOptions
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks import checkpoints
from fairseq_natlev.tasks.scorer import TransformerScorer

CPU = torch.device("cpu")


@pytest.fixture
def few(corpus, data, tmp_path):
    """Six lines, of which prepare drops the second."""
    for side in ("en", "de"):
        lines = lines_of(corpus / f"train.{side}")[:6]
        write(tmp_path / f"text/train.{side}", [lines[0], "", *lines[2:]])
    subwords = {"srcdict": data / "dict.en.txt", "bpe_codes": data / "codes"}
    prepare_here(
        PrepareSettings("en", "de", tmp_path / "data", f"{tmp_path}/text/train", **subwords)
    )
    return DataFolder(tmp_path / "data")


def test_given_translations_stay_beside_their_sources(few, tmp_path):
    lines = ["der hund", "dropped by prepare", "", "die maus", "die " * 9, "das pferd", ""]
    command = (
        "distill",
        few.path,
        "--destdir",
        tmp_path / "out",
        "--chunk-size",
        2,
        "--translations",
    )
    assert_refused(natlev(*command, write(tmp_path / "t", lines[:5]), check=False), "5 lines for 6")
    for shard in (1, 0):
        natlev(*command, write(tmp_path / "t", lines), "--num-shards", 2, "--shard-id", shard)
    out = DataFolder(tmp_path / "out")
    given = lines_of(tmp_path / "text/train.en")
    assert out.references("train") == ["der hund", "die maus", "das pferd"]
    assert [out.as_text(s, 0) for s in out.read("train")[0].block(0, 9).sentences()] == [
        given[n] for n in (0, 3, 5)
    ]


def test_a_ctranslate2_folder(few, teacher, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    ctranslate2.converters.FairseqConverter(str(teacher), str(few.path)).convert(
        str(tmp_path / "ct2")
    )
    for name, path in (("a", tmp_path / "ct2"), ("b", teacher)):
        distill(few, DistillSettings(path, tmp_path / name, TeacherOptions(), "cpu"))
    assert DataFolder(tmp_path / "a").references("train") == DataFolder(tmp_path / "b").references(
        "train"
    )
    write(tmp_path / "ct2/shared_vocabulary.json", ["[]"])
    with pytest.raises(NatlevError, match=r"source\.spm"):
        distill(few, DistillSettings(tmp_path / "ct2", tmp_path / "c", TeacherOptions(), "cpu"))


def as_version_0_9(model, args, path, monkeypatch):
    """With meters, one input matrix for attention, and no module for the output layer."""
    old = types.ModuleType("fairseq.meters")
    for name in ("AverageMeter", "TimeMeter", "StopwatchMeter"):
        setattr(old, name, type(name, (), {"__module__": old.__name__}))
    weights = dict(model.state_dict())
    del weights["decoder.output_projection.weight"]
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    meters = {
        name: getattr(old, name)() for name in ("AverageMeter", "TimeMeter", "StopwatchMeter")
    }
    state = {"args": args, "model": weights, "extra_state": {"train_meters": meters, "epoch": 1}}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, old.__name__, old)
        torch.save(
            state | {"optimizer_history": [{"best_loss": 0}]},
            path,
            _use_new_zipfile_serialization=False,
        )


@pytest.mark.parametrize("arch", ["transformer", "levenshtein_transformer"])
def test_checkpoints_of_fairseq_0_9(few, tmp_path, monkeypatch, arch):
    flags = [str(few.path), *SMALL, "--arch", arch, "--share-all-embeddings"]
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    cfg = convert_namespace_to_omegaconf(args)
    model = tasks.setup_task(cfg.task).build_model(cfg.model)
    as_version_0_9(model, Namespace(**vars(args)), tmp_path / "old.pt", monkeypatch)
    if arch == "transformer":
        loaded = TransformerScorer.load(tmp_path / "old.pt", few).network
    else:
        loaded = checkpoints.load_model([tmp_path / "old.pt"], few)
    assert torch.equal(
        loaded.decoder.source_input.weight[:48], model.decoder.layers[0].encoder_attn.k_proj.weight
    )
    assert torch.equal(loaded.output_table[:99], model.decoder.embed_tokens.weight[:99])


def test_ctranslate2_takes_hydras_checkpoint_and_fairseq_stands_in_if_it_fails(
    few, teacher, tmp_path, monkeypatch
):
    ctranslate2 = pytest.importorskip("ctranslate2")
    state = torch.load(teacher)
    sources = [Source(0, "", ids) for ids in few.read("train")[0].block(0, 9).sentences()]
    state["cfg"]["model"] = {
        k: v for k, v in vars(state["cfg"]["model"]).items() if isinstance(v, int | float | str)
    }
    torch.save(state, tmp_path / "hydra.pt")

    def translated(engine):
        own = CheckpointTeacher(tmp_path / "hydra.pt", few, CPU, TeacherOptions(engine))
        return own.translate(sources)

    def without_cublas(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found")

    expected = translated("fairseq")
    assert translated("ctranslate2") == expected
    broken = types.SimpleNamespace(translate_batch=without_cublas)
    monkeypatch.setattr(ctranslate2, "Translator", lambda *_, **__: broken)
    assert translated("auto") == expected
    with pytest.raises(NatlevError, match="libcublas"):
        translated("ctranslate2")


def test_a_teacher_of_another_size_as_the_last_path(data, checkpoint, teacher, tmp_path):
    state = torch.load(shutil.copy(teacher, tmp_path))
    state["model"] = {
        k: v[:-8] if "embed_tokens" in k or "output_pro" in k else v
        for k, v in state["model"].items()
    }
    torch.save(state, tmp_path / "other.pt")
    paths = f"{checkpoint('levenshtein')}:{tmp_path}/other.pt"
    result = generate(
        data, "levenshtein", paths, "--iter-decode-with-external-reranker", check=False
    )
    assert_fairseq_refused(result, "teacher", "entries")
