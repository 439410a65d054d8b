"""Whether an attempt is broken, who broke it, and whether there will be another."""

from dataclasses import replace
from datetime import timedelta

from disttrain.errors import MemoryLimitError
from disttrain.oom import FUTILE
from disttrain.restarts import (
    OOM_KILLED,
    Cause,
    Fault,
    RankEnd,
    diagnose,
    find_stall,
    restart_delay,
    settle_seconds,
    trim_history,
)
from disttrain.screen.logs import TAIL_LINES, lines_of
from disttrain.status import BrokenAttempt, JobStatus, Phase
from disttrain_operator.planning.attempt import Attempt
from disttrain_operator.planning.oom import with_memory
from disttrain_operator.planning.plans import Plan
from disttrain_operator.planning.statuses import (
    between_attempts,
    changed,
    clip,
    entered,
    one_word,
)
from disttrain_operator.views.pods import NODE_LOST, POD_DELETED, PodView

_REPORT_LAG_SECONDS = 3.0  # kubelets report a second or two apart
_SETTLE_UNREACHABLE = timedelta(seconds=90)  # Kubernetes takes 50 s to call a node lost
_ASK_AGAIN = timedelta(seconds=5)
_LEAST_WAIT_FOR_PEERS = timedelta(minutes=1)
_LOG_CHARACTERS = 2000
_TOO_FEW_RANKS = (OOM_KILLED, MemoryLimitError.reason, "ScratchFull", "StorageLimitExceeded")


def handle_failure(attempt: Attempt, status: JobStatus) -> Plan | None:
    """The plan for a broken attempt: wait for more news, restart or fail. None if it is sound."""
    now, failure_log = attempt.seen.now, attempt.seen.failure_log
    ends = [end for rank in attempt.unfinished(status) if (end := _end_of(attempt, status, rank))]
    watched = status.phase is Phase.RUNNING and not ends
    stall = find_stall(attempt.spec, attempt.signs_of_life(status)) if watched else None
    if not (ends or stall):
        return None
    alive = [pod for pod in attempt.pods.values() if pod.running]
    # A silent node does not break an attempt, but is blamed once something else has.
    lost = [RankEnd(p.rank, now, disruption=NODE_LOST) for p in alive if p.node_lost]
    if not status.pods_created and attempt.refusal is None:
        # An operator died before it noted their creation, so these were lost or never made.
        absent = (rank for rank in attempt.unfinished(status) if rank not in attempt.pods)
        lost += [RankEnd(rank, now, disruption=POD_DELETED) for rank in absent]
    cause = diagnose(ends + lost) if stall is None or lost else stall
    cause = _excused(attempt, status, cause)
    pod = attempt.pods.get(cause.rank)
    cause = with_memory(cause, attempt.spec, pod, status)

    unsettled = cause.fault is Fault.CRASH and bool(ends) and bool(alive)
    failed = (attempt.pods[end.rank] for end in ends if end.rank in attempt.pods)
    noticed = min((pod.seen_at for pod in failed), default=now)
    due = noticed + timedelta(seconds=settle_seconds(cause, _REPORT_LAG_SECONDS))
    if unsettled and now < due:
        return Plan(status, wake_at=(due,))
    if failure_log is None:
        suspect = pod if pod and pod.node and not pod.gone else None
        unseen = any(_left_unseen(attempt.pods.get(rank)) for rank in attempt.unfinished(status))
        return Plan(status, verify=True, suspect=suspect, unaccounted=unseen)
    # Its peers lost a rank that still looks well, and its kubelet does not answer either.
    unreachable = pod is not None and pod.running and failure_log.log is None
    if unsettled and unreachable and now < noticed + _SETTLE_UNREACHABLE:
        return Plan(status, wake_at=(now + _ASK_AGAIN,))
    if cause.reason in _TOO_FEW_RANKS and attempt.spec.replicas < attempt.wanted:
        cause, status = _with_more_ranks(attempt, status, cause)
    return Plan(_after_failure(attempt, status, _record(attempt, cause, pod, failure_log.log)))


