"""The teacher that an exported model carries, on torch."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..modules import Layout, to_device
from ..modules.network import Network, pack
from ..modules.source_cache import SourceCache
from ..symbols import UNK
from ..utils.batching import Sentences
from .base import Floats, Verdicts
from .torch_scoring import TorchScorer

_GROWTH = 32


class TorchTeacher(TorchScorer):
    def __init__(self, network: Network, shares_encoder: bool) -> None:
        super().__init__(network)
        self._shares_encoder = shares_encoder

    @torch.inference_mode()
    def begin(self, sources: Sentences, states: Sequence[Tensor | None]) -> "_Cache":
        network = self.network
        # The student's row for <unk> has become its blank.
        known = [
            own
            for own, ids in zip(states, sources, strict=True)
            if own is not None and UNK not in ids
        ]
        if not self._shares_encoder or len(known) < len(sources):
            return _Cache(network, network.encode(sources).memory)
        layout = Layout(list(map(len, known)), network.device)
        return _Cache(network, network.decoder.project_source(torch.cat(known), layout))

    @torch.inference_mode()
    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        decoder, layers = self.network.decoder, list[Tensor]()
        tokens, layout = pack([inputs], self.network.device)
        memory = self.network.encode([source]).memory
        decoder(decoder.embed(tokens, layout), layout, memory, attention=layers)
        return torch.cat(layers).float().cpu().numpy()


class _Cache:
    def __init__(self, network: Network, memory: SourceCache) -> None:
        self._network, self._whole, self._memory = network, memory, memory
        self._rows = list(range(memory.layout.rows))
        shape = network.decoder.shape
        sizes = len(self._rows), _GROWTH, 2, shape.heads, shape.attention_width // shape.heads
        self._past = memory.projected.new_zeros(shape.layers, *sizes)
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
            states = layer.source_attention(block.leave(states, mixed), layout, self._memory, index)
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
        self._past, self._memory = self._past[:, list(rows)], self._whole.select(self._rows)
