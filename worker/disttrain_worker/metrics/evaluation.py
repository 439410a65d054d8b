"""Metrics of the whole data set, from each rank's own rows. Every rank gets the same figures."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import SpecError
from disttrain.job.metric_names import (
    CLASS_METRICS,
    LINK_METRICS,
    QUANTILE_METRICS,
    RANKING_METRICS,
    Metric,
    parse_metric,
)
from disttrain_worker.collectives import Reducer
from disttrain_worker.metrics import curves
from disttrain_worker.metrics.buckets import Tally
from disttrain_worker.metrics.classes import (
    ClassTotals,
    class_count,
    positive_scores,
    predicted_classes,
)
from disttrain_worker.metrics.losses import LOSSES, ROOTED, Array
from disttrain_worker.metrics.quantiles import interval_terms, median
from disttrain_worker.metrics.ranking import query_values

CURVES: dict[str, curves.Bounds] = {"auc": curves.roc_bounds, "aucpr": curves.precision_bounds}
COUNTING = ("error", "merror", "accuracy")  # the losses that depend on a threshold
_CHUNK_SCORES = 1 << 16  # bounds the float64 temporaries
# The last digits of a sum depend on how rows are shared out; decisions must not.
_DIGITS = 10
_ROUNDING = 1e-15  # how far the mean of equal numbers may be from them

Terms = Iterable[tuple[slice | Array, Array]]  # some rows, and a value for each


@dataclass(frozen=True)
class Labels:
    """What one rank's scores are judged against."""

    label: Array  # a class's index, or a number
    weight: NDArray[np.floating] | None = None
    query: NDArray[np.int64] | None = None  # from 0, ascending
    # The rows are pairs of nodes. Their scores have two columns: the probability of a link and,
    # for a true link, its rank among the nodes that its source could have linked to.
    of_links: bool = False

    def plain(self, scores: Array) -> Array:
        """The scores, without the second column that links have."""
        return np.ascontiguousarray(scores[:, 0]) if self.of_links else scores

    @property
    def units(self) -> slice | Array:
        """The rows that stand for what a metric averages over: all, or each query's first."""
        return (
            slice(None) if self.query is None else np.flatnonzero(np.diff(self.query, prepend=-1))
        )


@dataclass(frozen=True)
class Parts:
    """A division of a table's rows, whose parts are measured together but each by itself."""

    of_rows: NDArray[np.uint8]  # the same for all rows of a query
    count: int


@dataclass(frozen=True)
class Evaluator:
    reducer: Reducer
    # The argument of a metric whose name has no `@`.
    defaults: Mapping[str, float] = field(default_factory=dict)
    exponential_gain: bool = True
    threshold: float | None = None  # the model's
    quantiles: Sequence[float] = ()  # the levels of a regression whose scores have columns

    def __call__(self, names: Iterable[str], labels: Labels, scores: Array) -> dict[str, float]:
        """The named metrics, but for those that these rows leave undefined.

        `scores` holds the positive class's probability, a column for each class or quantile, or
        the value.
        """
        return self.by_part(names, labels, scores, None)[0]

    def by_part(
        self, names: Iterable[str], labels: Labels, scores: Array, parts: Parts | None
    ) -> list[dict[str, float]]:
        """The same for each part, in as many exchanges as for the whole."""
        rows = ScoredRows(self, labels, scores, parts)
        with np.errstate(all="ignore"):
            values = {name: rows.measure(name) for name in names}
        return [
            {name: rounded(each[at]) for name, each in values.items() if math.isfinite(each[at])}
            for at in range(rows.part_count)
        ]

    def argument(self, metric: Metric) -> float:
        return self.defaults.get(metric.kind, 0.5) if metric.argument is None else metric.argument

    def threshold_of(self, metric: Metric) -> float | None:
        return self.threshold if metric.argument is None else metric.argument


