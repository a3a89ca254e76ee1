"""The one reader of translators' files."""

import pytest
from commands import assert_refused, natlev, write
from support.reading import FILES

from fairseq_natlev.formats.data_folder import DataFolder


@pytest.mark.parametrize("table", ["English,French\ncat,chat", "Key,Wort,Übersetzung\nk,cat,Mieze"])
def test_unclear_columns_are_refused_until_they_are_named(raw_models, tmp_path, table):
    path = write(tmp_path / "a.csv", [table])
    headings = table.split()[0].split(",")
    command = ("translate", raw_models["fertility"], "--glossary", path)
    assert_refused(natlev(*command, check=False), *headings, "--columns")
    done = natlev(*command, "--columns", ",".join(headings[-2:]), stdin="The dog sees the cat.")
    assert table.split(",")[-1] in done.out
    assert all(
        part in done.err for part in (f"({headings[-1]})", "1 entries used", "matched 1 times")
    )


def test_a_folder_and_its_files_can_be_trained_on(tmp_path):
    for name in ("a.tmx", "a.po"):
        (tmp_path / name).write_bytes(FILES[name])
    (tmp_path / "french.po").write_bytes(FILES["a.po"].replace(b"de_CH", b"fr"))
    flags = ("--trainpref", tmp_path, "--validpref", tmp_path / "a.po", "--bpe", "none")
    destination = tmp_path.with_name(f"{tmp_path.name}-data")
    log = natlev("prepare", "-s", "en", "-t", "de", *flags, "--destdir", destination).err
    assert "2 files, and 1 with no pair for us" in log
    data = DataFolder(destination)
    assert list(data.sources("train")) == ["old dog", "cat"] * 2
    assert data.references("valid") == ["Köter, alt", "Mieze"]
