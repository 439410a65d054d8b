"""A job that runs on fewer ranks than it asks for, and how it gets the others back.

A spare pod stands in for each missing rank. The scheduler and the quota say whether it fits, an
autoscaler sees it, and it holds the room until the job moves in.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from disttrain.job import JobSpec
from disttrain.status import RESIZING, JobStatus, Phase, Wait
from disttrain_operator.planning.attempt import Attempt, with_creation
from disttrain_operator.planning.placement import new_wait, turn_of
from disttrain_operator.planning.plans import Plan
from disttrain_operator.planning.room import shortage_of
from disttrain_operator.planning.statuses import between_attempts, changed, entered, explained
from disttrain_operator.views.pods import PodView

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
    seen, size = attempt.seen, attempt.spec.replicas
    step = _forgetting_growths(step, seen.now)
    status = step.status
    if size < attempt.wanted and status.reason is None:
        status = explained(status, None, f"running on {size} of {attempt.wanted} ranks")
    if size == attempt.wanted or _would_start_over(attempt.spec) or status.succeeded_ranks:
        return replace(step, status=changed(status, wait=None))

    spares = [pod for pod in attempt.spares if not (pod.deleted_at or pod.exit)]
    wait = _wait_of_spares(attempt, status, spares)
    status = changed(status, wait=wait)
    step = replace(step, status=status)
    if turn_of(seen, status, wait).behind:
        return step  # without its spares, whose room another job needs to start

    placed_at = [pod.placed_at for pod in spares if pod.placed_at]
    larger = size + len(placed_at)
    if placed_at and (larger == attempt.wanted or len(placed_at) >= _LEAST_GAIN * size):
        due = max(max(placed_at) + _STEADY, _earliest_growth(status))
        if seen.now < due:
            step = replace(step, wake_at=(*step.wake_at, due))
        elif _can_stop(attempt, status):
            return Plan(_grown(attempt, status, larger))
    missing = sorted({*range(size, attempt.wanted)} - {pod.rank for pod in attempt.spares})
    return with_creation(attempt, replace(step, keep_spares=True), tuple(missing))


def _running_since(status: JobStatus) -> datetime:
    return next(c.last_transition_time for c in status.conditions if c.type == Phase.RUNNING)


def _forgetting_growths(step: Plan, now: datetime) -> Plan:
    """After a calm spell, earlier growths no longer delay the next."""
    if not step.status.growths:
        return step
    calm_at = _running_since(step.status) + _CALM
    if now < calm_at:
        return replace(step, wake_at=(*step.wake_at, calm_at))
    return replace(step, status=changed(step.status, growths=0))


def _would_start_over(spec: JobSpec) -> bool:
    """These tasks cannot go on with another number of ranks."""
    return bool(spec.partition or (spec.predict and spec.graph))


def _wait_of_spares(attempt: Attempt, status: JobStatus, spares: list[PodView]) -> Wait:
    ranks = list(attempt.pods.values())
    wait = status.wait or new_wait(attempt.gang, ranks, attempt.spec.replicas)
    refusal = attempt.refusal.problem if attempt.refusal else None
    if shortage := shortage_of([refusal, *(pod.problem for pod in spares)]):
        return wait.model_copy(update={"lacks": list(shortage.lacks), "quota": shortage.quota})
    return wait


def _earliest_growth(status: JobStatus) -> datetime:
    return _running_since(status) + min(_FIRST_RUN * 2.0 ** min(status.growths, 16), _LONGEST_RUN)


def _grown(attempt: Attempt, status: JobStatus, size: int) -> JobStatus:
    """Between attempts, but still in the line, so that no younger job takes the room."""
    fields = {"wait": status.wait, "replicas": size, "growths": status.growths + 1}
    status = changed(between_attempts(status), **fields)
    message = f"there is room for {size} of {attempt.wanted} ranks"
    return entered(status, Phase.PENDING, attempt.seen.now, RESIZING, message)


def _can_stop(attempt: Attempt, status: JobStatus) -> bool:
    """Rank 0 saves a checkpoint when it is stopped, if it has anything to save."""
    progress = status.progress
    if progress and progress.stage in _WITHOUT_CHECKPOINTS:
        return False
    if progress and progress.step is not None:
        return not (progress.total and progress.step >= _NEARLY_DONE * progress.total)
    # A user's own code need not say how far it is.
    return attempt.spec.command is not None or attempt.spec.function is not None
