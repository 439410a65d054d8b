"""What a function has passed to `job.report`: the latest figures, and their course."""

import math
from collections.abc import Mapping
from typing import Any

MAX_POINTS = 1000


class Reported:
    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._calls = 0
        self._step: int | None = None  # the last that was named; until then, calls are counted
        self._stride = 1
        self._points: list[tuple[int, Mapping[str, float]]] = []

    def add(self, step: int | None, values: Mapping[str, float]) -> None:
        """A figure that is not finite takes the earlier one away, or that could pass a gate."""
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
        curves = {
            name: curve for name, curve in curves.items() if curve.count(None) < len(steps) - 1
        }
        return {
            "metrics": {"reported": self.latest} if self.latest else {},
            "history": {"step": steps, "reported": curves} if curves else {},
        }

    @property
    def _now(self) -> tuple[int, Mapping[str, float]]:
        return self._calls if self._step is None else self._step, self.latest
