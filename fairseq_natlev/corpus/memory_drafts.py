"""`prepare --memory-drafts`: the training pairs as a translation memory for one another."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from ..text.reader import clean, read_parallel

# A weaker match teaches only to delete everything.
_LEAST_SCORE = 0.3
# A small memory repairs nothing, so one training draft in so many is the match as it is.
_UNREPAIRED = 5


class MemoryDrafts:
    def __init__(self, train: Sequence[Path], encodings: Sequence[str | None]) -> None:
        from ..localization.memory import Memory

        pairs = ([clean(line or "") for line in row] for row in read_parallel(train, encodings))
        self._memory = Memory(filter(all, pairs))

    def draft(self, source: str, is_training: bool) -> tuple[str, str]:
        """What `--memory` would start from, and its match's target. No pair matches itself."""
        match = self._memory.nearest(source, _LEAST_SCORE, other=is_training)
        if match is None:
            return "", ""
        if is_training and zlib.crc32(source.encode()) % _UNREPAIRED == 0:
            return match.target, match.target
        return self._memory.repaired(match, source).text, match.target
