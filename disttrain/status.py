"""A job's status. It is the operator's only memory, and the CRD's status is generated from it."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from disttrain.memory import MemoryUse
from disttrain.record import Record
from disttrain.reports import Progress, Result
from disttrain.restarts import Fault, Restart

QUEUED, RESIZING = "Queued", "Resizing"  # reasons that are no trouble
RESIZE_REFUSED = "ResizeRefused"


class Phase(StrEnum):
    """Where the job is in its life."""

    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class Condition(Record):
    """A standard Kubernetes condition."""

    type: str
    """Running, Restarting, Suspended, Succeeded or Failed."""
    status: Literal["True", "False"]
    """Whether the job is in that phase."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    last_transition_time: datetime
    """When `status` last changed."""


class BrokenAttempt(Record):
    """An attempt that did not succeed, and the rank that failed first."""

    attempt: int
    """The number of the attempt."""
    fault: Fault
    """A Disruption spends no retry, a Crash spends one, and a Fatal error ends the job."""
    reason: str
    """The cause, in one word."""
    message: str
    """The cause, in a sentence."""
    rank: int
    """The rank that failed first, as opposed to the peers that fell over it."""
    pod: str
    """The pod of that rank."""
    node: str | None = None
    """The node that the pod was on."""
    exit_code: int | None = None
    """The exit code of the container that failed; 128 + N for signal N."""
    oom_killed: bool = False
    """Whether the container was killed for want of memory."""
    memory: MemoryUse | None = None
    log_tail: str | None = None
    """The end of the container's log."""
    end_time: datetime
    """When the attempt was found broken."""

    @property
    def summary(self) -> Restart:
        return Restart.model_validate(self, from_attributes=True)


class Wait(Record):
    """The room that a job lacks, which gives it a place among the jobs that take turns."""

    ranks: int
    """The fewest ranks that it can run on."""
    shapes: list[dict[str, Any]]
    """What its master and, if that differs, a worker ask of a node. Amounts are thousandths."""
    lacks: list[str] = []
    """The resources that there is too little of."""
    quota: bool = False
    """Whether it is the namespace's quota that has too little, and not the nodes."""
    reserved_nodes: list[str] = []
    """The nodes that the current attempt leaves to older jobs."""
    doubted_since: datetime | None = None
    """Since when it has seemed that it would not fit even if all other jobs ended."""
    aside_until: datetime | None = None
    """Until when it lets younger jobs pass for that reason."""
    trying_since: datetime | None = None
    """Since when it has tried one attempt after another. `startupDeadlineSeconds` spans them."""
    claim: str | None = None
    """The claim that ties all its ranks to one node."""
    tried_nodes: list[str] = []
    """The nodes that had room for the master, but not for all who share that claim."""
    search_after: datetime | None = None
    """When to look again for such a node, or for one that holds a large master."""


class JobStatus(Record):
    """What the operator has seen and decided."""

    phase: Phase | None = None
    """Pending, Running, Restarting, Suspended, Succeeded or Failed."""
    reason: str | None = None
    """What holds the job up or has ended it, in one word."""
    message: str | None = None
    """The same in a sentence, with the rank or the pod."""
    attempt: int = 0
    """The number of the current attempt, counting from 1."""
    replicas: int | None = None
    """The ranks of the current attempt. With `minReplicas`, they may be fewer than asked for."""
    min_replicas: int | None = None
    """The fewest ranks that it will run on, after it ran out of memory or disk on fewer."""
    growths: int = 0
    """How often the job has lately grown. Each time doubles the wait before it may grow again."""
    wait: Wait | None = None
    failures: int = 0
    """The attempts that crashed. The job fails when they exceed `backoffLimit`."""
    disruptions: int = 0
    """The attempts lost to evictions, preemptions, deleted pods and lost nodes."""
    restarts: int = 0
    """How often the ranks were restarted, after a crash or a disruption."""
    history: list[BrokenAttempt] = []
    """The first broken attempt and the latest ones, ten at most."""
    progress: Progress | None = None
    """What rank 0 of the current attempt last reported."""
    progress_summary: str | None = None
    """The progress in a few characters, such as `training 40/100`."""
    metric_summary: str | None = None
    """The leading metric in a few characters, such as `auc=0.9275`."""
    tracking_url: str | None = None
    """The page of the job's MLflow run, from when rank 0 reports it."""
    result: Result | None = None
    """What the job produced."""
    conditions: list[Condition] = []
    """One condition for each phase that the job has been in, but for Pending."""
    start_time: datetime | None = None
    """When the job started or was last resumed. `activeDeadlineSeconds` counts from here."""
    completion_time: datetime | None = None
    """When the job succeeded or failed."""
    attempt_start_time: datetime | None = None
    """When the current attempt began or left its queue. Unset while old pods are stopping."""
    spec_digest: str | None = None
    """Identifies the spec that the current attempt runs."""
    worker_image: str | None = None
    """The image of ranks for which the spec names none. Once the job has run, it keeps this one."""
    queued: bool = False
    """Whether the current attempt waits to be admitted by its queue."""
    pods_created: bool = False
    """Whether all pods of the current attempt have existed, so that a missing one was lost."""
    succeeded_ranks: list[int] = []
    """The ranks that have finished while others still run. Their pods may be deleted."""
    job_defaults: dict[str, Any] | None = None
    """The cluster's defaults when the job was first seen. Later changes do not reach this job."""
    observed_generation: int | None = None
    """The generation of the spec that this status is about."""

    @property
    def ended(self) -> bool:
        return self.phase is not None and self.phase.final
