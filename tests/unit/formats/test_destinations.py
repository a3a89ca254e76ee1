"""A command replaces only what it writes, and the old result survives any failure."""

from pathlib import Path

import pytest
from commands import contents, write

from fairseq_natlev import NatlevError
from fairseq_natlev.formats import destinations


@pytest.mark.parametrize("failing", range(6))
def test_the_old_result_returns_if_any_rename_fails(tmp_path, monkeypatch, failing):
    names = ("natlev.json", "a", "b")
    rename = Path.rename
    calls = []
    for name in names:
        write(tmp_path / "out" / name, ["old"])
    before = contents(tmp_path)

    def flaky(path, target):
        calls.append(path)
        if len(calls) == failing + 1:
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with (
        pytest.raises(NatlevError, match="out: No space"),
        destinations.new_folder(tmp_path / "out", True, "data", names.__contains__) as scratch,
    ):
        assert scratch.parent == tmp_path / "out"  # on its disk, whatever its parent allows
        for name in names:
            write(scratch / name, ["new"])
    assert contents(tmp_path) == before
