"""What is due for deletion: old attempts' objects, a finished job's pods, an expired job."""

from dataclasses import replace
from datetime import datetime

from disttrain.job import RunPolicy
from disttrain.status import JobStatus
from disttrain_operator.planning.plans import Deletion, Observation, Plan, after
from disttrain_operator.views.pods import PodView

# Past its grace period by this much, a pod has no kubelet left to end it.
OVERDUE_SECONDS = 10
_SHORT_GRACE_SECONDS = 1
_SPARE_PAUSE_SECONDS = 30  # before one that has died is replaced, as its node may turn all away


def clean_up(seen: Observation, step: Plan, policy: RunPolicy) -> Plan:
    status, wake_at = step.status, list(step.wake_at)
    if expiry := after(status.completion_time, policy.ttl_seconds_after_finished):
        if seen.now >= expiry:
            return Plan(status, delete=(Deletion(seen.job),))
        wake_at.append(expiry)

    current = status.attempt if status.attempt_start_time else None
    finished = status.completion_time is not None
    deletions = [
        Deletion(service)
        for service in seen.services
        if not service.gone and (finished or service.attempt != current)
    ]
    workloads = set()
    for pod in seen.pods:
        if pod.spare and (replaced_at := _replaced_at(pod)) and seen.now < replaced_at:
            wake_at.append(replaced_at)
        if pod.gone or (pod.attempt == current and _kept(pod, step, policy, seen.now)):
            continue
        overdue = _overdue_at(pod)
        if overdue and overdue > seen.now:
            wake_at.append(overdue)
        if deletion := _deletion(pod, status, seen.now):
            deletions.append(deletion)
        elif pod.held_by_kueue and pod.node and not pod.stopped and overdue and overdue <= seen.now:
            # No kubelet will end it, so Kueue would keep the quota that the next attempt needs.
            workloads.add(pod.gang_name)
    return replace(
        step, delete=tuple(deletions), delete_workloads=frozenset(workloads), wake_at=tuple(wake_at)
    )


def old_ranks_stopped(seen: Observation) -> bool:
    """Rank 0 saves a checkpoint as it stops, and the next attempt should start from that one."""
    return all(_out_of_the_way(pod, seen.now) for pod in seen.pods)


def _out_of_the_way(pod: PodView, now: datetime) -> bool:
    if pod.gone or pod.exit:
        return True
    if pod.deleted_at is None:
        return False
    if pod.spare:  # it has nothing to save
        return True
    overdue = _overdue_at(pod)
    return pod.node is None or pod.node_lost or (overdue is not None and now >= overdue)


def _kept(pod: PodView, step: Plan, policy: RunPolicy, now: datetime) -> bool:
    """Whether a pod of the current attempt is to stay."""
    if not pod.spare:
        return not (step.status.ended and _swept(pod, policy))
    replaced_at = _replaced_at(pod)
    return step.keep_spares and not (pod.deleted_at or (replaced_at and now >= replaced_at))


def _replaced_at(spare: PodView) -> datetime | None:
    return after(spare.seen_at, _SPARE_PAUSE_SECONDS) if spare.exit else None


def _swept(pod: PodView, policy: RunPolicy) -> bool:
    if policy.clean_pod_policy == "Running":
        # A failed init container stops its pod before the phase says so.
        return not (pod.stopped or (pod.exit and not pod.started))
    return policy.clean_pod_policy == "All"


def _overdue_at(pod: PodView) -> datetime | None:
    return after(pod.deleted_at, pod.grace_seconds + OVERDUE_SECONDS)


def _deletion(pod: PodView, status: JobStatus, now: datetime) -> Deletion | None:
    last = status.history[-1] if status.history else None
    frozen = last is not None and (last.reason, last.pod) == ("Stalled", pod.name)
    grace = _SHORT_GRACE_SECONDS if frozen or pod.node_lost else None
    if pod.deleted_at is None or (grace is not None and pod.grace_seconds > grace):
        return Deletion(pod, grace)
    overdue = _overdue_at(pod)
    if pod.grace_seconds > 0 and overdue and now >= overdue:
        # While the pod exists, its ReadWriteOnce volume stays attached to the dead node.
        return Deletion(pod, 0)
    return None
