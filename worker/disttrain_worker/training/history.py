"""The metrics of each round or epoch so far, and the early-stopping decision that follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from disttrain.job.metric_names import parse_metric

CLASS_WEIGHTED = "class-weighted-"


@dataclass
class History:
    """Every rank has the same one, so all decide alike."""

    done: int = 0
    rounds: list[int] = field(default_factory=list)  # those after which metrics were measured
    metrics: dict[str, list[float | None]] = field(default_factory=dict)
    # Beside validation metrics: those of the training rows, for the rounds that have them.
    train_rounds: list[int] = field(default_factory=list)
    train_metrics: list[dict[str, float]] = field(default_factory=list)
    best_round: int = 0
    best_value: float | None = None

    def record(self, watched: Sequence[str], metrics: dict[str, float] | None) -> None:
        """Count a round. `metrics` is None if it was not measured; the last `watched` decides."""
        self.done += 1
        if metrics is None:
            return
        self.rounds.append(self.done)
        for name in watched:
            self.metrics.setdefault(name, []).append(metrics.get(name))
        if (value := metrics.get(watched[-1])) is not None:
            deciding = parse_metric(watched[-1].removeprefix(CLASS_WEIGHTED))
            sign = 1 if deciding.higher_is_better else -1
            if self.best_value is None or sign * value > sign * self.best_value:
                self.best_round, self.best_value = self.done, value

    def is_over(self, rounds: int, patience: int | None) -> bool:
        stale = patience is not None and self.done - self.best_round >= patience
        return stale or self.done >= rounds

    def curves(self, unit: str, table: str) -> dict[str, Any]:
        """For the manifest: the measured rounds, and each table's metrics after each of them."""
        curves = {unit: self.rounds, table: self.metrics}
        if measured := dict(zip(self.train_rounds, self.train_metrics, strict=True)):
            names = [name for name in self.metrics if not name.startswith(CLASS_WEIGHTED)]
            curves["train"] = {
                name: [measured.get(round_, {}).get(name) for round_ in self.rounds]
                for name in names
            }
        return curves

    @property
    def latest(self) -> dict[str, float]:
        """The deciding metric first."""
        last = {name: values[-1] for name, values in reversed(self.metrics.items())}
        return {name: value for name, value in last.items() if value is not None}
