"""The ONNX Runtime back end: an exported model on a CPU, with neither torch nor a pickle.

`export/graphs.py` writes the graphs. Embeddings are looked up here, in the file of weights itself.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..batches import AttentionMask, Floats, Packing, Sentences, flatten, locate_copies
from ..formats.manifests import DAMAGE_ADVICE, MANIFEST, Graphs
from ..formats.model_files import ModelFiles
from ..messages import NatlevError
from ..symbols import COPY_RANKS, FIRST_WORD
from . import native
from .base import Backend, Choices, Restrictions, Shortlist
from .onnx_sessions import Session, graph_file, weight_file

Feeds = dict[str, NDArray[Any]]

# A narrower model's products are over before a second thread has woken.
_WIDTH_FOR_THREADS = 256
# One distance for every key leaves the attention as it is.
_UNALIGNED = np.zeros((1, 1, 1), np.int64)
_RESIDUALS = (np.arange(16, dtype=np.float32) - 7.5) / 16


def decoder_name(layers: Sequence[int]) -> str:
    return f"decoder-{layers[0]}-{layers[1]}"


class _Layout(NamedTuple):
    packing: Packing
    feeds: Feeds


def _make_layout(lengths: tuple[int, ...], mask_kind: AttentionMask) -> _Layout:
    packing = Packing(lengths)
    feeds: Feeds = {"owners": packing.owners, "slots": packing.slots, "columns": packing.columns}
    for name, kind in (("self_bias", mask_kind), ("key_bias", "all")):
        feeds[name] = np.where(packing.attention_mask(kind), np.float32(0), np.float32(-np.inf))
    return _Layout(packing, feeds)


_recent_layout = functools.lru_cache(maxsize=256)(_make_layout)


def layout_of(sequences: Sentences, mask_kind: AttentionMask) -> _Layout:
    lengths = tuple(map(len, sequences))
    is_small = len(lengths) == 1 and lengths[0] <= 128
    return (_recent_layout if is_small else _make_layout)(lengths, mask_kind)


class Table(NamedTuple):
    values: NDArray[Any]
    step: float
    row_steps: Floats | None = None
    residuals: NDArray[np.uint8] | None = None
    """Four more bits for each value. See csrc/search.h."""
    first: "Table | None" = None
    """Other rows for the first few indices."""

    def rows(self, indices: NDArray[np.int64], scale: float = 1) -> Floats:
        rows: Floats = self.values.take(indices, 0).astype(np.float32, copy=False)
        if self.residuals is not None:
            bits = self.residuals.take(indices, 0)
            rows += _RESIDUALS.take(np.concatenate([bits & 15, bits >> 4], -1))
        step = np.float32(self.step * scale)
        rows *= step if self.row_steps is None else self.row_steps.take(indices)[..., None] * step
        if self.first is not None and (is_first := indices < len(self.first.values)).any():
            rows[is_first] = self.first.rows(indices[is_first], scale)
        return rows


class OnnxEncoding(NamedTuple):
    starts: NDArray[np.int64]
    states: Floats
    copyable: Floats
    """[S, D]: what a fertility pass copies."""
    plan_logits: Floats | None
    source_cache: Feeds
    """Each layer's keys and values, and the source's bias. A row for each sentence."""


class OnnxBackend(Backend):
    """Runs the graphs in the folder `within` of a model whose dictionaries have these `sizes`."""

    tokens_at_once = 800  # a larger batch leaves the cache, and is slower

    def __init__(
        self,
        files: ModelFiles,
        within: str,
        graphs: Graphs,
        sizes: Sequence[int],
        int8: bool,
        threads: int | None = None,
    ) -> None:
        self.files = files
        self.within = within
        self.precision = "int8" if int8 else "float32"
        self.info = graphs.info
        self.mask_kind = graphs.mask_kind
        self.copies_states = graphs.copies_encoder_states
        self.tables = self._read_tables(graphs, int8 and bool(graphs.rounded_tables))
        if not self._fits(*sizes):
            raise self._misfit()
        self.threads = threads or _default_threads(self.tables["source"].values.shape[1])
        self._classes = self.info.target_size - (0 if self.info.kind == "teacher" else FIRST_WORD)
        self._graphs: dict[str, Session] = {}
        self._load_graphs()

    def _load_graphs(self) -> None:
        for name in ("encoder", *map(decoder_name, self.info.layers.values())):
            self.graph(name)
        self._has_alignment_prior = any(
            "source_distances" in g.inputs for g in self._graphs.values()
        )

    def _read_tables(self, graphs: Graphs, rounded: bool) -> dict[str, Table]:
        weights = self.files[f"{self.within}/{weight_file('int8' if rounded else 'float32')}"]
        tables = {}
        for name, (offset, shape) in graphs.tables.items():
            try:
                offset, step = graphs.rounded_tables[name] if rounded else (offset, 1)
                kind = "int16" if rounded else "float32"
                row_steps = residuals = None
                if rounded and name in graphs.row_steps:
                    kind = "int8"
                    row_steps = np.ndarray(shape[0], np.float32, weights, graphs.row_steps[name])
                    if name in graphs.residuals:
                        halves = shape[0], shape[1] // 2
                        residuals = np.ndarray(halves, np.uint8, weights, graphs.residuals[name])
                values = np.ndarray(shape, kind, weights, offset)
            except (KeyError, TypeError, ValueError):
                raise self._misfit() from None
            tables[name] = Table(values, step, row_steps, residuals)
        return tables

    def _fits(self, source_size: int, target_size: int) -> bool:
        """Whether each table has a row for every token and position that may be looked up."""
        info = self.info
        rows = {
            "source": source_size,
            "target": target_size + (info.kind == "levenshtein"),
            "output": target_size,
            "bias": target_size,
            "ranks": COPY_RANKS,
            "source_positions": info.source_start + info.source_limit + 1,
            "target_positions": info.target_limit + 2,
        }
        return (
            info.target_size == target_size
            and max(info.prompt, default=0) < source_size
            and {"source", "target"} <= self.tables.keys()
            and all(
                values.size
                and len(values) >= rows.get(name, 0)
                and step > 1e-30
                and (residuals is None or values.shape[1] % 2 == 0)
                for name, (values, step, _, residuals, _) in self.tables.items()
            )
        )

    def _misfit(self) -> NatlevError:
        cause = "its sizes do not fit the model's graphs"
        return NatlevError(f"{self.files.folder / MANIFEST}: damaged: {cause}; {DAMAGE_ADVICE}")

    def graph(self, name: str) -> Session:
        """Each holds a copy of its weights, so those that a use may not need load when it does."""
        if name not in self._graphs:
            file = f"{self.within}/{graph_file(name, self.precision)}"
            self._graphs[name] = Session(self.files, file, self.precision, self.threads)
        return self._graphs[name]

    def look_up(self, side: str, tokens: NDArray[np.int64]) -> Floats:
        table = self.tables[side]
        return table.rows(tokens, table.values.shape[1] ** 0.5)

    def encode(self, sources: Sentences) -> OnnxEncoding:
        return self._encode_with(self.graph("encoder"), sources)

    def _encode_with(self, encoder: Session, sources: Sentences) -> OnnxEncoding:
        framed = self.info.framed(sources)
        packing, feeds = layout_of(framed, "all")
        vectors = self.look_up("source", flatten(framed))
        inputs = self._with_positions("source", vectors, packing.positions)
        found = dict(zip(encoder.outputs, encoder({"inputs": inputs, **feeds}), strict=True))
        states = found.pop("states")
        fertilities = found.pop("plan_logits", None)
        found["source_bias"] = feeds["key_bias"]
        copyable = found.pop("copyable", states if self.copies_states else vectors)
        return OnnxEncoding(packing.starts, states, copyable, fertilities, found)

    def encoder_states(self, encoding: OnnxEncoding, row: int) -> Floats:
        ends = [*encoding.starts[1:], len(encoding.states)]
        return encoding.states[encoding.starts[row] : ends[row]]

    def embed(self, side: str, tokens: NDArray[np.int64], positions: NDArray[np.int64]) -> Floats:
        return self._with_positions(side, self.look_up(side, tokens), positions)

    def _with_positions(self, side: str, vectors: Floats, positions: NDArray[np.int64]) -> Floats:
        table = self.tables.get(f"{side}_positions")
        return vectors if table is None else vectors + table.rows(positions)

    def plan_logits(self, encoding: OnnxEncoding) -> Floats:
        assert encoding.plan_logits is not None
        if self.info.uniform_copy:
            return encoding.plan_logits.copy()
        return encoding.plan_logits[:, self.info.source_start : -1].copy()

    def decode(
        self, name: str, encoding: OnnxEncoding, rows: Sequence[int], feeds: Feeds
    ) -> list[Any]:
        graph = self.graph(name)
        source_cache = encoding.source_cache
        if list(rows) != list(range(len(encoding.starts))):
            source_cache = {
                key: source_cache[key].take(rows, 0) for key in graph.inputs if key in source_cache
            }
        if "places" in graph.inputs and "places" not in feeds:
            feeds = feeds | {"places": np.arange(len(feeds["inputs"]))}
        return graph(feeds | source_cache)

    def positioned(self, vectors: Floats, sequences: Sentences) -> Feeds:
        packing, feeds = layout_of(sequences, self.mask_kind)
        return {"inputs": self._with_positions("target", vectors, packing.positions), **feeds}

    def token_feeds(self, sequences: Sentences) -> Feeds:
        feeds = self.positioned(self.look_up("target", flatten(sequences)), sequences)
        return feeds | {"source_distances": _UNALIGNED}

    def _copy_feeds(self, encoding: OnnxEncoding, rows: Sequence[int], copies: Sentences) -> Feeds:
        starts = encoding.starts.take(rows)
        skipped = self.info.source_start
        if "ranks" not in self.tables and not self._has_alignment_prior:
            tokens = flatten(copies) + (starts + skipped).repeat([*map(len, copies)])
            return self.positioned(encoding.copyable.take(tokens, 0), copies)
        located = locate_copies(copies, starts, skipped)
        inputs = encoding.copyable.take(located.tokens, 0)
        if "ranks" in self.tables:
            inputs += self.tables["ranks"].rows(located.ranks.clip(max=COPY_RANKS - 1))
        feeds = self.positioned(inputs, copies)
        keys = np.arange(encoding.source_cache["source_bias"].shape[-1])
        return feeds | {"source_distances": keys - located.anchors.take(feeds["owners"])[..., None]}

    def copy_pass(self, encoding: OnnxEncoding, rows: Sequence[int], copies: Sentences) -> Floats:
        feeds = self._copy_feeds(encoding, rows, copies)
        return self.decode(decoder_name(self.info.layers["token"]), encoding, rows, feeds)[0]

    def fill_pass(
        self,
        encoding: OnnxEncoding,
        rows: Sequence[int],
        sequences: Sentences,
        places: Sequence[int],
    ) -> Floats:
        feeds = self.token_feeds(sequences) | {"places": np.asarray(places, np.int64)}
        return self.decode(decoder_name(self.info.layers["token"]), encoding, rows, feeds)[0]

    def edit_pass(
        self, encoding: OnnxEncoding, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        name = decoder_name(self.info.layers[head])
        states = self.decode(name, encoding, rows, self.token_feeds(sequences))[0]
        deletion, gaps = self.graph("edits")({"states": states})
        return deletion, gaps

    def _reader_feeds(self, sequences: Sentences) -> Feeds:
        return self.token_feeds(sequences) | layout_of(sequences, "earlier").feeds

    def reader_states(
        self, encoding: OnnxEncoding, rows: Sequence[int], sequences: Sentences
    ) -> Floats:
        return self.decode("reader", encoding, rows, self._reader_feeds(sequences))[0]

    def reader_logits(self, states: Floats) -> Floats:
        return self._logits("reader_words", states)

    def edit_logits(self, states: Floats, evidence: Floats, windows: NDArray[np.int64]) -> Floats:
        return self.graph("edits")({"states": states, "evidence": evidence, "windows": windows})[0]

    def attention(
        self, encoding: OnnxEncoding, sequence: Sequence[int], are_copies: bool
    ) -> Floats:
        if are_copies:
            name = "attention"
            feeds = self._copy_feeds(encoding, [0], [sequence])
        elif self.info.edits_in_one_pass:
            name = "reader_attention"
            feeds = self._reader_feeds([sequence])
        else:
            name = "attention"
            feeds = self.token_feeds([sequence])
        return np.concatenate(self.decode(name, encoding, [0], feeds))

    def word_logits(
        self, states: Floats, block: slice, classes: NDArray[np.int64] | None = None
    ) -> Floats:
        logits = self._logits("words", states[block])
        return logits if classes is None else logits.take(classes, 1)

    def _logits(self, graph: str, states: Floats) -> Floats:
        logits: Floats = self.graph(graph)({"states": states})[0]
        # Native code takes the classes for token ids, and reads tables by them.
        if logits.shape[1:] != (self._classes,):
            raise self._misfit()
        return logits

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
        best = Choices.empty(len(states), count)
        output = self._output_layer[0]
        if states.shape != (sum(lengths), output.width) or states.dtype != np.float32:
            raise self._misfit()
        native.library().natlev_best_listed(
            ctypes.byref(shortlist.native),
            ctypes.byref(output),
            *native.batch(lengths, sources),
            native.address(states),
            count,
            restrictions.unknown_penalty,
            restrictions.margin,
            *map(native.address, best),
        )
        return best

    @functools.cached_property
    def _output_layer(self) -> tuple[native.Output, Floats | None]:
        return self.output_layer(FIRST_WORD)

    def output_layer(self, first: int) -> tuple[native.Output, Floats | None]:
        """From the token `first` on. With its bias, which must outlive the address."""
        (values, step, row_steps, residuals, _) = self.tables["output"]
        bias = None
        if "bias" in self.tables:
            bias = self.tables["bias"].rows(np.arange(first, self.info.target_size))
        addresses = native.address(values[first:]), native.address(bias)
        unit = step if values.dtype == np.int16 else 0
        finer = (None if a is None else native.address(a[first:]) for a in (row_steps, residuals))
        return native.Output(*addresses, values.shape[1], unit, *finer), bias


def _default_threads(width: int) -> int:
    if width < _WIDTH_FOR_THREADS:
        return 1
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() and int(given) else len(os.sched_getaffinity(0))
