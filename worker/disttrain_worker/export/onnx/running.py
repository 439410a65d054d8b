"""Runs a written file on Arrow rows, filling its inputs as the manual tells a caller to."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.job.metric_names import written_level
from disttrain_worker.export.onnx.inputs import Form, Input, inputs_of
from disttrain_worker.features import values as arrow
from disttrain_worker.features.signature import Signature

_BATCH_ROWS = 4096


def score(path: Path, rows: pa.Table) -> pd.DataFrame:
    # Unless told so before it loads, onnxruntime reports its use to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    inputs = inputs_of(Signature.parse(metadata["disttrain"]))
    answers = [
        session.run(None, {each.name: _fed(each, batch[each.feature.column]) for each in inputs})
        for batch in rows.to_batches(_BATCH_ROWS)
    ]
    prediction, *others = map(np.concatenate, zip(*answers, strict=True))
    if prediction.ndim == 2:
        return pd.DataFrame(prediction).add_prefix("prediction_")
    names = [f"probability_{name}" for name in json.loads(metadata.get("classes", "[]"))]
    names += [f"quantile_{written_level(at)}" for at in json.loads(metadata.get("quantiles", "[]"))]
    columns = zip(names, others[0].T, strict=True) if others else ()
    return pd.DataFrame({"prediction": prediction, **dict(columns)})


def _fed(column: Input, values: pa.Array) -> NDArray[Any]:
    if column.feature.kind == "list":
        elements = _values(column, values.flatten()).reshape(-1, column.feature.width)
        lists = np.full((len(values), column.feature.width), column.missing, elements.dtype)
        lists[np.asarray(values.is_valid())] = elements
        return lists
    if column.feature.kind != "sparse":
        return _values(column, values)
    offsets, indices, entries = arrow.sparse_entries(values)
    lengths = np.diff(offsets)
    found = np.column_stack([_values(column, indices), _values(column, entries)])
    pairs = np.full((len(values), lengths.max(), 2), column.missing, found.dtype)
    pairs[np.arange(lengths.max()) < lengths[:, None]] = found
    return pairs


def _values(column: Input, values: pa.Array) -> NDArray[Any]:
    if column.form is not Form.NUMBER:
        return np.asarray(values.cast(pa.string()).fill_null(column.missing), object)
    is_float = pa.types.is_floating(values.type)
    return np.asarray(values) if is_float else arrow.numbers(values, np.float64)
