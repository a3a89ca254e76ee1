"""What earlier releases printed."""

import json
import pkgutil

import pytest
from commands import lines_of, natlev

from fairseq_natlev import Review


def test_the_released_names_are_there(real_data):
    for name in lines_of(real_data / "released/names.txt"):
        assert pkgutil.resolve_name(name)


@pytest.mark.parametrize("row", range(4))
def test_released_models_give_their_released_text(real_data, row):
    folder = real_data / "released"
    output, arguments = lines_of(folder / "commands.tsv")[row].split("\t")
    text = ("--input", "../multi30k/tok/test.en")
    found = natlev("translate", *arguments.split(), *text, cwd=folder).lines
    assert sum(a == b for a, b in zip(found, lines_of(folder / output), strict=True)) >= 995


@pytest.mark.parametrize("name", ["one-pass", "fast"])
def test_version_2_models_give_their_released_text(real_data, name):
    folder = real_data / "released"
    text = ("--input", real_data / "europarl/test.en.gz")
    found = list(map(json.loads, natlev("translate", folder / name, *text, "--json").lines))
    expected = lines_of(folder / f"{name}.test.fr")
    assert sum(a["text"] == b for a, b in zip(found, expected, strict=True)) >= 995
    assert 20 < sum(Review.LOW_SCORE in line["review"] for line in found) < 100
