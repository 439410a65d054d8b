"""Rows in memory, as the Arrow table that a `predict` job would have read from their file."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.features.encoding import Feature, match_columns
from disttrain_worker.features.in_memory import (
    CONVERSION_ERRORS,
    inferred_array,
    is_sequence,
    polars_values,
)
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import decoded, is_instant, is_text
from disttrain_worker.sources.columns import ReadRequest, Selection
from disttrain_worker.sources.text.column_stats import MANY, ColumnStats
from disttrain_worker.sources.text.converters import Converter
from disttrain_worker.sources.text.numbers import plain_numbers
from disttrain_worker.sources.text.type_inference import decide

_GAPS_TO_PANDAS = {"None", "NA"}
_MANY_GAPS = 10
_PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_SPARSE = pa.map_(pa.int32(), pa.float64())
_Objects = list[Any] | NDArray[np.object_]


@dataclass(frozen=True)
class _Frame:
    """The caller's rows, whichever library holds them."""

    labels: list[Any]  # of the columns
    column: Callable[[Any], Any]  # by its label
    index: Any = None  # of a pandas frame
    exact_gaps: bool = False  # whether pandas cannot have taken any text for a gap


class FrameReader:
    """Picks one model's columns from a frame, a table or records, and keeps their types."""

    def __init__(self, signature: Signature) -> None:
        self._features, self._is_numbered = signature.features, signature.is_numbered
        self._names = [feature.column for feature in self._features]
        self._request = ReadRequest(Selection(), CsvOptions(), (), (), signature.table_schema)
        self._trained = list(map(self._request.trained, self._names))

    def read(self, rows: Any, csv: CsvOptions | None) -> tuple[pa.RecordBatch, Any]:
        """One column for each feature, in order; and the rows' pandas index, if they have one."""
        frame = self._as_frame(rows)
        labels = self._labels_of_features(frame.labels)
        arrays, stats = {}, {}
        for feature, label, trained in zip(self._features, labels, self._trained, strict=True):
            values = _read_column(frame.column(label), feature)
            if feature.kind == "category":
                if not frame.exact_gaps:
                    _check_gaps(values, feature, trained)
            elif feature.kind in ("number", "instant") and pa.types.is_string(values.type):
                if (plain := _read_plain(values, feature)) is None:
                    stats[feature.column] = _stats(values)
                else:
                    values = plain
            elif pa.types.is_floating(values.type):
                _check_whole(values, trained)
            arrays[feature.column] = values
        if stats:
            request = replace(self._request, csv=csv) if csv else self._request
            for name, converter in decide(stats, set(), request).items():
                arrays[name] = converter.apply(arrays[name])
        if len(lengths := set(map(len, arrays.values()))) > 1:
            raise DataError(f"the dict's columns do not form a table: lengths {sorted(lengths)}")
        return pa.RecordBatch.from_arrays(list(arrays.values()), self._names), frame.index

    def locate(self, row: int) -> str:
        return _place(row)

    def _labels_of_features(self, given: list[Any]) -> list[Any]:
        labels, wanted = {str(label): label for label in given}, self._names
        if self._is_numbered and len(given) == len(wanted) and labels.keys() != set(wanted):
            labels = dict(zip(wanted, given, strict=True))
        found = [labels[name] for name in match_columns(wanted, list(labels))]
        if len(labels) < len(given) and (twice := [n for n in found if given.count(n) > 1]):
            raise DataError(f"the frame has several columns named {twice[0]!r}")
        return found

    def _as_frame(self, rows: Any) -> _Frame:
        if _is(rows, "pandas", "DataFrame"):
            return _Frame(list(rows.columns), rows.__getitem__, rows.index)
        if _is(rows, "polars", "DataFrame"):
            return _Frame(rows.columns, rows.get_column, exact_gaps=True)
        if isinstance(rows, pa.Table | pa.RecordBatch):
            return _Frame(rows.schema.names, rows.column, exact_gaps=True)
        if _is(rows, "pandas", "Series") or (isinstance(rows, Mapping) and self._is_record(rows)):
            rows = [dict(rows)]
        if isinstance(rows, Mapping):
            return self._of_columns(rows)
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            labels = list(dict.fromkeys(key for row in rows for key in row))
            return _Frame(labels if rows else self._names, lambda key: [r.get(key) for r in rows])
        raise DataError(
            "the rows must be a pandas or Polars frame, an Arrow table or batch, a dict or a list"
            f" of dicts, not {type(rows).__name__}"
        )

    def _of_columns(self, columns: Mapping[Any, Any]) -> _Frame:
        """As pandas takes such a dict: Series are aligned, and a single value fills its column."""
        if any(series := [_is(column, "pandas", "Series") for column in columns.values()]):
            try:  # as objects, since pandas would turn a list's whole numbers and gaps into floats
                kind = None if all(series) else object
                return self._as_frame(sys.modules["pandas"].DataFrame(columns, dtype=kind))
            except ValueError as error:
                raise DataError(f"the dict's columns do not form a table: {error}") from None
        length = len(next(filter(is_sequence, columns.values())))
        filled = {key: c if is_sequence(c) else [c] * length for key, c in columns.items()}
        return _Frame(list(filled), filled.__getitem__)

    def _is_record(self, row: Mapping[Any, Any]) -> bool:
        """Whether the dict has one value for the model's first column, and not a list of them."""
        feature, keys = self._features[0], {str(key): key for key in row}
        (name,) = match_columns([feature.column], list(keys))
        value = row[keys[name]]
        if feature.kind == "list" and is_sequence(value):
            value = next(filter(is_sequence, value), None)
        return not is_sequence(value)


