"""A table with a column of each Arrow type that can be a feature."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

MORE_TYPES = {
    "城市": (lambda k: ["Zürich", "ß", "ΟΔΟΣ", "東京"][k], pa.dictionary(pa.int32(), pa.string())),
    "opens": (lambda k: time(9, 30, k, 250_000), pa.time64("us")),
    "/ratio": (lambda k: [-np.inf, 0.1, 0.2, np.inf][k], pa.float32()),
    "ids": (lambda k: [k, 2**61 + k], pa.list_(pa.int64())),
    "code": (lambda k: 100 * k, pa.int16()),
    "nothing": (lambda k: None, pa.null()),
    "gaps": (lambda k: [k / 2, None], pa.list_(pa.float64())),
}


def typed_table(rows, more=()):
    """Each column has gaps, and bears on the label through a detail that a careless cast loses.

    `more` gives further columns: by name, what makes a value of the levels 0 to 3, and its type.
    """
    random = np.random.default_rng(0)
    start = pd.Timestamp("2024-11-03 05:00").value
    makers = {
        "town": (lambda k: "abcd"[k], pa.dictionary(pa.int32(), pa.string())),
        "serial": (lambda k: 2**60 + k, pa.int64()),
        "hash": (lambda k: 2**63 + k, pa.uint64()),
        "price": (lambda k: Decimal("123456789.10") + Decimal(k) / 100, pa.decimal128(12, 2)),
        "tick": (lambda k: start + k, pa.timestamp("ns")),
        "seen": (lambda k: start + k * 3600 * 10**9, pa.timestamp("ns", "America/New_York")),
        "day": (lambda k: date(2024, 1, 1 + k), pa.date32()),
        "wait": (lambda k: k, pa.duration("ns")),
        "paid": (lambda k: k > 1, pa.bool_()),
        "vector [m]": (lambda k: [k % 2, k / 2], pa.list_(pa.float64())),
    }
    columns, label = {}, np.zeros(rows)
    for name, (make, kind) in (makers | dict(more)).items():
        levels = random.integers(0, 5, rows)
        columns[name] = pa.array([make(int(k)) if k < 4 else None for k in levels], kind)
        label += levels
    return pa.table(columns | {"constant": np.ones(rows), "y": 1_700_000_000 + label})
