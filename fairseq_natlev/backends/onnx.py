"""The ONNX Runtime back end: an exported model on a CPU, with neither torch nor a pickle.

`graphs.py` writes the graphs. Embeddings are looked up here, in the file of weights itself.
"""

import ctypes
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import native
from ..batching import Packing, Prefixes, Sentences, Visibility
from ..symbols import BOS, EOS, FIRST_WORD
from .base import Backend, Choices, Floats, ModelInfo, Restrictions, Shortlist
from .scoring import TeacherReading

# ONNX Runtime stores a device id and reports to its makers, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

FOLDER = "onnx"
Feeds = dict[str, NDArray[Any]]


def graph_file(name: str, precision: str) -> str:
    return f"{name}.{precision}.onnx"


def decoder_name(layers: Sequence[int]) -> str:
    return f"decoder-{layers[0]}-{layers[1]}"


class _Layout(NamedTuple):
    packing: Packing
    feeds: Feeds


def _make_layout(lengths: tuple[int, ...], sees: Visibility) -> _Layout:
    packing = Packing(lengths)
    feeds: Feeds = {"owners": packing.owners, "slots": packing.slots, "columns": packing.columns}
    for name, visibility in (("self_bias", sees), ("key_bias", "all")):
        feeds[name] = np.where(packing.sees(visibility), np.float32(0), np.float32(-np.inf))
    return _Layout(packing, feeds)


_recent_layout = functools.lru_cache(maxsize=256)(_make_layout)


def _layout(sequences: Sentences, sees: Visibility) -> _Layout:
    lengths = tuple(map(len, sequences))
    is_small = len(lengths) == 1 and lengths[0] <= 128
    return (_recent_layout if is_small else _make_layout)(lengths, sees)


def _flat(sequences: Sentences) -> NDArray[np.int64]:
    return np.fromiter(itertools.chain.from_iterable(sequences), np.int64)


class _Encoding(NamedTuple):
    starts: list[int]
    copyable: Floats
    """[S, D]: what a fertility pass copies."""
    plan_logits: Floats | None
    memory: Feeds
    """Each layer's keys and values, and the source's bias. A row for each sentence."""


class _Graph:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_mem_pattern = False  # it plans for shapes that repeat, and ours do not
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        self.outputs = [entry.name for entry in self.session.get_outputs()]

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> list[Any]:
        return self.session.run(self.outputs, {name: feeds[name] for name in self.inputs})


