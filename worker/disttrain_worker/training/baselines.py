"""What a model must beat: a constant from the training rows or, when ranking, a random order.

Each metric gets the constant that suits it, such as the median for `mae`. Any other would be too
easy to beat.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from disttrain.job.metric_names import (
    CLASS_METRICS,
    QUANTILE_METRICS,
    Metric,
    Problem,
    parse_metric,
)
from disttrain_worker.collectives import Alone
from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.metrics.buckets import quantiles
from disttrain_worker.metrics.evaluation import COUNTING, Evaluator, Labels, Parts, ScoredRows
from disttrain_worker.metrics.losses import Array
from disttrain_worker.metrics.records import Metrics
from disttrain_worker.training.prepare import Prepared, PreparedTable

_EITHER_SIDE = np.array([1 - 1e-12, 1 + 1e-12])  # a median may lie between two rows


class Baseline:
    """The baseline's metrics on the tables of `data`. All ranks call its methods together.

    Its constants come from the training rows, without their class weights.
    """

    def __init__(self, evaluator: Evaluator, names: Sequence[str], data: Prepared) -> None:
        self._evaluator, self._names = replace(evaluator, threshold=None), names
        self._data, self._target, self._train = data, data.target, data.labels["train"]
        self._constants: dict[str, Array] = {}  # the scores of one row, by metric
        if data.target.problem is not Problem.RANKING and data.baseline_scores is None:
            constant: Callable[[Metric], Array] = self._value
            if data.target.classes:
                constant = partial(self._probabilities, self._class_shares())
            self._constants = {name: np.asarray(constant(parse_metric(name))) for name in names}

    def metrics(self, table: str) -> Metrics:
        return self.by_part(table, None)[0]

    def by_part(self, table: str, parts: Parts | None) -> list[Metrics]:
        evaluator, labels, data = self._evaluator, self._data.labels[table], self._data
        if data.baseline_scores is not None:
            return evaluator.by_part(self._names, labels, data.baseline_scores[table], parts)
        if self._target.problem is Problem.RANKING:
            assert isinstance(data, PreparedTable)
            seed = other_seed(data.splitter.seed, Purpose.RANDOM_RANKING)
            draws = uniform(data.shards[table].row_numbers, seed, 0).astype(np.float32)
            return evaluator.by_part(self._names, labels, draws, parts)
        if self._target.classes:
            labels, parts = self._merged(labels, parts)
            evaluator = replace(evaluator, reducer=Alone())
        found: list[Metrics] = [{} for _ in range(parts.count if parts else 1)]
        for name, constant in self._constants.items():
            scores = np.broadcast_to(constant, (len(labels.label), *constant.shape))
            by_part = evaluator.by_part([name], labels, scores, parts)
            for metrics, one in zip(found, by_part, strict=True):
                metrics |= one
        return found

    def _merged(self, labels: Labels, parts: Parts | None) -> tuple[Labels, Parts]:
        """A constant treats a class's rows alike, so one row with their weight stands for all."""
        classes, count = len(self._target.classes or []), parts.count if parts else 1
        cells = labels.label.astype(np.intp)
        if parts:
            cells += parts.of_rows.astype(np.intp) * classes
        own = np.bincount(cells, labels.weight, classes * count).astype(float)
        weights = self._evaluator.reducer.sum(own)
        part, label = np.divmod(np.flatnonzero(weights), classes)
        return Labels(label, weights[weights > 0]), Parts(part.astype(np.uint8), count)

    def _probabilities(self, shares: Array, metric: Metric) -> Array:
        if metric.kind in CLASS_METRICS and len(shares) == 2:
            shares = np.array([0, 1], np.float32)
        elif metric.kind in (*CLASS_METRICS, *COUNTING, "mae"):
            shares = (np.arange(len(shares)) == shares.argmax()).astype(np.float32)
        return shares[1] if self._target.problem is Problem.BINARY else shares

    def _class_shares(self) -> Array:
        merged, _ = self._merged(self._train, None)
        weights = np.bincount(merged.label, merged.weight, len(self._target.classes or []))
        return np.asarray(weights / weights.sum(), np.float32)

    def _value(self, metric: Metric) -> Array:
        target, train = self._target, self._train
        if metric.kind == "rmsle":
            with np.errstate(all="ignore"):
                return np.asarray(np.expm1(self._mean(np.log1p(train.label, dtype=float))))
        values = target.learnt(train.label)
        if target.quantiles and metric.kind in QUANTILE_METRICS and metric.argument is None:
            found = quantiles(values, train.weight, target.quantiles, self._evaluator.reducer)
            return target.restored(found)
        if metric.kind not in ("mae", "mape", "quantile"):
            return target.restored(self._mean(values).astype(np.float32))
        shares = np.minimum(self._evaluator.argument(metric) * _EITHER_SIDE, 1)
        return target.restored(
            quantiles(values, train.weight, shares, self._evaluator.reducer).mean()
        )

    def _mean(self, values: Array) -> Array:
        rows = ScoredRows(self._evaluator, self._train, values)
        return np.asarray(rows.mean([(slice(None), values)])[0])
