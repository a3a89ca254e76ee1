"""A teacher on torch, which scores candidates and verifies drafts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..batches import Floats, Sentences
from ..modules import Layout, to_device
from ..modules.layout import SourceCache
from ..modules.network import Network, ScoringNetwork, pack
from ..modules.scoring import rows_at_once
from ..symbols import FIRST_WORD, UNK
from .base import ScoredSources, Verdicts

_GROWTH = 32

Decode = Callable[[Sequence[int], Sentences], Tensor]
"""See `ScoredSources.states`."""


class TorchScoredSources(ScoredSources):
    def __init__(self, decode: Decode, project: Callable[[Tensor], Tensor], table: Tensor) -> None:
        self._decode, self._project = decode, project
        self.rows_at_once = rows_at_once(len(table), table.device)

    @torch.no_grad()
    def states(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        return self._decode(rows, outputs)

    @torch.no_grad()
    def log_probabilities(self, states: Tensor, labels: list[int]) -> list[float]:
        scores = self._project(states).log_softmax(-1, dtype=torch.float32)
        return scores.gather(1, to_device(labels, states.device)[:, None])[:, 0].tolist()

    @torch.no_grad()
    def word_log_probabilities(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        """[T, words], at each output token and given only the tokens before it."""
        logits = self._project(self.states(rows, [output[:-1] for output in outputs]))
        return logits.log_softmax(-1, dtype=torch.float32)[:, FIRST_WORD:]


class TorchTeacher:
    def __init__(self, network: ScoringNetwork, shares_encoder: bool = False) -> None:
        self.network, self._shares_encoder = network, shares_encoder

    @torch.no_grad()
    def read(self, sources: Sentences) -> TorchScoredSources:
        network, source_cache = self.network, self.network.encode(sources).source_cache

        def decode(rows: Sequence[int], outputs: Sentences) -> Tensor:
            return network.read_targets(outputs, source_cache.select(rows))

        return TorchScoredSources(decode, network.word_logits, network.output_table)

    @torch.inference_mode()
    def begin(self, sources: Sentences, states: Sequence[Tensor | None]) -> "_Cache":
        network = self.network
        # The student's row for <unk> has become its blank.
        pairs = zip(states, sources, strict=True)
        known = [encoded for encoded, ids in pairs if encoded is not None and UNK not in ids]
        if not self._shares_encoder or len(known) < len(sources):
            return _Cache(network, network.encode(sources).source_cache)
        layout = Layout(list(map(len, known)), network.device)
        return _Cache(network, network.decoder.project_source(torch.cat(known), layout))

    @torch.inference_mode()
    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        decoder, layers = self.network.decoder, list[Tensor]()
        tokens, layout = pack([inputs], self.network.device)
        source_cache = self.network.encode([source]).source_cache
        decoder(decoder.embed(tokens, layout), layout, source_cache, attention=layers)
        return torch.cat(layers).float().cpu().numpy()


class _Cache:
    def __init__(self, network: Network, source_cache: SourceCache) -> None:
        self._network, self._whole, self._source_cache = network, source_cache, source_cache
        self._rows = list(range(source_cache.layout.rows))
        shape = network.decoder.shape
        sizes = len(self._rows), _GROWTH, 2, shape.heads, shape.attention_width // shape.heads
        self._past = source_cache.projected.new_zeros(shape.layers, *sizes)
        """Each layer's keys and values, for the tokens so far."""

    @torch.inference_mode()
    def step(self, inputs: NDArray[Any], starts: NDArray[Any], guesses: NDArray[Any]) -> Verdicts:
        decoder, device, (rows, width) = self._network.decoder, self._network.device, inputs.shape
        size, layout = int(starts.max()) + width, Layout([width] * rows, device)
        if size > self._past.shape[2]:
            self._past = torch.cat([self._past, torch.zeros_like(self._past[:, :, :_GROWTH])], 2)
        positions = to_device(starts, device)[:, None] + torch.arange(width, device=device)
        states = decoder.embed.look_up(to_device(inputs, device).flatten())
        if decoder.embed.positions is not None:
            states = states + decoder.embed.positions[positions.flatten()]
        is_later = torch.arange(size, device=device) > positions[:, None, :, None]
        bias = states.new_zeros(is_later.shape).masked_fill(is_later, -torch.inf)
        if decoder.relative_positions is not None:
            bias = bias + decoder.relative_positions.at(positions, size)
        owners = torch.arange(rows, device=device)[:, None]
        for index, (layer, past) in enumerate(zip(decoder.layers, self._past, strict=True)):
            block = layer.self_attention
            fused = block.enter(states).view(rows, width, 3, *past.shape[3:])
            past[owners, positions] = fused[:, :, 1:]
            keys, values = past[:, :size].permute(2, 0, 3, 1, 4)
            mixed = block.attend(fused[:, :, 0].transpose(1, 2), keys, values, bias, layout)
            states = layer.source_attention(
                block.leave(states, mixed), layout, self._source_cache, index
            )
            states = layer.feed_forward(states)
        logits = self._network.word_logits(decoder.norm(states))
        scores = logits.log_softmax(1, dtype=torch.float32)
        top, guessed = scores.max(1), scores.gather(1, to_device(guesses, device).view(-1, 1))
        # One trip to the host.
        best, *rest = (
            torch.stack([top.indices.float(), top.values, guessed[:, 0]]).cpu().view(3, rows, width)
        )
        return Verdicts(best.long().tolist(), *(part.tolist() for part in rest))

    @torch.inference_mode()
    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        self._past, self._source_cache = self._past[:, list(rows)], self._whole.select(self._rows)
