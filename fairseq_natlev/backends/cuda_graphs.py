"""One sentence's passes as CUDA graphs. Launching a pass's kernels takes longer than running them.

A graph has fixed shapes, so a sentence is padded to a bucket's width, and its length is an input.
"""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..batches import AttentionMask, Sentences, locate_copies
from ..models.fertility import Slots
from ..modules import Layout, SourceCache
from ..modules.network import Encoded
from .torch import TorchBackend

_WIDTHS = (32, 64, 128, 256)

Pass = Callable[..., tuple[Tensor, ...]]


class _Bucket(Layout):
    def __init__(self, length: Tensor, width: int) -> None:
        super().__init__([width], length.device)
        self._length = length

    def self_attention_mask(self, mask_kind: AttentionMask) -> Tensor:
        columns = torch.arange(self.width, device=self.device)
        keys = (columns < self._length).view(1, 1, 1, -1)
        if mask_kind == "all":
            return keys
        return keys & ((self._length == 1) | (columns[:, None] != columns))


class _Replays:
    """Captures a pass when it first meets its shapes. It returns copies, so threads can share."""

    def __init__(self, model: Any) -> None:
        self._model, self._lock = model, threading.Lock()
        self._captured: dict[Hashable, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}
        self._weights = 0

    def __call__(self, name: str, run: Pass, *inputs: Tensor) -> list[Tensor]:
        device = self._model.device
        # A graph would outlive the casts that autocast keeps of the weights.
        if device.type != "cuda" or torch.is_autocast_enabled():
            return list(run(*(given.to(device) for given in inputs)))
        key = (name, *(given.shape for given in inputs))
        with self._lock, torch.cuda.device(device):
            if self._weights != self._model.output_table.data_ptr():  # as after `.half()`
                self._weights, self._captured = self._model.output_table.data_ptr(), {}
            if key not in self._captured:
                self._captured[key] = _capture(run, [t.to(device, copy=True) for t in inputs])
            graph, slots, outputs = self._captured[key]
            for slot, given in zip(slots, inputs, strict=True):
                slot.copy_(given, non_blocking=True)
            graph.replay()
            return [output.clone() for output in outputs]


@functools.cache
def _capturing_stream(device: torch.device) -> Any:
    """One for all graphs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


_CAPTURING = threading.Lock()


def _capture(run: Pass, slots: list[Tensor]) -> tuple[Any, list[Tensor], tuple[Tensor, ...]]:
    graph, stream = torch.cuda.CUDAGraph(), _capturing_stream(slots[0].device)
    with _CAPTURING:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(*slots)  # libraries set themselves up on first use, which cannot be captured
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = run(*slots)
    return graph, slots, outputs


@dataclass
class _Padded(Encoded):
    """An encoding that also has its tensors at a bucket's width."""

    copyable: Tensor
    projected: Tensor


class GraphedBackend(TorchBackend):
    """A pass over several sequences, or over one that no bucket holds, runs kernel by kernel."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._replay = _Replays(model)
        positions = min(self.info.source_limit, self.info.target_limit)
        self._widths = [width for width in _WIDTHS if width <= positions]

    def _bucketed(self, sequences: Sentences, source_length: int = 0) -> Tensor | None:
        """The source's length, the sequence's, and then the padded sequence."""
        sequence, *others = sequences
        width = next((width for width in self._widths if width >= len(sequence)), None)
        if others or width is None:
            return None
        padding = [0] * (width - len(sequence))
        return torch.tensor([source_length, len(sequence), *sequence, *padding])

    def _for_decoder(self, encoding: Encoded, sequences: Sentences) -> Tensor | None:
        is_padded = isinstance(encoding, _Padded)
        return self._bucketed(sequences, encoding.layout.width) if is_padded else None

    @torch.inference_mode()
    def encode(self, sources: Sentences) -> Encoded:
        framed = self.info.framed(sources)
        numbers = self._bucketed(framed)
        if numbers is None:
            return super().encode(sources)
        tokens, states, copyable, projected = self._replay("encoder", self._encode, numbers)
        length = len(framed[0])
        layout, shape = Layout([length], states.device), self.model.decoder.shape
        source_cache = SourceCache(projected[:length], layout, shape.layers, shape.heads)
        return _Padded(
            sources, tokens[:length], layout, states[:length], source_cache, copyable, projected
        )

    @torch.inference_mode()
    def copy_pass(self, encoding: Any, rows: Sequence[int], copies: Sentences) -> Tensor:
        numbers = self._for_decoder(encoding, copies)
        if numbers is None:
            return super().copy_pass(encoding, rows, copies)
        located = torch.from_numpy(np.stack(locate_copies(copies, [0], self.info.source_start)))
        located = F.pad(located, (0, len(numbers) - 2 - len(copies[0])))
        inputs = numbers, located, encoding.projected, encoding.copyable
        (states,) = self._replay("copy", self._copy, *inputs)
        return states[: len(copies[0])]

    def _read(
        self,
        encoding: Any,
        rows: Sequence[int],
        sequences: Sentences,
        head: str,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        numbers = self._for_decoder(encoding, sequences)
        if numbers is None or attention is not None:
            return super()._read(encoding, rows, sequences, head, places, attention)
        layers = range(*self.info.layers[head])
        run = functools.partial(self._read_tokens, layers)
        (states,) = self._replay(str(layers), run, numbers, encoding.projected)
        return states[: len(sequences[0])] if places is None else states.index_select(0, places)

    # What is captured

    def _encode(self, numbers: Tensor) -> tuple[Tensor, ...]:
        tokens, layout = _sequence(numbers)
        states = self.model.encoder(tokens, layout)
        copyable = self.model.copyable(tokens, states) if self.info.has_fertility_pass else states
        return tokens, states, copyable, self.model.decoder.source_input(states)

    def _copy(
        self, numbers: Tensor, located: Tensor, projected: Tensor, copyable: Tensor
    ) -> tuple[Tensor]:
        anchors, tokens, ranks = located
        inputs = self.model.slot_inputs(copyable, tokens, ranks)
        slots = Slots(inputs, _sequence(numbers)[1], anchors)
        return (self.model.decode(slots, self._source_cache(numbers, projected)),)

    def _read_tokens(self, layers: range, numbers: Tensor, projected: Tensor) -> tuple[Tensor]:
        return (
            self.model.read(*_sequence(numbers), self._source_cache(numbers, projected), layers),
        )

    def _source_cache(self, numbers: Tensor, projected: Tensor) -> SourceCache:
        shape = self.model.decoder.shape
        return SourceCache(
            projected, _Bucket(numbers[0], len(projected)), shape.layers, shape.heads
        )


def _sequence(numbers: Tensor) -> tuple[Tensor, Layout]:
    return numbers[2:], _Bucket(numbers[1], len(numbers) - 2)
