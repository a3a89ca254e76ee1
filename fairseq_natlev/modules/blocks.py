"""The residual blocks of a Transformer layer. Each maps packed states [T, D] to [T, D]."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import kernels
from .dropout import dropout
from .embedding import sinusoids
from .kernels import Part, Visibility
from .layout import Layout
from .memory import Memory
from .prefixes import SharedPrefixes
from .projection import Caching, Projection

ACTIVATIONS = ("relu", "gelu")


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


def attention_input(inputs: int, outputs: int, parts: int) -> Projection:
    return Projection.xavier(inputs, outputs, parts, gain=2**-0.5)


class Block(nn.Module):
    """The norm, the two projections, the dropout and the residual that every block has."""

    def __init__(self, shape: StackShape, input_layer: Projection, inner_width: int) -> None:
        super().__init__()
        self.shape = shape
        self.norm = nn.LayerNorm(shape.width)
        self.output = Projection.xavier(inner_width, shape.width)
        self.input = input_layer

    def enter(self, states: Tensor, relu: bool = False) -> Tensor:
        return self.input(states, self.norm if self.shape.pre_norm else None, relu)

    def leave(self, states: Tensor, inner: Tensor) -> Tensor:
        if self.training:
            states = states + dropout(self.output(inner), self.shape.dropout)
        else:
            states = self.output(inner, residual=states)
        return states if self.shape.pre_norm else self.norm(states)


class Attention(Block):
    def __init__(self, shape: StackShape, parts: int) -> None:
        super().__init__(shape, attention_input(shape.width, shape.width, parts), shape.width)
        self.size = (shape.heads, shape.width)
        self._fits_kernel = shape.width // shape.heads % kernels.HEAD_WIDTH_MULTIPLE == 0

    def uses_kernel(self, states: Tensor) -> bool:
        return not self.training and self._fits_kernel and kernels.usable(states)

    def split_heads(self, packed: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [B, H, W, D / H]."""
        return layout.pad(packed, self.shape.heads, -1).transpose(1, 2)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, layout: Layout
    ) -> Tensor:
        rate = self.shape.attention_dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, rate)
        return layout.pack(mixed.transpose(1, 2))


class SelfAttention(Attention):
    def __init__(self, shape: StackShape, sees: Visibility = "all") -> None:
        super().__init__(shape, parts=3)
        self.sees = sees

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        fused = self.enter(states)
        if isinstance(layout, SharedPrefixes):
            mixed = self._mix(fused.index_select(0, layout.owners), layout.whole)
            return self.leave(states, mixed.index_select(0, layout.kept))
        return self.leave(states, self._mix(fused, layout))

    def _mix(self, fused: Tensor, layout: Layout) -> Tensor:
        if self.uses_kernel(fused):
            parts = Part(fused, 0), Part(fused, 1), Part(fused, 2)
            return kernels.attend(*parts, layout.spans, layout.spans, *self.size, self.sees)
        queries, keys, values = layout.pad(fused, 3, self.shape.heads, -1).permute(2, 0, 3, 1, 4)
        return self.attend(queries, keys, values, layout.self_attention_mask(self.sees), layout)


class SourceAttention(Attention):
    """Attention over the encoder, whose keys and values arrive already projected."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)

    def forward(self, states: Tensor, layout: Layout, memory: Memory, layer: int) -> Tensor:
        queries = self.enter(states)
        if self.uses_kernel(queries):
            parts = (
                Part(queries),
                Part(memory.projected, 2 * layer),
                Part(memory.projected, 2 * layer + 1),
            )
            mixed = kernels.attend(*parts, layout.spans, memory.spans, *self.size)
        else:
            keys, values = memory.padded.parts[2 * layer : 2 * layer + 2]
            mixed = self.attend(
                self.split_heads(queries, layout), keys, values, memory.padded.mask, layout
            )
        return self.leave(states, mixed)


class PositionalAttention(Attention, Caching):
    """Queries and keys are position encodings; values are the states (Gu et al. 2018)."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)
        self.position_input = attention_input(shape.width, shape.width, parts=2)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        values, scores = self.enter(states), self._scores(layout.width)
        if self.uses_kernel(values):
            part, spans = Part(values), layout.spans
            mixed = kernels.attend(
                part, part, part, spans, spans, *self.size, scores=scores.float()
            )
            return self.leave(states, mixed)
        scores = scores[:, : layout.width, : layout.width]
        if layout.key_mask is not None:
            scores = torch.where(layout.key_mask, scores, -torch.inf)
        weights = dropout(scores.softmax(-1), self.shape.attention_dropout if self.training else 0)
        mixed = weights @ self.split_heads(values, layout)
        return self.leave(states, layout.pack(mixed.transpose(1, 2)))

    def _scores(self, width: int) -> Tensor:
        """[H, W, W] for at least this width. They depend on the weights alone."""
        if self.training or torch.is_grad_enabled():
            return self._compute_scores(width)
        if self.cache is None or self.cache.shape[-1] < width:
            with kernels.precision(int8=False):
                self.cache = self._compute_scores(-(-width // 64) * 64).contiguous()
        return self.cache

    def _compute_scores(self, width: int) -> Tensor:
        weight = self.position_input.weight
        encodings = sinusoids(width, self.shape.width, weight.device).to(weight.dtype)
        projected = self.position_input(encodings).view(width, 2, self.shape.heads, -1)
        queries, keys = projected.permute(1, 2, 0, 3)
        return (queries * queries.shape[-1] ** -0.5) @ keys.transpose(1, 2)


class FeedForward(Block):
    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, Projection.xavier(shape.width, shape.ffn_width), shape.ffn_width)

    def forward(self, states: Tensor) -> Tensor:
        if self.shape.activation == "relu":
            inner = self.enter(states, relu=True)
        else:
            inner = F.gelu(self.enter(states))
        if self.training:
            inner = dropout(inner, self.shape.activation_dropout)
        return self.leave(states, inner)