def _is(value: Any, library: str, name: str) -> bool:
    """`isinstance` for a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _read_column(column: Any, feature: Feature) -> pa.Array:
    try:
        return _as_arrow(column, feature)
    except CONVERSION_ERRORS as error:
        raise DataError(f"column {feature.column!r} of the frame cannot be read: {error}") from None


def _as_arrow(column: Any, feature: Feature) -> pa.Array:
    """In one chunk, with no dictionary, and with text as `pa.string()`."""
    if _is(column, "polars", "Series"):
        column = polars_values(column)
    if isinstance(column, list):
        return _of_objects(column, feature)
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if getattr(column, "ndim", 0) != 1:
            return _of_objects(list(column), feature)
        if column.dtype == object:
            return _of_objects(np.asarray(column), feature)
        try:
            column = inferred_array(column)
        except CONVERSION_ERRORS:
            return _of_objects(list(column), feature)
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(values.type) and is_text(values.type):
        return values.dictionary.cast(pa.string()).take(values.indices)
    return values.cast(pa.string()) if is_text(values.type) else decoded(values)


def _of_objects(values: _Objects, feature: Feature) -> pa.Array:
    """Python's values in the one Arrow type that holds them all exactly, or else as text.

    Text is then read as in a CSV file, which also takes whole numbers beyond 64 bits, and refuses
    a mix of times with and without a zone.
    """
    # Naming the type halves the time that one record takes.
    kind = _PLAIN_TYPES.get(type(values[0])) if len(values) == 1 else None
    if feature.kind == "sparse":
        are_spark_vectors = any(isinstance(row, Mapping) and "values" in row for row in values)
        kind = None if are_spark_vectors else _SPARSE
    with suppress(*CONVERSION_ERRORS):
        array = inferred_array(values) if kind is None else pa.array(values, kind, from_pandas=True)
        if not (is_instant(array.type) or pa.types.is_duration(array.type)):
            return array
        if (times := _exact_times(values, array)) is not None:
            return times
    if feature.kind == "list":
        with suppress(*CONVERSION_ERRORS):
            lists = [None if _is_gap(row) else list(map(_as_text, row)) for row in values]
            return pa.array(lists, pa.list_(pa.string()))
    return pa.array(map(_as_text, values), pa.string())


def _exact_times(values: _Objects, times: pa.Array) -> pa.Array | None:
    """`times`, which Arrow made of `values`, with the nanoseconds that it dropped.

    None if `values` mix dates, times and numbers, or times with and without a zone: Arrow reads
    them all as the kind of the first.
    """
    present = list(compress(values, times.is_valid().to_pylist())) if times.null_count else values
    types = set(map(type, present))
    if len({(issubclass(t, datetime), issubclass(t, date | timedelta)) for t in types}) > 1:
        return None
    if any(issubclass(t, datetime) for t in types) and len({not v.tzinfo for v in present}) > 1:
        return None
    is_duration = pa.types.is_duration(times.type)
    field = "nanoseconds" if is_duration else "nanosecond"  # only pandas' types have it
    if any(hasattr(t, field) for t in types) and any(getattr(v, field, 0) for v in present):
        kind = pa.duration("ns") if is_duration else pa.timestamp("ns", times.type.tz)
        return pa.array(values, kind, from_pandas=True)
    return times


def _is_gap(value: Any) -> bool:
    """None, pandas' NA, or a NaN or NaT, which differ from themselves."""
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return not is_sequence(value) and bool(value != value)


def _as_text(value: Any) -> str | None:
    return None if _is_gap(value) else str(value)


def _read_plain(strings: pa.Array, feature: Feature) -> pa.Array | None:
    """Bare whole numbers and ISO times have just one reading, so they skip the slow inference."""
    if feature.kind == "number":
        values = plain_numbers(strings.view(pa.binary()))
        return values if values is not None and pa.types.is_integer(values.type) else None
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            strings[:32].cast(pa.timestamp("us", zone))  # failing is slow: fail early
            return strings.cast(pa.timestamp("us", zone))
    return None


def _check_gaps(values: pa.Array, feature: Feature, trained: pa.Field | None) -> None:
    if trained is None or values.null_count < _MANY_GAPS:
        return
    categories = feature.categories or []
    # One of many categories, as Namibia is among countries, may well be absent.
    if Converter.of(trained).spelling and len(categories) <= MANY:
        dropped = _GAPS_TO_PANDAS.intersection(categories)
        if dropped and dropped.isdisjoint(values.unique().to_pylist()):
            raise DataError(
                f"column {feature.column!r} has gaps but never the category {min(dropped)!r}, which"
                " pandas reads as a gap; read it with keep_default_na=False, or if the gaps are"
                ' real, fill them with ""'
            )


def _check_whole(values: pa.Array, trained: pa.Field | None) -> None:
    if trained is not None and Converter.of(trained) == Converter(pa.int64(), ","):
        numbers = np.nan_to_num(np.asarray(values))
        # Only the likes of 1.234: a gap that was filled with a mean is a true fraction.
        fractions = (numbers % 1 != 0) & (np.abs(numbers) < 1000) & (numbers.round(3) == numbers)
        if fractions.any():
            row = int(fractions.argmax())
            raise DataError(
                f"{_place(row)}: column {trained.name!r} holds {numbers[row]}, but in the training"
                ' file a point marks thousands; read it with thousands=".", decimal=","'
            )


def _stats(strings: pa.Array) -> ColumnStats:
    found = ColumnStats()
    found.take(strings, 0)
    return found.located(0, _place)


def _place(row: int) -> str:
    return f"row {row + 1} of the frame"
