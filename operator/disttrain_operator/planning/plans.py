"""What goes into planning, and what comes out."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from disttrain.pods import Gang, WorkerImage
from disttrain.reports import Progress
from disttrain.status import JobStatus
from disttrain_operator.planning.line import Line
from disttrain_operator.views.objects import JobView, ServiceView
from disttrain_operator.views.pods import Explanation, PodView

_CENTURY = 100 * 365 * 86400  # users write huge numbers for "never", and dates overflow


def after(start: datetime | None, seconds: float | None) -> datetime | None:
    """A deadline. It counts from a time in the status, so it outlives the operator that set it."""
    if start is None or seconds is None or seconds > _CENTURY:
        return None
    return start + timedelta(seconds=seconds)


@dataclass(frozen=True)
class Refusal:
    """Why an attempt's objects could not all be created."""

    attempt: int
    problem: Explanation
    retry_at: datetime | None  # None when trying again cannot help
    count: int = 1


@dataclass(frozen=True)
class ProbeResult:
    """What probing a pod has shown: its log while it runs, and its events before that."""

    pod_uid: str
    progress: Progress | None = None
    silent_seconds: float = 0  # between two looks at the log that showed the same
    awaited_seconds: float = 0  # for which rank 0 has been waiting to meet one and the same rank
    warning: Explanation | None = None


@dataclass(frozen=True)
class FailureLog:
    """The log of the pod that seems to have failed, read after the pods were listed afresh."""

    log: str | None  # None when it cannot be read


@dataclass(frozen=True)
class Observation:
    now: datetime
    job: JobView
    image: WorkerImage  # the operator's, for jobs that begin now
    line: Line
    pods: tuple[PodView, ...] = ()
    services: tuple[ServiceView, ...] = ()
    refusal: Refusal | None = None
    probe_result: ProbeResult | None = None
    failure_log: FailureLog | None = None


@dataclass(frozen=True)
class Creation:
    gang: Gang
    service: bool
    ranks: tuple[int, ...]  # those beyond the gang's size are spares


@dataclass(frozen=True)
class Deletion:
    target: PodView | ServiceView | JobView
    grace_seconds: int | None = None


@dataclass(frozen=True)
class Probe:
    pod: PodView
    every_seconds: float
    reports_progress: bool = False  # our worker does; a user's command may not


@dataclass(frozen=True)
class Plan:
    """The status is written first. The rest follows from it, so dying in between loses nothing."""

    status: JobStatus
    create: Creation | None = None
    delete: tuple[Deletion, ...] = ()
    delete_workloads: frozenset[str] = frozenset()  # Kueue's, by name
    keep_spares: bool = False
    probe: Probe | None = None
    wake_at: tuple[datetime, ...] = ()
    # The cache may be stale, so before an attempt ends: list its pods afresh, read the log of the
    # pod that seems to have failed, if there is one, and plan again.
    verify: bool = False
    suspect: PodView | None = None
    # A pod may have come and gone unseen: recall what became of it, and plan again.
    unaccounted: bool = False
