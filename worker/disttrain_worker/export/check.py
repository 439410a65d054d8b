"""Compares an export's answers with those of `predict`, and finds the cause of a difference.

Probabilities may differ by `TOLERANCE`. Other numbers may differ by that share of their size: near
300,000, neighbouring float32s are 0.03 apart, and near 1e-6 any answer would be within 1e-5.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import ExportError
from disttrain_worker.features import changed_columns
from disttrain_worker.prediction.model import Model

TOLERANCE = 1e-5
_SHOWN_COLUMNS = 3
_SHOWN_LENGTH = 60


@contextmanager
def _without_drift_warnings() -> Iterator[None]:
    """Probe rows are unlike training's on purpose."""

    def silence(_: logging.LogRecord) -> bool:
        return False

    changed_columns.log.addFilter(silence)
    try:
        yield
    finally:
        changed_columns.log.removeFilter(silence)


@_without_drift_warnings()
def check_export(
    model: Model, probe: pa.Table, score: Callable[[pa.Table], pd.DataFrame], format: str
) -> None:
    expected, found = _predict(model, probe), score(probe)
    refusal = f"the {format} export was not written, because it"
    if list(found.columns) != list(expected.columns) or len(found) != len(expected):
        raise ExportError(
            f"{refusal} answers {len(found):,} rows of {list(found.columns)[:6]}, and `predict`"
            f" {len(expected):,} of {list(expected.columns)[:6]}"
        )
    tolerance = _Tolerance.of(model, expected)
    wrong = tolerance.wrong(expected, found)
    if not (is_wrong := wrong.any(axis=1)).any():
        return
    row = int(is_wrong.argmax())
    name = expected.columns[len(wrong[row]) - 1 - wrong[row, ::-1].argmax()]
    cause = "No single column causes it, so the model itself is not converted correctly"
    if not is_wrong.all():
        variants = _with_one_value_swapped(probe, row, other=int(is_wrong.argmin()))
        mended = ~tolerance.wrong(_predict(model, variants), score(variants)).any(axis=1)
        values = [
            f"{column!r} is {repr(probe[column][row].as_py())[:_SHOWN_LENGTH]}"
            for column in np.compress(mended, probe.column_names).tolist()[:_SHOWN_COLUMNS]
        ]
        cause = f"It differs because {' and '.join(values)}" if values else cause
    raise ExportError(
        f"{refusal} differs from `predict` by more than {TOLERANCE:g} in {is_wrong.sum():,} of"
        f" {len(probe):,} probe rows. In the first, {name} is {found[name].iloc[row]} and not"
        f" {expected[name].iloc[row]}. {cause}"
    )


@dataclass(frozen=True)
class _Tolerance:
    has_classes: bool
    threshold: float | None
    origin: float  # a label such as 1,700,000,042 is measured from there
    least_size: float  # a value that happens to be near 0 has the rounding errors of the others

    @classmethod
    def of(cls, model: Model, expected: pd.DataFrame) -> Self:
        if model.classes:
            return cls(True, model.threshold, origin=0, least_size=1)
        origin = model.signature.target.origin or 0
        sizes = np.abs(expected.to_numpy(float) - origin)
        return cls(False, None, origin, float(np.quantile(np.nan_to_num(sizes, posinf=0), 0.9)))

    def wrong(self, expected: pd.DataFrame, found: pd.DataFrame) -> NDArray[np.bool_]:
        """For each row and column, whether `found` is too far from `expected`."""
        first = int(self.has_classes)
        ours, theirs = (answers.iloc[:, first:].to_numpy(float) for answers in (expected, found))
        allowed = TOLERANCE * np.maximum(np.abs(ours - self.origin), self.least_size)
        with np.errstate(invalid="ignore"):
            right = (ours == theirs) | (np.isfinite(ours) & (np.abs(ours - theirs) <= allowed))
        if not self.has_classes:
            return np.asarray(~right)
        labels, others = (answers["prediction"].to_numpy(object) for answers in (expected, found))
        # Rounding may tip a row that is on the border between two classes.
        is_tipped = self._lead(ours) < np.abs(ours - theirs).max(axis=1) * 2
        return ~np.column_stack([(labels == others) | is_tipped, right])

    def _lead(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """How far each row is from being given another class."""
        if self.threshold is not None:
            return np.abs(probabilities[:, 1] - self.threshold)
        return np.diff(np.sort(probabilities)[:, -2:])[:, 0]


def _with_one_value_swapped(probe: pa.Table, row: int, other: int) -> pa.Table:
    """The row once for each column, with that column's value from the other row."""
    rows = np.arange(probe.num_columns)
    columns = [c.take(np.where(rows == at, other, row)) for at, c in enumerate(probe.columns)]
    return pa.table(columns, schema=probe.schema)


def _predict(model: Model, rows: pa.Table) -> pd.DataFrame:
    return model.predict(rows, allow_unseen=[name for name in model.features if name])
