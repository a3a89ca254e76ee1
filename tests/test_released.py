"""What the first release offered and printed."""

import pkgutil

import pytest
from commands import lines_of, natlev


def test_every_released_name_imports(real_data):
    names = lines_of(real_data / "released/names.txt")
    assert len(names) >= 40
    assert all(pkgutil.resolve_name(name) is not None for name in names)


@pytest.mark.parametrize("row", range(4))
def test_released_models_give_their_released_text(real_data, row):
    folder = real_data / "released"
    output, arguments = lines_of(folder / "commands.tsv")[row].split("\t")
    text = ("--input", "../multi30k/tok/test.en")
    found = natlev("translate", *arguments.split(), *text, cwd=folder).lines
    assert sum(a == b for a, b in zip(found, lines_of(folder / output), strict=True)) >= 995
