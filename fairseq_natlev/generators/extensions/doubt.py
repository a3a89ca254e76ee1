"""Which lines to doubt: those unlike the student's training text, and those with a low score."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import xxhash

from ...formats.tables import Tables
from ...symbols import DIGIT, JOINS_LEFT, JOINS_RIGHT, UNK
from ..base import Generator, Hypothesis, Request, Wrapper
from ..boundaries import WordBoundaries

_NEW_PAIRS = 0.4


def word_keys(source: Sequence[int], boundaries: WordBoundaries) -> Iterator[int]:
    """A hash of each word's tokens. Numbers and marks are copied, so they need not be known."""
    for word in boundaries.words(source):
        letters = (f for f in map(boundaries, word) if f & (JOINS_LEFT | JOINS_RIGHT))
        if UNK in word or any(not flags & DIGIT for flags in letters):
            yield xxhash.xxh32_intdigest(array("i", word))


def pair_keys(words: Sequence[int]) -> list[int]:
    """A hash of each word with the next, where the line's ends count as words."""
    return [xxhash.xxh32_intdigest(array("I", pair), 1) for pair in pairwise([0, *words, 0])]


class KnownText:
    def __init__(self, tables: Tables) -> None:
        self._keys = tables["known_words"]
        joints = tables["source_joints"]
        self._shortest = int(tables["shortest"][0])
        self._boundaries = WordBoundaries(len(joints), joints.item)

    def is_like(self, source: Sequence[int]) -> bool:
        """It is not unusually short, and training showed all its words and most of their pairs."""
        if len(source) < self._shortest:
            return False
        words = list(word_keys(source, self._boundaries))
        keys = np.array([*words, *pair_keys(words)], np.uint32)
        is_new = self._keys.take(self._keys.searchsorted(keys), mode="clip") != keys
        return not is_new[: len(words)].any() and is_new[len(words) :].mean() < _NEW_PAIRS


class Doubt:
    def __init__(self, generator: Generator) -> None:
        tables = generator.tables
        self._known_text = KnownText(tables) if "known_words" in tables else None
        # The scores of a teacher that ranks have another scale.
        has_a_threshold = self._known_text and generator.teacher is None
        self._lowest_score = generator.options.doubt_below if has_a_threshold else -math.inf

    def before_decoding(self, request: Request) -> bool:
        if self._known_text is None or request.has_a_users_draft:
            return False
        return not self._known_text.is_like(request.source)

    def mark(self, request: Request, found: Hypothesis) -> None:
        # The scores of an edited draft have another scale.
        is_low = not (request.draft or request.terms) and found.score < self._lowest_score
        found.is_doubtful = is_low or self.before_decoding(request)


class Doubting(Wrapper):
    """Marks the doubtful lines of a generator that no teacher verifies."""

    def __init__(self, inner: Generator) -> None:
        super().__init__(inner)
        self._doubt = Doubt(inner)

    def encode_and_decode(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        ranked = self.inner.encode_and_decode(requests, trace)
        for request, (best, *_) in zip(requests, ranked, strict=True):
            self._doubt.mark(request, best)
        return ranked
