"""Writes an ONNX graph as array expressions: `(x - 1).cast(np.float32)` adds two nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
TEXT = np.dtype(object)
Shape: TypeAlias = Sequence[int | str]


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. A constant beside it, as in `x + 1`, takes its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def op(
        self, kind: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """A node with this as its first input. Its type is this one's, unless `dtype` says."""
        inputs = [self, *map(self.like, others)]
        return self.graph.node(kind, inputs, self.dtype if dtype is None else dtype, **attributes)

    def like(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("StringConcat" if self.dtype == TEXT else "Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        """Whole numbers are rounded towards 0."""
        return self.op("Div", other)

    def __mod__(self, other: Any) -> "Tensor":
        """Of whole numbers, it has the divisor's sign; of floats, the dividend's."""
        return self.op("Mod", other, fmod=int(self.dtype.kind == "f"))

    def __lt__(self, other: Any) -> "Tensor":
        return self.op("Less", other, dtype=bool)

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other, dtype=bool)

    def __ge__(self, other: Any) -> "Tensor":
        return self.op("GreaterOrEqual", other, dtype=bool)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.op("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.op("Or", other)

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def equals(self, other: Any) -> "Tensor":
        return self.op("Equal", other, dtype=bool)

    def is_nan(self) -> "Tensor":
        return self.op("IsNaN", dtype=bool)

    def matches(self, pattern: str) -> "Tensor":
        """Whether the whole text matches, in RE2's syntax."""
        return self.op("RegexFullMatch", dtype=bool, pattern=pattern)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return self.op("Cast", dtype=dtype, to=_element_type(dtype))

    def replace(self, where: "Tensor", value: Any) -> "Tensor":
        return self.graph.node("Where", [where, self.like(value), self], self.dtype)

    def clip(self, least: float, most: float) -> "Tensor":
        """NaN stays NaN, which the Clip operator does not promise."""
        return self.replace(self < least, least).replace(self > most, most)

    def take(self, indices: "ArrayLike | Tensor", axis: int = 0) -> "Tensor":
        is_constant = not isinstance(indices, Tensor)
        return self.op("Gather", self.graph.indices(indices) if is_constant else indices, axis=axis)

    def look_up(self, table: ArrayLike, dtype: DTypeLike) -> "Tensor":
        """The table's entries at these indices."""
        return self.graph.constant(table, dtype).take(self)

    def first(self, count: "int | Tensor", axis: int) -> "Tensor":
        end = count if isinstance(count, Tensor) else self.graph.indices([count])
        return self.op("Slice", self.graph.indices([0]), end, self.graph.indices([axis]))

    def reshape(self, *shape: int) -> "Tensor":
        return self.op("Reshape", self.graph.indices(shape))

    def unsqueeze(self, axis: int = 1) -> "Tensor":
        return self.op("Unsqueeze", self.graph.indices([axis]))

    def row_count(self) -> "Tensor":
        """As a list of one number."""
        return self.op("Shape", dtype=np.int64, end=1)

    def refusing(self, where: "Tensor", problem: str) -> "Tensor":
        """The same numbers, but the run fails if `where` holds for any row.

        ONNX has no assertion, so this looks past the end of a table in a node that is named after
        the problem. The runtime's error gives that name.
        """
        inputs = [self.like([0]), where.cast(np.int64)]
        return self + self.graph.node("Gather", inputs, self.dtype, name=problem)


class Graph:
    def __init__(self, prefix: str) -> None:
        """The names of inner values start with `prefix`, so no input's or output's may."""
        self.prefix = prefix
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Shape, doc: str = "") -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape, doc))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, value: Tensor, shape: Shape, doc: str = "") -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name], name))
        kind = _element_type(value.dtype)
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape, doc))

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Tensor:
        array = np.asarray(values, dtype)
        content = tuple(array.flat) if array.dtype == TEXT else array.tobytes()
        if (key := (array.dtype, array.shape, content)) not in self._constants:
            name = f"{self.prefix}constant{len(self._constants)}"
            self._constants[key] = numpy_helper.from_array(array, name)
        return Tensor(self, self._constants[key].name, array.dtype)

    def indices(self, values: Any) -> Tensor:
        return self.constant(values, np.int64)

    def node(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        dtype: DTypeLike,
        results: int = 1,
        **attributes: Any,
    ) -> Tensor:
        """The first of the operator's `results`."""
        name = f"{self.prefix}{kind}{len(self._nodes)}"
        attributes.setdefault("name", name)  # onnxruntime 1.20 cannot fuse nodes that have none
        outputs = [name, *(f"{name}.{at}" for at in range(1, results))]
        self._nodes.append(helper.make_node(kind, [t.name for t in inputs], outputs, **attributes))
        return Tensor(self, name, np.dtype(dtype))

    def proto(self, name: str) -> onnx.GraphProto:
        constants = list(self._constants.values())
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, constants)


def concat(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)


def bisect(graph: Graph, count: int, is_reached: Callable[[Tensor], Tensor]) -> Tensor:
    """For each value, the last of `count` ascending entries that it reaches, or else the first."""
    found = graph.indices(0)
    for bit in reversed(range(max(count - 1, 1).bit_length())):
        candidate = (found + 2**bit).op("Min", count - 1)
        found = found.replace(is_reached(candidate), candidate)
    return found


def in_batches(
    rows: Tensor, widths: tuple[int, int], most: int, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function` of a matrix, at `most` rows at a time, which bounds the memory that it takes.

    `widths` are the numbers of columns that it takes and gives.
    """
    graph, count = rows.graph, rows.row_count()
    body = Graph(f"{graph.prefix}batch/")
    batch = body.input(f"{body.prefix}rows", rows.dtype, ["batch", widths[0]])
    body.output(f"{body.prefix}results", function(batch), ["batch", widths[1]])

    filled = count.op("Max", 1)
    batches = (filled + (most - 1)) / most
    size = (filled + batches - 1) / batches
    pads = concat([graph.indices([0, 0]), batches * size - count, graph.indices([0])], axis=0)
    shape = concat([batches, size, graph.indices([widths[0]])], axis=0)
    stacked = rows.op("Pad", pads).op("Reshape", shape)
    results = stacked.op("Scan", body=body.proto("batch"), num_scan_inputs=1)
    return results.reshape(-1, widths[1]).first(count, axis=0)


def _element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
