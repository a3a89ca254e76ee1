"""Several source texts as one, for a teacher to translate."""

import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..text.reader import clean, read_lines


def mixed(paths: Sequence[Path], encoding: str | None) -> Iterator[str]:
    """Any start of it has as many characters from each text, until one of them ends."""

    def counted(path: Path) -> Iterator[tuple[int, str]]:
        total = 0
        for line in filter(None, (clean(line or "") for line in read_lines(path, encoding))):
            yield total, line
            total += len(line)

    return (line for _, line in heapq.merge(*map(counted, paths)))
