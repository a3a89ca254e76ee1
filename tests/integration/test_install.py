"""New environments, outside the checkout. Each takes minutes, so `make test-install` runs them."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from commands import ROOT, prepare, spawn, training_flags

pytestmark = pytest.mark.install


def environment(venv, with_nvcc):
    """Only the new environment's programs and the system's, perhaps less nvcc."""
    folders = [
        path for path in os.environ["PATH"].split(os.pathsep) if not path.startswith(sys.prefix)
    ]
    folders = [path for path in folders if with_nvcc or not Path(path, "nvcc").exists()]
    return {
        "PATH": os.pathsep.join([str(venv / "bin"), *folders]),
        "CUDA_HOME": "/nonexistent",
        "NATLEV_CUDA": "auto",
    }


@pytest.mark.parametrize("with_nvcc", [True, False], ids=["nvcc", "no nvcc"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_training_and_decoding_work(tmp_path, source, with_nvcc):
    if with_nvcc and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    venv = tmp_path / "venv"
    clone = tmp_path / "clone"

    def run(*command, **options):
        return spawn(*command, env=environment(venv, with_nvcc), **{"cwd": tmp_path} | options)

    run("git", "clone", ROOT, clone)
    package = f"git+{clone.as_uri()}"
    if source != "git":
        run(sys.executable, "-m", "build", f"--{source}", "--outdir", tmp_path / "dist", clone)
        (package,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "venv", venv)
    run("pip", "install", "pip<24.1")
    run("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)

    report = run("natlev", "doctor").out
    assert ("not compiled" not in report) == with_nvcc
    assert "subword-nmt" in report
    run("natlev", "toy", "--destdir", "text", "--pairs", 300)
    splits = ("--trainpref", "text/train", "--validpref", "text/valid")
    run("natlev", "prepare", "-s", "en", "-t", "de", *splits, "--destdir", "data")
    run("natlev", "align", "data")
    # The clone's source tree has no compiled extension, and must not get in the way.
    for kind, folder in (("levenshtein", clone), ("fertility", tmp_path)):
        run(
            "fairseq-train",
            *training_flags(tmp_path / "data", kind, tmp_path / kind, 60),
            cwd=folder,
        )
        run(
            "natlev",
            "export",
            "data",
            "--path",
            f"{kind}/checkpoint_last.pt",
            "--destdir",
            f"{kind}-model",
        )
        lines = run("natlev", "translate", f"{kind}-model", "--input", "text/test.en").lines
        assert len(lines) == 200
        assert sum("die" in line.split() for line in lines) > 20
    shutil.rmtree(venv)


def test_a_hub_teacher_works_with_the_lowest_versions_that_we_declare(text, t5_small, tmp_path):
    declared = re.findall(r'"(\w+)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    lowest = {f"{name}=={v}" for name, v in declared if name in ("transformers", "ctranslate2")}
    spawn(sys.executable, "-m", "pip", "install", "--target", tmp_path / "lowest", *lowest)
    prepare(text, tmp_path / "data", "--vocabulary-from", t5_small)
    flags = ("--path", t5_small, "--prompt", "translate English to German:", "--beam", 1)
    for engine in ("ctranslate2", "transformers"):
        command = ("distill", tmp_path / "data", "--engine", engine, "--destdir", tmp_path / engine)
        log = spawn("natlev", *command, *flags, env={"PYTHONPATH": str(tmp_path / "lowest")}).err
        assert "kept 100 pairs" in log