class ScoredRows:
    """One rank's rows of a table. It keeps what several metrics need, such as their order.

    All ranks call its methods together. A result has a value for each part, or just one.
    Of quantiles, `scores` has the median, and `all_scores` every column.
    """

    def __init__(
        self, evaluator: Evaluator, labels: Labels, scores: Array, parts: Parts | None = None
    ) -> None:
        self.evaluator, self.labels, self.all_scores = evaluator, labels, scores
        self.has_quantiles = bool(evaluator.quantiles) and scores.ndim == 2
        scores = labels.plain(scores)
        self.scores = median(scores, evaluator.quantiles) if self.has_quantiles else scores
        self.part_count = parts.count if parts else 1
        self._parts = parts.of_rows if parts else None
        self._totals: dict[float | None, ClassTotals] = {}

    def measure(self, name: str) -> Array:
        metric = parse_metric(name)
        if metric.kind in CURVES:
            return self._area(CURVES[metric.kind])
        if metric.kind in CLASS_METRICS:
            return self.class_totals(self.evaluator.threshold_of(metric)).overall(metric.kind)
        if metric.kind == "r2":
            # Rounded to decimal places: near 0, its last significant digits would be noise.
            return np.round(1 - self.mean(self.terms("rmse")) / self.spread()[1], _DIGITS) + 0.0
        mean = self.mean(self.terms(name))
        return np.sqrt(mean) if metric.kind in ROOTED else mean

    def terms(self, name: str) -> Terms:
        """The values whose mean is that metric, or its square."""
        metric, label, scores = parse_metric(name), self.labels.label, self.scores
        if metric.kind in RANKING_METRICS:
            yield self.labels.units, self._query_values(name, metric)
            return
        if metric.kind in LINK_METRICS:
            ranks = self.all_scores[label > 0, 1].astype(float)
            yield label > 0, 1 / ranks if metric.argument is None else ranks <= metric.argument
            return
        argument, levels = self.evaluator.argument(metric), self.evaluator.quantiles
        if self.has_quantiles and metric.kind in QUANTILE_METRICS:
            if metric.argument is None:
                for rows in self._chunks():
                    own = self.all_scores[rows].astype(float)
                    yield rows, interval_terms(metric.kind, label[rows], own, levels)
                return
            scores = self.all_scores[:, levels.index(argument)]
        if metric.kind in COUNTING and (cut := self.evaluator.threshold_of(metric)) is not None:
            scores, argument = positive_scores(scores), cut
        loss = LOSSES[metric.kind]
        for rows in self._chunks():
            yield rows, loss(label[rows].astype(float), scores[rows].astype(float), argument)

    def spread(self) -> tuple[Array, Array]:
        """The labels' mean and variance. The variance is NaN if they are all alike."""
        label, parts = self.labels.label, self._parts
        centres = self.mean((rows, label[rows]) for rows in self._chunks())
        variances = self.mean(
            (rows, (label[rows] - (centres if parts is None else centres[parts[rows]])) ** 2)
            for rows in self._chunks()
        )
        return centres, np.where(variances > (_ROUNDING * centres) ** 2, variances, np.nan)

    def mean(self, terms: Terms) -> Array:
        sums = np.zeros((2, self.part_count))
        for rows, values in terms:
            weight = None if self.labels.weight is None else self.labels.weight[rows]
            values = values if weight is None else np.multiply(values, weight, dtype=float)
            if self._parts is None:
                total = len(values) if weight is None else weight.sum(dtype=float)
                sums[:, 0] += values.sum(dtype=float), total
            else:
                sums += [np.bincount(self._parts[rows], w, len(sums[0])) for w in (values, weight)]
        return np.asarray(np.divide(*self.evaluator.reducer.sum(sums)))

    def class_totals(self, threshold: float | None) -> ClassTotals:
        if threshold not in self._totals:
            shape = self.part_count, class_count(self.scores)
            actual = self.labels.label.astype(np.intp)
            predicted = predicted_classes(self.scores, threshold)
            if self._parts is not None:
                offsets = self._parts.astype(np.intp) * shape[1]
                actual, predicted = actual + offsets, predicted + offsets
            self._totals[threshold] = ClassTotals.of(
                actual, predicted, self.labels.weight, shape, self.evaluator.reducer
            )
        return self._totals[threshold]

    def tally(self, of_class: int) -> tuple[Tally, NDArray[np.integer]]:
        """That class against the rest, as `curves.tally_scores` gives it."""
        if self.scores.ndim == 1:
            return self._positive_tally
        return self._tally(self.scores[:, of_class], self.labels.label == of_class)

    @cached_property
    def _positive_tally(self) -> tuple[Tally, NDArray[np.integer]]:
        return self._tally(self.scores, self.labels.label > 0)

    def _tally(self, scores: Array, is_positive: Array) -> tuple[Tally, NDArray[np.integer]]:
        weight, reducer = self.labels.weight, self.evaluator.reducer
        return curves.tally_scores(scores, is_positive, weight, reducer, self._parts)

    def _area(self, bounds: curves.Bounds) -> Array:
        if self.scores.ndim == 1:
            return curves.areas(bounds, self.tally(1)[0], self.part_count)
        # One class against the rest, weighted by how common it is.
        weights, total = self.class_totals(self.evaluator.threshold).actual, np.zeros(1)
        for k in np.flatnonzero(weights.any(axis=0)).tolist():
            areas = curves.areas(bounds, self.tally(k)[0], self.part_count)
            total = total + np.where(weights[:, k] > 0, weights[:, k] * areas, 0)
        return np.asarray(total / weights.sum(axis=1))

    def _query_values(self, name: str, metric: Metric) -> Array:
        if self.labels.query is None:
            raise SpecError(f"the metric {name} needs queries, as data.group gives them")
        gain = self.labels.label.astype(float)
        gain = np.exp2(gain) - 1 if self.evaluator.exponential_gain else gain
        top = metric.argument or math.inf
        values = query_values(metric.kind, top, gain, self.scores, self.labels.query)
        return np.nan_to_num(values, nan=0.0 if metric.empty_is_zero else 1.0)

    def _chunks(self) -> Iterator[slice]:
        rows = max(_CHUNK_SCORES // math.prod(self.scores.shape[1:]), 1)
        return (slice(at, at + rows) for at in range(0, len(self.scores), rows))


def rounded(value: float, digits: int = _DIGITS) -> float:
    return float(f"{value:.{digits}g}")


def evaluator_for(params: Mapping[str, Any], reducer: Reducer) -> Evaluator:
    """One that heeds those of XGBoost's parameters that change what a metric means."""
    alpha = params.get("quantile_alpha", 0.5)
    levels = alpha if isinstance(alpha, list) else []
    defaults = {
        "mphe": params.get("huber_slope", 1.0),
        "quantile": 0.5 if levels else alpha,
        "tweedie-nloglik": params.get("tweedie_variance_power", 1.5),
    }
    return Evaluator(reducer, defaults, params.get("ndcg_exp_gain", True), quantiles=levels)
