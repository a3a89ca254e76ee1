"""The beam search over each position's best pieces, with an n-gram model and a word list."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.base import Floats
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
        tokens: NDArray[np.int32],
        scores: Floats,
        required: NDArray[np.bool_] | None = None,
        has_blanks: bool = False,
    ) -> NDArray[np.int32]:
        """Each slot's choice among its `tokens` [T, count], or -1 where the slot is dropped."""
        required = np.zeros(len(tokens), bool) if required is None else required
        chosen = np.empty(len(tokens), np.int32)
        native.library().natlev_search(
            ctypes.byref(self._native),
            *native.batch(lengths, sources),
            tokens.shape[1],
            has_blanks,
            *map(native.address, (tokens, scores, required, chosen)),
        )
        return chosen


def _probed(table: NDArray[Any]) -> tuple[int | None, int]:
    return native.address(table[1:]), int(table["check"][0])
