"""Batches on the host: grouping by length, and the indexes between packed and padded tokens."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Sentences = Sequence[Sequence[int]]
"""Token ids on the host, without <s>, </s> or padding unless stated."""
Floats = NDArray[np.float32]
AttentionMask = Literal["all", "others", "earlier"]
"""Which positions of its sentence a position attends to."""


def by_length(lengths: Sequence[int], max_tokens: int, max_rows: int) -> list[list[int]]:
    """Row numbers, longest first. `max_tokens` counts padding; a longer row goes alone."""
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    batches = []
    start = 0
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

    def attention_mask(self, kind: AttentionMask) -> NDArray[np.bool_]:
        """Broadcastable to [B, 1, W, W]: the keys that each position may use."""
        keys = self.present[:, None, None, :]
        if kind == "all":
            return keys
        if kind == "earlier":
            return keys & (self.columns[:, None] >= self.columns)
        alone = (self.lengths == 1)[:, None, None, None]  # with no other key, it keeps itself
        return keys & (alone | (self.columns[:, None] != self.columns))


def flatten(sentences: Sentences) -> NDArray[np.int64]:
    return np.fromiter(itertools.chain.from_iterable(sentences), np.int64)


class Copies(NamedTuple):
    """The slots of a fertility pass, end to end. Each is [T]."""

    anchors: NDArray[np.int64]
    """The place of the slot's source token among those that the encoder read for its sentence."""
    tokens: NDArray[np.int64]
    """The same token's place in the packed batch of sources."""
    ranks: NDArray[np.int64]
    """How many earlier slots copy the same token."""


def locate_copies(copies: Sentences, source_starts: ArrayLike, skipped: int) -> Copies:
    """Each entry copies from the source that starts so, after its first `skipped` tokens."""
    lengths = list(map(len, copies))
    anchors = flatten(copies) + skipped
    places = np.arange(len(anchors))
    is_first = np.ones(len(anchors), bool)
    is_first[1:] = anchors[1:] != anchors[:-1]
    is_first[list(itertools.accumulate(lengths[:-1]))] = True
    ranks = places - np.maximum.accumulate(places * is_first)
    return Copies(anchors, anchors + np.repeat(source_starts, lengths), ranks)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
