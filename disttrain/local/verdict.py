"""Whether a local attempt is broken, and by whom. Times are seconds on the runner's clock."""

from dataclasses import dataclass, field

from disttrain.job import JobSpec
from disttrain.reports import Progress
from disttrain.restarts import Cause, RankEnd, diagnose, settle_seconds
from disttrain.stalls import Signs, find_stall

_REPORT_LAG_SECONDS = 0.5  # a failing rank closes its sockets before it exits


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
        silent, awaited = now - facts.heard_at, now - facts.awaiting_since
        return find_stall(spec, Signs(facts.running, facts.progress, silent, awaited))
    cause = diagnose(facts.ends)
    unsettled = facts.running and now < facts.broken_at + settle_seconds(cause, _REPORT_LAG_SECONDS)
    return None if unsettled else cause
