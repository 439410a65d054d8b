"""A pandas frame as the table that a `predict` job would have read from the frame's file."""

from typing import TYPE_CHECKING

import pyarrow as pa

from disttrain.errors import DataError
from disttrain.job.data import CsvOptions
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import is_text
from disttrain_worker.tables import Dataset
from disttrain_worker.tables.columns import Selection
from disttrain_worker.tables.request import Request
from disttrain_worker.tables.text.evidence import Evidence
from disttrain_worker.tables.text.verdicts import decide

if TYPE_CHECKING:
    import pandas as pd


def rows_of(frame: "pd.DataFrame", signature: Signature, csv: CsvOptions) -> Dataset:
    """One column for each feature, in order."""
    labels = {str(label): label for label in frame.columns}
    names = match_columns([feature.column for feature in signature.features], list(labels))
    arrays, evidence = {}, {}
    for feature, name in zip(signature.features, names, strict=True):
        values = arrays[feature.column] = _as_arrow(frame[labels[name]], name)
        if feature.kind in ("number", "instant") and is_text(values.type):
            arrays[feature.column] = values = values.cast(pa.string())
            evidence[feature.column] = _evidence(values)
    if evidence:
        request = Request(Selection(), csv, (), (), signature.table_schema)
        for name, reading in decide(evidence, set(), request).items():
            arrays[name] = reading.apply(arrays[name])
    table = pa.table(arrays)
    return Dataset.from_batches(table.schema, table.to_batches(1 << 16), locate=_place)


def _as_arrow(column: "pd.Series", name: str) -> pa.Array:
    if column.ndim > 1:
        raise DataError(f"the frame has several columns named {name!r}")
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # pandas types a long file piece by piece
        values = pa.array(column.astype("string"), from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _evidence(strings: pa.Array) -> Evidence:
    found = Evidence()
    found.take(strings, 0)
    return Evidence.from_json(found.to_json(0, _place))


def _place(row: int) -> str:
    return f"row {row + 1} of the frame"
