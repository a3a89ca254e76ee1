"""`--search`: a beam over each slot's best subwords, scored by n-grams and a word list.

Slots that choose apart can mix two wordings, or two words' halves. The search chooses together.
"""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends import native
from ...backends.base import Choices, States
from ...batches import Sentences, flatten
from ...formats.hashing import BUCKET
from ...formats.tables import SPELLING, Tables
from ...options import GeneratorOptions
from ...symbols import EOS
from ..base import BestTokens, spans
from ..fertility import Plan, SlotScorer, Written, as_written
from ..levenshtein import Canvas, Fill, bans_of, packed_placeholders

PIECES_PER_POSITION = 8


class NgramSearch:
    def __init__(self, tables: Tables, options: GeneratorOptions) -> None:
        self._tables = tables  # keeps the addresses alive
        ngrams = tables["ngrams"]
        absent = (None, 0)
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
        chosen = Choices.empty(slots, 1)
        is_kept = ctypes.create_string_buffer(slots)
        native.library().natlev_search(
            ctypes.byref(self._native),
            *native.batch(lengths, sources),
            count,
            has_blanks,
            *map(native.address, (*options, required, *chosen)),
            is_kept,
        )
        return chosen, is_kept.raw

    def resume(
        self,
        source: Sequence[int],
        options: Choices,
        has_blanks: bool,
        text: Sequence[int],
        most: int,
    ) -> tuple[list[int], list[float]]:
        """With its first three arguments, a `Resume` for one sentence's slots."""
        addresses = map(native.address, options)
        slots = native.Slots(
            native.integers(source), *addresses, len(source), *options.classes.shape, has_blanks
        )
        tokens = (ctypes.c_int32 * most)()
        scores = (ctypes.c_float * most)()
        given = ctypes.byref(self._native), ctypes.byref(slots), native.integers(text), len(text)
        count = native.library().natlev_resume(*given, most, tokens, scores)
        return tokens[:count], scores[:count]


def _probed(table: NDArray[Any]) -> tuple[int | None, int]:
    return native.address(table[1:]), int(table["check"][0])


@dataclass
class SlotSearch:
    """A `SlotWriter`. It also drops the slots that it leaves unused."""

    score: SlotScorer
    search: NgramSearch
    has_blanks: bool

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        lengths = [len(plan.copies) for plan in plans]
        sources = [plan.source for plan in plans]
        options = self.score(states, plans)
        chosen, is_kept = self.search(sources, lengths, options, self.has_blanks)
        found = as_written(chosen, plans)
        for written, source, part in zip(found, sources, spans(lengths), strict=True):
            written.kept = list(itertools.compress(written.kept, is_kept[part]))
            own = Choices(options.classes[part], options.scores[part])
            written.resume = functools.partial(self.search.resume, source, own, self.has_blanks)
        return found


@dataclass
class PlaceholderSearch:
    """A `Filler`. A canvas's other tokens are the context: slots with one option that must stay."""

    best_tokens: BestTokens
    search: NgramSearch

    def __call__(self, states: States, canvases: Sequence[Canvas]) -> list[Fill]:
        bans = bans_of(canvases)
        choices = self.best_tokens(states, len(bans), bans if bans.any() else None)
        slots = packed_placeholders(canvases)
        flat = flatten([canvas.as_read() for canvas in canvases]).astype(np.int32)
        tokens = flat[:, None].repeat(choices.classes.shape[1], 1)
        tokens[slots] = choices.classes
        scores = np.full(tokens.shape, -np.inf, np.float32)
        scores[:, 0] = 0
        scores[slots] = choices.scores
        required = np.ones(len(flat), bool)
        # Dropping a slot with a ban would put its neighbour beside the protected word.
        required[slots] = bans != 0

        is_word = flat > EOS
        sources = [canvas.request.source for canvas in canvases]
        lengths = [len(canvas.tokens) - 2 for canvas in canvases]
        options = Choices(tokens[is_word], scores[is_word])
        chosen, is_kept = self.search(sources, lengths, options, required=required[is_word])
        places = is_word.cumsum()[slots] - 1
        found = chosen.classes[:, 0], chosen.scores[:, 0], np.frombuffer(is_kept, bool)
        return list(zip(*(side[places].tolist() for side in found), strict=True))
