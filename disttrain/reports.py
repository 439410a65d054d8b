"""What a rank tells whoever started it. Neither way needs an API token or an open port.

Progress is a line in rank 0's log. The outcome is a small file written as a rank exits.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self

from pydantic import FiniteFloat, ValidationError

from disttrain.record import Record

PROGRESS_PREFIX = "disttrain-progress "
_NO_METRICS: dict[str, object] = {
    "metrics": {},
    "weighted": None,
    "unweighted_metrics": None,
    "notes": None,
    "headline": None,
    "positive_class": None,
}
MAX_OUTCOME_BYTES = 4096  # what Kubernetes keeps of a termination log


def heartbeat_seconds(stall_timeout_seconds: int) -> float:
    """Rank 0 repeats its progress this often, so a longer silence means that it is frozen."""
    return min(stall_timeout_seconds / 4, 10.0)


def as_weighted(metrics: Mapping[str, float]) -> dict[str, float]:
    """Weighted metrics, under names that say so."""
    return {f"weighted-{name}": value for name, value in metrics.items()}


class Progress(Record):
    """How far the job has come."""

    stage: str
    """What the ranks are doing, such as `loading` or `training`."""
    step: int | None = None
    """The rounds or rows done."""
    total: int | None = None
    """The rounds or rows planned, when known."""
    metrics: dict[str, float] = {}
    """The latest metrics, the leading one first."""
    awaiting: int | None = None
    """While the ranks meet, the lowest one that has not come yet."""
    tracking_url: str | None = None
    """The page of the job's MLflow run. A status has it in its own `trackingUrl`."""

    def to_line(self) -> str:
        return PROGRESS_PREFIX + self.to_json()

    @classmethod
    def from_line(cls, line: str) -> Self | None:
        _, found, document = line.partition(PROGRESS_PREFIX)
        try:
            return cls.model_validate_json(document) if found else None
        except ValidationError:
            return None


class Headline(Record):
    """A model's leading metric, on the test rows or else the validation or the training rows."""

    table: str
    """Which rows these are."""
    metric: str
    """The metric's name."""
    value: FiniteFloat
    """The model's figure."""
    baseline: FiniteFloat | None = None
    """That of a constant; when ranking, of a random order; for links, of popularity."""
    low: FiniteFloat | None = None
    """The lower end of the 95% confidence interval of `value`."""
    high: FiniteFloat | None = None
    """The upper end of that interval."""


class PositiveClass(Record):
    """Of two classes, the one that precision, recall and a threshold are about."""

    name: str
    """The class, as text."""
    share: FiniteFloat
    """Its share of the training rows, without any weights."""


class SearchResult(Record):
    """What `tune` has found."""

    trials: int
    """The trials that were made."""
    folds: int
    """The parts of the rows that each was validated on."""
    metric: str
    """What decided."""
    value: FiniteFloat
    """Its mean over the folds for what was chosen. The more trials, the more optimistic it is."""
    spread: FiniteFloat | None = None
    """Its standard deviation over the folds."""
    chosen: list[int]
    """The number of the best trial, or those of the trials that were blended."""


class TrackedRun(Record):
    """The job's run in MLflow."""

    run_id: str
    """The run's id."""
    url: str | None = None
    """The run's page, at the address that rank 0 was given."""
    model_uri: str | None = None
    """The version that was registered, such as `models:/churn/3`."""
    complete: bool = False
    """Whether everything was logged, and the model registered if the job asked for that."""
    problem: str | None = None
    """What was not logged, and why."""


class Result(Record):
    """What a finished job produced."""

    output: str
    """Where the result is."""
    rows: dict[str, int] = {}
    """The rows read, by table."""
    metrics: dict[str, dict[str, float]] = {}
    """Metrics of the whole data set, by table and name, the leading one first."""
    weighted: list[str] | None = None
    """The tables whose `metrics` are weighted by `data.weight`."""
    unweighted_metrics: dict[str, dict[str, float]] | None = None
    """The metrics of those tables with every row counting the same."""
    headline: Headline | None = None
    positive_class: PositiveClass | None = None
    search: SearchResult | None = None
    tracking: TrackedRun | None = None
    threshold: float | None = None
    """The probability above which the model predicts the positive class, if the job set one."""
    rounds: int | None = None
    """The boosting rounds in the saved model."""
    epochs: int | None = None
    """The epochs that the saved network has been through."""
    notes: list[str] | None = None
    """What a reader of these figures should know, such as how they were measured."""
    edge_cut: float | None = None
    """The share of a partition's edges that lie between parts."""
    balance: float | None = None
    """The nodes in a partition's largest part, over those in the mean part."""


class Ending(StrEnum):
    SUCCEEDED = "Succeeded"
    FATAL = "Fatal"  # a retry cannot mend it
    CRASHED = "Crashed"
    STALLED = "Stalled"  # `culprit` gave no sign of life
    TERMINATED = "Terminated"  # it got SIGTERM
    PEER_LOST = "PeerLost"  # it failed only because another rank did: `culprit`, when known


EXIT_CODES = {
    Ending.SUCCEEDED: 0,
    Ending.CRASHED: 1,
    Ending.FATAL: 65,
    Ending.STALLED: 74,
    Ending.PEER_LOST: 75,
    Ending.TERMINATED: 143,
}


class Outcome(Record):
    """A rank's own account of its end. A killed rank, or a user's command, leaves none."""

    ending: Ending
    reason: str = ""
    message: str = ""
    culprit: int | None = None
    result: Result | None = None  # from rank 0

    def to_bounded_json(self) -> bytes:
        """Within MAX_OUTCOME_BYTES: cut off by Kubernetes, it would not be JSON any more."""
        outcome = self
        while len(document := outcome.to_json().encode()) > MAX_OUTCOME_BYTES:
            if outcome.result:
                shorter = {"result": outcome.result.model_copy(update=_NO_METRICS)}
                outcome = outcome.model_copy(
                    update=shorter if outcome.result.metrics else {"result": None}
                )
            else:
                message = outcome.message[: len(outcome.message) * 3 // 4] + "..."
                outcome = outcome.model_copy(update={"message": message})
        return document

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None
