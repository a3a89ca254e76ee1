"""A model folder's links, paths and tables may be anything, and other processes may write it."""

import json
import shutil
import sys

import pytest
from commands import ROOT, assert_refused, contents, lines_of, natlev, spawn, write

from fairseq_natlev import Translator
from fairseq_natlev.formats.destinations import sole_writer, write_manifest
from fairseq_natlev.formats.model_files import file_checksum
from fairseq_natlev.formats.model_folder import ModelFolder

FROZEN = ROOT / "tests/frozen"
LINES = lines_of(FROZEN / "v2/raw.en")


@pytest.fixture
def model(raw_models, tmp_path):
    return shutil.copytree(raw_models["fertility"], tmp_path / "model")


@pytest.fixture
def private(tmp_path):
    return write(tmp_path / "private/notes.txt", ["mine"]).parent


def tune(model, **options):
    text = ("--input", FROZEN / "v2/raw.en", "--reference", FROZEN / "v2/raw.expected.de")
    return natlev("tune", model, *text, **options)


@pytest.mark.parametrize("name", [".natlev.partial", ".natlev.replaced"])
def test_upgrade_leaves_a_linked_folder_alone(private, tmp_path, name):
    old = shutil.copytree(FROZEN / "v1/fertility-model", tmp_path / "old")
    (old / name).symlink_to(private)
    natlev("upgrade", old)
    assert contents(private) == {"notes.txt": b"mine\n"}


def test_tune_leaves_a_linked_file_alone(model, private):
    (model / ".natlev.natlev.json").symlink_to(private / "notes.txt")
    tune(model)
    assert contents(private) == {"notes.txt": b"mine\n"}


def test_export_ships_nothing_that_a_link_leads_to(model, private, tmp_path):
    command = ("export", model, "--path", model / "model.pt", "--destdir")
    (model / "tables/more").symlink_to(private)
    (model / "tables/notes.npy").symlink_to(private / "notes.txt")
    natlev(*command, tmp_path / "out")
    assert b"mine\n" not in contents(tmp_path / "out").values()
    (model / "tables/words.npy").rename(private / "words.npy")
    (model / "tables/words.npy").symlink_to(private / "words.npy")
    assert_refused(natlev(*command, tmp_path / "other", check=False), "words.npy", "link")


@pytest.mark.parametrize("field", ["checksums", "source_lang"])
def test_a_path_out_of_the_folder(model, private, field):
    manifest = ModelFolder(model).manifest
    outside = {"../private/notes.txt": file_checksum(private / "notes.txt")}
    setattr(manifest, field, manifest.checksums | outside if field == "checksums" else "../en")
    write_manifest(model, manifest)
    assert_refused(natlev("translate", model, check=False), "natlev.json", field)


def test_one_writer_at_a_time_and_a_loaded_model_keeps_its_text(model, data, checkpoint):
    command = (
        "export",
        data,
        "--path",
        checkpoint("fertility"),
        "--no-tune",
        "--overwrite",
        "--destdir",
        model,
    )
    with sole_writer(model):
        assert_refused(natlev(*command, check=False), "another process")
        assert_refused(tune(model, check=False), "another process")
    expected = Translator.load(model).translate(LINES)
    loaded = Translator.load(model)
    natlev(*command)
    assert loaded.translate(LINES) == expected != Translator.load(model).translate(LINES)


KILLED_AT_A_RENAME = """
import os, pathlib, sys
from fairseq_natlev.export.model import upgrade
rename, model = pathlib.Path.rename, pathlib.Path(sys.argv[1])
def rename_or_die(path, target):
    if target == model / "model.pt":
        os._exit(9)
    return rename(path, target)
pathlib.Path.rename = rename_or_die
upgrade(model)
"""


def test_a_killed_upgrade_says_so_and_can_be_finished(tmp_path):
    old = shutil.copytree(FROZEN / "v1/fertility-model", tmp_path / "old")
    assert spawn(sys.executable, "-c", KILLED_AT_A_RENAME, old, check=False).code == 9
    assert_refused(natlev("translate", old, check=False), "interrupted", "again")
    natlev("upgrade", old)
    assert json.loads((old / "natlev.json").read_text())["version"] > 1
    found = natlev("translate", old, "--input", FROZEN / "v1/input.en").lines
    assert found == lines_of(FROZEN / "v1/fertility.expected.de")


@pytest.mark.parametrize("place", [(1 << 40, 0.1), (0, 0.0), None])
def test_a_rounded_table_that_is_not_where_it_should_be(place, tmp_path):
    model = shutil.copytree(FROZEN / "v3/t5-model", tmp_path / "model")
    manifest = ModelFolder(model).manifest
    del manifest.network.rounded_tables["output"]
    if place:
        manifest.network.rounded_tables["output"] = place
    write_manifest(model, manifest)
    assert_refused(natlev("translate", model, "--int8", check=False), "natlev.json", "damaged")
