"""Where each token of a packed batch sits in the padded one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..symbols import PAD


def to_device(values: ArrayLike, device: torch.device, dtype: str = "int64") -> Tensor:
    """Values from the host, without making a GPU's stream wait."""
    tensor = torch.from_numpy(np.asarray(values, dtype=dtype))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


@dataclass
class Layout:
    rows: int
    width: int
    slots: Tensor | None
    """[T]: each token's index in the flat [rows * width] batch. None when nothing is padded."""
    device: torch.device

    @classmethod
    def of_lengths(cls, lengths: Sequence[int], device: torch.device) -> "Layout":
        width = max(lengths)
        if min(lengths) == width:
            return cls(len(lengths), width, None, device)
        slots = np.flatnonzero(np.arange(width) < np.asarray(lengths)[:, None])
        return cls(len(lengths), width, to_device(slots, device), device)

    @classmethod
    def pack_tokens(cls, tokens: Tensor) -> tuple[Tensor, "Layout"]:
        """The tokens [T] of a batch [B, N] that is padded on either side, and their layout."""
        present = tokens != PAD
        return tokens[present], cls.of_lengths(present.sum(1).tolist(), tokens.device)

    @cached_property
    def positions(self) -> Tensor:
        """[T]: each token's place in its sentence."""
        if self.slots is not None:
            return self.slots % self.width
        places = torch.arange(self.width, device=self.device)
        return places if self.rows == 1 else places.repeat(self.rows)

    @cached_property
    def key_mask(self) -> Tensor | None:
        """bool [B, 1, 1, W]: the keys that attention may use. None means all."""
        if self.slots is None:
            return None
        present = torch.zeros(self.rows * self.width, dtype=torch.bool, device=self.device)
        return present.index_fill_(0, self.slots, True).view(self.rows, 1, 1, self.width)

    def pad(self, packed: Tensor, *shape: int) -> Tensor:
        """[T, ...] to [B, W, *shape], with zeros as padding."""
        if self.slots is not None:
            padded = packed.new_zeros(self.rows * self.width, *packed.shape[1:])
            packed = padded.index_copy_(0, self.slots, packed)
        return packed.view(self.rows, self.width, *shape)

    def pack(self, padded: Tensor) -> Tensor:
        """[B, W, ...] to [T, all the other dimensions as one]."""
        flat = padded.reshape(self.rows * self.width, -1)
        return flat if self.slots is None else flat.index_select(0, self.slots)
