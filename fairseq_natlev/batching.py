"""Batches on the host: grouping by length, and the indexes between packed and padded tokens."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Sentences = Sequence[Sequence[int]]
"""Token ids on the host, without <s>, </s> or padding unless stated."""
Visibility = Literal["all", "others", "earlier"]
"""Which positions of its sentence a position attends to."""


def by_length(lengths: Sequence[int], max_tokens: int, max_rows: int) -> list[list[int]]:
    """Row numbers, longest first. `max_tokens` counts padding; a longer row goes alone."""
    order, batches, start = sorted(range(len(lengths)), key=lambda row: -lengths[row]), [], 0
    while start < len(order):
        size = min(max_rows, max(1, max_tokens // lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches


class Packing:
    """Sentences end to end, T tokens in all, beside the same as B rows of width W."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = np.asarray(lengths, np.int64)
        self.columns = np.arange(max(lengths))
        self.present = self.columns < self.lengths[:, None]
        self.starts = self.lengths.cumsum() - self.lengths
        self.slots = np.flatnonzero(self.present)
        """[T]: each token's index in the flat padded batch."""
        self.positions = self.slots % len(self.columns)
        self.owners = self.starts[:, None] + self.columns * self.present
        """[B, W]: the token at each place. Padding repeats its sentence's first."""

    def sees(self, visibility: Visibility) -> NDArray[np.bool_]:
        """Broadcastable to [B, 1, W, W]: the keys that each position may use."""
        keys = self.present[:, None, None, :]
        if visibility == "all":
            return keys
        if visibility == "earlier":
            return keys & (self.columns[:, None] >= self.columns)
        alone = (self.lengths == 1)[:, None, None, None]  # with no other key, it keeps itself
        return keys & (alone | (self.columns[:, None] != self.columns))


class Prefixes(NamedTuple):
    """What is left of some sentences when a prefix that an earlier one has is left out."""

    lengths: list[int]
    kept: list[int]
    """Where each remaining token is among all the tokens."""
    owners: list[int]
    """For each of all the tokens, the remaining one that stands for it."""


def share_prefixes(rows: Sequence[int], sentences: Sentences) -> Prefixes:
    """`rows` names each sentence's source: only those of one source have equal states."""
    known: dict[tuple[int, int], int] = {}
    lengths, kept, owners = shared = Prefixes([], [], [])
    for row, sentence in zip(rows, sentences, strict=True):
        start, owner = len(kept), -1 - row
        for count, token in enumerate(sentence, 1):
            owner = known.setdefault((owner, token), len(kept))
            if owner == len(kept) or count == len(sentence):  # a layout has no empty rows
                owner = len(kept)
                kept.append(len(owners))
            owners.append(owner)
        lengths.append(len(kept) - start)
    return shared
