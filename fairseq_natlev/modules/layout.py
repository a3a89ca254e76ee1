"""Where each token of a packed batch sits in the padded one."""

import itertools
from array import array
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..symbols import PAD
from .kernels import Visibility


def to_device(values: ArrayLike, device: torch.device, dtype: str = "int64") -> Tensor:
    """Values from the host, without making a GPU's stream wait."""
    tensor = torch.from_numpy(np.asarray(values, dtype=dtype))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


class Layout:
    """Made from lengths on the host, so that nothing here waits for a GPU."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self.device = lengths, device
        self.rows, self.width = len(lengths), max(lengths)
        starts = itertools.accumulate(lengths, initial=0)
        # Each sentence's start and length in turn, as the CPU kernels read them.
        self.spans = array("i", itertools.chain.from_iterable(zip(starts, lengths, strict=False)))
        self._masks: dict[Visibility, Tensor] = {}

    @classmethod
    def pack_tokens(cls, tokens: Tensor) -> tuple[Tensor, "Layout"]:
        """The tokens [T] of a batch [B, N] that is padded on either side, and their layout."""
        present = tokens != PAD
        return tokens[present], cls(present.sum(1).tolist(), tokens.device)

    @cached_property
    def slots(self) -> Tensor | None:
        """[T]: each token's index in the flat [rows * width] batch. None if nothing is padded."""
        if min(self.lengths) == self.width:
            return None
        present = np.arange(self.width) < np.asarray(self.lengths)[:, None]
        return to_device(np.flatnonzero(present), self.device)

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

    def self_attention_mask(self, sees: Visibility) -> Tensor | None:
        if sees == "all" or self.width == 1:
            return self.key_mask
        if sees not in self._masks:
            places = torch.arange(self.width, device=self.device)
            mask = places[:, None] >= places if sees == "earlier" else places[:, None] != places
            if sees == "others" and self.key_mask is not None:
                # A one-token sentence has no other key, so its token keeps itself.
                mask = self.key_mask & (mask | ~self.key_mask[..., 1:2])
            self._masks[sees] = mask
        return self._masks[sees]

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
