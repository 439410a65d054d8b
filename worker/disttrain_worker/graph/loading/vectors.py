"""Feature columns as rows of one matrix: numbers, lists, or text such as `0.1:0.2`."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.collectives import fail_together, gather
from disttrain_worker.features import spark_vectors
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.exact import Exact, exact_numbers, from_numpy
from disttrain_worker.features.rescaling import DistinctSample, decide_together, merges
from disttrain_worker.features.values import BadValueError, blaming
from disttrain_worker.graph.columns import Columns
from disttrain_worker.graph.sharding.sorting import offsets
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard
from disttrain_worker.sources.batches import matches

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def read_columns(
    gang: Communicator,
    shard: Shard,
    plain: Sequence[str],
    features: Sequence[str],
    dtype: str,
    encoded: Mapping[str, Feature],
) -> tuple[Columns, NDArray[Any], list[int]]:
    """The `plain` columns as they are, the matrix of `features` and their widths, in one pass.

    All ranks call this together. The `encoded` features are those that are no numbers yet.

    If float32 would merge the values of a feature, a second pass makes the matrix of float64.
    """
    batches = shard.iter_batches()
    with fail_together(gang):
        head = next(batches, None)

    def first_width(name: str) -> int | None:
        return encoded[name].width if name in encoded else _first_width(shard, head, name)

    seen = gather(gang, lambda: list(map(first_width, features)))
    declared = [getattr(shard.schema.field(name).type, "list_size", 1) for name in features]
    widths = [next(w for w in told if w is not None) for told in zip(*seen, declared, strict=True)]
    matrix = np.empty((shard.num_rows, sum(widths)), dtype)
    kinds = {name: shard.schema.field(name).type for name in plain}
    kinds |= {name: pa.large_string() for name, kind in kinds.items() if arrow.is_text(kind)}
    pieces = {name: [pa.nulls(0, kind)] for name, kind in kinds.items()}
    samples = {
        name: [DistinctSample() for _ in range(width)]
        for name, width in zip(features, widths, strict=True)
        if dtype in ("float32", "float64")
        and name not in encoded
        and _may_round(shard.schema.field(name).type, dtype)
    }

    with fail_together(gang):
        row = 0
        for batch in chain([head] if head else [], batches):
            rows = matrix[row : row + batch.num_rows]
            for name, width, start in zip(features, widths, offsets(widths), strict=False):
                with blaming(name, shard, row):
                    exact = (
                        np.asarray(encoded[name].encode(batch[name]))
                        if name in encoded
                        else _vectors(batch[name], width, matrix.dtype)
                    )
                    rows[:, start : start + width] = _stored(exact, matrix.dtype)
                for sample, values in zip(samples.get(name, ()), exact.T, strict=False):
                    sample.add(from_numpy(values))
            for name, kind in kinds.items():
                pieces[name].append(batch[name].cast(kind))
            row += batch.num_rows
    if _needs_float64(samples, gang) and dtype == "float32":
        matrix = read_columns(gang, shard.select(features), [], features, "float64", encoded)[1]
    return {name: pa.concat_arrays(pieces.pop(name)) for name in kinds}, matrix, widths


def _may_round(kind: pa.DataType, dtype: str) -> bool:
    is_float = pa.types.is_floating(getattr(kind, "value_type", kind))
    return not (arrow.fits_float32(kind) or (is_float and dtype == "float64"))


def _needs_float64(samples: Mapping[str, list[DistinctSample]], gang: Communicator) -> bool:
    def decide(sample: Exact) -> list[bool]:
        return [merges(sample), merges(sample, np.float64)]

    names = [name for name, places in samples.items() for _ in places]
    found = decide_together([*chain(*samples.values())], decide, gang)
    for name, (_, beyond_float64) in zip(names, found, strict=True):
        if beyond_float64:
            raise DataError(
                f"column {name!r} has values that differ only past their 16th digit, which floats"
                " cannot hold; set dtype: int64 for its table"
            )
    return any(beyond_float32 for beyond_float32, _ in found)


def _first_width(shard: Shard, batch: pa.RecordBatch | None, name: str) -> int | None:
    if batch is None or not len(first := batch[name].drop_null()[:1]):
        return None
    with blaming(name, shard):
        lists = _lists(first)
        return 1 if lists is None else len(lists.flatten())


def _lists(values: pa.Array) -> pa.Array | None:
    if arrow.is_text(values.type):
        return pc.split_pattern(values, ":")
    if spark_vectors.is_vector(values.type):
        values = spark_vectors.as_lists(values)
    if arrow.is_list(values.type):
        arrow.refuse_any(np.asarray(values.is_null()), "is empty, where a list is needed")
        return values
    return None


def _vectors(values: pa.Array, width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    lists = _lists(values)
    if lists is None or (width == 1 and lists.null_count):
        return _numbers(values, dtype)[:, None]
    arrow.refuse_any(np.asarray(lists.is_null()), f"is empty, where {width} values are needed")
    lengths = np.asarray(pc.list_value_length(lists))
    if (ragged := lengths != width).any():
        row = int(ragged.argmax())
        shown = repr(values[row].as_py())
        raise BadValueError(
            row,
            f"is ragged: {shown[:80]}{'...' * (len(shown) > 80)} has {lengths[row]} values,"
            f" but the first row has {width}",
        )
    try:
        return _numbers(lists.flatten(), dtype).reshape(len(values), width)
    except BadValueError as error:
        raise BadValueError(error.row // width, str(error)) from None


def _numbers(values: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values as numbers, not yet rounded. A missing number is NaN, if `dtype` can hold that."""
    if arrow.is_text(values.type) or pa.types.is_decimal(values.type):
        values = _parsed(values.cast(pa.string()), whole=dtype.kind != "f")
    elif not arrow.is_number(values.type) or pa.types.is_temporal(values.type):
        raise pa.ArrowTypeError(f"it holds {values.type}, not numbers")
    if values.null_count:
        if dtype.kind != "f":
            arrow.refuse_any(np.asarray(values.is_null()), f"is empty, which {dtype} cannot hold")
        if not pa.types.is_floating(values.type):
            return exact_numbers(values)
    return np.asarray(values) if len(values) else np.empty(0)


def _stored(exact: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A number that `dtype` cannot hold is refused, but floats are rounded."""
    with np.errstate(all="ignore"):
        stored: NDArray[Any] = exact.real.astype(dtype, copy=False)
    if (
        spoilt := np.isinf(stored) > np.isinf(exact) if dtype.kind == "f" else stored != exact
    ).any():
        row, place = np.argwhere(spoilt)[0].tolist()
        raise BadValueError(row, f"holds {exact[row, place]}, which does not fit the dtype {dtype}")
    return stored


def _parsed(text: pa.Array, *, whole: bool) -> pa.Array:
    try:
        return text.cast(pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_trim_whitespace(text)
    missing = matches(text, "(?i:nan)?") | np.asarray(text.is_null())
    if (bad := ~(missing | matches(text, f"{NUMBER}|[-+]?(?i:inf|infinity)"))).any():
        row = int(bad.argmax())
        raise BadValueError(row, f"holds {text[row].as_py()[:80]!r}, where a number is needed")
    integers = whole and (missing | matches(text, r"-?\d{1,18}")).all()
    return pc.if_else(missing, None, text).cast(pa.int64() if integers else pa.float64())
