"""How many folds a search gets, and the rows of each."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from disttrain.errors import DataError
from disttrain.job import JobSpec
from disttrain.job.metric_names import parse_metric
from disttrain_worker.metrics.evaluation import CURVES
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.prepare import Prepared

# Below so many rows, a fifth of them is too few to tell good trials apart.
_FOLDS_BELOW = {10_000: 5, 20_000: 3}


@dataclass(frozen=True)
class Fold:
    data: Prepared  # with `train` and `validation` rows
    training_share: float  # of the job's training rows
    validation_rows: int


def make_folds(data: Prepared, spec: JobSpec, metric: str, gang: Communicator) -> list[Fold]:
    """A single fold has the job's validation rows, if there are any. All ranks call this."""
    assert spec.tune
    rows, asked = _row_count(data, "train", gang), spec.tune.folds
    has_given_rows = spec.data.has_validation if spec.data else "validation" in data.labels
    folds = []
    if asked and asked > 1:
        folds = data.folds(asked)
        if parse_metric(metric).kind in CURVES and not _have_both_classes(folds, gang):
            raise DataError(
                f"tune.folds: {metric} needs both classes in each fold, but one is too rare for"
                f" {asked} folds"
            )
    elif not (asked or has_given_rows):
        folds = _usual_folds(data, rows, gang)
    if not folds:
        folds = [data.with_own_validation()] if "validation" in data.labels else data.folds(1)
    return [
        Fold(
            replace(fold, is_trial=True, cache={}),
            _row_count(fold, "train", gang) / rows,
            _row_count(fold, "validation", gang),
        )
        for fold in folds
    ]


def _usual_folds(data: Prepared, rows: int, gang: Communicator) -> list[Prepared]:
    """Several folds for a small table. Empty if it is large, or cannot be split so often."""
    most = next((count for limit, count in _FOLDS_BELOW.items() if rows < limit), 1)
    for count in range(most, 1, -1):
        with suppress(DataError):  # too few groups or times for so many
            if _have_both_classes(folds := data.folds(count), gang):
                return folds
    return []


def _have_both_classes(folds: list[Prepared], gang: Communicator) -> bool:
    if len(folds[0].target.classes or ()) != 2:
        return True
    own = [np.bincount(f.labels["validation"].label.astype(np.intp), minlength=2) for f in folds]
    return bool(gang.sum_counts(own).all())


def _row_count(data: Prepared, table: str, gang: Communicator) -> int:
    return int(gang.sum_counts([len(data.labels[table].label)])[0])
