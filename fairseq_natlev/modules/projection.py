"""Linear layers, together with what a kernel can fuse into them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import kernels


class Caching(nn.Module):
    """Keeps something made from its weights for inference, until those may have changed."""

    cache: Any = None

    def train(self, mode: bool = True) -> Any:
        self.__dict__.pop("cache", None)
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.__dict__.pop("cache", None)
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.pop("cache", None)
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "cache"}


class Projection(Caching, nn.Linear):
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
        """[T, inputs] to [T, outputs]. One layer must always be given the same `norm`."""
        if not self.training and kernels.usable(states):
            if self.cache is None or not self.cache.is_current:
                self.cache = kernels.Packed(self.weight, self.bias, norm)
            return self.cache(states, relu, residual)
        result = F.linear(states if norm is None else norm(states), self.weight, self.bias)
        result = torch.relu_(result) if relu else result
        return result if residual is None else result + residual


class TableProjection(Caching):
    """Projects onto some rows of an embedding table, which stays its owner's parameter."""

    def __init__(self, rows: slice) -> None:
        super().__init__()
        self.rows = rows

    def forward(self, states: Tensor, table: Tensor) -> Tensor:
        if not self.training and kernels.usable(states):
            if self.cache is None or not self.cache.is_current:
                self.cache = kernels.Packed(table[self.rows], None, None)
            return self.cache(states)
        return F.linear(states, table[self.rows])
