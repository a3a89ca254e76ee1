"""A damaged model is refused, and never gives other text."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from commands import assert_refused, lines_of, natlev, spawn, write

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.formats import model_files

V1 = Path(__file__).parents[1] / "frozen/v1"


def test_a_change_to_any_file_is_found(raw_models, tmp_path):
    model = shutil.copytree(raw_models["levenshtein"], tmp_path / "model")
    files = [path for path in model.rglob("*") if path.is_file() and path.name != "natlev.json"]
    # One file of each kind in each folder.
    for path in {(path.parent, path.suffix): path for path in sorted(files)}.values():
        content = path.read_bytes()
        for damaged in (content[: len(content) // 2], content[:-40] + b"\1" * 40):
            path.write_bytes(damaged)
            with pytest.raises(NatlevError, match=f"{path.name}: damaged"):
                Translator.load(model)
        path.write_bytes(content)
    assert Translator.load(model).translate(["The dog."]) != [""]


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_loaded_model_survives_a_copy_over_its_files(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(model_files, "_LARGE", 0)  # as in a real model, whose files are read late
    sample = V1.with_name("v4")
    model = shutil.copytree(sample / "model", tmp_path / "model")
    translator = Translator.load(model, backend=backend)
    shutil.copytree(sample / "t5-model", model, dirs_exist_ok=True)
    assert translator.translate(lines_of(sample / "input.en")) == lines_of(sample / "expected.de")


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


def test_a_drafter_or_a_member_for_another_pair(tmp_path):
    other = shutil.copytree(V1 / "fertility-model", tmp_path / "other")
    (other / "dict.de.txt").rename(other / "dict.fr.txt")
    write(other / "natlev.json", [(other / "natlev.json").read_text().replace('"de"', '"fr"')])
    with pytest.raises(NatlevError, match="is for en-fr"):
        Translator.load(V1 / "levenshtein-model", draft_model=other)
    with pytest.raises(NatlevError, match="is for en-fr"):
        Translator.load([V1 / "fertility-model", other])


@pytest.mark.parametrize("command", [["doctor"], ["align", V1 / "data"]])
def test_an_unloadable_extension(tmp_path, command):
    write(tmp_path / "_natlev_cpu.so", ["built for another machine"])
    result = spawn("natlev", *command, env={"PYTHONPATH": str(tmp_path)}, check=False)
    assert_refused(result, "_natlev_cpu", "make install")
