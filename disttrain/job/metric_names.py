"""The metrics that a job can ask for, and the kinds of problem that each one fits."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum


class Problem(StrEnum):
    BINARY = "binary"
    MULTICLASS = "multiclass"
    REGRESSION = "regression"
    RANKING = "ranking"
    LINK = "link"


RANKING_METRICS = ("ndcg", "map", "pre")
LINK_METRICS = ("mrr", "hits")  # of a link's rank among the nodes that it could have gone to
# Of the positive class; with more than two classes, the plain mean over the classes.
CLASS_METRICS = ("precision", "recall", "f1")
_REGRESSION = ("rmse", "rmsle", "mae", "mape", "mphe", "r2", "quantile", "logloss")
_LIKELIHOODS = ("poisson-nloglik", "gamma-nloglik", "gamma-deviance", "tweedie-nloglik")
METRICS = {
    Problem.BINARY: ("logloss", "auc", "aucpr", "error", "accuracy", *CLASS_METRICS, "rmse", "mae"),
    Problem.MULTICLASS: ("mlogloss", "auc", "aucpr", "merror", "accuracy", *CLASS_METRICS),
    Problem.REGRESSION: _REGRESSION + _LIKELIHOODS,
    Problem.RANKING: RANKING_METRICS,
    Problem.LINK: (*LINK_METRICS, "auc", "aucpr", "logloss", "error", "accuracy", *CLASS_METRICS),
}
METRIC_KINDS = sorted({kind for kinds in METRICS.values() for kind in kinds})
# Of the interval from the lowest predicted quantile to the highest. No model should be chosen by
# one of them alone, so they are not among METRICS.
INTERVAL_METRICS = ("coverage", "width")
QUANTILE_METRICS = ("quantile", *INTERVAL_METRICS)
# Reported at the end of every job, beside those that it asks for.
STANDARD_METRICS = {
    Problem.BINARY: ("auc", "aucpr", "logloss", "accuracy", *CLASS_METRICS),
    Problem.MULTICLASS: ("accuracy", "mlogloss"),
    Problem.REGRESSION: ("rmse", "mae", "r2"),
    Problem.RANKING: ("ndcg", "ndcg@10"),
    Problem.LINK: ("auc", "mrr", "hits@1", "hits@10", "hits@50", "logloss"),
}
_HIGHER_IS_BETTER = (
    *("auc", "aucpr", "accuracy", "r2", "coverage"),
    *CLASS_METRICS,
    *RANKING_METRICS,
    *LINK_METRICS,
)
_TAKE_ARGUMENT = (
    *("error", "accuracy", "tweedie-nloglik", "quantile", "hits"),
    *CLASS_METRICS,
    *RANKING_METRICS,
)
_NAME = re.compile(r"(?P<kind>[a-z12]+(?:-[a-z]+)?)(?:@(?P<argument>\d*\.?\d+))?(?P<minus>-)?")


@dataclass(frozen=True)
class Metric:
    kind: str
    argument: float | None  # a threshold, a power, a level or a number of rows, after `@`
    empty_is_zero: bool  # a trailing `-`: a query with no relevant row scores 0, not 1

    @property
    def higher_is_better(self) -> bool:
        return self.kind in _HIGHER_IS_BETTER


def parse_metric(name: str) -> Metric:
    known = sorted([*METRIC_KINDS, *INTERVAL_METRICS])
    match = _NAME.fullmatch(name)
    if (
        match is None
        or match["kind"] not in known
        or (match["argument"] and match["kind"] not in _TAKE_ARGUMENT)
        or (match["minus"] and match["kind"] not in RANKING_METRICS)
    ):
        raise ValueError(f"unknown metric {name!r}; use one of {', '.join(known)}")
    argument = float(match["argument"]) if match["argument"] else None
    is_cut = match["kind"] == "hits" or (match["kind"] in RANKING_METRICS and argument is not None)
    if is_cut and (not argument or argument % 1):
        raise ValueError(f"the metric {name!r} needs a whole number of rows above 0 after the @")
    if match["kind"] == "quantile" and argument is not None and not 0 < argument < 1:
        raise ValueError(f"the metric {name!r} needs a level between 0 and 1 after the @")
    return Metric(match["kind"], argument, bool(match["minus"]))


def standard_metrics(problem: Problem, levels: Sequence[float] | None) -> list[str]:
    """`levels` are those of the quantiles that the model predicts."""
    of_quantiles = QUANTILE_METRICS if len(levels or ()) > 1 else ["quantile"] if levels else []
    return [*of_quantiles, *STANDARD_METRICS[problem]]


def check_level(name: str, levels: Sequence[float] | None) -> None:
    """Raise a ValueError if that metric is of a quantile that the model will not predict."""
    metric = parse_metric(name)
    if metric.kind in INTERVAL_METRICS and len(levels or ()) < 2:
        raise ValueError(f"{name} needs two or more xgboost.quantiles")
    if levels and metric.kind == "quantile" and metric.argument not in (None, *levels):
        raise ValueError(f"{name} names a level that is not among xgboost.quantiles")


def written_level(level: float) -> str:
    """As in `quantile@0.1` and the column `quantile_0.1`: in full, and with no exponent."""
    return f"{Decimal(repr(level)):f}"


def baseline_name(metric: str, reported: Container[str]) -> str:
    """What that metric is set beside. The model's other `reported` metrics tell its kind."""
    if "mrr" in reported:
        return "popularity"
    is_ranking = metric.partition("@")[0].removesuffix("-") in RANKING_METRICS
    return "a random order" if is_ranking else "a constant"
