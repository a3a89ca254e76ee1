"""Linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cpu import linear


class Projection(nn.Linear):
    parts = 1
    """How many projections of the same input its matrix stacks."""

    @classmethod
    def xavier(
        cls, inputs: int, outputs: int, parts: int = 1, gain: float = 1.0, bias: bool = True
    ) -> "Projection":
        """Each of the parts is initialised as if it stood alone."""
        layer = cls(inputs, parts * outputs, bias)
        layer.parts = parts
        for part in layer.weight.data.chunk(parts):
            nn.init.xavier_uniform_(part, gain)
        if bias:
            nn.init.zeros_(layer.bias)
        return layer

    def forward(self, states: Tensor) -> Tensor:
        """[T, inputs] to [T, outputs]."""
        return linear(states, self.weight, self.bias)


def with_scale(values: Tensor, scale: float) -> nn.Parameter:
    """A parameter whose first values do not show how large it will grow. See `relative_adam`."""
    parameter = nn.Parameter(values)
    vars(parameter)["scale"] = scale
    return parameter


class TableProjection(nn.Module):
    """Projects onto some rows of an embedding table, which stays its owner's parameter."""

    def __init__(self, rows: slice, bias: bool = False) -> None:
        super().__init__()
        self.rows = rows
        self.bias = with_scale(torch.zeros(rows.stop), 3) if bias else None

    def weights(
        self, table: Tensor, rows: slice | Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The matrix and the bias of its own rows, or of the given ones."""
        rows = self.rows if rows is None else rows
        return table[rows], None if self.bias is None else self.bias[rows]

    def forward(self, states: Tensor, table: Tensor) -> Tensor:
        if states.is_cpu:
            return linear(states, *self.weights(table))
        # fairseq pads a dictionary to a multiple of 8 for tensor cores, so multiply by all of it.
        return F.linear(states, table[: self.rows.stop], self.bias)[..., self.rows.start :]
