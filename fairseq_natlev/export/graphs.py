"""A network as ONNX graphs. Each block here mirrors one of `modules/blocks.py`."""

import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.onnx_steps import CACHE_MULTIPLE
from ..messages import NatlevError
from ..modules.layout import sinusoids
from ..symbols import FIRST_WORD
from .graph_builder import MICROSOFT, GraphBuilder, WeightFile, as_array


class NetworkGraph(GraphBuilder):
    """States are packed, [T, D]. `owners` [B, W] pads them, and `slots` [T] packs them again."""

    def __init__(self, network: Any, weights: WeightFile, int8: bool) -> None:
        super().__init__(weights, int8)
        self.network = network
        self.stack = network.decoder
        self.output_layer = network.word_output
        self.memory = "memory"
        """The name of the stack's keys and values for the source."""

    def turn_to_the_reader(self) -> None:
        """What follows is for a one-pass editor's second decoder."""
        self.stack = self.network.reader
        self.output_layer = self.network.reader_output
        self.memory = "reader_memory"

    def encoder(self) -> None:
        network = self.network
        states = self.input("inputs", 2)
        bias = self._self_bias(network.encoder)
        for layer in network.encoder.layers:
            states = self._self_attention(states, layer.self_attention, bias)
            states = self._feed_forward(states, layer.feed_forward)
        states = self.norm(states, network.encoder.norm)
        self.output("states", states)
        self.source_cache(states)
        if network.info.edits_in_one_pass:
            self.turn_to_the_reader()
            self.source_cache(states)
        if network.info.has_fertility_pass:
            if network.cfg.positions_alone:
                self.output("copyable", self.op("Sub", states, states))
            elif network.cfg.adapt_copies:
                normed = self.rms_norm(states, torch.ones(network.encoder.shape.width))
                self.output("copyable", self.linear(normed, network.adapter.projection))
            logits = self._padded(self.linear(states, network.plan_head))
            if network.info.uniform_copy:  # the head is linear, so the mean can come after it
                bias = self.reshape(self.input("self_bias", 4), 0, 1, -1)
                logits = self.op("MatMul", self.op("Softmax", bias), logits)
            self.output("plan_logits", logits)

    def memory_by_layer(self) -> None:
        """`source_cache` for a teacher's large batches: no copy holds more than one layer's."""
        shape = self.stack.shape
        whole = self.stack.source_input
        states = self.input("states", 2)
        owners = self.input("owners", 2, np.int64)
        for number in range(2 * shape.layers):
            part = copy.copy(whole)
            rows = slice(number * shape.attention_width, (number + 1) * shape.attention_width)
            part._parameters = {
                n: p if p is None else p[rows] for n, p in whole._parameters.items()
            }
            by_head = self.reshape(self.linear(states, part), 0, shape.heads, -1)
            padded = self.op("Gather", by_head, owners)
            self.output(f"memory{number}", self.op("Transpose", padded, perm=[0, 2, 1, 3]))

    def source_cache(self, states: str) -> None:
        """Each decoder layer's keys and values for the source."""
        decoder = self.stack
        shape = self.stack.shape
        projected = self._padded(self.linear(states, decoder.source_input))
        split = self.reshape(projected, 0, 0, 2 * shape.layers * shape.heads, -1)
        by_head = self.op("Transpose", split, perm=[0, 2, 1, 3])
        for number, part in enumerate(self.ops("Split", 2 * shape.layers, by_head, axis=1)):
            self.output(f"{self.memory}{number}", part)

    def step(self) -> None:
        """A teacher's pass over [B, W] new tokens, which also attend to those in its cache.

        All rows have as many cached tokens, and W is above 1 only for one row. Attention then
        writes the new keys and values into the cache itself, and copies nothing.
        """
        decoder = self.stack
        shape = decoder.shape
        states = self.input("inputs", 2)
        by_row = self.input("shape", 1, np.int64)
        lengths = self.input("last", 1, np.int32), self.input("length", 0, np.int32)
        bias = ""
        if decoder.relative_positions is not None:
            distances = self.input("distances", 3, np.int64)
            bias = self._by_distance(decoder.relative_positions, distances)
        head_width = shape.attention_width // shape.heads
        # With any other scale in attention itself, a product for one query is three times slower.
        scales = torch.full([shape.attention_width], head_width**-0.5)
        heads = {"num_heads": shape.heads, "scale": 1.0}
        lacking = -head_width % CACHE_MULTIPLE
        for index, layer in enumerate(decoder.layers):
            block = layer.self_attention
            fused = self._enter(states, block, F.pad(scales, (0, 2 * len(scales)), value=1))
            fused = self.op("Reshape", self._widened(fused, head_width, lacking), by_row)
            past = self.input(f"keys{index}", 4), self.input(f"values{index}", 4)
            inputs = fused, "", "", *past, *lengths, "", "", "", bias
            mixed, keys, values = self.ops(
                "GroupQueryAttention",
                3,
                *inputs,
                domain=MICROSOFT,
                kv_num_heads=shape.heads,
                **heads,
            )
            self.output(f"new_keys{index}", keys)
            self.output(f"new_values{index}", values)
            mixed = self._widened(mixed, head_width + lacking, -lacking)
            states = self._leave(states, self.reshape(mixed, -1, shape.attention_width), block)

            block = layer.source_attention
            queries = self.op("Reshape", self._enter(states, block, scales), by_row)
            source = (self.input(f"memory{2 * index + part}", 4) for part in (0, 1))
            mask = self.input("source_bias", 4)
            mixed = self.contrib("MultiHeadAttention", queries, *source, "", "", mask, **heads)
            states = self._leave(states, self.reshape(mixed, -1, shape.attention_width), block)
            states = self._feed_forward(states, layer.feed_forward)
        self.output("states", self.norm(states, decoder.norm))

    def _widened(self, heads: str, width: int, more: int) -> str:
        """Each head of that width gets so many more zeros, or loses them."""
        if not more:
            return heads
        return self.op("Pad", self.reshape(heads, -1, width), self.constant([0, 0, 0, more]))

    def screen(self, factors: tuple[Tensor, Tensor]) -> None:
        """Estimates of a teacher's logits through a narrow layer, and the first few exactly."""
        states = self.input("states", 2)
        narrow = self.op("MatMul", states, self.constant(as_array(factors[0])))
        self.output("rough", self.onto_table(narrow, factors[1], slice(0, None)))
        first = self._first_logits(states)
        bias = self.network.word_output.bias
        self.output("first", self.biased(first, None if bias is None else bias[: FIRST_WORD + 1]))

    def decoder(self, indices: range) -> None:
        states = self.input("inputs", 2)
        bias = self._self_bias(self.stack)
        for index in indices:
            states = self._attend(states, index, bias)[0]
            if index == indices[-1] and self.network.info.kind == "levenshtein":
                states = self.op("Gather", states, self.input("places", 1, np.int64))
            states = self._feed_forward(states, self.stack.layers[index].feed_forward)
        self.output("states", self.norm(states, self.stack.norm))

    def attention(self) -> None:
        states = self.input("inputs", 2)
        bias = self._self_bias(self.stack)
        cfg = self.network.cfg
        count = cfg.decoder_layers if self.stack is self.network.decoder else cfg.reader_layers
        for index in range(count):
            states, weights = self._attend(states, index, bias)
            self.output(f"layer{index}", self.op("ReduceMean", weights, axes=[1], keepdims=0))
            if index < count - 1:
                states = self._feed_forward(states, self.stack.layers[index].feed_forward)

    def words(self) -> None:
        layer = self.output_layer
        table = self.network.output_table
        logits = self.onto_table(self.input("states", 2), table, layer.rows)
        self.output("logits", self.biased(logits, layer.weights(table)[1]))

    def shared_words(self, table: Tensor) -> None:
        """A teacher's, with the student's `table`, which lacks the control symbols and <unk>."""
        states = self.input("states", 2)
        network = self.network
        first = self._first_logits(states)
        theirs = self.onto_table(states, table, slice(FIRST_WORD, network.target_size))
        rest = self.op("Slice", theirs, *(self.constant([n]) for n in (1, 1 << 31, 1)))
        self.output(
            "logits", self.biased(self.op("Concat", first, rest, axis=1), network.word_output.bias)
        )

    def _first_logits(self, states: str) -> str:
        """Of the control symbols and <unk>, in float32 and without the bias."""
        rows = self.network.output_table[: FIRST_WORD + 1]
        return self.op("MatMul", states, self.constant(as_array(rows.T)))

    def edits(self) -> None:
        states = self.input("states", 2)
        left, right = (
            self.op("Slice", states, self.constant([start]), self.constant([end]))
            for start, end in ((0, -1), (1, 1 << 31))
        )
        self.output("deletion", self.linear(states, self.network.deletion_head))
        pairs = self.op("Concat", left, right, axis=1)
        self.output("gaps", self.linear(pairs, self.network.placeholder_head))

    def one_pass_edits(self) -> None:
        network = self.network
        judge = self.network.judge
        states = self.input("states", 2)
        states = self.linear(
            self.rms_norm(states, torch.ones(judge.states.in_features)), judge.states
        )
        hidden = self.op("Add", self.linear(self.input("evidence", 2), judge.evidence), states)
        windows = self.input("windows", 2, np.int64)
        for layer in judge.layers:
            around = self.reshape(self.op("Gather", self.contrib("Gelu", hidden), windows), 0, -1)
            hidden = self.op("Add", hidden, self.linear(around, layer))
        hidden = self.contrib("Gelu", hidden)
        heads = (self.linear(hidden, h) for h in (network.deletion_head, network.placeholder_head))
        self.output("logits", self.op("Concat", *heads, axis=1))

    def _self_bias(self, stack: Any) -> str:
        mask = self.input("self_bias", 4)
        if stack.relative_positions is None:
            return mask
        columns = self.input("columns", 1, np.int64)
        distances = self.op("Sub", self.reshape(columns, 1, 1, -1), self.reshape(columns, 1, -1, 1))
        return self.op("Add", mask, self._by_distance(stack.relative_positions, distances))

    def _by_distance(self, bias: Any, distances: str) -> str:
        """[B, queries, keys] to [B, H, queries, keys]."""
        low = self.constant(np.int64(-bias.reach))
        high = self.constant(np.int64(bias.reach))
        rows = self.op("Add", self.op("Clip", distances, low, high), high)
        found = self.op("Gather", self.constant(as_array(bias.table)), rows)
        return self.op("Transpose", found, perm=[0, 3, 1, 2])

    def _attend(self, states: str, index: int, self_bias: str) -> tuple[str, str]:
        """A decoder layer without its last block, and its attention over the source."""
        layer = self.stack.layers[index]
        states = self._self_attention(states, layer.self_attention, self_bias)
        if layer.positional_attention is not None:
            states = self._positional_attention(states, layer.positional_attention)
        block = layer.source_attention
        (queries,) = self._heads(self._enter(states, block), 1, block.shape)
        keys, values = (self.input(f"{self.memory}{2 * index + part}", 4) for part in (0, 1))
        bias = self.input("source_bias", 4)
        if layer.alignment_prior is not None:
            distances = self.input("source_distances", 3, np.int64)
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
        columns = self.input("columns", 1, np.int64)
        queries, keys = (
            self.op("Gather", self.constant(as_array(part)), columns, axis=1)
            for part in block.queries_and_keys(positions)
        )
        weights = self._weights(queries, keys, self.input("key_bias", 4), block.shape)
        return self._leave(states, self._mix(weights, values, block.shape, transBatchB=1), block)

    def _feed_forward(self, states: str, block: Any) -> str:
        inner = self._enter(states, block)
        if block.shape.activation == "relu":
            return self._added(states, self.linear_after_relu(inner, block.output), block)
        if block.shape.activation == "gelu":
            inner = self.contrib("Gelu", inner)
        elif block.shape.activation == "swish":
            inner = self.op("Mul", inner, self.op("Sigmoid", inner))
        elif block.shape.activation == "gated-gelu":
            gates, values = self.ops("Split", 2, inner, axis=1)
            inner = self.op("Mul", self.contrib("FastGelu", gates), values)
        else:
            raise NatlevError(f"the activation {block.shape.activation} cannot be exported")
        return self._leave(states, inner, block)

    def _enter(self, states: str, block: Any, factors: Tensor | None = None) -> str:
        normed = self.norm(states, block.norm) if block.shape.pre_norm else states
        return self.linear(normed, block.input, factors)

    def _leave(self, states: str, inner: str, block: Any) -> str:
        return self._added(states, self.linear(inner, block.output), block)

    def _added(self, states: str, change: str, block: Any) -> str:
        states = self.op("Add", states, change)
        return states if block.shape.pre_norm else self.norm(states, block.norm)

    def _padded(self, packed: str) -> str:
        return self.op("Gather", packed, self.input("owners", 2, np.int64))

    def _heads(self, packed: str, parts: int, shape: Any) -> list[str]:
        """[T, parts * D] to as many of [W, B, H, D / H].

        With `transBatch` a product reads that as [B, H, W, D / H], which saves a slow transpose.
        """
        by_head = self.reshape(packed, 0, parts * shape.heads, -1)
        owners = self.op("Transpose", self.input("owners", 2, np.int64))
        padded = self.op("Gather", by_head, owners)
        return self.ops("Split", parts, padded, axis=2) if parts > 1 else [padded]

    def _weights(self, queries: str, keys: str, bias: str, shape: Any, **strides: int) -> str:
        scale = (shape.attention_width // shape.heads) ** -0.5
        scores = self.contrib("FusedMatMul", queries, keys, transB=1, alpha=scale, **strides)
        return self.op("Softmax", self.op("Add", scores, bias))

    def _mix(self, weights: str, values: str, shape: Any, **strides: int) -> str:
        return self._packed(self.contrib("FusedMatMul", weights, values, **strides), shape)

    def _packed(self, mixed: str, shape: Any) -> str:
        flat = self.reshape(
            self.op("Transpose", mixed, perm=[0, 2, 1, 3]), -1, shape.attention_width
        )
        return self.op("Gather", flat, self.input("slots", 1, np.int64))
