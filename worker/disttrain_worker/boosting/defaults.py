"""The trees that a job gets when it leaves them to us. docs/accuracy.md gives the reasons."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from disttrain_worker.boosting.recipe import Recipe
from disttrain_worker.collectives import Reducer
from disttrain_worker.features.encoding import width_of
from disttrain_worker.training.prepare import PreparedTable

Settings = dict[str, Any]

REFIT_GROWTH = 1.25  # as the rows grow from the trial's four fifths to all
ONE_HOT = 2**20  # as `max_cat_to_onehot`, it has every split set one category apart
_MOST_ROUNDS, _FEWEST_ROUNDS = 1000, 140
# A round's work is counted in the values that its trees pass over.
_TREE_ROWS = 5000  # a tree's histograms cost about as much as so many rows
_MOST_TO_BLEND = 1e7
_WORK_OF_A_FIT = 8e9
_FINE_BINS, _FEW_FEATURES = 1024, 32


def _trees(depth: int, eta: float, l2: float, columns: float, group: int, rows: float) -> Settings:
    """`columns` and `rows` are sampled shares. A split sets up to `group` categories apart."""
    categories = {"max_cat_to_onehot": ONE_HOT}
    if group > 1:
        categories = {"max_cat_to_onehot": 1, "max_cat_threshold": group}
    shape = {"max_depth": depth, "eta": eta, "lambda": l2, "min_child_weight": 1}
    return shape | {"colsample_bynode": columns, "subsample": rows} | categories


def _small_leaves(least_weight: float) -> Settings:
    """A rare class's few rows may have a leaf of their own, whose step must not overshoot."""
    return {"min_child_weight": least_weight, "max_delta_step": 1}


# Trees of unlike shapes make unlike errors, which their mean cancels. Shallow ones take larger
# steps, so that all are at their best at about the same round.
_FOR_NUMBERS = [
    _trees(depth=4, eta=0.08, l2=5, columns=0.5, group=8, rows=0.8),
    _trees(depth=8, eta=0.04, l2=15, columns=0.5, group=8, rows=0.7),
    _trees(depth=8, eta=0.04, l2=10, columns=0.4, group=1, rows=0.8),
]
# A leaf is a quantile of its rows, and needs enough of them. A round has a tree for each quantile.
_FOR_QUANTILES = [
    _trees(depth=6, eta=0.08, l2=10, columns=0.6, group=1, rows=0.8) | {"min_child_weight": 10}
]
# A label of classes says less than a number does, and a row of it weighs less against `lambda`.
_FOR_TWO_CLASSES = [
    _trees(depth=5, eta=0.05, l2=2, columns=0.5, group=4, rows=1),
    _trees(depth=4, eta=0.08, l2=1, columns=0.4, group=1, rows=1) | _small_leaves(0.3),
    _trees(depth=4, eta=0.08, l2=1, columns=0.6, group=1, rows=0.6) | _small_leaves(0.3),
]
# A round has a tree for each class, so there is time for fewer members.
_FOR_MORE_CLASSES = [
    _trees(depth=4, eta=0.1, l2=1, columns=0.6, group=1, rows=0.7) | _small_leaves(0.1),
    _trees(depth=6, eta=0.06, l2=1, columns=0.6, group=2, rows=0.8),
]


@dataclass(frozen=True)
class Defaults:
    members: list[Recipe]  # to be blended
    rounds: int  # at most
    patience: int


def mean_weight(data: PreparedTable, reducer: Reducer) -> float:
    """Of a training row. All ranks call this together."""
    labels = data.class_weighted("train")
    if labels.weight is None or labels.query is not None:
        return 1.0
    own = np.array([labels.weight.sum(dtype=float), len(labels.weight)])
    return float(f"{np.divide(*reducer.sum(own)):.3g}")


def default_trees(task: Recipe, data: PreparedTable, mean_weight: float) -> Defaults:
    """The blend that suits the table's size and label. `task` has what the job asks for."""
    target, rows, width = data.target, data.rows["train"], width_of(data.signature.features)
    outputs = task.params.get("num_class") or len(target.quantiles or ()) or 1
    work = (rows + _TREE_ROWS) * width * outputs
    settings = _FOR_MORE_CLASSES if "num_class" in task.params else _FOR_TWO_CLASSES
    rounds, patience = _MOST_ROUNDS, 50
    if work > _MOST_TO_BLEND:
        # A large table gets one member. The fewer rounds it has time for, the higher its `eta`.
        rounds = min(max(round(_WORK_OF_A_FIT / work), _FEWEST_ROUNDS), _MOST_ROUNDS)
        eta, patience = max(round(30 / rounds, 2), 0.05), 20
        settings = [_trees(depth=8, eta=eta, l2=20, columns=0.8, group=4, rows=1)]
    elif not target.classes:
        bins = {"max_bin": _FINE_BINS} if width <= _FEW_FEATURES else {}
        settings = _FOR_QUANTILES if task.has_quantile_leaves else _FOR_NUMBERS
        settings = [each | bins for each in settings]
    members = [_member(task, own, place, mean_weight) for place, own in enumerate(settings)]
    return Defaults(members, rounds, patience)


def _member(task: Recipe, settings: Settings, place: int, mean_weight: float) -> Recipe:
    params = task.params | settings
    for name in ("lambda", "min_child_weight"):  # XGBoost compares them with sums of weights
        params[name] *= mean_weight
    return task.with_settings(params, place)
