"""The restart rules that the operator and `disttrain run` share: whether a rank is frozen, which
rank is to blame for a broken attempt, and when the next attempt starts.
"""

import signal
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import TypeVar

from disttrain.job import JobSpec
from disttrain.memory import MemoryUse
from disttrain.record import Record
from disttrain.reports import Ending, Outcome, Progress

MAX_HISTORY = 10
MAX_DELAY_SECONDS = 300.0
OOM_KILLED = "OOMKilled"
WORKLOAD_STOPPED = "WorkloadStopped"  # in Kueue, on purpose: another attempt would undo that
_SAVING_SECONDS = 30.0  # the lost peer may still be saving its work before it exits
# Losing a peer can make a rank exit, abort or get SIGPIPE, but it does not cause these.
_OWN_DEATHS = {
    128 + number
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL)
}
_DISRUPTIONS_IN_WORDS = {"PodDeleted": "had its pod deleted", "NodeLost": "lost its node"}
# Starting up and shutting down give no signs of life, and are slow on a busy machine.
_LEAST_PATIENCE_SECONDS = 30

Item = TypeVar("Item")


class Fault(StrEnum):
    DISRUPTION = "Disruption"  # not the job's doing; spends no retry
    CRASH = "Crash"
    FATAL = "Fatal"


@dataclass(frozen=True)
class RankEnd:
    """A rank that is lost. Ranks that the supervisor itself stopped are never among these."""

    rank: int
    at: datetime
    exit_code: int | None = None  # 128 + N for signal N; None when it was never seen to exit
    outcome: Outcome | None = None
    disruption: str | None = None  # such as Evicted, Preempted, PodDeleted or NodeLost
    oom_killed: bool = False


@dataclass(frozen=True)
class Cause:
    fault: Fault
    rank: int
    reason: str
    message: str
    # So far only ranks that lost a peer have been seen, and the true cause may yet come in.
    provisional: bool = False
    memory: MemoryUse | None = None  # of a rank that ran out of it


class Restart(Record):
    """A broken attempt, as an output's manifest lists it. Its message is only in the status."""

    attempt: int
    rank: int
    reason: str
    end_time: datetime
    memory: MemoryUse | None = None


def trim_history(history: Sequence[Item]) -> list[Item]:
    """The latest broken attempts, and the first, which is often the cause of all the others."""
    return [*history[:1], *history[1:][1 - MAX_HISTORY :]]


def diagnose(ends: Sequence[RankEnd]) -> Cause:
    """The cause of a broken attempt, whatever the order in which its ends were seen."""

    def precedence(end: RankEnd) -> tuple[object, ...]:
        cause = _cause_of(end)
        order = (Fault.FATAL, Fault.DISRUPTION, Fault.CRASH).index(cause.fault)
        killed = end.oom_killed or end.exit_code in _OWN_DEATHS
        return (cause.provisional, order, not killed, end.at, end.rank)

    return _cause_of(min(ends, key=precedence))


def settle_seconds(cause: Cause, report_lag: float) -> float:
    """How long to wait, while other ranks run, in case this crash followed from another one.

    `report_lag` is how far apart the supervisor may hear of two ends that came together.
    """
    if cause.fault is not Fault.CRASH:
        return 0.0
    return _SAVING_SECONDS if cause.provisional else report_lag


def restart_delay(fault: Fault, failures: int, backoff_limit: int) -> float | None:
    """Seconds until the next attempt, or None to give up. `failures` includes this one."""
    if fault is Fault.DISRUPTION:
        return 0.0
    if fault is Fault.FATAL or failures > backoff_limit:
        return None
    return min(2.0 ** min(failures - 1, 16), MAX_DELAY_SECONDS)


def _cause_of(end: RankEnd) -> Cause:
    rank, outcome = end.rank, end.outcome
    if outcome and outcome.ending is Ending.FATAL:
        return Cause(Fault.FATAL, rank, outcome.reason, outcome.message)
    if end.disruption == WORKLOAD_STOPPED:
        return Cause(Fault.FATAL, rank, WORKLOAD_STOPPED, "Kueue has stopped the job's Workload")
    if end.disruption:
        words = _DISRUPTIONS_IN_WORDS.get(end.disruption, f"was {end.disruption.lower()}")
        return Cause(Fault.DISRUPTION, rank, end.disruption, f"rank {rank} {words}")
    if end.oom_killed:
        return Cause(Fault.CRASH, rank, OOM_KILLED, f"rank {rank} ran out of memory")
    if outcome is None or outcome.ending is Ending.SUCCEEDED:
        return Cause(Fault.CRASH, rank, "Crashed", f"rank {rank} {_exit_in_words(end.exit_code)}")
    culprit = rank if outcome.culprit is None else outcome.culprit
    match outcome.ending:
        case Ending.TERMINATED:
            return Cause(Fault.DISRUPTION, rank, "Terminated", f"rank {rank} got SIGTERM")
        case Ending.STALLED:
            return Cause(Fault.CRASH, culprit, "Stalled", outcome.message)
        case Ending.PEER_LOST:
            return Cause(Fault.CRASH, culprit, "PeerLost", outcome.message, provisional=True)
    return Cause(Fault.CRASH, rank, outcome.reason or "Crashed", f"rank {rank}: {outcome.message}")


def _exit_in_words(exit_code: int | None) -> str:
    if exit_code is None:
        return "ended"
    if exit_code - 128 in set(signal.Signals):
        return f"was killed by {signal.Signals(exit_code - 128).name}"
    return f"exited with code {exit_code}"


@dataclass(frozen=True)
class SignsOfLife:
    """What a supervisor has seen of an attempt whose ranks have all started, and none failed."""

    running: Collection[int]
    progress: Progress | None = None  # rank 0's latest
    silent_seconds: float = 0  # since rank 0 started, last wrote, or exited
    awaited_seconds: float = 0  # for which it has been waiting to meet one and the same rank


def find_stall(spec: JobSpec, signs: SignsOfLife) -> Cause | None:
    """Rank 0 watches the others, so this finds only the frozen ranks that it cannot notice.

    Those are rank 0 itself, a rank that never met it, and one that runs on after it has exited.
    """
    timeout, patience = spec.run_policy.stall_timeout_seconds, patience_seconds(spec)
    if 0 in signs.running and signs.progress:
        if signs.silent_seconds >= timeout:
            return stalled(0, timeout)
        # Rank 0 waits for ever, since it cannot know that the missing rank has started.
        awaited = signs.progress.awaiting
        if awaited and awaited in signs.running and signs.awaited_seconds >= patience:
            return stalled(awaited, patience)
    # A user's program has promised no heartbeat until it gives one, and may outlast its rank 0.
    if spec.command is None and signs.running and signs.silent_seconds >= patience:
        return stalled(min(signs.running), patience)
    return None


def patience_seconds(spec: JobSpec) -> int:
    """What a rank gets to start up or to shut down."""
    return max(spec.run_policy.stall_timeout_seconds, _LEAST_PATIENCE_SECONDS)


def stalled(rank: int, seconds: float) -> Cause:
    message = f"rank {rank} gave no sign of life for {seconds:g} s"
    return Cause(Fault.CRASH, rank, "Stalled", message)
