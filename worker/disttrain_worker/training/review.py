"""What a model's review needs beside its metrics, such as what to beat and how sure they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain.reports import Headline, PositiveClass
from disttrain_worker.metrics import Evaluator, plots
from disttrain_worker.metrics.buckets import Tally
from disttrain_worker.metrics.evaluation import ScoredRows, rounded
from disttrain_worker.metrics.intervals import MAX_CLUSTERS, confidence_intervals
from disttrain_worker.metrics.records import (
    Evaluation,
    Intervals,
    SamplingUnit,
    Segment,
)
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.baselines import Baseline
from disttrain_worker.training.columns import describe_columns
from disttrain_worker.training.evaluation import evaluate
from disttrain_worker.training.prepare import Prepared, PreparedTable
from disttrain_worker.training.scorer import Scores
from disttrain_worker.training.segments import divide
from disttrain_worker.training.splits import split_keys

_TIME_BLOCKS = 20
_MAX_NAME = 100  # of the positive class, which must fit into a rank's report


@dataclass(frozen=True)
class Reviewer:
    """All ranks call its methods together, and get the same figures."""

    evaluator: Evaluator
    names: Sequence[str]  # of the metrics, the leading one first
    data: Prepared
    gang: Communicator
    segments: Sequence[str] = ()
    trial: Prepared | None = None  # the trial's data, if the `validation` scores are a trial's

    def review(self, scores: Mapping[str, Scores]) -> Evaluation:
        """`scores` has this rank's rows of each table, the leading one first."""
        data, target, leading = self.data, self.data.target, next(iter(scores))
        tables = {table: (data.labels[table], own) for table, own in scores.items()}
        evaluator = replace(self.evaluator, threshold=target.threshold)
        found = evaluate(evaluator, self.names, target, tables)
        baselines = dict.fromkeys(tables, Baseline(evaluator, self.names, data))
        if self.trial:  # whose validation rows are among the model's training rows
            baselines["validation"] = Baseline(evaluator, self.names, self.trial)
        rows = ScoredRows(evaluator, *tables[leading])
        intervals = {
            table: self._intervals(
                table, rows if table == leading else ScoredRows(evaluator, *scored), found
            )
            for table, scored in tables.items()
            if table != "train"
        }
        more: dict[str, Any] = {
            "baseline_metrics": {table: each.metrics(table) for table, each in baselines.items()},
            "intervals": intervals or None,
            "positive_class": self._positive_class(),
        }
        if target.problem is not Problem.RANKING:
            more["calibration"] = plots.calibration(rows, of_classes=bool(target.classes))
            more["curves"] = (target.classes and plots.class_curves(rows, target.classes)) or None
        if isinstance(data, PreparedTable):
            more["columns"] = describe_columns(data, self.gang)
            more["segments"] = {
                column: self._segments(data, leading, column, rows, baselines[leading])
                for column in self.segments
            } or None
        found = found.model_copy(update=more)
        return found.model_copy(update={"headline": _headline(found)})

    def _positive_class(self) -> PositiveClass | None:
        classes, label = self.data.target.classes, self.data.labels["train"].label
        if not classes or len(classes) != 2 or self.data.target.problem is Problem.LINK:
            return None
        positive, rows = self.gang.sum_counts([int(np.count_nonzero(label)), len(label)])
        return PositiveClass(name=str(classes[1])[:_MAX_NAME], share=rounded(positive / rows))

    def _intervals(self, table: str, rows: ScoredRows, found: Evaluation) -> Intervals:
        unit, clusters = self._clusters(table)
        return Intervals(
            unit=unit, metrics=confidence_intervals(rows, found.metrics[table], clusters)
        )

    def _clusters(self, table: str) -> tuple[SamplingUnit, NDArray[np.intp] | None]:
        """Rows that the split keeps together are not independent of each other."""
        data = self.data
        alone: SamplingUnit = "row" if data.labels[table].query is None else "query"
        if not (isinstance(data, PreparedTable) and (split := data.splitter.split)):
            return alone, None
        try:
            keys = split_keys(data.shards[table], split, data.splitter.seed)
        except DataError:  # a table that was given, and never split, may have gaps in that column
            keys = None
        if not all(self.gang.allgather(keys is not None)) or keys is None:
            return alone, None
        if split.group:  # joining groups at random leaves the variance unbiased
            return "group", (keys % MAX_CLUSTERS).astype(np.intp)
        shares = np.arange(1, _TIME_BLOCKS) / _TIME_BLOCKS
        buckets, places = Tally(np.sort(keys), self.gang).cut_at(shares)
        return "time block", np.searchsorted(buckets.low[places], keys)

    def _segments(
        self, data: PreparedTable, table: str, column: str, rows: ScoredRows, baseline: Baseline
    ) -> list[Segment]:
        values, parts = divide(data.shards[table], column, data.splitter.seed, self.gang)
        sizes = self.gang.sum_counts(np.bincount(parts.of_rows, minlength=parts.count)).tolist()
        metrics = rows.evaluator.by_part(self.names, rows.labels, rows.all_scores, parts)
        kinds = [{"kind": "value", "value": value} for value in values]
        kinds += [{"kind": "others"}, {"kind": "missing"}]
        figures = zip(kinds, sizes, metrics, baseline.by_part(table, parts), strict=True)
        found = [
            Segment.model_validate(kind | {"rows": size, "metrics": own, "baseline": constant})
            for kind, size, own, constant in figures
            if size
        ]
        return sorted(found, key=lambda segment: (segment.kind == "value") * -segment.rows)


def _headline(found: Evaluation) -> Headline | None:
    table, metrics = next(iter(found.metrics.items()))
    if not metrics:
        return None
    metric, value = next(iter(metrics.items()))
    intervals = (found.intervals or {}).get(table)
    low, high = (intervals.metrics if intervals else {}).get(metric, (None, None))
    baseline = (found.baseline_metrics or {})[table].get(metric)
    return Headline(table=table, metric=metric, value=value, baseline=baseline, low=low, high=high)
