"""The teacher that an exported model carries, on ONNX Runtime."""

import ctypes
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..batches import Floats, Sentences, by_length, flatten
from ..formats.manifests import Graphs
from ..symbols import FIRST_WORD, UNK
from . import native
from .base import Cache, Restrictions, ScoredSources, Verdict, Verdicts
from .onnx import OnnxBackend, OnnxEncoding, Table, decoder_name, layout_of
from .onnx_steps import Steps
from .onnx_steps_v4 import StepsOfVersion4

# The logits of so many rows stay in a CPU's cache.
_ROWS_AT_ONCE = 48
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
            shared = self._student.tables[name]
            own = tables[name]
            if name == "source" and "encoder" in self._shares:
                # Its own rows before <unk> are rounded otherwise, and would give other states.
                own = own._replace(first=shared._replace(values=shared.values[:UNK]))
            tables[name] = shared._replace(first=own)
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

    def begin(self, sources: Sentences, states: Sequence[Floats | None]) -> Cache:
        steps = Steps if "length" in self.graph("step").inputs else StepsOfVersion4
        return steps(self, self.encode(sources, states).source_cache)

    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        return self.attention(self.encode([source]), inputs, are_copies=False)

    def verdicts(self, states: Floats, guesses: Sentences, margin: float) -> Verdicts:
        """For the states of [B, W] tokens. A lone row's may end at its first wrong guess."""
        ids = flatten(guesses).astype(np.int32)
        if len(guesses) == 1:
            return [self._judge(states, ids, margin)]
        blocks = (slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(ids), _ROWS_AT_ONCE))
        found = (own for block in blocks for own in self._judge(states[block], ids[block], np.inf))
        return [list(itertools.islice(found, len(own))) for own in guesses]

    def _judge(self, states: Floats, guesses: NDArray[np.int32], margin: float) -> list[Verdict]:
        if not self._is_screened:
            logits = self.word_logits(states, slice(None))
            rows = np.arange(len(states))
            top = self.top_k(logits, 1, Restrictions(margin=0))
            best = top.classes[:, 0]
            scores = top.scores[:, 0]
            guess_scores = scores + (logits[rows, guesses] - logits[rows, best])
            return list(zip(best.tolist(), scores.tolist(), guess_scores.tolist(), strict=True))
        rough, first = self.graph("screen")({"states": states})
        output = self._whole_output[0]
        size = self.info.target_size
        count = len(guesses)
        for array, width in ((states, output.width), (rough, size), (first, FIRST_WORD + 1)):
            if array.shape != (count, width) or array.dtype != np.float32:
                raise self._misfit()
        found = [(kind * count)() for kind in (ctypes.c_int32, ctypes.c_float, ctypes.c_float)]
        done = native.library().natlev_best_screened(
            ctypes.byref(output),
            *(count, size, _SCREENED, FIRST_WORD + 1, margin),
            *map(native.address, (rough, first, states, guesses)),
            *found,
        )
        return list(zip(*(side[:done] for side in found), strict=True))

    @functools.cached_property
    def _whole_output(self) -> tuple[native.Output, Floats | None]:
        return self.output_layer(0)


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
