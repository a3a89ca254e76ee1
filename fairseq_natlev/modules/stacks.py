"""The embeddings, the encoder and the parallel decoder."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..batches import AttentionMask
from .blocks import (
    FeedForward,
    PositionalAttention,
    SelfAttention,
    SourceAttention,
    StackShape,
    sentence_attention,
)
from .distances import DistanceBias
from .layout import Layout, SourceCache, sinusoids


def make_table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, width) * width**-0.5)


class Embedder(nn.Module):
    positions: Tensor | None

    def __init__(
        self, table: nn.Parameter, max_length: int | None, learned_positions: bool, dropout: float
    ) -> None:
        """`max_length` is None for a stack that has relative positions."""
        super().__init__()
        self.table = table
        self.scale = math.sqrt(table.shape[1])
        self.dropout = dropout
        if max_length is None:
            self.positions = None
        elif learned_positions:
            self.positions = make_table(max_length, table.shape[1])
        else:
            fixed = sinusoids(max_length, table.shape[1])
            self.register_buffer("positions", fixed, persistent=False)

    def look_up(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.table) * self.scale

    def add_positions(self, vectors: Tensor, layout: Layout) -> Tensor:
        if self.positions is None:
            states = vectors
        elif layout.is_one_sequence:
            states = vectors + self.positions[: layout.width]
        else:
            states = vectors + F.embedding(layout.positions, self.positions)
        return F.dropout(states, self.dropout, self.training)

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T] to [T, D]."""
        return self.add_positions(self.look_up(tokens), layout)


class _Stack(nn.Module):
    layers: Any

    def __init__(self, shape: StackShape, embed: Embedder) -> None:
        super().__init__()
        self.shape = shape
        self.embed = embed

    def add_ends(self) -> None:
        """After the layers, since an optimizer's stored state goes by the parameters' order."""
        shape = self.shape
        self.norm = shape.norm() if shape.pre_norm else nn.Identity()
        self.relative_positions = DistanceBias.for_positions(shape.heads) if shape.is_t5 else None

    def position_bias(self, layout: Layout) -> Tensor | None:
        """[1, H, W, W], which all layers share."""
        if self.relative_positions is None:
            return None
        return self.relative_positions(layout.width).transpose(0, 1).contiguous()[None]


class EncoderLayer(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape)
        self.feed_forward = FeedForward(shape)


class Encoder(_Stack):
    def __init__(self, shape: StackShape, embed: Embedder) -> None:
        super().__init__(shape, embed)
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.layers))
        self.add_ends()

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[T] to [T, D]."""
        states, inner = layout.for_layers(self.embed(tokens, layout))
        bias = self.position_bias(layout)
        with sentence_attention():
            for layer in self.layers:
                states = layer.feed_forward(layer.self_attention(states, inner, bias))
        return self.norm(layout.from_layers(states))


class DecoderLayer(nn.Module):
    def __init__(
        self, shape: StackShape, mask_kind: AttentionMask, positional: bool, aligned: bool
    ) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape, mask_kind)
        self.positional_attention = PositionalAttention(shape) if positional else None
        self.source_attention = SourceAttention(shape)
        self.feed_forward = FeedForward(shape)
        self.alignment_prior = DistanceBias.for_alignment(shape.heads) if aligned else None


class Decoder(_Stack):
    """Decodes all positions at once. `mask_kind` says which of them a position may attend to."""

    def __init__(
        self,
        shape: StackShape,
        embed: Embedder,
        source_width: int,
        mask_kind: AttentionMask = "all",
        positional_attention: bool = False,
        alignment_prior: bool = False,
    ) -> None:
        super().__init__(shape, embed)
        self.mask_kind = mask_kind
        self.can_read_pairs = mask_kind == "all" and not positional_attention
        """Whether it takes a `PairedLayout`."""
        self.source_input = shape.attention_input(source_width, parts=2 * shape.layers)
        self.layers = nn.ModuleList(
            DecoderLayer(shape, mask_kind, positional_attention, alignment_prior)
            for _ in range(shape.layers)
        )
        self.add_ends()

    def project_source(self, encoded: Tensor, layout: Layout) -> SourceCache:
        return SourceCache(self.source_input(encoded), layout, self.shape.layers, self.shape.heads)

    def forward(
        self,
        states: Tensor,
        layout: Layout,
        source_cache: SourceCache,
        indices: Sequence[int] | None = None,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
        anchors: Tensor | None = None,
    ) -> Tensor:
        """Embedded inputs [T, D] to output states [T, D], through all layers or the given ones.

        With `places` [N], only those tokens go through the last block, and the result is [N, D].
        Each layer adds its attention over the source to the list `attention`, if there is one.
        In a fertility pass, `anchors` [T] holds the source position of each slot.
        """
        indices = range(len(self.layers)) if indices is None else indices
        layers = list(self.layers)
        bias = self.position_bias(layout)
        states, inner = layout.for_layers(states)
        with sentence_attention():
            for index in indices:
                layer = layers[index]
                states = layer.self_attention(states, inner, bias)
                if layer.positional_attention is not None:
                    states = layer.positional_attention(states, inner)
                prior = None
                if layer.alignment_prior is not None and anchors is not None:
                    keys = source_cache.layout.width
                    prior = layer.alignment_prior.at(layout.spread(anchors), keys)
                states = layer.source_attention(
                    states, inner, source_cache, index, prior, attention
                )
                if index == indices[-1]:
                    states = layout.from_layers(states, places)
                states = layer.feed_forward(states)
        return self.norm(states)
