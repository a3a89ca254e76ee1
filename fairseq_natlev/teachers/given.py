"""Translations that the user has made elsewhere, as a teacher."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

from ..errors import NatlevError
from ..formats.data_folder import DataFolder
from ..text.reader import count_to_last_text, read_lines
from .base import Answer, Dropped, Source


class GivenTranslations:
    """A line for each training source as the user gave it, also those that `prepare` dropped."""

    def __init__(self, path: Path, data: DataFolder, encoding: str | None) -> None:
        if not path.is_file():
            raise NatlevError(f"{path}: no such file; it is read twice, so a pipe will not do")
        if "train1" in data.splits():
            raise NatlevError("--translations cannot be used with the numbered parts of train")
        dropped, facts = set[int](), data.manifest.splits.get("train")
        if data.dropped_path.exists():
            dropped = set(json.loads(data.dropped_path.read_bytes()))
        elif facts and any(facts.dropped.values()):
            raise NatlevError(
                f"{data.path}: does not say which pairs it dropped; run `natlev prepare` again"
            )
        sources = len(data.read("train", data.source_lang)[0]) + len(dropped)
        needed = 1 + max(number for number in range(sources) if number not in dropped)
        given = sum(1 for _ in read_lines(path, encoding))
        with_text = count_to_last_text(read_lines(path, encoding))
        if given < needed or (with_text > sources and not (facts and facts.is_cut)):
            count = given if given < needed else with_text
            raise NatlevError(f"{path}: has {count} lines for {sources} training sources")
        numbered = enumerate(read_lines(path, encoding))
        self._lines = enumerate(line for number, line in numbered if number not in dropped)

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        """The sources must come in their order."""
        wanted = {source.number for source in sources}
        lines = (line for number, line in self._lines if number in wanted)
        found = itertools.islice(lines, len(wanted))
        return [Dropped.OVERLONG if line is None else line for line in found]
