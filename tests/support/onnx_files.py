"""Feeds an ONNX file as docs/serving.md says, with none of the exporter's own code."""

import json
import math
from datetime import date, time, timedelta

import numpy as np
import onnxruntime
import pandas as pd


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


def feed(session, table, missing_text=""):
    """For each input, that column of an Arrow table."""
    arrays = {}
    for each in session.get_inputs():
        is_text, rows = each.type == "tensor(string)", table[each.name].to_pylist()
        if len(each.shape) == 3:
            longest = max(map(len, rows), default=0)
            rows = [[*row, *[(None, None)] * (longest - len(row))] for row in rows]
        elif len(each.shape) == 2:
            rows = [row or [None] * each.shape[1] for row in rows]
        convert = np.vectorize(_text if is_text else _number, [object if is_text else float])
        arrays[each.name] = convert(np.array(rows, object), missing_text if is_text else math.nan)
    return arrays


def _text(value, missing):
    if value is None:
        return missing
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _number(value, missing):
    if isinstance(value, timedelta):
        return pd.Timedelta(value).value / 1e9
    return missing if value is None else float(value)


def assert_answers(outputs, expected, *, exact=True):
    """`outputs` are a session's, and `expected` is what `predict` gave."""
    prediction, *others = outputs
    numbers = np.column_stack([*others] if "probability_" in expected.columns[-1] else outputs)
    if numbers.shape[1] < len(expected.columns):
        assert json.dumps(prediction.tolist()) == json.dumps(expected["prediction"].tolist())
    wanted = expected.iloc[:, -numbers.shape[1] :].to_numpy()
    assert len(np.unique(wanted)) > 1 and numbers.dtype == wanted.dtype
    # Libraries may round exp differently in the last bit. Sums of trees have no such excuse.
    size = 0 if exact else 1e-6 * np.abs(wanted).max()
    np.testing.assert_allclose(numbers, wanted, rtol=0, atol=size)


def assert_exports(model, table, folder, *, exact=False):
    """Export the model, and compare it with `predict` on the table. Returns its session."""
    session = open_session(model.export("onnx", folder / "model.onnx"))
    expected = model.predict(table, allow_unseen=model.features)
    assert_answers(session.run(None, feed(session, table)), expected, exact=exact)
    return session
