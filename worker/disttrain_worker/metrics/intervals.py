"""95% confidence intervals of metrics, from each row's influence on them.

A row's influence is about how much the metric would change without it. Summed within each
independently drawn unit, squared and added up, the influences give the variance that a bootstrap
of those units would, in one pass.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from disttrain.job.metric_names import (
    CLASS_METRICS,
    LINK_METRICS,
    RANKING_METRICS,
    Metric,
    parse_metric,
)
from disttrain_worker.metrics.classes import MIXES, predicted_classes
from disttrain_worker.metrics.curves import from_top
from disttrain_worker.metrics.evaluation import COUNTING, CURVES, ScoredRows, Terms, rounded
from disttrain_worker.metrics.losses import ROOTED, Array

MAX_CLUSTERS = 4096
# These lie between 0 and 1.
_SHARES = (*CURVES, *COUNTING, *CLASS_METRICS, *RANKING_METRICS, *LINK_METRICS, "coverage")
_CUTS = np.linspace(0, 1, 51)  # an area's influences take the rows between two cuts as tied
_NO_VARIANCE = 1e-20


def confidence_intervals(
    rows: ScoredRows, metrics: Mapping[str, float], clusters: NDArray[np.intp] | None
) -> dict[str, tuple[float, float]]:
    """Around these values of the metrics. All ranks call this together.

    `clusters` numbers the unit of each row, below MAX_CLUSTERS. Without it, the unit is the row or
    the query.
    """
    influences, reducer = _Influences(rows), rows.evaluator.reducer
    ones = np.ones(len(rows.scores))[rows.labels.units]
    with np.errstate(all="ignore"):
        each = (influences.on(name, value) for name, value in metrics.items())
        if clusters is None:
            units, *squares = reducer.sum(np.array([len(ones), *((e**2).sum() for e in each)]))
        else:
            own = clusters[rows.labels.units]
            sums = [np.bincount(own, values, MAX_CLUSTERS) for values in chain([ones], each)]
            sizes, *totals = reducer.sum(np.array(sums, float))
            units, squares = np.count_nonzero(sizes), [(total**2).sum() for total in totals]
    if units < 2:
        return {}
    found, t = {}, _student(int(units) - 1)
    for (name, value), square in zip(metrics.items(), squares, strict=True):
        metric, variance = parse_metric(name), square * units / (units - 1)
        if metric.kind not in _SHARES:
            ends = _around_loss(metric.kind, value, t * math.sqrt(variance))
        elif 0 < value < 1 and variance > _NO_VARIANCE:
            ends = _wilson(value, value * (1 - value) / variance, t)
        else:  # no spread shows, as when all rows are right; a few such rows prove little
            ends = _wilson(value, min(influences.support(metric), units), t)
        if all(map(math.isfinite, ends)):
            found[name] = rounded(ends[0]), rounded(ends[1])
    return found


class _Influences:
    """Of this rank's rows or queries. All ranks call its methods together."""

    def __init__(self, rows: ScoredRows) -> None:
        self._rows, labels = rows, rows.labels
        weight = (
            np.ones(len(labels.label)) if labels.weight is None else labels.weight.astype(float)
        )
        self._weight = weight[labels.units]
        self._total = rows.evaluator.reducer.sum(self._weight.sum(keepdims=True))[0]
        self._on_areas: dict[str, Array] = {}

    def on(self, name: str, value: float) -> Array:
        return np.asarray(self._weight * self._slopes(name, value))

    def support(self, metric: Metric) -> float:
        """The number of rows that the metric rests on."""
        if metric.kind in LINK_METRICS:
            return float(self._total / 2)
        if metric.kind not in (*CURVES, *CLASS_METRICS):
            return math.inf
        rows = self._rows
        plain = ScoredRows(rows.evaluator, replace(rows.labels, weight=None), rows.all_scores)
        if metric.kind in CURVES:
            counts = plain.class_totals(None).actual
            return float(counts.sum() - counts.max())
        totals = plain.class_totals(rows.evaluator.threshold_of(metric))
        return float(totals.base(metric.kind)[totals.shares > 0].sum())

    def _slopes(self, name: str, value: float) -> Array:
        """How fast the metric changes with the weight of each row."""
        metric, rows = parse_metric(name), self._rows
        if metric.kind in CURVES:
            self._on_areas = self._on_areas or self._area_slopes()
            return self._on_areas[metric.kind]
        if metric.kind in CLASS_METRICS:
            return self._class_slopes(metric)
        if metric.kind == "r2":
            (centre, variance), errors = rows.spread(), _joined(rows.terms("rmse"))
            allowed = (1 - value) * (rows.labels.label - centre) ** 2
            return np.asarray((allowed - errors) / (variance * self._total))
        terms = _joined(rows.terms(name))
        if metric.kind in LINK_METRICS:  # they rest on the true links, which are half of the rows
            slopes = np.zeros(len(rows.scores))
            slopes[rows.labels.label > 0] = 2 * (terms - value) / self._total
            return slopes
        if metric.kind in ROOTED:
            return np.asarray((terms - value**2) / (2 * (value or 1) * self._total))
        return np.asarray((terms - value) / self._total)

    def _class_slopes(self, metric: Metric) -> Array:
        rows, threshold = self._rows, self._rows.evaluator.threshold_of(metric)
        totals, (of_actual, of_predicted) = rows.class_totals(threshold), MIXES[metric.kind]
        base = totals.base(metric.kind)[0]
        gain = np.divide(totals.shares[0], base, out=np.zeros(len(base)), where=base > 0)
        cost = gain * np.nan_to_num(totals.by_class(metric.kind)[0])
        actual = rows.labels.label.astype(np.intp)
        predicted = predicted_classes(rows.scores, threshold)
        slopes = gain[actual] * (actual == predicted)
        return np.asarray(slopes - (of_actual * cost)[actual] - (of_predicted * cost)[predicted])

    def _area_slopes(self) -> dict[str, Array]:
        rows = self._rows
        if rows.scores.ndim == 1:
            return {kind: slopes for kind, (_, slopes) in self._against_rest(1).items()}
        shares = rows.class_totals(rows.evaluator.threshold).actual[0] / self._total
        found = {kind: np.zeros(len(rows.scores)) for kind in CURVES}
        for k in np.flatnonzero(shares).tolist():
            share_slopes = ((rows.labels.label == k) - shares[k]) / self._total
            for kind, (area, slopes) in self._against_rest(k).items():
                found[kind] += shares[k] * slopes + area * share_slopes
        return found

    def _against_rest(self, of_class: int) -> dict[str, tuple[float, Array]]:
        """Each curve's area for that class, and its slopes."""
        tally, order = self._rows.tally(of_class)
        buckets, _ = tally.cut_at(_CUTS)
        (positive, negative), (hits, misses) = buckets.mass.T, from_top(buckets)
        positives, negatives = hits[0], misses[0]
        # For each row: its bucket, counted on past the last one if the row is positive.
        cell = np.empty(len(order), np.intp)
        sizes = np.diff(np.searchsorted(tally.keys, buckets.low), append=len(order))
        cell[order] = np.repeat(np.arange(len(sizes)), sizes)
        cell += (self._rows.labels.label == of_class) * len(sizes)

        beats, beaten = 1 - (misses - negative / 2) / negatives, (hits - positive / 2) / positives
        auc = (positive * beats).sum() / positives
        on_auc = np.append((beaten - auc) / negatives, (beats - auc) / positives)

        precision = hits / (hits + misses)
        average = (positive * precision).sum() / positives
        lost = np.cumsum(positive * precision / (hits + misses))
        won = np.cumsum(positive * (1 - precision) / (hits + misses))
        on_average = np.append(-lost, won + precision - average) / positives
        return {"auc": (auc, on_auc[cell]), "aucpr": (average, on_average[cell])}


def _joined(terms: Terms) -> Array:
    return np.concatenate([np.empty(0), *(values for _, values in terms)])


def _wilson(share: float, rows: float, t: float) -> tuple[float, float]:
    """Wilson's interval for a share of so many rows, which stays between 0 and 1."""
    if not rows:
        return 0.0, 1.0
    pull = t**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return (centre - reach if share > 0 else 0.0), (centre + reach if share < 1 else 1.0)


def _around_loss(kind: str, value: float, reach: float) -> tuple[float, float]:
    """A loss is skewed to the right, so one that cannot be negative gets a log scale."""
    if kind == "r2":
        low, high = _around_loss("rmse", 1 - value, reach)
        return 1 - high, 1 - low
    if kind.endswith("nloglik") or value <= 0:
        return value - reach, value + reach
    return value * math.exp(-reach / value), value * math.exp(reach / value)


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, by Fisher's series. SciPy's takes longer to import."""
    if freedom <= 4:
        return (12.706, 4.303, 3.182, 2.776)[freedom - 1]
    series = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534)
    return sum(term / freedom**power for power, term in enumerate(series))
