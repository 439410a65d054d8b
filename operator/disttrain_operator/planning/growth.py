"""A job that runs on fewer ranks than it asks for, and how it gets the others back.

A spare pod stands in for each missing rank. The scheduler and the quota say whether it fits, an
autoscaler sees it, and it holds the room until the job moves in.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from disttrain.status import RESIZING, JobStatus, Phase
from disttrain_operator.planning.attempt import Attempt, with_creation
from disttrain_operator.planning.placement import new_wait, turn_of
from disttrain_operator.planning.plans import Plan
from disttrain_operator.planning.room import shortage_of
from disttrain_operator.planning.statuses import between_attempts, changed, entered, explained

# Growing costs a restart, so the room must have lasted, and the gain must be worth it.
_STEADY = timedelta(seconds=10)
_LEAST_GAIN = 0.2
_NEARLY_DONE = 0.9
# Each growth doubles the time that the job runs before the next, until it has had a calm spell.
_FIRST_RUN, _LONGEST_RUN = timedelta(seconds=20), timedelta(minutes=15)
_CALM = 2 * _LONGEST_RUN
_WITHOUT_CHECKPOINTS = ("loading", "binning", "writing")


def grow(attempt: Attempt, step: Plan) -> Plan:
    """The plan for a running attempt, with its spare pods, or the end of the attempt."""
    seen, status, size = attempt.seen, step.status, attempt.spec.replicas
    since = next(c.last_transition_time for c in status.conditions if c.type == Phase.RUNNING)
    if seen.now >= since + _CALM:
        status = changed(status, growths=0)
    elif status.growths:
        step = replace(step, wake_at=(*step.wake_at, since + _CALM))
    message = f"running on {size} of {attempt.wanted} ranks" if size < attempt.wanted else None
    if status.reason is None:
        status = explained(status, None, message)
    # A partition job would start from the beginning.
    if size == attempt.wanted or attempt.spec.partition or status.succeeded_ranks:
        return replace(step, status=changed(status, wait=None))

    spares = [pod for pod in attempt.spares if not (pod.deleted_at or pod.exit)]
    wait = status.wait or new_wait(attempt.gang, list(attempt.pods.values()), size)
    refusal = attempt.refusal.problem if attempt.refusal else None
    if shortage := shortage_of([refusal, *(pod.problem for pod in spares)]):
        wait = wait.model_copy(update={"lacks": list(shortage.lacks), "quota": shortage.quota})
    step = replace(step, status=(status := changed(status, wait=wait)))
    if turn_of(seen, status, wait).behind:
        return step

    placed = [pod.placed_at for pod in spares if pod.placed_at and not pod.node_lost]
    larger = size + len(placed)
    if placed and (larger == attempt.wanted or len(placed) >= _LEAST_GAIN * size):
        due = max(max(placed) + _STEADY, _earliest_growth(since, status.growths))
        if seen.now < due:
            step = replace(step, wake_at=(*step.wake_at, due))
        elif _can_stop(attempt, status):
            growths = status.growths + 1
            status = changed(between_attempts(status), wait=wait, replicas=larger, growths=growths)
            message = f"there is room for {larger} of {attempt.wanted} ranks"
            return Plan(entered(status, Phase.PENDING, seen.now, RESIZING, message))
    missing = sorted({*range(size, attempt.wanted)} - {pod.rank for pod in attempt.spares})
    return with_creation(attempt, replace(step, keep_spares=True), tuple(missing))


def _earliest_growth(running_since: datetime, growths: int) -> datetime:
    return running_since + min(_FIRST_RUN * 2.0 ** min(growths, 16), _LONGEST_RUN)


def _can_stop(attempt: Attempt, status: JobStatus) -> bool:
    """Rank 0 saves a checkpoint when it is stopped, if it has anything to save."""
    progress = status.progress
    if progress and progress.stage in _WITHOUT_CHECKPOINTS:
        return False
    if progress and progress.step is not None:
        return not (progress.total and progress.step >= _NEARLY_DONE * progress.total)
    # A user's own code need not say how far it is.
    return attempt.spec.command is not None or attempt.spec.function is not None
