"""Capturing a pass as a CUDA graph. Launching a pass's kernels takes longer than running them.

A graph has fixed shapes, so a sentence is padded to a bucket's width, and its length is an input.
"""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from ..batches import AttentionMask
from ..modules import Layout, SourceCache
from ..modules.network import Network

_WIDTHS = (32, 64, 128, 256)

Pass = Callable[..., tuple[Tensor, ...]]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and torch.backends.cuda.is_built()


def bucket_width(length: int, network: Network) -> int | None:
    """None if no bucket holds so many tokens."""
    positions = min(network.info.source_limit, network.info.target_limit)
    return next((width for width in _WIDTHS if length <= width <= positions), None)


class Bucket(Layout):
    """One padded sequence, whose length is a tensor."""

    def __init__(self, length: Tensor, width: int) -> None:
        super().__init__([width], length.device)
        self._length = length

    def self_attention_mask(self, mask_kind: AttentionMask) -> Tensor:
        columns = torch.arange(self.width, device=self.device)
        keys = (columns < self._length).view(1, 1, 1, -1)
        if mask_kind == "all":
            return keys
        return keys & ((self._length == 1) | (columns[:, None] != columns))


def bucketed_source(network: Network, projected: Tensor, length: Tensor) -> SourceCache:
    shape = network.decoder.shape
    return SourceCache(projected, Bucket(length, len(projected)), shape.layers, shape.heads)


class Replays:
    """Captures a pass when it first meets its shapes. It returns copies, so threads can share."""

    def __init__(self, model: Network) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._captured: dict[Hashable, tuple[Any, list[Tensor], tuple[Tensor, ...]]] = {}
        self._weights = 0

    def __call__(self, name: str, run: Pass, *inputs: Tensor) -> list[Tensor]:
        device = self._model.device
        # A graph would outlive the casts that autocast keeps of the weights.
        if not has_graphs(device) or torch.is_autocast_enabled():
            return list(run(*(given.to(device) for given in inputs)))
        key = (name, *(given.shape for given in inputs))
        with self._lock, torch.cuda.device(device):
            if self._weights != self._model.output_table.data_ptr():  # as after `.half()`
                self._weights = self._model.output_table.data_ptr()
                self._captured = {}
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
    graph = torch.cuda.CUDAGraph()
    stream = _capturing_stream(slots[0].device)
    with _CAPTURING:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run(*slots)  # libraries set themselves up on first use, which cannot be captured
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = run(*slots)
    return graph, slots, outputs
