"""A function's metrics: those that it passes to `job.report`, and those of `job.evaluate`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disttrain.errors import SpecError
from disttrain.job.metric_names import CLASS_METRICS, parse_metric
from disttrain_worker.functions.call_check import CallCheck
from disttrain_worker.metrics import Evaluator, Labels

MAX_POINTS = 1000
_OF_CLASSES = ("auc", "aucpr", "accuracy", "error", "merror", "mlogloss", *CLASS_METRICS)


class Reported:
    """The latest figures, and their history in at most MAX_POINTS evenly spaced reports."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._calls = 0
        self._step: int | None = None  # the last that was named; until then, calls are counted
        self._stride = 1
        self._points: list[tuple[int, Mapping[str, float]]] = []

    def add(self, step: int | None, values: Mapping[str, float]) -> None:
        """A figure that is not finite removes the earlier one, which could else pass a gate."""
        merged = {**self.latest, **values}
        self.latest = {name: value for name, value in merged.items() if math.isfinite(value)}
        self._step = self._step if step is None else int(step)
        self._calls += 1
        if (self._calls - 1) % self._stride == 0:
            self._points.append(self._now)
        if len(self._points) >= MAX_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2

    def details(self) -> dict[str, Any]:
        """The manifest's `metrics` and `history`: evenly spaced reports, and the last."""
        points = dict([*self._points, self._now])
        steps = sorted(points)
        curves = {name: [points[step].get(name) for step in steps] for name in self.latest}
        curves = {name: each for name, each in curves.items() if len(each) - each.count(None) > 1}
        return {
            "metrics": {"reported": self.latest} if self.latest else {},
            "history": {"step": steps, "reported": curves} if curves else {},
        }

    @property
    def step(self) -> int:
        return self._calls if self._step is None else self._step

    @property
    def _now(self) -> tuple[int, Mapping[str, float]]:
        return self.step, self.latest


def evaluate(
    evaluator: Evaluator,
    call_check: CallCheck,
    metrics: Sequence[str],
    labels: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None,
    queries: ArrayLike | None,
) -> dict[str, float]:
    """Checks the user's arrays first, so that no metric is quietly of something else."""
    try:
        kinds = {parse_metric(name).kind for name in metrics}
        label, score = _floats(labels).ravel(), _floats(scores)
        weight = np.asarray([] if weights is None else weights, np.float32).ravel()
    except (ValueError, TypeError) as error:
        raise SpecError(f"job.evaluate: {error}") from None
    if not weight.size:  # `DMatrix.get_weight()` gives an empty array for no weights
        weight = np.ones(len(label), np.float32)
    query = None if queries is None else np.unique(queries, return_inverse=True)[1].ravel()
    for name, values in {"scores": score, "weights": weight, "queries": query}.items():
        if values is not None and len(values) != len(label):
            raise SpecError(f"job.evaluate got {len(label)} labels but {len(values)} {name}")
    # A rank without rows cannot know how many scores a row has, nor of what type.
    own = [score.size // max(len(label), 1), score.itemsize if score.size else 4]
    width, size = np.max(call_check(f"job.evaluate({', '.join(metrics)})", own), axis=0).tolist()
    score = score.astype(f"f{size}", copy=False)
    score = score.reshape((len(label), width) if width > 1 else -1)
    if width > 1 and not kinds <= {*_OF_CLASSES, "logloss"}:
        raise SpecError(f"job.evaluate: {', '.join(metrics)} need one score a row, not {width}")
    if width > 1 or kinds & {*_OF_CLASSES}:
        last = max(width - 1, 1)
        if not (valid := np.isin(label, np.arange(last + 1))).all():
            raise SpecError(
                f"job.evaluate: with these scores, labels must be class numbers from 0 to {last},"
                f" not {label[valid.argmin()]:g}"
            )
    if query is not None:
        order = np.argsort(query, kind="stable")
        label, score, weight, query = label[order], score[order], weight[order], query[order]
    return evaluator(metrics, Labels(label, weight, query), score)


def _floats(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    return array if array.dtype == np.float32 else array.astype(np.float64)