class OnnxBackend(Backend):
    """`manifest` is what `write_graphs` returned for this folder."""

    tokens_at_once = 800  # a larger batch leaves the cache, and is slower

    def __init__(
        self, folder: Path, manifest: Mapping[str, Any], int8: bool, threads: int | None = None
    ) -> None:
        self.folder, self.precision = folder, "int8" if int8 else "float32"
        self.threads = threads or _default_threads()
        layers = {head: tuple(used) for head, used in manifest["info"]["layers"].items()}
        self.info = ModelInfo(**{**manifest["info"], "layers": layers})
        self.sees, self.copies_states = manifest["sees"], manifest["copies_encoder_states"]
        weights = np.asarray(np.memmap(folder / "float32.weights", np.uint8, "r"))
        self.tables = {
            name: np.ndarray(shape, np.float32, weights.data, offset)
            for name, (offset, shape) in manifest["tables"].items()
        }
        self._graphs: dict[str, _Graph] = {}
        for name in ("encoder", "words", *map(decoder_name, layers.values())):
            self.graph(name)

    def graph(self, name: str) -> _Graph:
        """Each holds a copy of its weights, so the rarely needed ones load on first use."""
        if name not in self._graphs:
            path = self.folder / graph_file(name, self.precision)
            self._graphs[name] = _Graph(path, self.threads)
        return self._graphs[name]

    def look_up(self, side: str, tokens: NDArray[np.int64]) -> Floats:
        table = self.tables[side]
        return table.take(tokens, 0) * np.float32(table.shape[1] ** 0.5)

    def encode(self, sources: Sentences) -> _Encoding:
        start = [BOS] if self.info.source_bos else []
        framed = [[*start, *source, EOS] for source in sources]
        packing, feeds = _layout(framed, "all")
        vectors = self.look_up("source", _flat(framed))
        inputs = vectors + self.tables["source_positions"].take(packing.positions, 0)
        encoder = self.graph("encoder")
        found = dict(zip(encoder.outputs, encoder({"inputs": inputs, **feeds}), strict=True))
        states, plans = found.pop("states"), found.pop("plan_logits", None)
        found["source_bias"] = feeds["key_bias"]
        starts = (packing.starts + len(start)).tolist()
        return _Encoding(starts, states if self.copies_states else vectors, plans, found)

    def plan_logits(self, encoding: _Encoding) -> Floats:
        assert encoding.plan_logits is not None
        if self.info.uniform_copy:
            return encoding.plan_logits.copy()
        return encoding.plan_logits[:, int(self.info.source_bos) : -1].copy()

    def decode(
        self, name: str, encoding: _Encoding, rows: Sequence[int], feeds: Feeds
    ) -> list[Any]:
        graph, memory = self.graph(name), encoding.memory
        if list(rows) != list(range(len(encoding.starts))):
            memory = {key: memory[key].take(rows, 0) for key in graph.inputs if key in memory}
        return graph({"places": np.arange(len(feeds["inputs"])), **feeds, **memory})

    def positioned(self, vectors: Floats, sequences: Sentences) -> Feeds:
        packing, feeds = _layout(sequences, self.sees)
        vectors += self.tables["target_positions"].take(packing.positions, 0)
        return {"inputs": vectors, **feeds}

    def token_feeds(self, sequences: Sentences) -> Feeds:
        return self.positioned(self.look_up("target", _flat(sequences)), sequences)

    def _copy_feeds(self, encoding: _Encoding, rows: Sequence[int], copies: Sentences) -> Feeds:
        starts = np.array([encoding.starts[row] for row in rows]).repeat([*map(len, copies)])
        return self.positioned(encoding.copyable.take(starts + _flat(copies), 0), copies)

    def copy_pass(self, encoding: _Encoding, rows: Sequence[int], copies: Sentences) -> Floats:
        feeds = self._copy_feeds(encoding, rows, copies)
        return self.decode(decoder_name(self.info.layers["token"]), encoding, rows, feeds)[0]

    def fill_pass(
        self, encoding: _Encoding, rows: Sequence[int], sequences: Sentences, places: Sequence[int]
    ) -> Floats:
        feeds = self.token_feeds(sequences) | {"places": np.asarray(places, np.int64)}
        return self.decode(decoder_name(self.info.layers["token"]), encoding, rows, feeds)[0]

    def edit_pass(
        self, encoding: _Encoding, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        name = decoder_name(self.info.layers[head])
        states = self.decode(name, encoding, rows, self.token_feeds(sequences))[0]
        deletion, gaps = self.graph("edits")({"states": states})
        return deletion, gaps

    def attention(self, encoding: _Encoding, sequence: Sequence[int], are_copies: bool) -> Floats:
        if are_copies:
            feeds = self._copy_feeds(encoding, [0], [sequence])
        else:
            feeds = self.token_feeds([sequence])
        return np.concatenate(self.decode("attention", encoding, [0], feeds))

    def word_logits(
        self, states: Floats, block: slice, classes: NDArray[np.int64] | None = None
    ) -> Floats:
        logits = self.graph("words")({"states": states[block]})[0]
        return logits if classes is None else logits.take(classes, 1)

    def best_listed(
        self,
        states: Floats,
        lengths: Sequence[int],
        sources: Sentences,
        shortlist: Shortlist,
        count: int,
        restrictions: Restrictions,
    ) -> Choices:
        if "output" not in self.tables:
            return super().best_listed(states, lengths, sources, shortlist, count, restrictions)
        best, table = Choices.empty(len(states), count), self.tables["output"][FIRST_WORD:]
        native.library().natlev_best_listed(
            ctypes.byref(shortlist.native),
            native.address(table),
            table.shape[1],
            *native.batch(lengths, sources),
            native.address(states),
            count,
            restrictions.unknown_penalty,
            restrictions.margin,
            *map(native.address, best),
        )
        return best


class OnnxScorer:
    """A teacher that an exported model carries."""

    def __init__(self, backend: OnnxBackend) -> None:
        self.backend = backend
        self.limits = (backend.info.source_limit, backend.info.target_limit)

    def read(self, sources: Sentences) -> TeacherReading:
        return _Reading(self.backend, self.backend.encode(sources))


class _Reading(TeacherReading):
    def __init__(self, backend: OnnxBackend, encoding: _Encoding) -> None:
        self.backend, self.encoding = backend, encoding

    def states(self, rows: Sequence[int], inputs: Sentences, shared: Prefixes) -> Floats:
        feeds = self.backend.token_feeds(inputs)
        feeds["inputs"], feeds["slots"] = feeds["inputs"][shared.kept], feeds["slots"][shared.kept]
        feeds["owners"] = np.asarray(shared.owners)[feeds["owners"]]
        name = decoder_name(self.backend.info.layers["token"])
        return self.backend.decode(name, self.encoding, rows, feeds)[0]

    def log_probabilities(self, states: Floats, rows: list[int], labels: list[int]) -> list[float]:
        logits = self.backend.word_logits(states, slice(None))
        best = self.backend.summarise(logits, 1, Restrictions())
        normalisers = np.take_along_axis(logits, best.classes, 1) - best.scores
        return (logits[rows, labels] - normalisers[rows, 0]).tolist()


def _default_threads() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else len(os.sched_getaffinity(0))
