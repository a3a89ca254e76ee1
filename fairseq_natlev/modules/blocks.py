"""The residual blocks of a Transformer layer. Each maps packed states [T, D] to [T, D]."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dropout import dropout
from .embedding import sinusoids
from .layout import Layout

ACTIVATIONS = {"relu": torch.relu_, "gelu": F.gelu}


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


def linear(inputs: int, outputs: int, parts: int = 1, gain: float = 1.0) -> nn.Linear:
    """`parts` projections of the same input as one matrix, each initialised as if alone."""
    layer = nn.Linear(inputs, parts * outputs)
    for part in layer.weight.data.chunk(parts):
        nn.init.xavier_uniform_(part, gain)
    nn.init.zeros_(layer.bias)
    return layer


def attention_input(inputs: int, outputs: int, parts: int) -> nn.Linear:
    return linear(inputs, outputs, parts, gain=2**-0.5)


class Block(nn.Module):
    """The layer norm, output projection, dropout and residual that every block has."""

    def __init__(self, shape: StackShape, inner_width: int) -> None:
        super().__init__()
        self.shape = shape
        self.norm = nn.LayerNorm(shape.width)
        self.output = linear(inner_width, shape.width)

    def enter(self, states: Tensor) -> Tensor:
        return self.norm(states) if self.shape.pre_norm else states

    def leave(self, states: Tensor, inner: Tensor) -> Tensor:
        update = self.output(inner)
        states = states + (dropout(update, self.shape.dropout) if self.training else update)
        return states if self.shape.pre_norm else self.norm(states)


class Attention(Block):
    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, shape.width)

    def split_heads(self, packed: Tensor, layout: Layout, parts: int) -> tuple[Tensor, ...]:
        """[T, parts * D] to `parts` of [B, H, W, D / H]."""
        return layout.pad(packed, parts, self.shape.heads, -1).permute(2, 0, 3, 1, 4).unbind()

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, layout: Layout
    ) -> Tensor:
        rate = self.shape.attention_dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, rate)
        return layout.pack(mixed.transpose(1, 2))


class SelfAttention(Attention):
    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape)
        self.input = attention_input(shape.width, shape.width, parts=3)

    def forward(self, states: Tensor, layout: Layout, mask: Tensor | None) -> Tensor:
        queries, keys, values = self.split_heads(self.input(self.enter(states)), layout, 3)
        return self.leave(states, self.attend(queries, keys, values, mask, layout))


class SourceAttention(Attention):
    """Attention over the encoder, whose keys and values arrive already projected."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape)
        self.input = attention_input(shape.width, shape.width, parts=1)

    def forward(
        self, states: Tensor, layout: Layout, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> Tensor:
        queries = layout.pad(self.input(self.enter(states)), self.shape.heads, -1).transpose(1, 2)
        return self.leave(states, self.attend(queries, keys, values, mask, layout))


class PositionalAttention(Attention):
    """Queries and keys are position encodings; values are the states (Gu et al. 2018)."""

    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape)
        self.position_input = attention_input(shape.width, shape.width, parts=2)
        self.input = attention_input(shape.width, shape.width, parts=1)
        self._cached_scores: Tensor | None = None

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        values = layout.pad(self.input(self.enter(states)), self.shape.heads, -1).transpose(1, 2)
        scores = self._scores(layout.width)
        if layout.key_mask is not None:
            scores = torch.where(layout.key_mask, scores, -torch.inf)
        weights = scores.softmax(-1)
        if self.training:
            weights = dropout(weights, self.shape.attention_dropout)
        return self.leave(states, layout.pack((weights @ values).transpose(1, 2)))

    def _scores(self, width: int) -> Tensor:
        """[H, W, W]. They depend on nothing but the weights, so inference keeps them."""
        if self.training or torch.is_grad_enabled():
            return self._compute_scores(width)
        if self._cached_scores is None or self._cached_scores.shape[-1] < width:
            # Whole steps of 64, so that a sentence's scores do not depend on earlier input.
            self._cached_scores = self._compute_scores(-(-width // 64) * 64)
        return self._cached_scores[:, :width, :width]

    def _compute_scores(self, width: int) -> Tensor:
        encodings = sinusoids(width, self.shape.width).to(self.position_input.weight)
        projected = self.position_input(encodings).view(width, 2, self.shape.heads, -1)
        queries, keys = projected.permute(1, 2, 0, 3)
        return (queries * queries.shape[-1] ** -0.5) @ keys.transpose(1, 2)

    # Each of these three can come with other weights.

    def train(self, mode: bool = True) -> "PositionalAttention":
        self._cached_scores = None
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._cached_scores = None
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._cached_scores = None
        super()._load_from_state_dict(*args, **kwargs)


class FeedForward(Block):
    def __init__(self, shape: StackShape) -> None:
        super().__init__(shape, shape.ffn_width)
        self.input = linear(shape.width, shape.ffn_width)

    def forward(self, states: Tensor) -> Tensor:
        inner = ACTIVATIONS[self.shape.activation](self.input(self.enter(states)))
        if self.training:
            inner = dropout(inner, self.shape.activation_dropout)
        return self.leave(states, inner)
