"""The beam search over each position's best pieces, with an n-gram model and a word list."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.base import Choices
from ..formats.hashing import BUCKET
from ..formats.tables import SPELLING, Tables
from ..options import DecodingOptions
from ..utils import native
from ..utils.batching import Sentences

PIECES_PER_POSITION = 8
OPTION_MARGIN = 5.0  # as in csrc/search.cpp


class NgramSearch:
    def __init__(self, tables: Tables, options: DecodingOptions) -> None:
        self._tables = tables  # keeps the addresses alive
        ngrams, absent = tables["ngrams"], (None, 0)
        has_buckets = ngrams.dtype == BUCKET
        self._native = native.SearchTables(
            *((native.address(ngrams), len(ngrams)) if has_buckets else absent),
            *(absent if has_buckets else _probed(ngrams)),
            *_probed(tables["words"]),
            *(native.address(tables[name]) for name in SPELLING),
            options.search_weight,
            options.unknown_word_penalty,
            options.length_bonus,
            options.search_beam,
        )

    def __call__(
        self,
        sources: Sentences,
        lengths: Sequence[int],
        options: Choices,
        has_blanks: bool = False,
        required: NDArray[np.bool_] | None = None,
    ) -> tuple[Choices, bytes]:
        """Each slot's one choice among its options, and a 1 for each slot that is not dropped."""
        slots, count = options.classes.shape
        chosen, is_kept = Choices.empty(slots, 1), ctypes.create_string_buffer(slots)
        native.library().natlev_search(
            ctypes.byref(self._native),
            *native.batch(lengths, sources),
            count,
            has_blanks,
            *map(native.address, (*options, required, *chosen)),
            is_kept,
        )
        return chosen, is_kept.raw


def _probed(table: NDArray[Any]) -> tuple[int | None, int]:
    return native.address(table[1:]), int(table["check"][0])
