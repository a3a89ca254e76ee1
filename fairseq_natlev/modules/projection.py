"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .bfloat16 import linear


class Projection(nn.Linear):
    @classmethod
    def xavier(cls, inputs: int, outputs: int, parts: int = 1, gain: float = 1.0) -> "Projection":
        """`parts` projections of the same input as one matrix, each initialised as if alone."""
        layer = cls(inputs, parts * outputs)
        for part in layer.weight.data.chunk(parts):
            nn.init.xavier_uniform_(part, gain)
        nn.init.zeros_(layer.bias)
        return layer

    def forward(
        self,
        states: Tensor,
        norm: nn.LayerNorm | None = None,
        relu: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        """[T, inputs] to [T, outputs]."""
        result = linear(states if norm is None else norm(states), self.weight, self.bias)
        result = torch.relu_(result) if relu else result
        return result if residual is None else result + residual


class TableProjection(nn.Module):
    """Projects onto some rows of an embedding table, which stays its owner's parameter."""

    def __init__(self, rows: slice) -> None:
        super().__init__()
        self.rows = rows

    def forward(self, states: Tensor, table: Tensor) -> Tensor:
        if states.is_cpu:
            return linear(states, table[self.rows])
        # fairseq pads a dictionary to a multiple of 8 for tensor cores, so multiply by all of it.
        return F.linear(states, table[: self.rows.stop])[..., self.rows.start :]
