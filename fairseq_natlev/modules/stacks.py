"""The encoder and the parallel decoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..batching import Visibility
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
from .memory import Memory


def _final_norm(shape: StackShape) -> nn.Module:
    return nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()


class EncoderLayer(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape)
        self.feed_forward = FeedForward(shape)

    def forward(self, states: Tensor, layout: Layout) -> Tensor:
        return self.feed_forward(self.self_attention(states, layout))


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


class DecoderLayer(nn.Module):
    def __init__(self, shape: StackShape, sees: Visibility, positional_attention: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape, sees)
        self.positional_attention = PositionalAttention(shape) if positional_attention else None
        self.source_attention = SourceAttention(shape)
        self.feed_forward = FeedForward(shape)

    def forward(
        self,
        states: Tensor,
        layout: Layout,
        memory: Memory,
        index: int,
        places: Tensor | None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        states = self.self_attention(states, layout)
        if self.positional_attention is not None:
            states = self.positional_attention(states, layout)
        if attention is not None:
            attention.append(self.source_attention.weights(states, layout, memory, index))
        states = self.source_attention(states, layout, memory, index)
        return self.feed_forward(states if places is None else states.index_select(0, places))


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
        self.embed = embed
        self.source_input = attention_input(source_width, shape.width, parts=2 * shape.layers)
        self.layers = nn.ModuleList(
            DecoderLayer(shape, sees, positional_attention) for _ in range(shape.layers)
        )
        self.norm = _final_norm(shape)

    def project_source(self, encoded: Tensor, layout: Layout) -> Memory:
        return Memory(self.source_input(encoded), layout, self.shape.layers, self.shape.heads)

    remember = project_source  # its released name

    def forward(
        self,
        states: Tensor,
        layout: Layout,
        memory: Memory,
        indices: Sequence[int] | None = None,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Embedded inputs [T, D] to output states [T, D], through all layers or the given ones.

        With `places` [N], only those tokens go through the last block, and the result is [N, D].
        Each layer adds its attention over the source to the list `attention`, if there is one.
        """
        layers = list(self.layers)
        indices = range(len(layers)) if indices is None else indices
        for index in indices:
            wanted = places if index == indices[-1] else None
            states = layers[index](states, layout, memory, index, wanted, attention)
        return self.norm(states)
