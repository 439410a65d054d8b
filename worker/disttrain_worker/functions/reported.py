"""What a function has passed to `job.report`: the latest figures, and their course."""

import math
from collections.abc import Mapping
from typing import Any

MAX_POINTS = 1000


class Reported:
    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._calls = 0
        self._stride = 1
        self._points: list[tuple[int, Mapping[str, float]]] = []
        self._last: tuple[int, Mapping[str, float]] | None = None

    def add(self, step: int | None, values: Mapping[str, float]) -> None:
        """A figure that is not finite takes the earlier one away, or that could pass a gate."""
        merged = {**self.latest, **values}
        self.latest = {name: value for name, value in merged.items() if math.isfinite(value)}
        self._last = (self._calls + 1 if step is None else int(step), self.latest)
        if self._calls % self._stride == 0:
            self._points.append(self._last)
        if len(self._points) >= MAX_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2
        self._calls += 1

    def details(self) -> dict[str, Any]:
        """The manifest's `metrics` and `history`: evenly spaced reports, and the last."""
        if not (self.latest and self._last):
            return {"metrics": {}}
        points = dict([*self._points, self._last])
        curves = {name: [values.get(name) for values in points.values()] for name in self.latest}
        history = {"step": list(points), "reported": curves} if len(points) > 1 else {}
        return {"metrics": {"reported": self.latest}, "history": history}
