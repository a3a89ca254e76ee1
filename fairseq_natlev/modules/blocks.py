"""The residual blocks of a Transformer layer. Each maps packed states [T, D] to [T, D]."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..batching import Visibility
from . import bfloat16
from .dropout import dropout
from .layout import Layout
from .memory import Memory
from .prefixes import SharedPrefixes
from .projection import Projection

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "swish": F.silu,
}
# cuDNN's attention builds a plan for each new shape, and our shapes are new in nearly every pass.
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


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

    def enter(self, states: Tensor) -> Tensor:
        return self.input(self.norm(states) if self.shape.pre_norm else states)

    def leave(self, states: Tensor, inner: Tensor) -> Tensor:
        states = states + dropout(self.output(inner), self.shape.dropout * self.training)
        return states if self.shape.pre_norm else self.norm(states)


class Attention(Block):
    def __init__(self, shape: StackShape, parts: int) -> None:
        super().__init__(shape, attention_input(shape.width, shape.width, parts), shape.width)

    def split_heads(self, packed: Tensor, layout: Layout) -> Tensor:
        """[T, D] to [B, H, W, D / H]."""
        return layout.spread(packed, self.shape.heads, -1).transpose(1, 2)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, layout: Layout
    ) -> Tensor:
        rate = self.shape.attention_dropout * self.training
        if bfloat16.is_on(values):
            mixed = bfloat16.attend(queries, keys, values, mask, rate)
        else:
            with sdpa_kernel(_WITHOUT_CUDNN):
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
        parts = layout.spread(fused, 3, self.shape.heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        mask = layout.attention_bias(self.sees, fused.dtype)
        return self.attend(queries, keys, values, mask, layout)


class SourceAttention(Attention):
    """Attention over the encoder, whose keys and values arrive already projected."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)

    def forward(self, states: Tensor, layout: Layout, memory: Memory, layer: int) -> Tensor:
        queries = self.split_heads(self.enter(states), layout)
        keys, values = memory.padded.parts[2 * layer : 2 * layer + 2]
        return self.leave(states, self.attend(queries, keys, values, memory.padded.mask, layout))

    def weights(self, states: Tensor, layout: Layout, memory: Memory, layer: int) -> Tensor:
        """[B, W, S]: how much each position reads each source token, averaged over the heads."""
        queries = self.split_heads(self.enter(states), layout)
        keys = memory.padded.parts[2 * layer]
        scores = queries @ keys.transpose(2, 3) * keys.shape[-1] ** -0.5
        if memory.padded.mask is not None:
            scores = scores + memory.padded.mask
        return scores.softmax(-1, dtype=torch.float32).mean(1)


class PositionalAttention(Attention):
    """Queries and keys are position encodings; values are the states (Gu et al. 2018)."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, parts=1)
        self.position_input = attention_input(shape.width, shape.width, parts=2)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        values = self.split_heads(self.enter(states), layout)
        positions = layout.encodings(self.shape.width, self.position_input.weight.dtype)
        queries, keys = self.queries_and_keys(positions)
        queries, keys = queries.expand_as(values), keys.expand_as(values)
        mask = layout.attention_bias("all", values.dtype)
        return self.leave(states, self.attend(queries, keys, values, mask, layout))

    def queries_and_keys(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Position encodings [W, D] to two of [H, W, D / H]."""
        projected = self.position_input(positions).view(len(positions), 2, self.shape.heads, -1)
        queries, keys = projected.unbind(1)
        return queries.transpose(0, 1), keys.transpose(0, 1)


class FeedForward(Block):
    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, Projection.xavier(shape.width, shape.ffn_width), shape.ffn_width)

    def forward(self, states: Tensor) -> Tensor:
        inner = ACTIVATIONS[self.shape.activation](self.enter(states))
        return self.leave(states, dropout(inner, self.shape.activation_dropout * self.training))
