"""Whether a source is like those that a student was trained on. If not, it cannot be trusted."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import xxhash

from ..formats.tables import Tables
from ..symbols import DIGIT, JOINS_LEFT, JOINS_RIGHT, UNK
from .boundaries import WordBoundaries

_NEW_PAIRS = 0.4


def word_keys(source: Sequence[int], boundaries: WordBoundaries) -> Iterator[int]:
    """A hash of each word's tokens. Numbers and marks are copied, so they need not be known."""
    for word in boundaries.words(source):
        flags = list(map(boundaries, word))
        if UNK in word or any(
            own & (JOINS_LEFT | JOINS_RIGHT) and not own & DIGIT for own in flags
        ):
            yield xxhash.xxh32_intdigest(array("i", word))


def pair_keys(words: Sequence[int]) -> list[int]:
    """A hash of each word with the next, where the line's ends count as words."""
    return [xxhash.xxh32_intdigest(array("I", pair), 1) for pair in pairwise([0, *words, 0])]


class KnownText:
    def __init__(self, tables: Tables) -> None:
        self._keys, joints = tables["known_words"], tables["source_joints"]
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
