"""A damaged model is refused, and never gives other text."""

import shutil

import pytest
from commands import ROOT, lines_of, write

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.formats import model_files

V1 = ROOT / "tests/frozen/v1"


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
    translator = Translator.load(model, backend=backend, verify="doubtful")
    shutil.copytree(sample / "t5-model", model, dirs_exist_ok=True)
    assert translator.translate(lines_of(sample / "input.en")) == lines_of(sample / "expected.de")


def test_a_drafter_or_a_member_for_another_pair(tmp_path):
    other = shutil.copytree(V1 / "fertility-model", tmp_path / "other")
    (other / "dict.de.txt").rename(other / "dict.fr.txt")
    write(other / "natlev.json", [(other / "natlev.json").read_text().replace('"de"', '"fr"')])
    with pytest.raises(NatlevError, match="is for en-fr"):
        Translator.load(V1 / "levenshtein-model", draft_model=other)
    with pytest.raises(NatlevError, match="is for en-fr"):
        Translator.load([V1 / "fertility-model", other])
