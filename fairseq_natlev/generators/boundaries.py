"""Where the target's tokens join into words, which is all that a search knows of text."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..symbols import ATTACHES, FIRST_WORD, JOINS_LEFT, in_one_word
from ..text.tokenizer import Tokenizer


class WordBoundaries:
    """Call it with an id for that token's flags. Control symbols and placeholders have none."""

    def __init__(self, size: int, of_id: Callable[[int], int]) -> None:
        self._size = size
        self._of_id = functools.cache(of_id)

    @classmethod
    def of(cls, tokenizer: Tokenizer, symbols: Sequence[str]) -> "WordBoundaries":
        return cls(len(symbols), lambda token: tokenizer.boundary(symbols[token]))

    def __call__(self, token: int) -> int:
        return self._of_id(token) if FIRST_WORD <= token < self._size else 0

    @functools.cached_property
    def flags(self) -> NDArray[np.uint8]:
        return np.fromiter(map(self, range(self._size)), np.uint8)

    def words(self, tokens: Sequence[int]) -> list[Sequence[int]]:
        starts = itertools.compress(itertools.count(), word_starts([*map(self, tokens)]))
        return [tokens[start:end] for start, end in itertools.pairwise([*starts, len(tokens)])]


def word_starts(flags: Sequence[int]) -> list[bool]:
    """Punctuation inside a word, as in 24.000, is part of it. Punctuation after it is not."""
    starts = [True] * len(flags)
    letters_follow = False
    for place in range(len(flags) - 1, 0, -1):
        attaches = bool(flags[place] & ATTACHES)
        letters_follow = attaches and (letters_follow or bool(flags[place] & JOINS_LEFT))
        starts[place] = not (letters_follow or in_one_word(flags[place - 1], flags[place]))
    return starts
