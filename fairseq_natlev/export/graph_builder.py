"""Writing one ONNX graph, whose large tensors lie in a file that a model's graphs share."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import xxhash
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from ..backends.int8 import is_worth_quantizing, quantize_rows
from ..backends.onnx_sessions import STUDENTS

MICROSOFT = "com.microsoft"
_OPSETS = (helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1))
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


class _Rounded(NamedTuple):
    """Rows in bytes. A row's largest magnitude, its peak, has become `largest`."""

    values: str
    peaks: str
    zero_point: str
    largest: int


class GraphBuilder:
    """Values are names. Each method adds nodes and returns the name of its result."""

    def __init__(self, weights: WeightFile, int8: bool) -> None:
        self.weights = weights
        self.int8 = int8
        self._rounded_values: dict[str, _Rounded] = {}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []

    def input(self, name: str, rank: int, dtype: Any = np.float32) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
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
        return self.op(kind, *inputs, domain=MICROSOFT, **attributes)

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

    def linear(self, value: str, layer: Any, factors: Tensor | None = None) -> str:
        """[N, inputs] to [N, outputs], each of which is then multiplied by its factor."""
        if self.int8 and is_worth_quantizing(layer):
            return self._int8_linear(self._rounded(value), layer, factors)
        added = [] if layer.bias is None else [self.constant(as_array(layer.bias))]
        found = self.op("Gemm", value, self.constant(as_array(layer.weight.T)), *added)
        return found if factors is None else self.op("Mul", found, self.constant(as_array(factors)))

    def linear_after_relu(self, value: str, layer: Any) -> str:
        if not (self.int8 and is_worth_quantizing(layer)):
            return self.linear(self.op("Relu", value), layer)
        # Rounding to unsigned bytes cuts off the negative numbers, as the activation would.
        peaks = self.op("Relu", self.op("ReduceMax", value, axes=[1]))
        return self._int8_linear(self._bytes(value, peaks, zero=0, largest=255), layer)

    def _int8_linear(self, rows: _Rounded, layer: Any, factors: Tensor | None = None) -> str:
        rounded, scales = quantize_rows(layer.weight)
        bias = layer.bias
        if factors is not None:
            scales = scales * factors
            bias = None if bias is None else bias * factors
        weight = self.constant(as_array(rounded.T))
        return self.biased(self._int8_product(rows, weight, scales), bias)

    def onto_table(self, value: str, table: Tensor, rows: slice) -> str:
        """The rows are read where the embeddings lie, and are not stored twice."""
        if not self.int8:
            return self.op("Gemm", value, self._rows_of(table, rows), transB=1)
        rounded, scales = quantize_rows(table)
        weight = self.op("Transpose", self._rows_of(rounded, rows))  # done once, at loading
        return self._int8_product(self._rounded(value), weight, scales[rows])

    def _rows_of(self, table: Tensor, rows: slice) -> str:
        file, offset = self.weights.place(as_array(table))
        return self._external(as_array(table[rows]), file, offset + rows.start * table[0].nbytes)

    def biased(self, value: str, bias: Tensor | None) -> str:
        return value if bias is None else self.op("Add", value, self.constant(as_array(bias)))

    def _rounded(self, value: str) -> _Rounded:
        """Each token has its own scale, so an outlier spoils no other token, and no other line."""
        if value not in self._rounded_values:
            peaks = self.op("ReduceMax", self.op("Abs", value), axes=[1])
            self._rounded_values[value] = self._bytes(value, peaks, zero=128, largest=127)
        return self._rounded_values[value]

    def _bytes(self, value: str, peaks: str, zero: int, largest: int) -> _Rounded:
        zero_point = self.constant(np.uint8(zero))
        step = self.constant(np.float32(1 / largest))
        rounded = self.op("QuantizeLinear", self.op("Div", value, peaks), step, zero_point)
        return _Rounded(rounded, peaks, zero_point, largest)

    def _int8_product(self, rows: _Rounded, weight: str, scales: Tensor) -> str:
        steps = self.constant(as_array(scales / rows.largest))
        inputs = rows.values, weight, rows.peaks, steps, rows.zero_point
        return self.contrib("MatMulIntegerToFloat", *inputs)

    def save(self, name: str) -> None:
        inputs = list(self._inputs.values())
        graph = helper.make_graph(self._nodes, name, inputs, self._outputs, self._constants)
        model: onnx.ModelProto = helper.make_model(
            graph, opset_imports=_OPSETS, ir_version=_IR_VERSION
        )
        self.weights.path.with_name(name).write_bytes(model.SerializeToString())
