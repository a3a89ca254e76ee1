"""The steps of a teacher in a model of version 4, whose graph leaves the cache to its caller.

A served copy has no weights for torch, so its graphs cannot be made again.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..batches import Sentences
from .base import Verdicts
from .onnx import Feeds
from .onnx_steps import move_rows

if TYPE_CHECKING:
    from .onnx_teacher import OnnxTeacher

# Attention reads the whole cache, so it grows by little at a time.
_GROWTH = 16


class StepsOfVersion4:
    def __init__(self, teacher: "OnnxTeacher", source_cache: Feeds) -> None:
        self._teacher = teacher
        self._layers = range(len(source_cache) // 2)
        self._source = {"source_bias": source_cache["source_bias"].copy()}
        for layer in self._layers:
            self._source[f"source_keys{layer}"] = (
                source_cache[f"memory{2 * layer}"].swapaxes(2, 3).copy()
            )
            self._source[f"source_values{layer}"] = source_cache[f"memory{2 * layer + 1}"]
        rows, heads, _, size = source_cache["memory0"].shape
        self._keys = np.zeros((len(self._layers), rows, heads, size, _GROWTH), np.float32)
        self._values = np.zeros((len(self._layers), rows, heads, _GROWTH, size), np.float32)

    def step(
        self, given: Sentences, firsts: Sequence[int], guesses: Sentences, margin: float
    ) -> Verdicts:
        teacher = self._teacher
        inputs = np.array(given)
        starts = np.array(firsts)
        (rows, width) = inputs.shape
        positions = starts[:, None] + np.arange(width)
        if positions.max() >= self._values.shape[3]:
            self._keys = np.pad(self._keys, [*[(0, 0)] * 4, (0, _GROWTH)])
            self._values = np.pad(self._values, [*[(0, 0)] * 3, (0, _GROWTH), (0, 0)])
        size = self._values.shape[3]
        # The keys are the cache's and then this pass's own.
        places = np.concatenate([np.broadcast_to(np.arange(size), (rows, size)), positions], 1)
        distances = places[:, None] - positions[..., None]
        is_seen = distances <= 0
        is_seen[..., :size] &= places[:, None, :size] < starts[:, None, None]
        feeds = {
            "inputs": teacher.embed("target", inputs.ravel(), positions.ravel()),
            "owners": np.arange(rows * width).reshape(rows, width),
            "slots": np.arange(rows * width),
            "distances": distances,
            "self_bias": np.where(is_seen, np.float32(0), np.float32(-np.inf))[:, None],
            "parts": np.array([size, width]),
        }
        for layer in self._layers:
            feeds[f"keys{layer}"] = self._keys[layer]
            feeds[f"values{layer}"] = self._values[layer]
        states, keys, values = teacher.graph("step")(feeds | self._source)
        keys, values = (new.reshape(-1, rows, *new.shape[1:]) for new in (keys, values))
        owners = np.arange(rows)[:, None]
        self._keys[:, owners, :, :, positions] = keys.transpose(1, 4, 0, 2, 3)
        self._values[:, owners, :, positions] = values.transpose(1, 3, 0, 2, 4)
        return teacher.verdicts(states, guesses, margin)

    def keep(self, rows: Sequence[int]) -> None:
        move_rows(
            rows, [self._keys.swapaxes(0, 1), self._values.swapaxes(0, 1), *self._source.values()]
        )
        self._keys = self._keys[:, : len(rows)]
        self._values = self._values[:, : len(rows)]
        self._source = {name: array[: len(rows)] for name, array in self._source.items()}
