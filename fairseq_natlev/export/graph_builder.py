"""Writing one ONNX graph, whose large tensors lie in a file that a model's graphs share."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import xxhash
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ..backends.int8 import is_worth_quantizing, quantize_rows
from ..backends.onnx_sessions import STUDENTS

_OPSETS = (helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1))
_IR_VERSION = 8
_ALIGNMENT = 64
_LARGEST_INLINE = 1024


def as_array(tensor: Tensor) -> NDArray[Any]:
    return np.ascontiguousarray(tensor.detach().numpy())


class WeightFile:
    """All that the graphs of one precision need, so that the other's file may be left behind."""

    def __init__(self, path: Path, students: "WeightFile | None" = None) -> None:
        self.path = path
        self._students = students
        self._offsets: dict[int, int] = {}

    def place(self, array: NDArray[Any]) -> tuple[str, int]:
        """A file's name and an offset. A teacher's array may lie in its student's file."""
        offsets = self._students._offsets if self._students else {}
        if (key := xxhash.xxh3_128_intdigest(array.data)) in offsets:
            return STUDENTS + self.path.name, offsets[key]
        return self.path.name, self.add(array)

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

    def __init__(self, weights: WeightFile, int8: bool) -> None:
        self.weights = weights
        self.int8 = int8
        self._zero_points: dict[int, str] = {}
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
        array = np.asarray(values)
        name = f"constant{len(self._constants)}"
        if array.size <= _LARGEST_INLINE:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        return self._external(array, *self.weights.place(array))

    def _external(self, array: NDArray[Any], file: str, offset: int) -> str:
        name = f"constant{len(self._constants)}"
        tensor = TensorProto(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        place = (file, offset, array.nbytes)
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

    def linear(self, value: str, layer: Any, is_positive: bool = False) -> str:
        """[N, inputs] to [N, outputs]."""
        if self.int8 and is_worth_quantizing(layer):
            rounded, scales = quantize_rows(layer.weight)
            weight = self.constant(as_array(rounded.T))
            return self.biased(self._int8_product(value, weight, scales, is_positive), layer.bias)
        added = [] if layer.bias is None else [self.constant(as_array(layer.bias))]
        return self.op("Gemm", value, self.constant(as_array(layer.weight.T)), *added)

    def onto_table(self, value: str, table: Tensor, rows: slice) -> str:
        """The rows are read where the embeddings lie, and are not stored twice."""
        if not self.int8:
            return self.op("Gemm", value, self._rows_of(table, rows), transB=1)
        rounded, scales = quantize_rows(table)
        weight = self.op("Transpose", self._rows_of(rounded, rows))  # done once, at loading
        return self._int8_product(value, weight, scales[rows], False)

    def _rows_of(self, table: Tensor, rows: slice) -> str:
        file, offset = self.weights.place(as_array(table))
        return self._external(as_array(table[rows]), file, offset + rows.start * table[0].nbytes)

    def biased(self, value: str, bias: Tensor | None) -> str:
        return value if bias is None else self.op("Add", value, self.constant(as_array(bias)))

    def gather_rows(self, value: str, rows: str) -> str:
        """Later products have another number of rows."""
        self._zero_points.clear()
        return self.op("Gather", value, rows)

    def _int8_product(self, value: str, weight: str, scales: Tensor, is_positive: bool) -> str:
        """Each token has its own scale, so an outlier spoils no other token, and no other line."""
        zero, largest = (0, 255) if is_positive else (128, 127)
        sizes = value if is_positive else self.op("Abs", value)
        peaks = self.op("ReduceMax", sizes, axes=[1], keepdims=0)
        steps = self.op("Mul", peaks, self.constant(np.float32(1 / largest)))
        if zero not in self._zero_points:
            filler = numpy_helper.from_array(np.array([zero], np.uint8))
            self._zero_points[zero] = self.op(
                "ConstantOfShape", self.op("Shape", steps), value=filler
            )
        return self.contrib(
            "MatMulIntegerToFloat",
            self.op("QuantizeLinear", value, steps, self._zero_points[zero], axis=0),
            weight,
            self.reshape(steps, -1, 1),
            self.constant(as_array(scales)),
            self.constant(np.uint8(zero)),
        )

    def save(self, name: str) -> None:
        inputs = list(self._inputs.values())
        graph = helper.make_graph(self._nodes, name, inputs, self._outputs, self._constants)
        model: onnx.ModelProto = helper.make_model(
            graph, opset_imports=_OPSETS, ir_version=_IR_VERSION
        )
        self.weights.path.with_name(name).write_bytes(model.SerializeToString())
