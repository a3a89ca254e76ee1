"""Which lines a student is unsure of: those with a word that it seldom saw, or with a low score."""

from array import array
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from ..formats.tables import Tables
from ..symbols import DIGIT, JOINS_LEFT, JOINS_RIGHT, UNK
from .boundaries import WordBoundaries


def word_keys(source: Sequence[int], boundaries: WordBoundaries) -> Iterator[int]:
    """A hash of each word's tokens. Numbers and marks are copied, so they need not be known."""
    for word in boundaries.words(source):
        flags = list(map(boundaries, word))
        if UNK in word or any(
            own & (JOINS_LEFT | JOINS_RIGHT) and not own & DIGIT for own in flags
        ):
            yield xxhash.xxh32_intdigest(array("i", word))


class KnownWords:
    def __init__(self, tables: Tables) -> None:
        self._keys, joints = tables["known_words"], tables["source_joints"]
        self._boundaries = WordBoundaries(len(joints), joints.item)

    def cover(self, source: Sequence[int]) -> bool:
        keys = np.fromiter(word_keys(source, self._boundaries), np.uint32)
        return bool((self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys).all())
