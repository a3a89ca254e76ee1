"""A model folder's links, paths and tables may be anything, and other processes may write it."""

import shutil

import numpy as np
import pytest
from commands import ROOT, contents, lines_of, write

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.formats.destinations import write_manifest
from fairseq_natlev.formats.model_files import file_checksum
from fairseq_natlev.formats.model_folder import ModelFolder

FROZEN = ROOT / "tests/frozen"
LINES = lines_of(FROZEN / "v2/raw.en")


@pytest.fixture
def model(raw_models, tmp_path):
    return shutil.copytree(raw_models["fertility"], tmp_path / "model")


def test_a_hub_caches_links_load(model, tmp_path):
    expected = Translator.load(model).translate(LINES)
    snapshot = tmp_path / "repo/snapshots/abc"
    for number, (name, content) in enumerate(contents(model).items()):
        blob = write(tmp_path / f"repo/blobs/{number}", [])
        blob.write_bytes(content)
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(blob)
    assert Translator.load(snapshot).translate(LINES) == expected


def test_tables_of_the_wrong_size_with_right_checksums(model):
    manifest = ModelFolder(model).manifest
    for path in sorted(model.glob("tables/*.npy")):
        whole = np.load(path)
        name = f"tables/{path.name}"
        for cut in (whole[:0], whole[:2], whole[: len(whole) // 3]):
            np.save(path, cut)
            manifest.checksums[name] = file_checksum(path)
            write_manifest(model, manifest)
            with pytest.raises(NatlevError, match=r"\.npy: damaged"):
                Translator.load(model, search=True)
        np.save(path, whole)
        manifest.checksums[name] = file_checksum(path)
    write_manifest(model, manifest)
    assert all(Translator.load(model, search=True).translate(LINES))
