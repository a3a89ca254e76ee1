"""The encoder and the parallel decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from .blocks import (
    FeedForward,
    PositionalAttention,
    SelfAttention,
    SourceAttention,
    StackShape,
    attention_input,
)
from .embedding import Embedder
from .layout import Layout

Visibility = Literal["all", "others", "earlier"]


def _final_norm(shape: StackShape) -> nn.Module:
    return nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()


class EncoderLayer(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape)
        self.feed_forward = FeedForward(shape)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        return self.feed_forward(self.self_attention(states, layout, layout.key_mask))


class Encoder(nn.Module):
    def __init__(self, shape: StackShape, embed: Embedder) -> None:
        super().__init__()
        self.embed = embed
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.layers))
        self.norm = _final_norm(shape)

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T] to [T, D]."""
        states = self.embed(tokens, layout)
        for layer in self.layers:
            states = layer(states, layout)
        return self.norm(states)


@dataclass
class Memory:
    """The source as the decoder reads it: projected once, for every layer and every pass."""

    projected: Tensor
    """[B, S, 2 * layers, H, D / H]."""
    mask: Tensor | None

    @cached_property
    def keys_and_values(self) -> tuple[Tensor, ...]:
        """Layer i's keys at 2i and its values at 2i + 1, each [B, H, S, D / H]."""
        return self.projected.permute(2, 0, 3, 1, 4).unbind()

    def lengths(self) -> Tensor:
        """[B]: the source tokens of each sentence."""
        if self.mask is None:
            return torch.full(
                self.projected.shape[:1], self.projected.shape[1], device=self.projected.device
            )
        return self.mask.flatten(1).sum(1)

    def select(self, rows: Tensor) -> "Memory":
        """The memory of the given sentences, which may repeat."""
        if len(self.projected) == 1 and self.mask is None:
            return Memory(self.projected.expand(len(rows), -1, -1, -1, -1), None)
        mask = None if self.mask is None else self.mask.index_select(0, rows)
        return Memory(self.projected.index_select(0, rows), mask)


class DecoderLayer(nn.Module):
    def __init__(self, shape: StackShape, positional_attention: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape)
        self.positional_attention = PositionalAttention(shape) if positional_attention else None
        self.source_attention = SourceAttention(shape)
        self.feed_forward = FeedForward(shape)

    def forward(
        self, states: Tensor, layout: Layout, mask: Tensor | None, memory: Memory, index: int
    ) -> Tensor:
        states = self.self_attention(states, layout, mask)
        if self.positional_attention is not None:
            states = self.positional_attention(states, layout)
        keys, values = memory.keys_and_values[2 * index : 2 * index + 2]
        return self.feed_forward(self.source_attention(states, layout, keys, values, memory.mask))


class Decoder(nn.Module):
    """Decodes all positions at once. `sees` says which of them a position may attend to."""

    def __init__(
        self,
        shape: StackShape,
        embed: Embedder,
        source_width: int,
        sees: Visibility = "all",
        positional_attention: bool = False,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.sees = sees
        self.embed = embed
        self.source_input = attention_input(source_width, shape.width, parts=2 * shape.layers)
        self.layers = nn.ModuleList(
            DecoderLayer(shape, positional_attention) for _ in range(shape.layers)
        )
        self.norm = _final_norm(shape)

    def remember(self, encoded: Tensor, layout: Layout) -> Memory:
        projected = self.source_input(encoded)
        by_head = layout.pad(projected, 2 * self.shape.layers, self.shape.heads, -1)
        return Memory(by_head, layout.key_mask)

    def run_layers(
        self, states: Tensor, layout: Layout, memory: Memory, indices: Sequence[int]
    ) -> Tensor:
        """Some of the layers, without the final norm."""
        mask, layers = self._self_attention_mask(layout), list(self.layers)
        for index in indices:
            states = layers[index](states, layout, mask, memory, index)
        return states

    def forward(
        self, states: Tensor, layout: Layout, memory: Memory, indices: Sequence[int] | None = None
    ) -> Tensor:
        """Embedded inputs [T, D] to output states [T, D], through all layers or the given ones."""
        indices = range(self.shape.layers) if indices is None else indices
        return self.norm(self.run_layers(states, layout, memory, indices))

    def _self_attention_mask(self, layout: Layout) -> Tensor | None:
        if self.sees == "all" or layout.width == 1:
            return layout.key_mask
        places = torch.arange(layout.width, device=layout.device)
        if self.sees == "earlier":
            return places[:, None] >= places
        others = places[:, None] != places
        if layout.key_mask is None:
            return others
        # A one-token sentence has no other key, so its token keeps itself.
        return layout.key_mask & (others | ~layout.key_mask[..., 1:2])
