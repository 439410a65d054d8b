"""A pod, reduced to what became of its rank. Only the `trainer` container counts.

Kubernetes has many ways to say that a pod has ended, and whose doing that was.
"""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Self

from pydantic_core import from_json

from disttrain.pods.gang import RANK_LABEL, ROLE_LABEL, SHARED_CLAIM_ANNOTATION, SPARE, TRAINER
from disttrain.pods.platforms import KUEUE, QUEUE_LABEL
from disttrain.pods.variables import memory_limit_of
from disttrain.reports import Ending, Outcome
from disttrain.restarts import WORKLOAD_STOPPED
from disttrain_operator.views.objects import Raw, View, membership
from disttrain_operator.views.shapes import Shape

REJECTED = "Rejected"
POD_DELETED = "PodDeleted"
NODE_LOST = "NodeLost"

# By how the condition's reason begins: Kueue may add a further `DueTo...`. Any other is Evicted.
_DISRUPTIONS = {
    "PreemptionByScheduler": "Preempted",
    "DeletionByTaintManager": NODE_LOST,
    "DeletionByPodGC": NODE_LOST,
    "WorkloadEvictedDueToPreempted": "Preempted",
    "WorkloadEvictedDueToNodeFailures": NODE_LOST,
    "WorkloadEvictedDueToDeactivated": WORKLOAD_STOPPED,
    "WorkloadDeleted": WORKLOAD_STOPPED,
}
# A kubelet ends a pod for these reasons when the pod broke a limit of its own.
_OWN_LIMITS = {"Evicted": "StorageLimitExceeded", "DeadlineExceeded": "PodDeadlineExceeded"}
_VANISHED = {"ContainerStatusUnknown", "Unknown"}  # as after a reboot
_ORDINARY_WAITS = {"ContainerCreating", "PodInitializing"}


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why a pod was stopped, refused or cannot start, as a status would say it."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Exit:
    container: str
    code: int | None
    at: datetime
    reason: str = ""
    report: str = ""  # an Outcome as JSON, when there is one

    @property
    def outcome(self) -> Outcome | None:
        return (Outcome.parse(self.report) or _cut_outcome(self.report)) if self.report else None


def _cut_outcome(text: str) -> Outcome | None:
    """A pod's containers, injected ones too, share 12 KiB of reports; the kubelet cuts the rest."""
    try:
        fields = from_json(text, allow_partial="trailing-strings")
        return Outcome.model_validate({**fields, "result": None})  # its figures may be cut
    except (TypeError, ValueError):
        return None


def exit_of(raw: Raw, now: datetime) -> Exit | None:
    """How the trainer ended, or what ended the pod before the trainer could."""
    status = raw.get("status", {})
    container, state = _failed_init_container(raw) or (TRAINER, _trainer_end(status))
    if not state and status.get("phase") not in ("Succeeded", "Failed"):
        return None
    code, reason = state.get("exitCode"), state.get("reason", "")
    report = state.get("message", "")
    if status.get("reason") in _OWN_LIMITS and not _disruption_target(status):
        report = _crash(_OWN_LIMITS[status["reason"]], status.get("message", ""))
    elif reason == "StartError":
        report = _crash(reason, f"container {container} did not start: {report}")
    elif container != TRAINER:
        report = _crash("InitContainerFailed", f"init container {container} exited with {code}")
    finished = state.get("finishedAt")
    return Exit(
        container, code, datetime.fromisoformat(finished) if finished else now, reason, report
    )


def disruption_of(raw: Raw, ended: Exit | None, deleted_at: datetime | None) -> Explanation | None:
    """What ended the pod from outside, unless its rank had ended before that."""
    status = raw.get("status", {})
    if ended and ended.code is not None and deleted_at and ended.at < deleted_at:
        return None
    if target := _disruption_target(status):
        theirs = target.get("reason", "")
        ours = (reason for start, reason in _DISRUPTIONS.items() if theirs.startswith(start))
        return Explanation(next(ours, "Evicted"), target.get("message", ""))
    if deleted_at:
        return Explanation(POD_DELETED, "")
    if ended is None or status.get("reason") in _OWN_LIMITS:
        return None
    if status.get("phase") == "Failed" and status.get("reason"):
        # Such as OutOfcpu: the scheduler's picture of the node was out of date.
        return Explanation(REJECTED, f"{status['reason']}: {status.get('message', '')}")
    return (
        Explanation(NODE_LOST, "the node lost the container") if ended.reason in _VANISHED else None
    )


def _disruption_target(status: Raw) -> Raw | None:
    """Kubernetes sets the first of these conditions, and Kueue the second."""
    for condition in status.get("conditions", []):
        named = condition["type"] in ("DisruptionTarget", "TerminationTarget")
        if named and condition.get("status") == "True":
            return dict(condition)
    return None


def _trainer_end(status: Raw) -> Raw:
    for container in status.get("containerStatuses", []):
        if container["name"] == TRAINER:
            return dict(container.get("state", {}).get("terminated", {}))
    return {}


def _failed_init_container(raw: Raw) -> tuple[str, Raw] | None:
    # One with a restartPolicy is a sidecar, which ends by being killed.
    once = {c["name"] for c in raw["spec"].get("initContainers", []) if "restartPolicy" not in c}
    for container in raw.get("status", {}).get("initContainerStatuses", []):
        state = container.get("state", {}).get("terminated", {})
        if container["name"] in once and state.get("exitCode"):
            return container["name"], state
    return None


