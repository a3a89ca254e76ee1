"""The teacher that an exported model carries, on ONNX Runtime."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..batches import Floats, Sentences, by_length
from ..formats.manifests import Graphs
from ..symbols import FIRST_WORD, UNK
from . import native
from .base import Restrictions, ScoredSources, Verdicts
from .onnx import Feeds, OnnxBackend, OnnxEncoding, Table, decoder_name, layout_of

# Attention reads the whole cache, so it grows by little at a time.
_GROWTH = 16
# The logits that are computed exactly. On valid, the best was among the first 128
# for all but one token in 800.
_SCREENED = 160


class OnnxTeacher(OnnxBackend):
    """It reads the student's encoder and tables where training left those as they were."""

    def __init__(
        self, student: OnnxBackend, within: str, graphs: Graphs, sizes: Sequence[int]
    ) -> None:
        self._student = student
        self._shares = graphs.shares
        int8 = student.precision == "int8"
        self._is_screened = int8 and graphs.has_screen
        super().__init__(student.files, within, graphs, sizes, int8, student.threads)

    def _load_graphs(self) -> None:
        """Each loads when it is needed."""

    def _read_tables(self, graphs: Graphs, rounded: bool) -> dict[str, Table]:
        tables = super()._read_tables(graphs, rounded)
        for name in tables.keys() & self._student.tables.keys() & set(self._shares):
            tables[name] = self._student.tables[name]._replace(first=tables[name])
        return tables

    def encode(self, sources: Sentences, states: Sequence[Floats | None] = ()) -> OnnxEncoding:
        if "encoder" not in self._shares:
            return super().encode(sources)
        # The student's row for <unk> has become its blank.
        known = {
            n: encoded
            for n, encoded in enumerate(states)
            if encoded is not None and UNK not in sources[n]
        }
        rest = [row for row in range(len(sources)) if row not in known]
        for batch in by_length(
            [len(sources[row]) + 1 for row in rest], self.tokens_at_once, len(rest)
        ):
            encoding = self._encode_with(
                self._student.graph("encoder"), [sources[rest[n]] for n in batch]
            )
            known |= {rest[n]: self.encoder_states(encoding, row) for row, n in enumerate(batch)}
        packing, feeds = layout_of(self.info.framed(sources), "all")
        packed = np.concatenate([known[n] for n in sorted(known)])
        graph = self.graph("memory")
        source_cache = dict(zip(graph.outputs, graph({"states": packed, **feeds}), strict=True))
        source_cache["source_bias"] = feeds["key_bias"]
        return OnnxEncoding(packing.starts, packed, packed, None, source_cache)

    def read(self, sources: Sentences) -> ScoredSources:
        return _Scorer(self, self.encode(sources))

    def begin(self, sources: Sentences, states: Sequence[Floats | None]) -> "_Cache":
        return _Cache(self, self.encode(sources, states).source_cache)

    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        return self.attention(self.encode([source]), inputs, are_copies=False)

    def verdicts(self, states: Floats, guesses: NDArray[Any]) -> list[NDArray[Any]]:
        """For each state its best token, that one's log-probability, and that of its guess."""
        if not self._is_screened:
            logits = self.word_logits(states, slice(None))
            rows = np.arange(len(states))
            top = self.top_k(logits, 1, Restrictions(margin=0))
            best = top.classes[:, 0]
            scores = top.scores[:, 0]
            return [best, scores, scores + (logits[rows, guesses] - logits[rows, best])]
        rough, first = self.graph("screen")({"states": states})
        output = self._whole_output[0]
        size = self.info.target_size
        ids = guesses.astype(np.int32)
        shapes = [(len(guesses), width) for width in (output.width, size, FIRST_WORD + 1)]
        if [(a.shape, a.dtype) for a in (states, rough, first)] != [
            (s, np.float32) for s in shapes
        ]:
            raise self._misfit()
        found: list[NDArray[Any]] = [
            np.empty(len(states), kind) for kind in (np.int32, np.float32, np.float32)
        ]
        arrays = map(native.address, (rough, first, states, ids, *found))
        sizes = len(states), size, _SCREENED, FIRST_WORD + 1
        native.library().natlev_best_screened(ctypes.byref(output), *sizes, *arrays)
        return found

    @functools.cached_property
    def _whole_output(self) -> tuple[native.Output, Floats | None]:
        return self.output_layer(0)


class _Cache:
    def __init__(self, teacher: OnnxTeacher, source_cache: Feeds) -> None:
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

    def step(self, inputs: NDArray[Any], starts: NDArray[Any], guesses: NDArray[Any]) -> Verdicts:
        teacher = self._teacher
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
        found = teacher.verdicts(states, guesses.ravel())
        return Verdicts(*(part.reshape(rows, width).tolist() for part in found))

    def keep(self, rows: Sequence[int]) -> None:
        """Only the rows that change their place are copied."""
        new = [place for place, row in enumerate(rows) if place != row]
        old = [rows[place] for place in new]
        for array in (
            self._keys.swapaxes(0, 1),
            self._values.swapaxes(0, 1),
            *self._source.values(),
        ):
            array[new] = array[old]
        self._keys, self._values = self._keys[:, : len(rows)], self._values[:, : len(rows)]
        self._source = {name: array[: len(rows)] for name, array in self._source.items()}


class _Scorer(ScoredSources):
    def __init__(self, teacher: OnnxTeacher, encoding: OnnxEncoding) -> None:
        self.teacher = teacher
        self.encoding = encoding

    def states(self, rows: Sequence[int], outputs: Sentences) -> Floats:
        teacher = self.teacher
        info = self.teacher.info
        feeds = teacher.token_feeds([[info.start_token, *output] for output in outputs])
        return teacher.decode(decoder_name(info.layers["token"]), self.encoding, rows, feeds)[0]

    def log_probabilities(self, states: Floats, labels: list[int]) -> list[float]:
        logits = self.teacher.word_logits(states, slice(None))
        best = self.teacher.top_k(logits, 1, Restrictions())
        normalisers = np.take_along_axis(logits, best.classes, 1) - best.scores
        return (logits[range(len(labels)), labels] - normalisers[:, 0]).tolist()
