"""The source as the decoder reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .layout import Layout, to_device


class Padded(NamedTuple):
    by_head: Tensor
    """[B, S, 2 * layers, H, D / H]."""
    parts: tuple[Tensor, ...]
    """The same as views, each [B, H, S, D / H]."""
    mask: Tensor | None
    """[B, 1, 1, S], to be added to the scores."""


@dataclass
class SourceCache:
    """Keys and values, projected once for every layer and every pass."""

    projected: Tensor
    """[S, 2 * layers * D]: layer i's keys are part 2i, and its values part 2i + 1."""
    layout: Layout
    layers: int
    heads: int
    selection: "tuple[SourceCache, Sequence[int]] | None" = None

    def select(self, rows: Sequence[int]) -> "SourceCache":
        """The memory of the given sentences, which may repeat. Nothing is copied yet."""
        assert self.selection is None
        if len(rows) == self.layout.rows and list(rows) == list(range(len(rows))):
            return self
        return replace(self, selection=(self, rows))

    @property
    def lengths(self) -> list[int]:
        rows = range(self.layout.rows) if self.selection is None else self.selection[1]
        return [self.layout.lengths[row] for row in rows]

    @cached_property
    def padded(self) -> Padded:
        # A pass without gradient may be the first to ask, and later passes share the result.
        with torch.set_grad_enabled(self.projected.requires_grad):
            if self.selection is None:
                by_head = self.layout.spread(self.projected, 2 * self.layers, self.heads, -1)
                mask = self.layout.attention_bias("all", by_head.dtype)
            else:
                whole = self.selection[0].padded
                index = to_device(self.selection[1], self.layout.device)
                by_head = whole.by_head.index_select(0, index)
                mask = None if whole.mask is None else whole.mask.index_select(0, index)
            return Padded(by_head, by_head.permute(2, 0, 3, 1, 4).unbind(), mask)