def _crash(reason: str, message: str) -> str:
    return Outcome(ending=Ending.CRASHED, reason=reason, message=message).to_json()


@dataclass(frozen=True, slots=True, kw_only=True)
class PodView(View):
    attempt: int
    rank: int
    image: str | None  # the trainer's
    memory_limit: int | None
    spare: bool
    shape: Shape
    shared_claim: str | None
    node: str | None
    nominated: bool  # the scheduler is making room for it
    master_ip: str | None
    queue: str | None
    held_by_kueue: bool  # its finalizer keeps the pod, and the group's quota, until the group ends
    gated: bool
    started: bool
    stopped: bool  # nothing in it runs any more, sidecars included
    node_lost: bool
    problem: Explanation | None
    exit: Exit | None
    disruption: Explanation | None
    deleted_at: datetime | None  # when its deletion was asked for
    grace_seconds: int
    # By our own clock, which cannot disagree with itself: when `exit` was first seen.
    seen_at: datetime = field(compare=False)
    placed_at: datetime | None = field(compare=False)  # likewise, when `node` was

    @classmethod
    def of(cls, raw: Raw, now: datetime) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
        states = {c["name"]: c.get("state", {}) for c in status.get("containerStatuses", [])}
        grace = metadata.get("deletionGracePeriodSeconds", 0)
        deleted_at = None
        if deadline := metadata.get("deletionTimestamp"):
            deleted_at = datetime.fromisoformat(deadline) - timedelta(seconds=grace)
        ended = exit_of(raw, now)
        # The phase follows the containers by a second or so.
        all_exited = bool(states) and all("terminated" in state for state in states.values())
        return cls(
            **membership(raw),
            rank=int(metadata["labels"][RANK_LABEL]),
            image=next((c.get("image") for c in spec["containers"] if c["name"] == TRAINER), None),
            memory_limit=memory_limit_of(raw),
            spare=metadata["labels"].get(ROLE_LABEL) == SPARE,
            shape=Shape.of(spec),
            shared_claim=metadata.get("annotations", {}).get(SHARED_CLAIM_ANNOTATION),
            node=spec.get("nodeName"),
            nominated=bool(status.get("nominatedNodeName")),
            master_ip=_master_ip(raw),
            queue=metadata["labels"].get(QUEUE_LABEL),
            held_by_kueue=f"{KUEUE}/managed" in metadata.get("finalizers", []),
            gated=bool(spec.get("schedulingGates")),
            started=bool(states.get(TRAINER, {}).keys() & {"running", "terminated"}),
            stopped=all_exited or status.get("phase") in ("Succeeded", "Failed"),
            node_lost=_node_lost(spec, conditions),
            problem=_problem(status, conditions),
            exit=ended,
            disruption=disruption_of(raw, ended, deleted_at),
            deleted_at=deleted_at,
            grace_seconds=grace,
            seen_at=now,
            placed_at=now if spec.get("nodeName") else None,
        )

    def after(self, earlier: Self) -> Self:
        """Whichever came first, the exit or the disruption, is what ended the rank."""
        view = replace(self, placed_at=earlier.placed_at) if earlier.placed_at else self
        if earlier.exit:
            disruption = earlier.disruption
            if not (disruption or self.deleted_at or earlier.exit.code == 0):
                disruption = self.disruption  # a kubelet may explain its own kill only afterwards
            return replace(view, exit=earlier.exit, seen_at=earlier.seen_at, disruption=disruption)
        return replace(view, disruption=earlier.disruption) if earlier.disruption else view

    @property
    def running(self) -> bool:
        return self.started and not (self.exit or self.gone)

    @property
    def holds_room(self) -> bool:
        """Whether its going frees room. A lost node has none, and a finalizer keeps none."""
        lost = self.node_lost or (self.disruption and self.disruption.reason == NODE_LOST)
        only_finalizer = self.deleted_at and not self.grace_seconds and not self.gone
        return self.node is not None and not (lost or only_finalizer)

    @property
    def gang_name(self) -> str:
        """From the pod's name, since a template could point a label at another's Workload."""
        return re.sub(r"-(master|worker-\d+)$", "", self.name)


def _master_ip(raw: Raw) -> str | None:
    for alias in raw["spec"].get("hostAliases", []):
        if any(raw["metadata"]["name"].startswith(f"{n}-") for n in alias.get("hostnames", [])):
            return str(alias["ip"])
    return None


def _node_lost(spec: Raw, conditions: Raw) -> bool:
    """The node controller clears Ready alone. A kubelet would clear ContainersReady with it."""
    ready, containers = (conditions.get(n, {}).get("status") for n in ("Ready", "ContainersReady"))
    return (ready, containers) == ("False", "True") and not spec.get("readinessGates")


def _problem(status: Raw, conditions: Raw) -> Explanation | None:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
        return Explanation(scheduled.get("reason", "Unschedulable"), scheduled.get("message", ""))
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if (reason := waiting.get("reason")) and reason not in _ORDINARY_WAITS:
            return Explanation(reason, waiting.get("message", f"container {container['name']}"))
    return None
