"""Where each token of a packed batch sits in the padded one, and the source in both forms."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..batches import AttentionMask, Packing
from ..symbols import PAD
from . import cpu
from .packed_attention import Extents

# fairseq numbers positions from the padding id on. Teachers' weights expect the same.
_FIRST_POSITION = PAD + 1


def sinusoids(count: int, width: int, device: torch.device | None = None) -> Tensor:
    """[count, width]: all the sines, then all the cosines."""
    half = width // 2
    rates = torch.exp(torch.arange(half, device=device) * (-math.log(10000) / (half - 1)))
    angles = torch.arange(_FIRST_POSITION, _FIRST_POSITION + count, device=device)[:, None] * rates
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))


def to_device(values: ArrayLike, device: torch.device, dtype: str = "int64") -> Tensor:
    """Values from the host, without making a GPU's stream wait."""
    return send(torch.from_numpy(np.asarray(values, dtype=dtype)), device)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """torch's host allocator keeps pinned buffers, and reuses one once its copy has finished."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Layout:
    """Made from lengths on the host, so that nothing here waits for a GPU."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = lengths
        self.device = device
        self.rows = len(lengths)
        self.width = max(lengths)
        self.is_full = min(lengths) == self.width
        self.is_packed = not self.is_full
        """Whether its states leave padding out."""
        self.is_one_sequence = self.rows == 1
        self.spare_rows = 0
        """The rows of its states after the last token. See `cpu.spare_rows`."""
        self._packing = Packing(lengths)
        self._masks: dict[tuple[AttentionMask, torch.dtype], Tensor] = {}
        self._encodings: Tensor | None = None

    @classmethod
    def pack_tokens(
        cls, tokens: Tensor, device: torch.device | None = None
    ) -> tuple[Tensor, "Layout"]:
        """The tokens [T] of a batch [B, N] that is padded on either side, and their layout."""
        present = tokens != PAD
        device = device or tokens.device
        return send(tokens[present], device), cls(present.sum(1).tolist(), device)

    @cached_property
    def _indexes(self) -> tuple[Tensor, ...]:
        parts = (self._packing.slots, self._packing.positions, self._packing.owners.ravel())
        return to_device(np.concatenate(parts), self.device).split([len(part) for part in parts])

    @property
    def slots(self) -> Tensor | None:
        """[T]: each token's index in the flat [rows * width] batch. None if nothing is padded."""
        return self._indexes[0] if self.is_packed else None

    @property
    def positions(self) -> Tensor:
        """[T]: each token's place in its sentence."""
        return self._indexes[1]

    @cached_property
    def extents(self) -> Extents:
        """Those of its rows."""
        return np.stack([self._packing.starts, self._packing.lengths], 1)

    @property
    def sequence_extents(self) -> Extents:
        """Those of the runs of tokens that attend to each other."""
        return self.extents

    def encodings(self, width: int, dtype: torch.dtype) -> Tensor:
        """[W, width]: the sinusoids of the positions, made once for all of a stack's layers."""
        if self._encodings is None:
            self._encodings = sinusoids(self.width, width, self.device).to(dtype)
        return self._encodings

    @cached_property
    def key_mask(self) -> Tensor | None:
        """bool [B, 1, 1, W]: the keys that attention may use. None means all."""
        return (
            None
            if self.is_full
            else to_device(self._packing.attention_mask("all"), self.device, "bool")
        )

    def self_attention_mask(self, mask_kind: AttentionMask) -> Tensor | None:
        """bool, broadcastable to [B, 1, W, W]."""
        if mask_kind == "all" or self.width == 1:
            return self.key_mask
        return to_device(self._packing.attention_mask(mask_kind), self.device, "bool")

    def attention_bias(self, mask_kind: AttentionMask, dtype: torch.dtype) -> Tensor | None:
        """The mask as 0 and minus infinity, which attention would otherwise make in every layer."""
        if (mask_kind, dtype) not in self._masks:
            mask = self.self_attention_mask(mask_kind)
            if mask is None:
                return None
            # A GPU's attention copies a bias whose rows do not start at multiples of 8.
            shape = (*mask.shape[:-1], -(-self.width // 8) * 8)
            bias = torch.full(shape, -torch.inf, dtype=dtype, device=self.device)
            self._masks[mask_kind, dtype] = bias[..., : self.width].masked_fill_(mask, 0)
        return self._masks[mask_kind, dtype]

    def pad(self, packed: Tensor, *shape: int) -> Tensor:
        """[T, ...] to [B, W, *shape], with zeros as padding."""
        if self.slots is not None:
            padded = packed.new_zeros(self.rows * self.width, *packed.shape[1:])
            packed = padded.index_copy_(0, self.slots, packed)
        return packed.view(self.rows, self.width, *shape)

    def spread(self, packed: Tensor, *shape: int) -> Tensor:
        """Like `pad` in one step, for readers that mask the padding: it repeats a token."""
        if self.is_packed:
            packed = packed.index_select(0, self._indexes[2])
        elif self.spare_rows:
            packed = packed[: -self.spare_rows]
        return packed.view(self.rows, self.width, *shape)

    def pack(self, padded: Tensor) -> Tensor:
        """[B, W, ...] to [T, all the other dimensions as one]."""
        flat = padded.reshape(self.rows * self.width, -1)
        packed = flat if self.slots is None else flat.index_select(0, self.slots)
        return F.pad(packed, (0, 0, 0, self.spare_rows)) if self.spare_rows else packed

    def for_layers(self, states: Tensor) -> tuple[Tensor, "Layout"]:
        """The states [T, D] as a stack's layers take them, and the layout that they then have."""
        inner = copy.copy(self)
        if self.is_packed and keeps_padding(self.device):
            inner.is_packed = False
            return self.spread(states, -1).flatten(0, 1), inner
        if cpu.is_training(states):
            inner.spare_rows = cpu.spare_rows(len(states))
            return F.pad(states, (0, 0, 0, inner.spare_rows)), inner
        return states, self

    def from_layers(self, states: Tensor, places: Tensor | None = None) -> Tensor:
        """The reverse of `for_layers`: [T, D], or only the tokens at `places`."""
        if self.slots is not None and keeps_padding(self.device):
            places = self.slots if places is None else self.slots[places]
        if places is not None:
            return states.index_select(0, places)
        return states[: sum(self.lengths)] if cpu.is_training(states) else states


def keeps_padding(device: torch.device) -> bool:
    """A GPU computes the padding sooner than it packs and unpacks around each attention."""
    return device.type != "cpu"


class PairedLayout(Layout):
    """Each row holds two sequences of one source, which do not see each other.

    They take one pass instead of two, and share the source's keys and values.
    """

    def __init__(self, first: Sequence[int], second: Sequence[int], device: torch.device) -> None:
        super().__init__(np.add(first, second).tolist(), device)
        self.is_one_sequence = False
        packing = self._packing
        first_lengths = np.asarray(first)[:, None]
        is_second = packing.columns >= first_lengths
        packing.positions = (packing.columns - first_lengths * is_second)[packing.present]
        self._parts = np.where(packing.present, is_second, 2)
        lengths = np.stack([first, second], 1).ravel()
        self._sequence_extents = np.stack([lengths.cumsum() - lengths, lengths], 1)

    @property
    def sequence_extents(self) -> Extents:
        return self._sequence_extents

    def self_attention_mask(self, mask_kind: AttentionMask) -> Tensor:
        """Padding attends to padding, so that no position is left without a key."""
        assert mask_kind == "all"
        parts = to_device(self._parts, self.device)[:, None]
        return parts[..., None] == parts[:, :, None]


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
        """The cache of the given sentences, which may repeat. Nothing is copied yet."""
        assert self.selection is None
        if len(rows) == self.layout.rows and list(rows) == list(range(len(rows))):
            return self
        return replace(self, selection=(self, rows))

    @property
    def lengths(self) -> list[int]:
        rows = range(self.layout.rows) if self.selection is None else self.selection[1]
        return [self.layout.lengths[row] for row in rows]

    @cached_property
    def extents(self) -> Extents:
        rows = slice(None) if self.selection is None else list(self.selection[1])
        return self.layout.extents[rows]

    @cached_property
    def parts(self) -> tuple[Tensor, ...]:
        """The keys and the values of each layer, as views [S, D]."""
        if self.selection is not None:
            return self.selection[0].parts
        # A pass without gradient may be the first to ask, and later passes share the result.
        with torch.set_grad_enabled(self.projected.requires_grad):
            return self.projected.chunk(2 * self.layers, 1)

    @cached_property
    def padded(self) -> Padded:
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
