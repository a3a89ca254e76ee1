"""A damaged model is refused, and never gives other text."""

import json
import shutil

import pytest
import torch
from commands import ROOT, assert_refused, natlev, spawn, write

V1 = ROOT / "tests/frozen/v1"


@pytest.mark.parametrize("edit", [{"lowercase": True}, {"checksums": {}}, {"version": 1}])
def test_an_edited_record(raw_models, tmp_path, edit):
    model = shutil.copytree(raw_models["fertility"], tmp_path / "model")
    write(
        model / "natlev.json", [json.dumps(json.loads((model / "natlev.json").read_text()) | edit)]
    )
    assert_refused(natlev("translate", model, check=False), "natlev.json", "damaged")


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite(tmp_path, value):
    model = shutil.copytree(V1 / "fertility-model", tmp_path / "model")
    state = torch.load(model / "model.pt")
    state["model"]["plan_head.bias"][1] = value
    torch.save(state, model / "model.pt")
    assert_refused(natlev("translate", model, check=False), "model.pt", "plan_head.bias")
    command = ("export", V1 / "data", "--path", model / "model.pt", "--destdir", tmp_path / "out")
    assert_refused(natlev(*command, check=False), "model.pt", "NaN or infinite")


@pytest.mark.parametrize("command", [["doctor"], ["align", V1 / "data"]])
def test_an_unloadable_extension(tmp_path, command):
    write(tmp_path / "_natlev_cpu.so", ["built for another machine"])
    result = spawn("natlev", *command, env={"PYTHONPATH": str(tmp_path)}, check=False)
    assert_refused(result, "_natlev_cpu", "make install")
