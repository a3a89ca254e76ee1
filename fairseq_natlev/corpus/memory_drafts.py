"""`prepare --memory-drafts`: the training pairs as a translation memory for one another."""

from collections.abc import Sequence
from pathlib import Path

from ..text.reader import clean, read_parallel

# A weaker match teaches only to delete everything.
_LEAST_SCORE = 0.3


class MemoryDrafts:
    def __init__(self, train: Sequence[Path], encodings: Sequence[str | None]) -> None:
        from ..localization import memory

        pairs = ([clean(line or "") for line in row] for row in read_parallel(train, encodings))
        self._memory, self._fit = memory.Memory(filter(all, pairs)), memory.draft_from

    def draft(self, source: str, is_training: bool) -> str:
        """What `--memory` would start from. A training pair never matches itself."""
        match = self._memory.nearest(source, _LEAST_SCORE, other=is_training)
        return self._fit(match, source) if match else ""
