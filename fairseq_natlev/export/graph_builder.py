"""Writing one ONNX graph, whose large tensors lie in a file that a model's graphs share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import xxhash
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ..backends.int8 import quantize_rows

_OPSETS = (helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1))
_IR_VERSION = 8
_ALIGNMENT = 64
_LARGEST_INLINE = 1024

Ranges = Mapping[nn.Module, tuple[float, float]]
"""The lowest and highest input of each projection that is to run in 8 bits."""


def as_array(tensor: Tensor) -> NDArray[Any]:
    return np.ascontiguousarray(tensor.detach().numpy())


class WeightFile:
    """All that the graphs of one precision need, so that the other's file may be left behind."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[int, int] = {}

    def add(self, array: NDArray[Any]) -> int:
        """Returns the array's offset. Equal arrays are written once."""
        key = xxhash.xxh3_128_intdigest(array.data)
        if key not in self._offsets:
            with self.path.open("ab") as stream:
                stream.write(bytes(-stream.tell() % _ALIGNMENT))
                self._offsets[key] = stream.tell()
                stream.write(array.data)
        return self._offsets[key]


class GraphBuilder:
    """Values are names. Each method adds nodes and returns the name of its result."""

    def __init__(self, weights: WeightFile, ranges: Ranges) -> None:
        self.weights, self.ranges = weights, ranges
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []

    def input(self, name: str, rank: int, integers: bool = False) -> str:
        kind = TensorProto.INT64 if integers else TensorProto.FLOAT
        self._inputs[name] = helper.make_tensor_value_info(name, kind, [None] * rank)
        return name

    def output(self, name: str, value: str) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def constant(self, values: Any) -> str:
        array, name = np.asarray(values), f"constant{len(self._constants)}"
        if array.size <= _LARGEST_INLINE:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        return self._external(array, self.weights.add(array))

    def _external(self, array: NDArray[Any], offset: int) -> str:
        name = f"constant{len(self._constants)}"
        tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        place = (self.weights.path.name, offset, array.nbytes)
        for field, value in zip(("location", "offset", "length"), place, strict=True):
            tensor.external_data.add(key=field, value=str(value))
        self._constants.append(tensor)
        return name

    def ops(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"value{len(self._nodes)}.{number}" for number in range(count)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def contrib(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op(kind, *inputs, domain="com.microsoft", **attributes)

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(np.array(shape, np.int64)))

    def norm(self, value: str, norm: nn.Module) -> str:
        if isinstance(norm, nn.Identity):
            return value
        if isinstance(norm, nn.RMSNorm):
            return self.rms_norm(value, norm.weight)
        assert isinstance(norm, nn.LayerNorm)
        gain, bias = (self.constant(as_array(part)) for part in (norm.weight, norm.bias))
        return self.op("LayerNormalization", value, gain, bias, epsilon=norm.eps)

    def rms_norm(self, value: str, gain: Tensor) -> str:
        return self.op(
            "SimplifiedLayerNormalization", value, self.constant(as_array(gain)), epsilon=1e-6
        )

    def linear(self, value: str, layer: Any, table: Tensor | None = None) -> str:
        """[N, inputs] to [N, outputs]. `table` is for the output layer, which does not own it."""
        weight, bias = (layer.weight, layer.bias) if table is None else layer.weights(table)
        added = [] if bias is None else [self.constant(as_array(bias))]
        if layer not in self.ranges:
            if table is None:
                return self.op("Gemm", value, self.constant(as_array(weight.T)), *added)
            # The rows are read where the embeddings lie, and are not stored twice.
            offset = self.weights.add(as_array(table)) + layer.rows.start * weight[0].nbytes
            rows = self._external(as_array(weight), offset)
            return self.op("Gemm", value, rows, *added, transB=1)
        # The input's scale is fixed at export, so that a sentence does not depend on its batch.
        low, high = self.ranges[layer]
        step = max(high - low, 1e-6) / 255
        scale, zero = self.constant(np.float32(step)), self.constant(np.uint8(round(-low / step)))
        rounded, scales = quantize_rows(weight)
        return self.contrib(
            "MatMulIntegerToFloat",
            self.op("QuantizeLinear", value, scale, zero),
            self.constant(as_array(rounded.T)),
            scale,
            self.constant(as_array(scales)),
            zero,
            "",
            *added,
        )

    def save(self, name: str) -> None:
        inputs = list(self._inputs.values())
        graph = helper.make_graph(self._nodes, name, inputs, self._outputs, self._constants)
        model: onnx.ModelProto = helper.make_model(
            graph, opset_imports=_OPSETS, ir_version=_IR_VERSION
        )
        self.weights.path.with_name(name).write_bytes(model.SerializeToString())
