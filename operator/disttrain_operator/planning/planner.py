"""A job's life as a ladder of guards. They look at its state, never at the order of events."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

from pydantic import ValidationError

from disttrain.errors import SpecError
from disttrain.job import Job, JobSpec, RunPolicy
from disttrain.pods import Gang, check_for_cluster
from disttrain.pods.defaults import with_defaults
from disttrain.restarts import restart_delay
from disttrain.schema import checked
from disttrain.status import RESIZE_REFUSED, RESIZING, JobStatus, Phase
from disttrain_operator.planning.attempt import (
    Attempt,
    follow,
    note_successes,
    spec_digest,
    start_up,
)
from disttrain_operator.planning.cleanup import clean_up, old_ranks_stopped
from disttrain_operator.planning.failures import handle_failure
from disttrain_operator.planning.growth import grow
from disttrain_operator.planning.images import (
    image_for_new_attempt,
    waits_for_replaced_image,
    with_image_of_pods,
)
from disttrain_operator.planning.placement import (
    avoided_nodes,
    before_attempt,
    find_room,
    with_wait,
)
from disttrain_operator.planning.plans import Observation, Plan, after
from disttrain_operator.planning.statuses import between_attempts, changed, entered, explained
from disttrain_operator.views.objects import Raw
from disttrain_operator.views.pods import REJECTED

# A node that turns a pod away costs no retry, and may well do it again at once.
_PAUSE_AFTER_REJECTION = 10.0


def plan(seen: Observation) -> Plan:
    status = JobStatus.model_validate_json(seen.job.status_json)
    if seen.job.deleting or seen.job.gone:
        return Plan(status)
    status = changed(status, observed_generation=seen.job.generation)
    spec = with_defaults(json.loads(seen.job.spec_json), status.job_defaults)
    policy = _run_policy(spec)
    if status.ended:
        return clean_up(seen, Plan(status), policy)
    try:
        step = _advance_at_possible_size(seen, spec, status)
    except SpecError as error:
        step = Plan(entered(status, Phase.FAILED, seen.now, error.reason, str(error)))
    if (deadline := _active_deadline(step.status, policy)) and not step.status.ended:
        step = replace(step, wake_at=(*step.wake_at, deadline))
    return clean_up(seen, step, policy)


def _advance_at_possible_size(seen: Observation, spec: Raw, status: JobStatus) -> Plan:
    """The API server has checked the spec only as far as a CRD can.

    Some parameters work on one rank alone. Scaling such a job must not end it.
    """
    try:
        job = checked(Job, seen.job.header | {"spec": spec})
    except SpecError as error:
        if not (status.attempt and (unscaled := _on_one_rank(seen, spec))):
            raise
        step = _advance(seen, unscaled, status)
        if step.status.phase is not Phase.RUNNING or step.status.reason:
            return step
        message = f"it goes on with 1 rank: {error}"
        return replace(step, status=explained(step.status, RESIZE_REFUSED, message))
    return _advance(seen, job, status)


def _on_one_rank(seen: Observation, spec: Raw) -> Job | None:
    try:
        return checked(Job, seen.job.header | {"spec": spec | {"replicas": 1, "minReplicas": None}})
    except SpecError:
        return None


def _advance(seen: Observation, job: Job, status: JobStatus) -> Plan:
    policy, now = job.spec.run_policy, seen.now
    status = _after_edits(job.spec, status, now)
    if status.min_replicas:
        fewest = min(max(status.min_replicas, job.spec.fewest_replicas), job.spec.replicas)
        job = _with_spec(job, min_replicas=fewest)
    status = with_image_of_pods(seen, job.spec, status)
    if status.attempt_start_time and waits_for_replaced_image(seen, status):
        status = entered(between_attempts(status), Phase.PENDING, now)
    attempt = None
    if status.attempt_start_time:
        attempt = _attempt(seen, job, status, status.attempt_start_time)
        status = note_successes(attempt, status)
        if not attempt.unfinished(status):
            status = changed(status, succeeded_ranks=[])
            return Plan(entered(status, Phase.SUCCEEDED, now, message="every rank succeeded"))
    if policy.suspend:
        if status.phase is Phase.SUSPENDED:
            return Plan(status)
        status = changed(_without_size(status), start_time=None)
        return Plan(entered(status, Phase.SUSPENDED, now, message="runPolicy.suspend is true"))
    if status.start_time is None:
        status = entered(changed(status, start_time=now), Phase.PENDING, now)
    if (deadline := _active_deadline(status, policy)) and now >= deadline:
        message = f"still not done after activeDeadlineSeconds ({policy.active_deadline_seconds})"
        return Plan(entered(status, Phase.FAILED, now, "DeadlineExceeded", message))
    if attempt is None:
        return _begin_attempt(seen, job, status)
    return handle_failure(attempt, status) or _go_on(attempt, status)


def _after_edits(spec: JobSpec, status: JobStatus, now: datetime) -> JobStatus:
    """Between attempts, if it was scaled, or suspended, edited and resumed before we looked."""
    if status.attempt_start_time is None:
        return status
    size = status.replicas or spec.replicas  # an earlier operator recorded none
    if status.spec_digest == spec_digest(spec) and size >= spec.fewest_replicas:
        return changed(status, replicas=size)
    why = (RESIZING, f"going from {size} to {spec.replicas} ranks") if size != spec.replicas else ()
    return entered(_without_size(status), Phase.PENDING, now, *why)


def _without_size(status: JobStatus) -> JobStatus:
    """Between attempts. The spec may have changed, so what was learnt of its size is dropped."""
    return changed(between_attempts(status), replicas=None, min_replicas=None)


def _with_spec(job: Job, **fields: int | None) -> Job:
    return job.model_copy(update={"spec": job.spec.model_copy(update=fields)})


def _go_on(attempt: Attempt, status: JobStatus) -> Plan:
    due = None
    if status.phase is not Phase.RUNNING:
        status, due = find_room(attempt, with_wait(attempt, status))
        if status.attempt_start_time is None:
            return Plan(status)
    step = start_up(attempt, status) or grow(attempt, follow(attempt, status))
    return replace(step, wake_at=(*step.wake_at, due)) if due and due > attempt.seen.now else step


def _begin_attempt(seen: Observation, job: Job, status: JobStatus) -> Plan:
    check_for_cluster(job)
    if not old_ranks_stopped(seen):
        return Plan(status)
    if (due := _end_of_backoff(status)) and seen.now < due:
        return Plan(status, wake_at=(due,))
    status, its_turn = before_attempt(seen, job, status)
    if not its_turn:
        return Plan(status)
    # A shrunk job keeps its size through a restart, and grows when spare pods have found room.
    size = min(
        max(status.replicas or job.spec.replicas, job.spec.fewest_replicas), job.spec.replicas
    )
    status = changed(
        status,
        attempt=status.attempt + 1,
        replicas=size,
        attempt_start_time=seen.now,
        spec_digest=spec_digest(job.spec),
        worker_image=image_for_new_attempt(seen, job.spec, status),
        progress=None,
        progress_summary=None,
        metric_summary=None,
    )
    if status.phase is Phase.PENDING and status.reason != RESIZING:
        status = explained(status, None, None)
    return start_up(_attempt(seen, job, status, seen.now), status) or Plan(status)


def _attempt(seen: Observation, job: Job, status: JobStatus, began_at: datetime) -> Attempt:
    image = replace(seen.image, name=status.worker_image or seen.image.name)
    sized = _with_spec(job, replicas=status.replicas)
    avoided = () if status.phase is Phase.RUNNING else avoided_nodes(seen, status.wait)
    gang = Gang(sized, status.attempt, image, avoided_nodes=avoided)
    return Attempt(seen, gang, began_at, wanted=job.spec.replicas)


def _end_of_backoff(status: JobStatus) -> datetime | None:
    if status.phase is not Phase.RESTARTING or not status.history:
        return None
    last = status.history[-1]
    # The retry has been granted, even if backoffLimit was lowered since.
    delay = restart_delay(last.fault, status.failures, backoff_limit=status.failures) or 0
    pause = _PAUSE_AFTER_REJECTION if last.reason == REJECTED else delay
    return last.end_time + timedelta(seconds=pause)


def _active_deadline(status: JobStatus, policy: RunPolicy) -> datetime | None:
    return after(status.start_time, policy.active_deadline_seconds)


def _run_policy(spec: Raw) -> RunPolicy:
    """A job that is wrong elsewhere is still cleaned up as it asks."""
    try:
        return RunPolicy.model_validate(spec.get("runPolicy", {}))
    except ValidationError:
        return RunPolicy()
