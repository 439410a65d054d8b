"""Whether an attempt is broken, who broke it, and whether there will be another."""

from datetime import timedelta

from disttrain.reports import PROGRESS_PREFIX
from disttrain.restarts import Cause, Fault, RankEnd, diagnose, restart_delay
from disttrain.status import MAX_HISTORY, BrokenAttempt, JobStatus, Phase
from disttrain_operator.planning.attempt import Attempt
from disttrain_operator.planning.facts import Plan, Suspect
from disttrain_operator.planning.stalls import find_stall
from disttrain_operator.planning.startup import current_refusal
from disttrain_operator.planning.statuses import (
    between_attempts,
    changed,
    clip,
    entered,
    one_word,
    printable,
)
from disttrain_operator.views.endings import NODE_LOST, POD_DELETED
from disttrain_operator.views.pods import PodView

# How long a crash waits for the news that it only followed from something else:
SETTLE = timedelta(seconds=3)  # kubelets report a second or two apart
SETTLE_PROVISIONAL = timedelta(seconds=30)  # the peer that it fell over may be saving its work
SETTLE_UNREACHABLE = timedelta(seconds=90)  # Kubernetes takes 50 s to call a node lost
_ASK_AGAIN = timedelta(seconds=5)

_LOG_LINES, _LOG_CHARACTERS = 20, 2000


def judge(attempt: Attempt, status: JobStatus) -> Plan | None:
    """None while the attempt is sound."""
    now, inquest = attempt.seen.now, attempt.seen.inquest
    ends = [end for rank in attempt.unfinished(status) if (end := _end_of(attempt, status, rank))]
    stall = None if ends else find_stall(attempt, status)
    if not (ends or stall):
        return None
    # A node that is silent for a while breaks nothing by that alone, but it explains a break.
    lost = [RankEnd(p.rank, now, disruption=NODE_LOST) for p in _alive(attempt) if p.node_lost]
    if not status.pods_created and current_refusal(attempt) is None:
        # An operator died before it noted their creation, so these were lost or never made.
        absent = (rank for rank in attempt.unfinished(status) if rank not in attempt.pods)
        lost += [RankEnd(rank, now, disruption=POD_DELETED) for rank in absent]
    cause = diagnose(ends + lost) if stall is None or lost else stall
    pod = attempt.pods.get(cause.rank)

    unsettled = cause.fault is Fault.CRASH and bool(ends) and bool(_alive(attempt))
    noticed = min((p.seen_at for p in _failed(attempt, ends)), default=now)
    due = noticed + (SETTLE_PROVISIONAL if cause.provisional else SETTLE)
    if unsettled and now < due:
        return Plan(status, wake_at=(due,))
    if inquest is None:
        return Plan(status, suspect=Suspect(pod if pod and pod.node and not pod.gone else None))
    # Its peers lost a rank that still looks well, and its kubelet does not answer either.
    unreachable = pod is not None and pod.running and inquest.log is None
    if unsettled and unreachable and now < noticed + SETTLE_UNREACHABLE:
        return Plan(status, wake_at=(now + _ASK_AGAIN,))
    return Plan(_sentence(attempt, status, _record(attempt, cause, pod, inquest.log)))


def _alive(attempt: Attempt) -> list[PodView]:
    return [pod for pod in attempt.pods.values() if pod.running]


def _failed(attempt: Attempt, ends: list[RankEnd]) -> list[PodView]:
    return [attempt.pods[end.rank] for end in ends if end.rank in attempt.pods]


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
        log_tail=_tail(log) if log else None,
        end_time=attempt.seen.now,
    )


def _tail(log: str) -> str:
    lines = [line for line in printable(log).splitlines() if PROGRESS_PREFIX not in line]
    return "\n".join(lines[-_LOG_LINES:])[-_LOG_CHARACTERS:]


def _sentence(attempt: Attempt, status: JobStatus, broken: BrokenAttempt) -> JobStatus:
    now = attempt.seen.now
    history = [*status.history, broken]
    # The first is often the cause of all the others.
    del history[1 : max(1, len(history) - MAX_HISTORY + 1)]
    disrupted = broken.fault is Fault.DISRUPTION
    status = changed(
        status,
        history=history,
        failures=status.failures + (not disrupted),
        disruptions=status.disruptions + disrupted,
        succeeded_ranks=[],
        result=None,
    )
    limit = attempt.spec.run_policy.backoff_limit
    if restart_delay(broken.fault, status.failures, limit) is not None:
        status = changed(between_attempts(status), restarts=status.restarts + 1)
        return entered(status, Phase.RESTARTING, now, broken.reason, broken.message)
    if broken.fault is Fault.FATAL:
        return entered(status, Phase.FAILED, now, broken.reason, broken.message)
    message = f"{broken.message} ({broken.reason}; failure {status.failures}, backoffLimit {limit})"
    return entered(status, Phase.FAILED, now, "BackoffLimitExceeded", message)
