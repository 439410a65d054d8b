"""A booster's scores, rounded at each step as XGBoost rounds them.

A tree ensemble operator adds up its trees in an order that depends on the runtime's threads. In
float32, a thousand trees then differ from XGBoost's sum by more than an export may. So each tree
gives its own value here, and a running sum adds them in XGBoost's order.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import ExportError
from disttrain.job.xgboost_params import LOG_LINKED
from disttrain_worker.export.forest import Forest
from disttrain_worker.export.onnx.encoding import encode
from disttrain_worker.export.onnx.graph import Graph, Tensor, in_batches
from disttrain_worker.export.onnx.inputs import Input
from disttrain_worker.export.onnx.trees import Ensemble

_LOGISTIC = ("binary:logistic", "reg:logistic")
_EXPONENTIAL = (*LOG_LINKED, "survival:aft", "survival:cox")
_SOFTMAX = ("multi:softmax", "multi:softprob")
_UNLINKED = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "rank:map", "rank:ndcg", "rank:pairwise", "binary:logitraw"),
)
_BATCH_CELLS, _LEAST_BATCH = 1 << 19, 128


def booster_scores(
    graph: Graph, inputs: Sequence[Input], forest: Forest, classes: int
) -> tuple[Tensor, int]:
    """A matrix of scores, and its number of columns."""
    if forest.objective not in (*_LOGISTIC, *_EXPONENTIAL, *_SOFTMAX, *_UNLINKED, "binary:hinge"):
        raise ExportError(f"the objective {forest.objective} cannot be exported to ONNX")
    used, outputs = sorted(forest.landmarks()) or [0], len(forest.base_score)
    features = encode(graph, inputs, used, absent=np.nan)
    if not np.isnan(forest.missing):
        features = features.replace(features.equals(forest.missing), np.nan)

    if forest.linear is None:
        ensemble = Ensemble(used, _intercept(forest))
        for tree, values in zip(forest.trees, _leaf_values(forest), strict=True):
            ensemble.add(tree, values)
        terms, count = ensemble.terms, ensemble.term_count
    else:
        weights = np.vstack([forest.linear[-1] + _intercept(forest), forest.linear[used]])
        terms, count = partial(_linear_terms, weights), len(weights)

    def margins(rows: Tensor) -> Tensor:
        return terms(rows).op("CumSum", rows.graph.indices(1)).take(count - 1, axis=1)

    batch = max(_BATCH_CELLS // (count * outputs), _LEAST_BATCH)
    scores = in_batches(features, (len(used), outputs), batch, margins)
    if forest.objective in _SOFTMAX:
        return _softmax(scores.first(classes, axis=1)), classes  # any further ones had no rows
    return _linked(scores, forest.objective), outputs


def _intercept(forest: Forest) -> NDArray[np.float32]:
    start = forest.base_score
    if forest.objective in _LOGISTIC:
        return -np.log(1 / start - 1, dtype=np.float64).astype(np.float32)
    if forest.objective in _EXPONENTIAL:
        return np.log(start, dtype=np.float64).astype(np.float32)
    return start


def _leaf_values(forest: Forest) -> Iterator[NDArray[np.float32]]:
    if forest.tree_weights is None:
        return (tree.values for tree in forest.trees)
    # For dart, XGBoost scores each tree on top of the intercept, and takes that off again.
    starts = _intercept(forest)
    return (
        (tree.values + starts[tree.output] - starts[tree.output]) * weight
        for tree, weight in zip(forest.trees, forest.tree_weights, strict=True)
    )


def _linear_terms(weights: NDArray[np.float32], rows: Tensor) -> Tensor:
    with_one = rows.replace(rows.is_nan(), 0).op("Pad", rows.graph.indices([0, 1, 0, 0]), 1)
    return with_one.unsqueeze(2) * weights


def _linked(margins: Tensor, objective: str) -> Tensor:
    if objective in _LOGISTIC:
        return margins.like(1) / (_exp((margins * -1).op("Min", 88.7)) + 1)
    if objective == "binary:hinge":
        return (margins > 0).cast(np.float32)
    return _exp(margins) if objective in _EXPONENTIAL else margins


def _softmax(margins: Tensor) -> Tensor:
    across = margins.graph.indices([1])
    powers = _exp(margins - margins.op("ReduceMax", across))
    return powers / powers.cast(np.float64).op("ReduceSum", across).cast(np.float32)


def _exp(values: Tensor) -> Tensor:
    """Correctly rounded, which a runtime's own float32 version is not."""
    return values.cast(np.float64).op("Exp").cast(np.float32)
