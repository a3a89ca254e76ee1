"""A teacher on torch that writes, and keeps the keys and values of what it has read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..batches import Sentences
from ..modules import Layout, SourceCache, to_device
from ..modules.blocks import sentence_attention
from ..modules.network import Network
from .base import Verdicts
from .replays import Replays, bucketed_source

_GROWTH = 64


def empty_past(network: Network, rows: int, size: int) -> Tensor:
    """[layers, rows, size, 2, H, D / H]: room for the keys and values of `size` tokens."""
    shape = network.decoder.shape
    head_width = shape.attention_width // shape.heads
    return network.output_table.new_zeros(shape.layers, rows, size, 2, shape.heads, head_width)


def with_room(past: Tensor, size: int) -> Tensor:
    """The past, grown if it holds fewer tokens."""
    lacking = size - past.shape[2]
    if lacking <= 0:
        return past
    return F.pad(past, (0, 0, 0, 0, 0, 0, 0, -(-lacking // _GROWTH) * _GROWTH))


def cached_pass(
    network: Network,
    tokens: Tensor,
    positions: Tensor,
    slots: Tensor,
    bias: Tensor,
    past: Tensor,
    source_cache: SourceCache,
) -> Tensor:
    """The log-probabilities [B * W, words] after `tokens` [B, W], which stand at `positions`.

    Their keys and values go into `slots` of `past`. `bias` [B, 1 or H, W, K] is added to their
    scores for its first K slots, and so says which of those each token reads.
    """
    decoder = network.decoder
    rows, width = tokens.shape
    layout = Layout([width] * rows, tokens.device)
    owners = torch.arange(rows, device=tokens.device)[:, None]
    states = decoder.embed.look_up(tokens)
    if decoder.embed.positions is not None:
        states = states + decoder.embed.positions[positions]
    states = states.flatten(0, 1)
    with sentence_attention():
        for index, (layer, known) in enumerate(zip(decoder.layers, past, strict=True)):
            block = layer.self_attention
            fused = block.enter(states).view(rows, width, 3, *known.shape[3:])
            known[owners, slots] = fused[:, :, 1:]
            queries = fused[:, :, 0].transpose(1, 2)
            keys, values = known[:, : bias.shape[3]].permute(2, 0, 3, 1, 4)
            states = block.leave(states, block.attend(queries, keys, values, bias, layout))
            states = layer.source_attention(states, layout, source_cache, index)
            states = layer.feed_forward(states)
    return network.word_logits(decoder.norm(states)).log_softmax(1, dtype=torch.float32)


def _verdicts(
    network: Network, numbers: Tensor, size: int, past: Tensor, source_cache: SourceCache
) -> Tensor:
    """From inputs, positions and guesses to the parts of a `Verdict`. Both are [3, B, W]."""
    inputs, positions, guesses = numbers
    is_later = torch.arange(size, device=past.device) > positions[:, None, :, None]
    bias = past.new_zeros(is_later.shape).masked_fill_(is_later, -torch.inf)
    if network.decoder.relative_positions is not None:
        bias = bias + network.decoder.relative_positions.at(positions, size)
    scores = cached_pass(network, inputs, positions, positions, bias, past, source_cache)
    best = scores.max(1)
    guessed = scores.gather(1, guesses.reshape(-1, 1))[:, 0]
    return torch.stack([best.indices.float(), best.values, guessed]).view(numbers.shape)


class TorchCache:
    """See `base.Cache`."""

    def __init__(self, network: Network, source_cache: SourceCache) -> None:
        self._network = network
        self._whole = self._source_cache = source_cache
        self._rows = list(range(source_cache.layout.rows))
        self._past = empty_past(network, len(self._rows), _GROWTH)

    @torch.inference_mode()
    def step(
        self, inputs: Sentences, starts: Sequence[int], guesses: Sentences, margin: float
    ) -> Verdicts:
        positions = np.array(starts)[:, None] + np.arange(len(inputs[0]))
        size = int(positions.max()) + 1
        self._past = with_room(self._past, size)
        found = self._run(np.array([inputs, positions, guesses]), size)
        best, best_scores, guess_scores = found.cpu().numpy()  # one trip to the host
        rows = zip(
            best.astype(int).tolist(), best_scores.tolist(), guess_scores.tolist(), strict=True
        )
        return [list(zip(*row, strict=True)) for row in rows]

    def _run(self, numbers: NDArray[Any], size: int) -> Tensor:
        given = to_device(numbers, self._network.device)
        return _verdicts(self._network, given, size, self._past, self._source_cache)

    @torch.inference_mode()
    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]
        if rows:
            self._past = self._past[:, list(rows)]
            self._source_cache = self._whole.select(self._rows)


class GraphedCache(TorchCache):
    """For one line. `projected` has its source's keys and values at a bucket's width."""

    def __init__(self, network: Network, replay: Replays, projected: Tensor, length: int) -> None:
        shape = network.decoder.shape
        layout = Layout([length], network.device)
        source_cache = SourceCache(projected[:length], layout, shape.layers, shape.heads)
        super().__init__(network, source_cache)
        self._replay = replay
        self._projected = projected
        self._length = length

    def _run(self, numbers: NDArray[Any], size: int) -> Tensor:
        given = torch.from_numpy(np.append(numbers, self._length))
        found, self._past = self._replay("step", self._captured, given, self._past, self._projected)
        return found

    def _captured(self, given: Tensor, past: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        source_cache = bucketed_source(self._network, projected, given[-1])
        numbers = given[:-1].view(3, 1, -1)
        return _verdicts(self._network, numbers, past.shape[2], past, source_cache), past