def _with_more_ranks(attempt: Attempt, status: JobStatus, cause: Cause) -> tuple[Cause, JobStatus]:
    """It was we who gave each rank more rows than it could hold, so the job is not to blame."""
    size, estimate = attempt.spec.replicas, cause.memory and cause.memory.replicas_needed
    needed = min(max(estimate or 2 * size, size + 1), attempt.wanted)
    message = (
        f"{size} of {attempt.wanted} ranks were too few, so it goes on with at least {needed}:"
        f" {cause.message.removesuffix(FUTILE)}"
    )
    cause = replace(cause, fault=Fault.DISRUPTION, message=message)
    return cause, changed(status, min_replicas=needed)


def _excused(attempt: Attempt, status: JobStatus, cause: Cause) -> Cause:
    """Programs such as torchrun give up on peers that do not come, which is not the job's fault."""
    unplaced = set(attempt.unfinished(status)) - {pod.rank for pod in attempt.placed}
    incomplete = status.phase is not Phase.RUNNING and unplaced
    waited = attempt.seen.now >= attempt.began_at + _LEAST_WAIT_FOR_PEERS
    if cause.reason != "Crashed" or not (incomplete and waited):
        return cause
    message = f"{cause.message} while other ranks had no room"
    return Cause(Fault.DISRUPTION, cause.rank, "GangIncomplete", message)


def _left_unseen(pod: PodView | None) -> bool:
    return pod is None or (pod.gone and not (pod.exit or pod.disruption))


def _end_of(attempt: Attempt, status: JobStatus, rank: int) -> RankEnd | None:
    pod, now = attempt.pods.get(rank), attempt.seen.now
    if pod is None:
        return RankEnd(rank, now, disruption=POD_DELETED) if status.pods_created else None
    disruption = pod.disruption.reason if pod.disruption else None
    if pod.exit is None:
        disruption = disruption or (POD_DELETED if pod.gone else None)
        return RankEnd(rank, pod.deleted_at or now, disruption=disruption) if disruption else None
    return RankEnd(
        rank,
        at=pod.deleted_at if disruption and pod.deleted_at else pod.exit.at,
        exit_code=pod.exit.code,
        outcome=pod.exit.outcome,
        disruption=disruption,
        oom_killed=pod.exit.reason == "OOMKilled",
    )


def _record(attempt: Attempt, cause: Cause, pod: PodView | None, log: str | None) -> BrokenAttempt:
    ended = pod.exit if pod else None
    detail = pod.disruption.message if pod and pod.disruption else ""
    tail = lines_of(log.encode())[-TAIL_LINES:] if log else []
    return BrokenAttempt(
        attempt=attempt.gang.attempt,
        fault=cause.fault,
        reason=one_word(cause.reason),
        message=clip(f"{cause.message} ({detail})" if detail else cause.message),
        rank=cause.rank,
        pod=attempt.gang.pod_name(cause.rank),
        node=pod.node if pod else None,
        exit_code=ended.code if ended else None,
        oom_killed=ended is not None and ended.reason == "OOMKilled",
        memory=cause.memory,
        log_tail="\n".join(tail)[-_LOG_CHARACTERS:] if log else None,
        end_time=attempt.seen.now,
    )


def _after_failure(attempt: Attempt, status: JobStatus, broken: BrokenAttempt) -> JobStatus:
    now = attempt.seen.now
    disrupted = broken.fault is Fault.DISRUPTION
    status = changed(
        status,
        history=trim_history([*status.history, broken]),
        failures=status.failures + (not disrupted),
        disruptions=status.disruptions + disrupted,
        succeeded_ranks=[],
        result=None,
    )
    limit = attempt.spec.run_policy.backoff_limit
    if restart_delay(broken.fault, status.failures, limit) is not None:
        # A job that was collecting room keeps its turn, or younger ones would take what it had.
        wait = status.wait if disrupted and status.phase is not Phase.RUNNING else None
        wait = wait and wait.model_copy(update={"doubted_since": None})
        status = changed(between_attempts(status), restarts=status.restarts + 1, wait=wait)
        return entered(status, Phase.RESTARTING, now, broken.reason, broken.message)
    if broken.fault is Fault.FATAL:
        return entered(status, Phase.FAILED, now, broken.reason, broken.message)
    message = f"{broken.message} ({broken.reason}; failure {status.failures}, backoffLimit {limit})"
    return entered(status, Phase.FAILED, now, "BackoffLimitExceeded", message)
