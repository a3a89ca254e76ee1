"""`--search`: a beam over each slot's best subwords, scored by n-grams and a word list.

Slots that choose apart can mix two wordings, or two words' halves. The search chooses together.
"""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends import native
from ...backends.base import Choices, States
from ...batches import Sentences, flatten
from ...formats.hashing import BUCKET
from ...formats.tables import SPELLING, Tables
from ...options import GeneratorOptions
from ...symbols import EOS, FIRST_WORD
from ..base import Generator, spans
from ..fertility import ParallelDecoding, Plan, Written, as_written
from ..levenshtein import Canvas, Fill, Refinement, packed_placeholders
from .drafts import bans_of

PIECES_PER_POSITION = 8


class NgramSearch:
    def __init__(self, tables: Tables, options: GeneratorOptions) -> None:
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


class _Searching(Generator):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.ngram_search = NgramSearch(self.tables, self.options) if self.options.search else None
        if self.options.search:
            self.choices_per_slot = min(
                PIECES_PER_POSITION, self.backend.info.target_size - FIRST_WORD
            )


class SlotSearch(_Searching, ParallelDecoding):
    def choose_tokens(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        if self.ngram_search is None:
            return super().choose_tokens(states, plans)
        lengths, sources = [len(plan.copies) for plan in plans], [plan.source for plan in plans]
        choices, has_blanks = self.slot_choices(states, plans), bool(self.backend.info.spare_slots)
        chosen, is_kept = self.ngram_search(sources, lengths, choices, has_blanks)
        found = as_written(chosen, plans)
        for written, part in zip(found, spans(lengths), strict=True):
            written.kept = list(itertools.compress(written.kept, is_kept[part]))
        return found


class PlaceholderSearch(_Searching, Refinement):
    def choose_tokens(self, states: States, canvases: Sequence[Canvas]) -> list[Fill]:
        """A canvas's other tokens are the context: slots that have one option and must stay."""
        if self.ngram_search is None:
            return super().choose_tokens(states, canvases)
        choices, slots = self.slot_choices(states, canvases), packed_placeholders(canvases)
        flat = flatten([canvas.as_read() for canvas in canvases]).astype(np.int32)
        tokens = flat[:, None].repeat(choices.classes.shape[1], 1)
        scores = np.full(tokens.shape, -np.inf, np.float32)
        scores[:, 0] = 0
        required = np.ones(len(flat), bool)
        # Dropping a slot with a ban would put its neighbour beside the protected word.
        tokens[slots], scores[slots], required[slots] = *choices, bans_of(canvases) != 0
        inner, sources = flat > EOS, [canvas.request.source for canvas in canvases]
        lengths = [len(canvas.tokens) - 2 for canvas in canvases]
        options, places = Choices(tokens[inner], scores[inner]), inner.cumsum()[slots] - 1
        chosen, is_kept = self.ngram_search(sources, lengths, options, required=required[inner])
        found = chosen.classes[:, 0], chosen.scores[:, 0], np.frombuffer(is_kept, bool)
        return list(zip(*(side[places].tolist() for side in found), strict=True))
