"""The teacher that an exported model carries, on ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.manifests import Graphs
from ..symbols import UNK
from ..utils.batching import Prefixes, Sentences
from .base import Floats, Restrictions, Verdicts
from .onnx import Feeds, OnnxBackend, OnnxEncoding, Table, decoder_name, layout_of
from .scoring import BatchScorer

# Attention reads the whole cache, so it grows by little at a time.
_GROWTH = 12


class OnnxTeacher(OnnxBackend):
    """It reads the student's encoder and tables where training left those as they were."""

    def __init__(
        self, student: OnnxBackend, within: str, graphs: Graphs, sizes: Sequence[int]
    ) -> None:
        self._student, self._shares = student, graphs.shares
        int8 = student.precision == "int8"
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
            n: own for n, own in enumerate(states) if own is not None and UNK not in sources[n]
        }
        if rows := [row for row in range(len(sources)) if row not in known]:
            encoding = self._encode_with(self._student.graph("encoder"), [sources[n] for n in rows])
            known |= {row: self.encoder_states(encoding, n) for n, row in enumerate(rows)}
        packing, feeds = layout_of(self.info.framed(sources), "all")
        packed, graph = np.concatenate([known[n] for n in sorted(known)]), self.graph("memory")
        memory = dict(zip(graph.outputs, graph({"states": packed, **feeds}), strict=True))
        memory["source_bias"] = feeds["key_bias"]
        return OnnxEncoding(packing.starts, packed, packed, None, memory)

    def read(self, sources: Sentences) -> BatchScorer:
        return _Scorer(self, self.encode(sources))

    def begin(self, sources: Sentences, states: Sequence[Floats | None]) -> "_Cache":
        return _Cache(self, self.encode(sources, states).memory)

    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        return self.attention(self.encode([source]), inputs, are_copies=False)


class _Cache:
    def __init__(self, teacher: OnnxTeacher, memory: Feeds) -> None:
        self._teacher, self._memory = teacher, memory
        rows, heads, _, size = memory["memory0"].shape
        self._past = np.zeros((len(memory) - 1, rows, heads, _GROWTH, size), np.float32)
        """Each layer's keys and then its values, for the tokens so far."""

    def step(self, inputs: NDArray[Any], starts: NDArray[Any], guesses: NDArray[Any]) -> Verdicts:
        teacher, (rows, width) = self._teacher, inputs.shape
        positions = starts[:, None] + np.arange(width)
        if positions.max() >= self._past.shape[3]:
            room = np.zeros((*self._past.shape[:3], _GROWTH, self._past.shape[4]), np.float32)
            self._past = np.concatenate([self._past, room], 3)
        size = self._past.shape[3]
        # The keys are the cache's and then this pass's own.
        keys = np.concatenate([np.broadcast_to(np.arange(size), (rows, size)), positions], 1)
        distances = keys[:, None] - positions[..., None]
        is_seen = distances <= 0
        is_seen[..., :size] &= keys[:, None, :size] < starts[:, None, None]
        places = np.arange(rows * width)
        feeds = {
            "inputs": teacher.embed("target", inputs.ravel(), positions.ravel()),
            "owners": places.reshape(rows, width),
            "slots": places,
            "distances": distances,
            "self_bias": np.where(is_seen, np.float32(0), np.float32(-np.inf))[:, None],
            "parts": np.array([size, width]),
            **{f"past{number}": part for number, part in enumerate(self._past)},
        }
        states, new = teacher.graph("step")(feeds | self._memory)
        new = new.reshape(width, rows, len(self._past), -1, new.shape[-1]).swapaxes(0, 1)
        self._past[:, np.arange(rows)[:, None], :, positions] = new
        logits = teacher.word_logits(states, slice(None))
        top = teacher.top_k(logits, 1, Restrictions(margin=0))
        best, scores = top.classes[:, 0], top.scores[:, 0]
        guessed = scores + (logits[places, guesses.ravel()] - logits[places, best])
        parts: list[Any] = [part.reshape(rows, width).tolist() for part in (best, scores, guessed)]
        return Verdicts(*parts)

    def keep(self, rows: Sequence[int]) -> None:
        self._past = self._past.take(rows, 1)
        self._memory = {name: part.take(rows, 0) for name, part in self._memory.items()}


class _Scorer(BatchScorer):
    def __init__(self, teacher: OnnxTeacher, encoding: OnnxEncoding) -> None:
        self.backend, self.encoding, self.start_token = teacher, encoding, teacher.info.start_token

    def states(self, rows: Sequence[int], inputs: Sentences, shared: Prefixes) -> Floats:
        feeds = self.backend.token_feeds(inputs)
        feeds["inputs"], feeds["slots"] = feeds["inputs"][shared.kept], feeds["slots"][shared.kept]
        feeds["owners"] = np.asarray(shared.owners)[feeds["owners"]]
        name = decoder_name(self.backend.info.layers["token"])
        return self.backend.decode(name, self.encoding, rows, feeds)[0]

    def log_probabilities(self, states: Floats, rows: list[int], labels: list[int]) -> list[float]:
        logits = self.backend.word_logits(states, slice(None))
        best = self.backend.top_k(logits, 1, Restrictions())
        normalisers = np.take_along_axis(logits, best.classes, 1) - best.scores
        return (logits[rows, labels] - normalisers[rows, 0]).tolist()
