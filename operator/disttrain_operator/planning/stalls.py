"""An attempt's signs of life, as the pods and the probes of rank 0's log show them."""

from datetime import datetime

from disttrain.stalls import Signs, patience_seconds
from disttrain.status import JobStatus
from disttrain_operator.planning.attempt import Attempt
from disttrain_operator.planning.deadlines import after


def signs_of_life(attempt: Attempt, status: JobStatus) -> Signs:
    running, master = attempt.unfinished(status), attempt.pods.get(0)
    if master and master.exit:
        return Signs(running, silent_seconds=(attempt.seen.now - master.seen_at).total_seconds())
    if master and master.running and (reading := attempt.reading_of(0)):
        return Signs(running, reading.progress, reading.silent_seconds, reading.awaited_seconds)
    return Signs(running)


def stragglers_due(attempt: Attempt) -> datetime | None:
    """When to look again once rank 0 has exited, as no probe then wakes the planner."""
    master = attempt.pods.get(0)
    due = after(master.seen_at, patience_seconds(attempt.spec)) if master and master.exit else None
    return due if due and due > attempt.seen.now else None
