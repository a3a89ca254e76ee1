"""A command replaces only what it writes, and the old result survives any failure."""

import resource
import shutil

import pytest
from commands import assert_refused, contents, natlev, prepare, spawn, write

from fairseq_natlev.formats import destinations
from fairseq_natlev.formats.data_folder import DataFolder


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


def test_a_new_split_leaves_the_others(copy, corpus, tmp_path):
    before = contents(copy)
    subwords = ("--srcdict", copy / "dict.en.txt", "--bpe-codes", copy / "codes")
    write(tmp_path / "new/test.en", ["the dog ."])
    write(tmp_path / "new/test.de", ["der hund ."])
    prepare(tmp_path / "new", copy, *subwords, "--overwrite")
    changed = {name for name, content in before.items() if contents(copy).get(name) != content}
    assert {name.split(".")[0] for name in changed} == {"test", "natlev"}
    splits = DataFolder(copy).manifest.splits
    assert [splits[split].pairs for split in ("train", "test")] == [1500, 1]

    before = contents(copy)
    train = ("--trainpref", corpus / "train", "--destdir", copy, "--overwrite")
    result = natlev("prepare", "-s", "en", "-t", "de", *train, "--bpe-merges", 9, check=False)
    assert_refused(result, "test and valid", "no longer fit", one_line=False)
    result = natlev("prepare", "-s", "en", "-t", "mt", *train, *subwords, check=False)
    assert_refused(result, "holds en-de data", one_line=False)
    assert contents(copy) == before


def test_a_folder_of_another_kind_is_never_replaced(copy, corpus, checkpoint, exported, tmp_path):
    model = shutil.copytree(exported("fertility"), tmp_path / "model")
    (copy / "natlev.json").unlink()  # as fairseq-preprocess leaves it
    before = contents(tmp_path)
    assert_refused(prepare(corpus, model, "--overwrite", check=False), "holds a model")
    assert_refused(natlev("toy", "--destdir", model, "--overwrite", check=False), "holds a model")
    command = ("export", model, "--path", checkpoint("fertility"), "--overwrite", "--destdir", copy)
    assert_refused(natlev(*command, check=False), "holds a data folder")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["export", "distill"])
def test_a_full_disk_names_the_destination(copy, checkpoint, corpus, tmp_path, command):
    given = {
        "export": ("--path", checkpoint("fertility")),
        "distill": ("--translations", corpus / "train.de"),
    }
    result = spawn(
        *("natlev", command, copy, *given[command], "--destdir", tmp_path / "out"),
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert_refused(result, f"{tmp_path / 'out'}: File too large")
    assert not (tmp_path / "out").exists()


def test_two_runs_cannot_share_a_page(raw_models, tmp_path):
    with destinations.new_file(tmp_path / "page", overwrite=False) as first:
        first.write("ours")
        second = natlev(
            "translate", raw_models["fertility"], "--html", tmp_path / "page", check=False
        )
    assert_refused(second, "another process")
    assert (tmp_path / "page").read_text() == "ours"


@pytest.mark.parametrize("form", ["--compact", "--for-serving"])
def test_a_smaller_export_never_replaces_its_own_weights(raw_models, tmp_path, form):
    model = shutil.copytree(raw_models["fertility"], tmp_path / "m")
    before = contents(model)
    command = ("export", model, "--path", model / "model.pt", form, "--destdir", model)
    assert_refused(natlev(*command, "--overwrite", check=False), "would lose")
    assert contents(model) == before
