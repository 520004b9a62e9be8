"""Builds an ONNX graph node by node, and writes its file without ever holding its weights together."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from tiletune.engine.export.content import Content
from tiletune.engine.export.options import ONNX_FILE
from tiletune.engine.kernels.arrays import Floats
from tiletune.engine.tensor_file import Shape

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
MOST_BYTES = (2 << 30) - (1 << 20)  # that a reader of protobuf takes, with some to spare

_OPSET, _IR_VERSION = 17, 8  # the first opset with LayerNormalization. ONNX Runtime takes it from 1.13.
_DATA_FILE = f"{ONNX_FILE}_data"


class Graph:
    """Gathers nodes. A value in the graph is known by its name, which is what the methods take and return."""

    def __init__(self) -> None:
        self._proto = GraphProto(name="tiletune")
        self._weights: list[tuple[TensorProto, Callable[[], Iterable[Floats]]]] = []
        self._numbers = itertools.count()

    def input(self, name: str) -> str:
        """Adds an input that has a whole number for each token."""
        self._proto.input.append(helper.make_tensor_value_info(name, INT64, ["batch", "length"]))
        return name

    def output(self, name: str, value: str, shape: Sequence[str | int]) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name], name))
        self._proto.output.append(helper.make_tensor_value_info(name, FLOAT, shape))

    def constant(self, values: object) -> str:
        """Adds a number or an array, in int64 if it holds whole numbers and otherwise in float32."""
        array, name = np.asarray(values), self._name("constant")
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self._proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, name: str, shape: Shape, rows: Callable[[], Iterable[Floats]]) -> str:
        """Adds a tensor whose rows are read only as the file is written."""
        self._weights.append((TensorProto(name=name, dims=shape, data_type=FLOAT), rows))
        return name

    def op(self, kind: str, *inputs: object, **attributes: Any) -> str:
        """Adds an operator. An input that is not a name becomes a constant."""
        return self._node(kind, inputs, 1, attributes)[0]

    def split(self, value: str, parts: int) -> list[str]:
        """Cuts the last axis into equal parts."""
        return self._node("Split", [value], parts, {"axis": -1})

    def largest(self, value: str, count: int) -> str:
        """Keeps so many of the largest values along the last axis."""
        return self._node("TopK", [value, [count]], 2, {})[0]

    def files(self) -> dict[str, Content]:
        """Returns model.onnx. Weights that are too large for protobuf go into a second file, which it names."""
        weight_bytes = sum(_size_bytes(tensor) for tensor, _ in self._weights)
        if self._proto.ByteSize() + weight_bytes <= MOST_BYTES:
            inside = (
                _field(GraphProto.INITIALIZER_FIELD_NUMBER, _joined(_bytes_of(tensor), _raw_data(tensor, rows)))
                for tensor, rows in self._weights
            )
            return {ONNX_FILE: _model(_joined(_bytes_of(self._proto), *inside))}
        references, offset = GraphProto(), 0
        for tensor, _ in self._weights:
            reference = references.initializer.add(name=tensor.name, dims=tensor.dims, data_type=FLOAT)
            reference.data_location = TensorProto.EXTERNAL
            for key, value in {"location": _DATA_FILE, "offset": offset, "length": _size_bytes(tensor)}.items():
                reference.external_data.add(key=key, value=str(value))
            offset += _size_bytes(tensor)
        return {
            ONNX_FILE: _model(_joined(_bytes_of(self._proto), _bytes_of(references))),
            _DATA_FILE: _joined(*(_values(tensor, rows) for tensor, rows in self._weights)),
        }

    def _node(self, kind: str, inputs: Sequence[object], count: int, attributes: dict[str, Any]) -> list[str]:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [self._name(kind) for _ in range(count)]
        self._proto.node.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def _name(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"


def _model(graph: Content) -> Content:
    opsets = [helper.make_opsetid("", _OPSET)]
    model = ModelProto(ir_version=_IR_VERSION, producer_name="tiletune", opset_import=opsets)
    return _joined(_bytes_of(model), _field(ModelProto.GRAPH_FIELD_NUMBER, graph))


def _raw_data(tensor: TensorProto, rows: Callable[[], Iterable[Floats]]) -> Content:
    return _field(TensorProto.RAW_DATA_FIELD_NUMBER, _values(tensor, rows))


def _values(tensor: TensorProto, rows: Callable[[], Iterable[Floats]]) -> Content:
    def pieces() -> Iterator[bytes]:
        yield from (piece.tobytes() for piece in rows())

    return Content(pieces(), _size_bytes(tensor))


def _size_bytes(tensor: TensorProto) -> int:
    return 4 * math.prod(tensor.dims)


def _bytes_of(message: GraphProto | ModelProto | TensorProto) -> Content:
    return Content.of(message.SerializeToString())


def _joined(*parts: Content) -> Content:
    return Content(itertools.chain(*parts), sum(part.size_bytes for part in parts))


def _field(number: int, content: Content) -> Content:
    """Frames bytes as a field of a protobuf message. A message is its fields in any order, so more can be appended."""
    return _joined(Content.of(_varint(number << 3 | 2) + _varint(content.size_bytes)), content)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
