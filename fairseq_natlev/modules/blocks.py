"""The residual blocks of a Transformer layer. Each maps packed states [T, D] to [T, D]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..batches import AttentionMask
from . import cpu
from .layout import Layout, SourceCache
from .packed_attention import packed_attention
from .projection import Projection


def _gated_gelu(inner: Tensor) -> Tensor:
    gates, values = inner.chunk(2, -1)
    return F.gelu(gates, approximate="tanh") * values


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "swish": F.silu,
    "gated-gelu": _gated_gelu,
}


def sentence_attention() -> Any:
    """A context or a decorator, in which a GPU takes the attention kernel that suits sentences.

    Flash attention's tiles are far longer than one. cuDNN's builds a plan for each new shape, and
    nearly every batch has a new one.
    """
    kernels = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(kernels, set_priority=True)


@dataclass(frozen=True)
class StackShape:
    width: int
    ffn_width: int
    heads: int
    layers: int
    pre_norm: bool
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    is_t5: bool = False
    """T5 has RMS norms, no biases, and relative positions."""
    head_width: int = 0
    """0 if the heads share the stack's width among them."""

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width or self.width

    def norm(self) -> nn.Module:
        return nn.RMSNorm(self.width, eps=1e-6) if self.is_t5 else nn.LayerNorm(self.width)

    def attention_input(self, inputs: int, parts: int) -> Projection:
        return Projection.xavier(inputs, self.attention_width, parts, 2**-0.5, not self.is_t5)


def _sum(mask: Tensor | None, bias: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if bias is None:
        return mask
    return bias.to(dtype).contiguous() if mask is None else bias.to(dtype) + mask


class Sublayer(nn.Module):
    """The norm, the two projections, the dropout and the residual that every block has."""

    def __init__(self, shape: StackShape, input_layer: Projection, inner_width: int) -> None:
        super().__init__()
        self.shape = shape
        self.norm = shape.norm()
        self.output = Projection.xavier(inner_width, shape.width, bias=not shape.is_t5)
        self.input = input_layer

    def enter(self, states: Tensor) -> Tensor:
        return self.input(self.norm(states) if self.shape.pre_norm else states)

    def leave(self, states: Tensor, inner: Tensor) -> Tensor:
        states = states + F.dropout(self.output(inner), self.shape.dropout, self.training)
        return states if self.shape.pre_norm else self.norm(states)


class Attention(Sublayer):
    def __init__(self, shape: StackShape, parts: int) -> None:
        super().__init__(shape, shape.attention_input(shape.width, parts), shape.attention_width)

    def stays_packed(self, states: Tensor) -> bool:
        """Whether `packed_attention` can serve. It has no dropout and no bias."""
        return cpu.is_training(states) and not (self.training and self.shape.attention_dropout)

    def split_heads(self, packed: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [B, H, W, D / H]."""
        return layout.spread(packed, self.shape.heads, -1).transpose(1, 2)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, layout: Layout
    ) -> Tensor:
        rate = self.shape.attention_dropout * self.training
        if cpu.has_autocast(values):
            mixed = cpu.attend_under_autocast(queries, keys, values, mask, rate)
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, rate)
        return layout.pack(mixed.transpose(1, 2))


class SelfAttention(Attention):
    def __init__(self, shape: StackShape, mask_kind: AttentionMask = "all") -> None:
        super().__init__(shape, parts=3)
        self.mask_kind = mask_kind

    def forward(self, states: Tensor, layout: Layout, bias: Tensor | None = None) -> Tensor:
        """`bias` [1, H, W, W] is added to the scores."""
        fused = self.enter(states)
        if bias is None and self.stays_packed(fused):
            queries, keys, values = fused.chunk(3, 1)
            extents = layout.sequence_extents
            mixed = packed_attention(
                queries, keys, values, extents, extents, self.shape.heads, self.mask_kind
            )
            return self.leave(states, mixed)
        parts = layout.spread(fused, 3, self.shape.heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        mask = _sum(layout.attention_bias(self.mask_kind, fused.dtype), bias, fused.dtype)
        return self.leave(states, self.attend(queries, keys, values, mask, layout))


class SourceAttention(Attention):
    """Attention over the encoder, whose keys and values arrive already projected."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)

    def forward(
        self,
        states: Tensor,
        layout: Layout,
        source_cache: SourceCache,
        layer: int,
        bias: Tensor | None = None,
        weights: list[Tensor] | None = None,
    ) -> Tensor:
        """`bias` [B, H, W, S] is added to the scores. `weights` gets their mean over the heads."""
        queries = self.enter(states)
        if bias is None and weights is None and self.stays_packed(queries):
            keys, values = source_cache.parts[2 * layer : 2 * layer + 2]
            mixed = packed_attention(
                queries, keys, values, layout.extents, source_cache.extents, self.shape.heads
            )
            return self.leave(states, mixed)
        queries = self.split_heads(queries, layout)
        keys, values = source_cache.padded.parts[2 * layer : 2 * layer + 2]
        mask = _sum(source_cache.padded.mask, bias, queries.dtype)
        if weights is not None:
            scores = queries @ keys.transpose(2, 3) * keys.shape[-1] ** -0.5
            scores = scores if mask is None else scores + mask
            weights.append(scores.softmax(-1, dtype=torch.float32).mean(1))
        return self.leave(states, self.attend(queries, keys, values, mask, layout))


class PositionalAttention(Attention):
    """Queries and keys are position encodings; values are the states (Gu et al. 2018, 3.2)."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)
        self.position_input = shape.attention_input(shape.width, parts=2)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        values = self.enter(states)
        positions = layout.encodings(self.shape.width, self.position_input.weight.dtype)
        if self.stays_packed(values):
            projected = F.embedding(layout.positions, self.position_input(positions))
            queries, keys = F.pad(projected, (0, 0, 0, layout.spare_rows)).chunk(2, 1)
            extents = layout.extents
            mixed = packed_attention(queries, keys, values, extents, extents, self.shape.heads)
            return self.leave(states, mixed)
        values = self.split_heads(values, layout)
        queries, keys = self.queries_and_keys(positions)
        queries = queries.expand_as(values)
        keys = keys.expand_as(values)
        mask = layout.attention_bias("all", values.dtype)
        return self.leave(states, self.attend(queries, keys, values, mask, layout))

    def queries_and_keys(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Position encodings [W, D] to two of [H, W, D / H]."""
        projected = self.position_input(positions).view(len(positions), 2, self.shape.heads, -1)
        queries, keys = projected.unbind(1)
        return queries.transpose(0, 1), keys.transpose(0, 1)


class FeedForward(Sublayer):
    def __init__(self, shape: StackShape) -> None:
        parts = 2 if shape.activation == "gated-gelu" else 1
        layer = Projection.xavier(shape.width, shape.ffn_width, parts, bias=not shape.is_t5)
        super().__init__(shape, layer, shape.ffn_width)

    def forward(self, states: Tensor) -> Tensor:
        inner = ACTIVATIONS[self.shape.activation](self.enter(states))
        return self.leave(states, F.dropout(inner, self.shape.activation_dropout, self.training))
