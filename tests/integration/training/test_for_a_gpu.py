"""What would fail or crawl on a GPU, as far as a CPU can show it."""

import re
import sys

import pytest
import torch
from commands import ROOT, spawn

from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks import checkpoints
from fairseq_natlev.tasks.scorer import TransformerScorer


def test_decoding_leaves_the_teachers_precision(data, checkpoint, teacher):
    student = checkpoints.load_model([checkpoint("fertility")], DataFolder(data))
    judge = TransformerScorer.load(teacher, DataFolder(data))
    judge.follow(student.half().device)
    assert next(judge.model.parameters()).dtype == torch.float32


@pytest.mark.parametrize(
    ("kind", "launches", "syncs"), [("levenshtein", 1300, 8), ("fertility", 800, 6)]
)
def test_launches_and_synchronisations_on_a_simulated_gpu(
    real_data, data, tmp_path, kind, launches, syncs
):
    if not torch.__version__.startswith("2.13") or torch.version.cuda:
        pytest.skip("the simulation needs the CPU build of torch 2.13")
    flags = f"""--user-dir fairseq_natlev --task natlev_{kind} --arch natlev_{kind}_tiny --fp16
        --criterion natlev_{kind} --encoder-layers 6 --decoder-layers 6 --post-norm --max-tokens 100
        --optimizer adam --lr 0.001 --max-update 3 --num-workers 0 --fp16-init-scale 1 --no-save
        --disable-validation"""
    result = spawn(
        sys.executable,
        real_data / "simcuda/simcuda.py",
        "fairseq-train",
        data,
        *flags.split(),
        cwd=tmp_path,
    )
    found = re.findall(r"launches=(\d+) syncs=(\d+)", result.err)[-1]
    assert int(found[0]) <= launches, result.err
    assert int(found[1]) <= syncs, result.err


def test_the_check_fails_without_a_gpu():
    result = spawn(
        sys.executable,
        "-m",
        "benchmarks.gpu_check",
        cwd=ROOT,
        env={"CUDA_VISIBLE_DEVICES": ""},
        check=False,
    )
    assert (result.code, result.out) == (1, "")
    assert "sees no GPU" in result.err
