"""Token and position embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..symbols import PAD
from .dropout import dropout
from .layout import Layout

# fairseq numbers positions from the padding id on. Teachers' weights expect the same.
_FIRST_POSITION = PAD + 1


def sinusoids(count: int, width: int, device: torch.device | None = None) -> Tensor:
    """[count, width]: all the sines, then all the cosines."""
    half = width // 2
    rates = torch.exp(torch.arange(half, device=device) * (-math.log(10000) / (half - 1)))
    angles = torch.arange(_FIRST_POSITION, _FIRST_POSITION + count, device=device)[:, None] * rates
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))


def make_table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * width**-0.5)


class Embedder(nn.Module):
    positions: Tensor

    def __init__(
        self, table: nn.Parameter, max_length: int, learned_positions: bool, dropout: float
    ) -> None:
        super().__init__()
        self.table = table
        self.scale = math.sqrt(table.shape[1])
        self.dropout = dropout
        if learned_positions:
            self.positions = make_table(max_length, table.shape[1])
        else:
            fixed = sinusoids(max_length, table.shape[1])
            self.register_buffer("positions", fixed, persistent=False)

    def look_up(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.table) * self.scale

    def add_positions(self, vectors: Tensor, layout: Layout) -> Tensor:
        if layout.rows == 1:
            states = vectors + self.positions[: layout.width]
        else:
            states = vectors + F.embedding(layout.positions, self.positions)
        return dropout(states, self.dropout) if self.training else states

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T] to [T, D]."""
        return self.add_positions(self.look_up(tokens), layout)
