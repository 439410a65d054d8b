"""Raw columns become the matrix of float32 features that `features.encoding.encode` gives."""

from collections.abc import Mapping, Sequence

import numpy as np

from disttrain_worker.export.onnx.categories import codes_of_numbers, codes_of_text
from disttrain_worker.export.onnx.graph import ML, Graph, Tensor, concat
from disttrain_worker.export.onnx.inputs import Form, Input, largest_knot
from disttrain_worker.export.onnx.numbers import ExactTensor
from disttrain_worker.export.onnx.times import instant_parts, seconds_of_day
from disttrain_worker.features.rescaling import Rescaling
from disttrain_worker.features.values import FLOAT32_MAX


def encode(graph: Graph, inputs: Sequence[Input], used: Sequence[int], absent: float) -> Tensor:
    """The features at the places `used`. `absent` stands for an index that a sparse row lacks."""
    if inputs[0].feature.kind == "sparse":
        features = _sparse(inputs[0], inputs[0].declare(graph), used, absent)
    else:
        features = concat([_column(each, each.declare(graph)) for each in inputs]).take(used, 1)
    return features.clip(-FLOAT32_MAX, FLOAT32_MAX)


def _column(column: Input, values: Tensor) -> Tensor:
    feature = column.feature
    if feature.kind == "category":
        codes = codes_of_text if column.form is Form.TEXT else codes_of_numbers
        return codes(values, feature).unsqueeze()
    if column.form is Form.INSTANT:
        exact = ExactTensor(concat([part.unsqueeze() for part in instant_parts(values, feature)]))
    elif column.form is Form.TIME_OF_DAY:
        exact = ExactTensor(seconds_of_day(values, feature.column).unsqueeze())
    else:
        exact = _numbers(column, values if feature.kind == "list" else values.unsqueeze())
    return _rounded(exact, feature.width, feature.rescalings or {})


def _numbers(column: Input, values: Tensor) -> ExactTensor:
    if column.form is Form.NUMBER:
        return ExactTensor(values)
    return ExactTensor.parse(values, column.feature.column, largest_knot(column.feature))


def _rounded(exact: ExactTensor, width: int, rescalings: Mapping[int, Rescaling]) -> Tensor:
    plain = exact.nearest.cast(np.float32)
    if not rescalings:
        return plain
    rescaled = [exact.column(place).rescaled(each) for place, each in rescalings.items()]
    order = np.arange(width)
    order[list(rescalings)] = width + np.arange(len(rescaled))
    return concat([plain, *rescaled]).take(order, 1)


def _sparse(column: Input, pairs: Tensor, used: Sequence[int], absent: float) -> Tensor:
    """Only the indices that the model uses get a column, as there may be millions of others."""
    graph, width, exact = pairs.graph, len(used), _numbers(column, pairs)
    indices, values = (exact.nearest.take(at, 2) for at in (0, 1))
    places = (
        indices.replace(indices.is_nan(), -1)
        .cast(np.int64)
        .op(
            "LabelEncoder",
            domain=ML,
            keys_int64s=used,
            values_int64s=range(width),
            default_int64=width,
        )
    )
    shape = concat([pairs.row_count(), graph.indices([width + 1])], axis=0)

    def spread(entries: Tensor, fill: float) -> Tensor:
        empty = entries.like(fill).op("Expand", shape)
        return empty.op("ScatterElements", places, entries, axis=1).first(width, axis=1)

    dense = ExactTensor(spread(values, np.nan), exact.rest and spread(exact.rest.take(1, 2), 0))
    rescalings = column.feature.rescalings or {}
    features = _rounded(
        dense, width, {at: rescalings[i] for at, i in enumerate(used) if i in rescalings}
    )
    return features if np.isnan(absent) else features.replace(spread(indices, -1) < 0, absent)
