"""The beam search over each position's best pieces, with an n-gram model and a word list."""

import ctypes
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import native
from ..backends.base import Floats
from ..batching import Sentences
from ..errors import NatlevError
from ..options import DecodingOptions
from ..store.tables import Tables

PIECES_PER_POSITION = 8
OPTION_MARGIN = 5.0  # as in csrc/search.cpp
_SPELLING = ("source_letters", "source_starts", "target_letters", "target_starts", "joints")


class NgramSearch:
    def __init__(self, tables: Tables | None, options: DecodingOptions) -> None:
        if tables is None or not tables.has("ngrams"):
            raise NatlevError(
                "--search needs n-grams: export the model from its data folder, or with "
                "--target-text"
            )
        self._arrays = {name: tables.read(name) for name in ("ngrams", "words", *_SPELLING)}
        hashed = (self._arrays[name] for name in ("ngrams", "words"))
        self._native = native.Search(
            *itertools.chain(*((native.address(t[1:]), int(t["check"][0])) for t in hashed)),
            *(native.address(self._arrays[name]) for name in _SPELLING),
            options.search_weight,
            options.unknown_word_penalty,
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
