"""Token and position embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dropout import dropout
from .layout import Layout, sinusoids


def make_table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * width**-0.5)


class Embedder(nn.Module):
    positions: Tensor | None

    def __init__(
        self, table: nn.Parameter, max_length: int | None, learned_positions: bool, dropout: float
    ) -> None:
        """`max_length` is None for a stack that has relative positions."""
        super().__init__()
        self.table = table
        self.scale = math.sqrt(table.shape[1])
        self.dropout = dropout
        if max_length is None:
            self.positions = None
        elif learned_positions:
            self.positions = make_table(max_length, table.shape[1])
        else:
            fixed = sinusoids(max_length, table.shape[1])
            self.register_buffer("positions", fixed, persistent=False)

    def look_up(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.table) * self.scale

    def add_positions(self, vectors: Tensor, layout: Layout) -> Tensor:
        if self.positions is None:
            states = vectors
        elif layout.rows == 1:
            states = vectors + self.positions[: layout.width]
        else:
            states = vectors + F.embedding(layout.positions, self.positions)
        return dropout(states, self.dropout) if self.training else states

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T] to [T, D]."""
        return self.add_positions(self.look_up(tokens), layout)
