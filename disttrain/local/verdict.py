"""Whether a local attempt is broken, and by whom. Times are seconds on the runner's clock."""

from dataclasses import dataclass, field

from disttrain.job import JobSpec
from disttrain.reports import Progress
from disttrain.restarts import Cause, Fault, RankEnd, diagnose, stalled

# How long a crash waits for the news that it only followed from something else:
SETTLE_SECONDS = 0.5  # a failing rank closes its sockets before it exits
SETTLE_PROVISIONAL_SECONDS = 30.0  # the peer that it fell over may be saving its work
# Starting up and shutting down give no signs of life, and are slow on a busy machine.
LEAST_PATIENCE_SECONDS = 30


@dataclass
class Facts:
    """What has been seen of an attempt."""

    running: set[int]
    heard_at: float  # when rank 0 started, last wrote, or exited
    progress: Progress | None = None
    awaiting_since: float = 0.0
    ends: list[RankEnd] = field(default_factory=list)
    broken_at: float = 0.0  # when the first of those ends was seen


def judge(spec: JobSpec, facts: Facts, now: float) -> Cause | None:
    """None while the attempt is sound, or while the true cause may yet come in."""
    if not facts.ends:
        return _stall(spec, facts, now) if facts.running else None
    cause = diagnose(facts.ends)
    settle = SETTLE_PROVISIONAL_SECONDS if cause.provisional else SETTLE_SECONDS
    unsettled = cause.fault is Fault.CRASH and facts.running and now < facts.broken_at + settle
    return None if unsettled else cause


def _stall(spec: JobSpec, facts: Facts, now: float) -> Cause | None:
    """Frozen ranks that rank 0 cannot report: itself, those it never met, those outlasting it."""
    timeout = spec.run_policy.stall_timeout_seconds
    patience, silence = max(timeout, LEAST_PATIENCE_SECONDS), now - facts.heard_at
    if 0 in facts.running and facts.progress:
        if silence >= timeout:
            return stalled(0, timeout)
        if facts.progress.awaiting in facts.running and now - facts.awaiting_since >= patience:
            return stalled(facts.progress.awaiting, patience)
    # A user's program has promised no heartbeat, and its ranks may end far apart.
    if spec.command is None and silence >= patience:
        return stalled(min(facts.running), patience)
    return None
