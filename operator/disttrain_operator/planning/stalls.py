"""Frozen ranks that rank 0 cannot report: itself, those it never met, and those outlasting it."""

from datetime import datetime

from disttrain.restarts import Cause, stalled
from disttrain.status import JobStatus, Phase
from disttrain_operator.planning.attempt import Attempt
from disttrain_operator.planning.deadlines import after

# Starting up and shutting down give no signs of life, and are slow on a busy node.
_LEAST_PATIENCE_SECONDS = 30


def find_stall(attempt: Attempt, status: JobStatus) -> Cause | None:
    if status.phase is not Phase.RUNNING:
        return None
    timeout, patience = attempt.spec.run_policy.stall_timeout_seconds, _patience(attempt)
    master, reading = attempt.pods.get(0), attempt.reading_of(0)
    if master and master.running and reading:
        if reading.progress and reading.silent_seconds >= timeout:
            return stalled(0, timeout)
        # A user's program has promised no heartbeat until it has given one.
        if attempt.spec.command is None and reading.silent_seconds >= patience:
            return stalled(0, patience)
        # Rank 0 waits for ever, since it cannot know that the missing rank's pod is running.
        awaited = reading.progress.awaiting if reading.progress else None
        if awaited and awaited in attempt.pods and reading.awaited_seconds >= patience:
            return stalled(awaited, patience)
    if (due := stragglers_due(attempt)) and attempt.seen.now >= due:
        return stalled(attempt.unfinished(status)[0], patience)
    return None


def stragglers_due(attempt: Attempt) -> datetime | None:
    """Our workers have nothing left to do once rank 0 has exited. A user's program may have."""
    master = attempt.pods.get(0)
    if attempt.spec.command is None and master and master.exit:
        return after(master.seen_at, _patience(attempt))
    return None


def _patience(attempt: Attempt) -> int:
    return max(attempt.spec.run_policy.stall_timeout_seconds, _LEAST_PATIENCE_SECONDS)
