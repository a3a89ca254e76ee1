"""What earlier releases stored must keep opening. Never regenerate a folder under frozen/."""

import shutil

import pytest
import torch
from commands import ROOT, assert_refused, contents, generate, lines_of, natlev, run, unpack_run

from fairseq_natlev import Translator

FROZEN = ROOT / "tests/frozen"
SAMPLES = [FROZEN / "v1", FROZEN / "v2", FROZEN / "v3"]
DOUBTFUL = ("--verify", "doubtful")
samples = pytest.mark.parametrize("sample", SAMPLES, ids=[path.name for path in SAMPLES])


@samples
def test_exported_models_translate_as_they_did(sample, kind):
    found = natlev("translate", sample / f"{kind}-model", "--input", sample / "input.en").lines
    assert found == lines_of(sample / f"{kind}.expected.de")


@samples
def test_checkpoints_decode_their_data_as_they_did(sample, kind):
    found = generate(sample / "data", kind, sample / f"{kind}.pt").best
    assert found == lines_of(sample / f"{kind}.expected.de")


@samples
def test_training_resumes(sample, kind, tmp_path):
    shutil.copy(sample / f"{kind}.pt", tmp_path / "checkpoint_last.pt")
    flags = (sample / f"{kind}.flags").read_text().split()
    run("fairseq-train", sample / "data", *flags, "--save-dir", tmp_path, "--max-update", 501)
    resumed = torch.load(tmp_path / "checkpoint_last.pt")
    assert {int(entry["step"]) for entry in resumed["last_optimizer_state"]["state"].values()} == {
        501
    }


def test_a_model_with_all_that_it_can_carry(raw_models):
    sample = FROZEN / "v2"
    for backend in ("onnx", "torch"):
        flags = ("--input", sample / "raw.en", "--backend", backend)
        found = natlev("translate", raw_models["levenshtein"], *flags).lines
        assert found == lines_of(sample / "raw.expected.de")
        found = natlev("translate", raw_models["fertility"], *flags, "--fertility-decoding", "npd")
        assert found.lines == lines_of(sample / "raw.npd.de")


def test_upgrading_keeps_the_text(kind, tmp_path):
    sample = FROZEN / "v1"
    model = shutil.copytree(sample / f"{kind}-model", tmp_path / "model")
    assert_refused(natlev("translate", model, "--backend", "onnx", check=False), "natlev upgrade")
    natlev("upgrade", model)
    (model / "model.pt").unlink()
    found = natlev("translate", model, "--backend", "onnx", "--input", sample / "input.en").lines
    assert found == lines_of(sample / f"{kind}.expected.de")
    assert "up to date" in natlev("upgrade", model).err


def test_a_student_of_t5_translates_as_it_did():
    sample = FROZEN / "v3"
    for backend in ("onnx", "torch"):
        flags = ("--input", sample / "input.en", "--backend", backend)
        found = natlev("translate", sample / "t5-model", *flags).lines
        assert found == lines_of(sample / "t5.expected.de")
    flags = ("--input", sample / "input.en", "--int8", "--shortlist")
    found = natlev("translate", sample / "t5-model", *flags).lines
    assert sum(map(str.__eq__, found, lines_of(sample / "t5.expected.de"))) >= 8  # of 12


@pytest.mark.parametrize("flags", ["--backend=onnx", "--backend=torch"])
def test_a_carried_teacher_verifies_as_it_did(flags):
    sample = FROZEN / "v4"
    found = natlev("translate", sample / "model", "--input", sample / "input.en", flags, *DOUBTFUL)
    assert found.lines == lines_of(sample / "expected.de")
    assert "the teacher verified 50%" in found.err
    by_default = natlev("translate", sample / "model", "--input", sample / "input.en", flags)
    assert "the teacher verified 100%" in by_default.err


@pytest.fixture(params=["v2", "v3"])
def finished_run(request, tmp_path):
    """A recipe, its corpus and its finished work folder, as a release left them."""
    unpack_run(request.param, tmp_path)
    return ("run", "recipe.toml", "--corpus", "corpus", "--workdir", "work")


def test_a_finished_work_folder_is_not_trained_again(finished_run, tmp_path):
    kept = [tmp_path / "work" / name for name in ("checkpoints", "distilled", "models", "drafted")]
    before = list(map(contents, kept))
    for _ in range(2):
        log = natlev(*finished_run, cwd=tmp_path).out
        assert log.count("done before") == log.count("== ") == 16
    assert list(map(contents, kept)) == before
    found = natlev("translate", "work/models/ctc", "--input", "corpus/test.en", cwd=tmp_path).lines
    assert found == lines_of(tmp_path / "work/output/ctc.txt")


@pytest.mark.parametrize("finished_run", ["v2"], indirect=True)
def test_going_back_to_the_old_settings_finds_the_old_training(finished_run, tmp_path):
    last = tmp_path / "work/checkpoints/levenshtein/checkpoint_last.pt"
    before, stages = last.read_bytes(), "run.stages=levenshtein"
    natlev(*finished_run, "--set", stages, "levenshtein.flags=--seed 5 --clip-norm 3", cwd=tmp_path)
    assert last.read_bytes() != before
    natlev(*finished_run, "--set", stages, cwd=tmp_path)
    assert last.read_bytes() == before


def test_a_teacher_that_only_ranked_verifies_nothing_after_an_upgrade(raw_models):
    lines = lines_of(FROZEN / "v2/raw.en")
    old, new = map(Translator.load, (FROZEN / "v2/raw-model/drafter", raw_models["fertility"]))
    assert new.translate(lines) == old.translate(lines)
    assert new.with_options(verify="always").translate_detailed(lines)[0].verified
