"""Changes to a status. Whatever a rank or a kubelet said is bounded before it is stored."""

import math
import re
from datetime import datetime
from itertools import islice
from typing import Any

from disttrain.reports import Progress, Result, as_weighted
from disttrain.screen.logs import printable
from disttrain.status import Condition, JobStatus, Phase

MAX_MESSAGE = 1024
_MAX_NAME = 64
_MAX_ENTRIES = 16  # of a mapping, such as a table's metrics


def changed(status: JobStatus, **fields: Any) -> JobStatus:
    return status.model_copy(update=fields)


def clip(text: str, length: int = MAX_MESSAGE) -> str:
    text = printable(text).strip()
    return text if len(text) <= length else text[: length - 1] + "…"


def one_word(reason: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", reason)[:_MAX_NAME] or "Error"


def explained(status: JobStatus, reason: str | None, message: str | None) -> JobStatus:
    return changed(status, reason=reason and one_word(reason), message=message and clip(message))


def entered(
    status: JobStatus,
    phase: Phase,
    now: datetime,
    reason: str | None = None,
    message: str | None = None,
) -> JobStatus:
    """The status in `phase`, with one true condition, which is that phase's."""
    status, moment = explained(status, reason, message), now.replace(microsecond=0)
    why = {"reason": status.reason or phase.value, "message": status.message or ""}
    conditions = [
        condition
        if condition.status == "False"
        else Condition(type=condition.type, status="False", last_transition_time=moment, **why)
        for condition in status.conditions
        if condition.type != phase
    ]
    if phase is not Phase.PENDING:
        conditions.append(Condition(type=phase, status="True", last_transition_time=moment, **why))
    if phase.final:
        status = changed(status, wait=None)
    return changed(
        status, phase=phase, conditions=conditions, completion_time=now if phase.final else None
    )


def between_attempts(status: JobStatus) -> JobStatus:
    """The status with no attempt under way, so that all the job's pods are due for deletion."""
    return changed(
        status,
        attempt_start_time=None,
        spec_digest=None,
        queued=False,
        wait=None,
        pods_created=False,
        succeeded_ranks=[],
        result=None,
    )


def with_progress(status: JobStatus, reported: Progress) -> JobStatus:
    stage = clip(reported.stage, _MAX_NAME)
    fields = _storable(reported.model_dump(exclude={"tracking_url"}))
    progress = Progress.model_validate(fields | {"stage": stage})
    if reported.tracking_url:
        status = changed(status, tracking_url=clip(reported.tracking_url))
    step, total = progress.step, progress.total
    counts = "" if step is None else f" {step}" if total is None else f" {step}/{total}"
    leading = (f"{name}={value:.4g}" for name, value in progress.metrics.items())
    metric = next(leading, status.metric_summary)
    return changed(
        status, progress=progress, progress_summary=stage + counts, metric_summary=metric
    )


def with_result(status: JobStatus, reported: Result) -> JobStatus:
    result = Result.model_validate(_storable(reported.model_dump()))
    table = next(filter(result.metrics.get, ("test", "validation", *result.metrics)), "")
    metrics = result.metrics.get(table, {})
    leading = as_weighted(metrics) if table in (result.unweighted_metrics or {}) else metrics
    url = result.tracking.url if result.tracking else None
    done = Progress(stage="done", step=result.rounds, metrics=leading, tracking_url=url)
    return changed(with_progress(status, done), result=result)


def _storable(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the NaNs and wild counts for which the API server would refuse the whole status."""
    kept = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            value = dict(islice(_storable(value).items(), _MAX_ENTRIES))
        wild_count = isinstance(value, int) and not 0 <= value < 2**53
        if not (wild_count or (isinstance(value, float) and not math.isfinite(value))):
            kept[clip(name, _MAX_NAME)] = value
    return kept
