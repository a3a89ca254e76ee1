"""A network as ONNX graphs. Each block here mirrors one of `modules/blocks.py`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backends.int8 import is_worth_quantizing
from ..backends.onnx import decoder_name
from ..backends.onnx_sessions import PRECISIONS, graph_file, weight_file
from ..errors import NatlevError
from ..formats.manifests import Graphs
from ..modules.layout import sinusoids
from .graph_builder import GraphBuilder, Ranges, WeightFile, as_array

# Room for inputs beyond those that calibration met.
_HEADROOM = 1.05


@contextmanager
def recording_ranges(network: Any) -> Iterator[Ranges]:
    """Run the network inside the block. The result holds what its projections were given."""
    ranges: dict[nn.Module, tuple[float, float]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].numel():
            low, high = ranges.get(layer, (0.0, 0.0))
            lowest, highest = (_HEADROOM * float(extreme) for extreme in inputs[0].aminmax())
            ranges[layer] = min(low, lowest), max(high, highest)

    layers = [network.word_output, *filter(is_worth_quantizing, network.modules())]
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    try:
        yield ranges
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def write_graphs(network: Any, ranges: Ranges, folder: Path) -> Graphs:
    """In float32 and in int8. Returns what the manifest must say of them."""
    folder.mkdir(parents=True)
    info = network.info
    files = {precision: WeightFile(folder / weight_file(precision)) for precision in PRECISIONS}
    graphs: dict[str, Callable[[_Graph], None]] = {"encoder": _Graph.encoder, "words": _Graph.words}
    for layers in info.layers.values():
        graphs[decoder_name(layers)] = functools.partial(_Graph.decoder, indices=range(*layers))
    if info.kind != "teacher":
        graphs["attention"] = _Graph.attention
    if info.kind == "levenshtein":
        graphs["edits"] = _Graph.edits
    for precision, weights in files.items():
        for name, build in graphs.items():
            graph = _Graph(network, weights, ranges if precision == "int8" else {})
            build(graph)
            graph.save(graph_file(name, precision))

    adapter, bias = getattr(network, "adapter", None), network.word_output.bias
    named = {
        "output": network.output_table,
        "bias": None if bias is None else bias[:, None],
        "ranks": adapter and adapter.ranks,
    }
    for side, embed in (("source", network.encoder.embed), ("target", network.decoder.embed)):
        named |= {side: embed.table, f"{side}_positions": embed.positions}
    tables, rounded = {}, {}
    for name, table in named.items():
        if table is not None:
            array, shape = as_array(table), (len(table), table.shape[1])
            step = max(float(np.abs(array).max()), 1e-9) / np.iinfo(np.int16).max
            tables[name] = files["float32"].add(array), shape
            rounded[name] = files["int8"].add(np.round(array / step).astype(np.int16)), step
    copies_states = not info.has_fertility_pass or network.copies_encoder_states
    return Graphs(info, network.decoder.mask_kind, copies_states, tables, rounded)


class _Graph(GraphBuilder):
    """States are packed, [T, D]. `owners` [B, W] pads them, and `slots` [T] packs them again."""

    def __init__(self, network: Any, weights: WeightFile, ranges: Ranges) -> None:
        super().__init__(weights, ranges)
        self.network = network

    def encoder(self) -> None:
        network, states = self.network, self.input("inputs", 2)
        bias = self._self_bias(network.encoder)
        for layer in network.encoder.layers:
            states = self._self_attention(states, layer.self_attention, bias)
            states = self._feed_forward(states, layer.feed_forward)
        states = self.norm(states, network.encoder.norm)
        self.output("states", states)
        shape = network.decoder.shape
        projected = self._padded(self.linear(states, network.decoder.source_input))
        split = self.reshape(projected, 0, 0, 2 * shape.layers * shape.heads, -1)
        by_head = self.op("Transpose", split, perm=[0, 2, 1, 3])
        for number, part in enumerate(self.ops("Split", 2 * shape.layers, by_head, axis=1)):
            self.output(f"memory{number}", part)
        if network.info.has_fertility_pass:
            if network.adapter is not None:
                normed = self.rms_norm(states, torch.ones(network.encoder.shape.width))
                self.output("copyable", self.linear(normed, network.adapter.projection))
            logits = self._padded(self.linear(states, network.plan_head))
            if network.info.uniform_copy:  # the head is linear, so the mean can come after it
                bias = self.reshape(self.input("self_bias", 4), 0, 1, -1)
                logits = self.op("MatMul", self.op("Softmax", bias), logits)
            self.output("plan_logits", logits)

    def decoder(self, indices: range) -> None:
        states, bias = self.input("inputs", 2), self._self_bias(self.network.decoder)
        for index in indices:
            states = self._attend(states, index, bias)[0]
            if index == indices[-1] and self.network.info.kind == "levenshtein":
                states = self.op("Gather", states, self.input("places", 1, integers=True))
            states = self._feed_forward(states, self.network.decoder.layers[index].feed_forward)
        self.output("states", self.norm(states, self.network.decoder.norm))

    def attention(self) -> None:
        states, count = self.input("inputs", 2), self.network.cfg.decoder_layers
        bias = self._self_bias(self.network.decoder)
        for index in range(count):
            states, weights = self._attend(states, index, bias)
            self.output(f"layer{index}", self.op("ReduceMean", weights, axes=[1], keepdims=0))
            if index < count - 1:
                states = self._feed_forward(states, self.network.decoder.layers[index].feed_forward)

    def words(self) -> None:
        states, network = self.input("states", 2), self.network
        self.output("logits", self.linear(states, network.word_output, network.output_table))

    def edits(self) -> None:
        states = self.input("states", 2)
        left, right = (
            self.op("Slice", states, self.constant([start]), self.constant([end]))
            for start, end in ((0, -1), (1, 1 << 31))
        )
        self.output("deletion", self.linear(states, self.network.deletion_head))
        pairs = self.op("Concat", left, right, axis=1)
        self.output("gaps", self.linear(pairs, self.network.placeholder_head))

    def _self_bias(self, stack: Any) -> str:
        mask = self.input("self_bias", 4)
        if stack.relative_positions is None:
            return mask
        columns = self.input("columns", 1, integers=True)
        distances = self.op("Sub", self.reshape(columns, 1, 1, -1), self.reshape(columns, 1, -1, 1))
        return self.op("Add", mask, self._by_distance(stack.relative_positions, distances))

    def _by_distance(self, bias: Any, distances: str) -> str:
        """[B, queries, keys] to [B, H, queries, keys]."""
        low, high = self.constant(np.int64(-bias.reach)), self.constant(np.int64(bias.reach))
        rows = self.op("Add", self.op("Clip", distances, low, high), high)
        found = self.op("Gather", self.constant(as_array(bias.table)), rows)
        return self.op("Transpose", found, perm=[0, 3, 1, 2])

    def _attend(self, states: str, index: int, self_bias: str) -> tuple[str, str]:
        """A decoder layer without its last block, and its attention over the source."""
        layer = self.network.decoder.layers[index]
        states = self._self_attention(states, layer.self_attention, self_bias)
        if layer.positional_attention is not None:
            states = self._positional_attention(states, layer.positional_attention)
        block = layer.source_attention
        (queries,) = self._heads(self._enter(states, block), 1, block.shape)
        keys, values = (self.input(f"memory{2 * index + part}", 4) for part in (0, 1))
        bias = self.input("source_bias", 4)
        if layer.alignment_prior is not None:
            distances = self.input("source_distances", 3, integers=True)
            bias = self.op("Add", bias, self._by_distance(layer.alignment_prior, distances))
        weights = self._weights(queries, keys, bias, block.shape, transBatchA=1)
        return self._leave(states, self._mix(weights, values, block.shape), block), weights

    def _self_attention(self, states: str, block: Any, bias: str) -> str:
        queries, keys, values = self._heads(self._enter(states, block), 3, block.shape)
        weights = self._weights(queries, keys, bias, block.shape, transBatchA=1, transBatchB=1)
        return self._leave(states, self._mix(weights, values, block.shape, transBatchB=1), block)

    def _positional_attention(self, states: str, block: Any) -> str:
        (values,) = self._heads(self._enter(states, block), 1, block.shape)
        positions = sinusoids(self.network.cfg.max_target_positions + 1, block.shape.width)
        columns = self.input("columns", 1, integers=True)
        queries, keys = (
            self.op("Gather", self.constant(as_array(part)), columns, axis=1)
            for part in block.queries_and_keys(positions)
        )
        weights = self._weights(queries, keys, self.input("key_bias", 4), block.shape)
        return self._leave(states, self._mix(weights, values, block.shape, transBatchB=1), block)

    def _feed_forward(self, states: str, block: Any) -> str:
        inner = self._enter(states, block)
        if block.shape.activation == "relu":
            inner = self.op("Relu", inner)
        elif block.shape.activation == "gelu":
            inner = self.contrib("Gelu", inner)
        elif block.shape.activation == "swish":
            inner = self.op("Mul", inner, self.op("Sigmoid", inner))
        elif block.shape.activation == "gated-gelu":
            gates, values = self.ops("Split", 2, inner, axis=1)
            inner = self.op("Mul", self.contrib("FastGelu", gates), values)
        else:
            raise NatlevError(f"the activation {block.shape.activation} cannot be exported")
        return self._leave(states, inner, block)

    def _enter(self, states: str, block: Any) -> str:
        normed = self.norm(states, block.norm) if block.shape.pre_norm else states
        return self.linear(normed, block.input)

    def _leave(self, states: str, inner: str, block: Any) -> str:
        states = self.op("Add", states, self.linear(inner, block.output))
        return states if block.shape.pre_norm else self.norm(states, block.norm)

    def _padded(self, packed: str) -> str:
        return self.op("Gather", packed, self.input("owners", 2, integers=True))

    def _heads(self, packed: str, parts: int, shape: Any) -> list[str]:
        """[T, parts * D] to as many of [W, B, H, D / H].

        With `transBatch` a product reads that as [B, H, W, D / H], which saves a slow transpose.
        """
        by_head = self.reshape(packed, 0, parts * shape.heads, -1)
        owners = self.op("Transpose", self.input("owners", 2, integers=True))
        padded = self.op("Gather", by_head, owners)
        return self.ops("Split", parts, padded, axis=2) if parts > 1 else [padded]

    def _weights(self, queries: str, keys: str, bias: str, shape: Any, **strides: int) -> str:
        scale = (shape.attention_width // shape.heads) ** -0.5
        scores = self.contrib("FusedMatMul", queries, keys, transB=1, alpha=scale, **strides)
        return self.op("Softmax", self.op("Add", scores, bias))

    def _mix(self, weights: str, values: str, shape: Any, **strides: int) -> str:
        mixed = self.contrib("FusedMatMul", weights, values, **strides)
        flat = self.reshape(
            self.op("Transpose", mixed, perm=[0, 2, 1, 3]), -1, shape.attention_width
        )
        return self.op("Gather", flat, self.input("slots", 1, integers=True))
