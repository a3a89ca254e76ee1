"""A teacher on ONNX Runtime that writes, and keeps the keys and values of what it has read."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..batches import Sentences, flatten
from .base import Verdicts
from .onnx import Feeds
from .onnx_sessions import onnxruntime

if TYPE_CHECKING:
    from .onnx_teacher import OnnxTeacher

CACHE_MULTIPLE = 8
"""ONNX Runtime's cached attention takes only heads whose width is a multiple of this."""
# The cache starts so much longer than the source, and grows by as much.
_GROWTH = 1.25


def move_rows(rows: Sequence[int], arrays: Iterable[NDArray[Any]]) -> None:
    """Brings those rows of each array to its start. Only those that move are copied."""
    moves = [(place, row) for place, row in enumerate(rows) if place != row]
    for array in arrays:
        for place, row in moves:
            array[place] = array[row]


class Steps:
    """See `base.Cache`. All rows have read as many tokens, and only a lone row reads several."""

    def __init__(self, teacher: "OnnxTeacher", source_cache: Feeds) -> None:
        self._teacher = teacher
        self._graph = teacher.graph("step")
        self._source = dict(source_cache)
        self._source_bias = self._source.pop("source_bias")
        rows, heads, length, width = source_cache["memory0"].shape
        size = rows, heads, int(_GROWTH * length), width + -width % CACHE_MULTIPLE
        names = (name for name in self._graph.inputs if name.startswith(("keys", "values")))
        self._past = {name: np.zeros(size, np.float32) for name in names}
        self._binding: Any = None

    def _bind(self) -> None:
        self._binding = self._graph.binding()
        self._binding.bind_output("states")
        for name, array in (self._source | self._past).items():
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array)  # it shares the memory
            self._binding.bind_ortvalue_input(name, value)
            if name in self._past:
                self._binding.bind_ortvalue_output(f"new_{name}", value)

    def _make_room(self, length: int) -> None:
        if length > self._past["keys0"].shape[2]:
            for name, array in self._past.items():
                more = int(_GROWTH * length) - array.shape[2]
                self._past[name] = np.pad(array, [(0, 0), (0, 0), (0, more), (0, 0)])
            self._binding = None

    def step(
        self, inputs: Sentences, starts: Sequence[int], guesses: Sentences, margin: float
    ) -> Verdicts:
        rows = len(inputs)
        width = len(inputs[0])
        length = starts[0] + width
        self._make_room(length)
        if self._binding is None:
            self._bind()
        positions = np.arange(starts[0], length)
        feeds = {
            "inputs": self._teacher.embed("target", flatten(inputs), positions),
            "shape": np.array([rows, width, -1]),
            "last": np.array([length - 1] * rows, np.int32),
            "length": np.array(length, np.int32),
            "source_bias": self._source_bias.repeat(width, 2),
        }
        if "distances" in self._graph.inputs:
            feeds["distances"] = np.arange(length) - positions[None, :, None]
        for name, array in feeds.items():
            self._binding.bind_cpu_input(name, array)
        self._binding.bind_output("states")  # its shape changes
        self._graph.run_bound(self._binding)
        return self._teacher.verdicts(self._binding.get_outputs()[0].numpy(), guesses, margin)

    def keep(self, rows: Sequence[int]) -> None:
        move_rows(rows, [*self._source.values(), *self._past.values()])
        self._source = {name: array[: len(rows)] for name, array in self._source.items()}
        self._past = {name: array[: len(rows)] for name, array in self._past.items()}
        self._source_bias = self._source_bias[list(rows)]
        self._binding = None
