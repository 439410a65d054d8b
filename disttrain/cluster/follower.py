"""Shows a stored job until it ends. Nothing here changes the job, or needs a thread.

Each round watches the job for a second, from where the last watch stopped so that no change is
missed, and then reads the new lines of rank 0's log.
"""

import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http import HTTPStatus

from disttrain.cluster import remedies
from disttrain.cluster.applying import with_uid
from disttrain.cluster.client import NamespaceClient, Raw, status_of
from disttrain.errors import ClusterError, WaitTimeoutError
from disttrain.job import Job, RunPolicy
from disttrain.pods import Gang
from disttrain.pods.defaults import with_defaults
from disttrain.restarts import Cause
from disttrain.screen import open_display, summary
from disttrain.screen.display import Display
from disttrain.screen.logs import Log
from disttrain.screen.summary import JobEnd
from disttrain.status import RESIZE_REFUSED, RESIZING, JobStatus, Phase

UNKNOWN = 3  # the exit code when the job is stored and its outcome is still open
ROUND_SECONDS = 1.0
NO_OPERATOR_WARNING_SECONDS, NO_OPERATOR_SECONDS = 5.0, 30.0  # a standby takes over in 15
OUTAGE_SECONDS = 600.0
_BACKLOG_LINES = 100


def follow_job(
    api: NamespaceClient, job: Job, stored: Raw, *, progress: bool = True, timeout: float = math.inf
) -> JobEnd:
    with closing(open_display(job.spec, progress=progress)) as display:
        return _Follower(api, with_uid(job, stored), stored, display).to_end(timeout)


class _Follower:
    def __init__(self, api: NamespaceClient, job: Job, stored: Raw, display: Display) -> None:
        self._api, self._job, self._stored, self._display = api, job, stored, display
        self._name, self._status = job.metadata.name, JobStatus()
        self._version: str | None = stored["metadata"].get("resourceVersion")
        self._log, self._log_attempt, self._log_stamp = Log(of_worker=False), 0, b""
        self._started = time.monotonic()
        self._lost_at: float | None = None
        self._warned = False

    def to_end(self, timeout: float) -> JobEnd:
        end = self._see(self._stored)
        while not end:
            self._show()
            if (began := self._now) >= timeout:
                raise WaitTimeoutError(f"{self._name} has not ended after {timeout:g} s")
            try:
                end = next(filter(None, map(self._see, self._changes())), None)
                self._lost_at = None
                end = end or self._check_operator()
            except ClusterError as error:
                end = self._lose(error)
            if not end:
                time.sleep(max(0, began + ROUND_SECONDS - self._now))
        self._show(ended=True)
        return end

    @property
    def _now(self) -> float:
        return time.monotonic() - self._started

    def _changes(self) -> Iterator[Raw | None]:
        """Each new state of the job, and None once it is gone."""
        api, query = self._api, {"fieldSelector": f"metadata.name={self._name}"}
        if self._version is None:
            listing = api.call("GET", api.jobs, **query)
            self._version = listing["metadata"]["resourceVersion"]
            yield next(iter(listing["items"]), None)
        query |= {"watch": "true", "timeoutSeconds": "1", "resourceVersion": str(self._version)}
        for event in map(api.parse, api.stream(api.jobs, **query)):
            if event["type"] == "ERROR":  # the server has forgotten that version
                self._version = None
                return
            self._version = event["object"]["metadata"]["resourceVersion"]
            yield event["object"]
            if event["type"] == "DELETED":
                yield None

    def _see(self, stored: Raw | None) -> JobEnd | None:
        if stored is None or stored["metadata"]["uid"] != self._job.metadata.uid:
            text = f"{self._name} was deleted before it was seen to end"
            return JobEnd(1, text, "Deleted", text)
        status = status_of(stored)
        stale = (status.observed_generation or 0) < self._stored["metadata"]["generation"]
        if stale and not status.ended:
            return None  # it is about the spec before our edit
        old, self._status = self._status, status
        for line in _news(self._job, old, status):
            self._display.say(line)
        return _ending(_as_run(self._job, status), status) if status.ended else None

    def _lose(self, error: ClusterError) -> JobEnd | None:
        forbidden = error.code == HTTPStatus.FORBIDDEN
        if self._lost_at is None:
            self._lost_at = self._now
            if not forbidden:
                self._display.say(f"Reconnecting: {error}")
        if forbidden or self._now - self._lost_at > OUTAGE_SECONDS:
            return _unknown(f"cannot follow {self._name}, which goes on: {error}")
        return None

    def _check_operator(self) -> JobEnd | None:
        """A job that has no phase for long has been taken up by no operator."""
        if self._status.phase or self._now < NO_OPERATOR_WARNING_SECONDS:
            return None
        if self._now >= NO_OPERATOR_SECONDS:
            why = remedies.why_not_started(self._api)
            return _unknown(f"{self._name} is stored, but cannot start: {why}")
        if not self._warned:
            self._warned = True
            self._display.say(f"Waiting: {remedies.why_not_started(self._api)}")
        return None

    def _show(self, *, ended: bool = False) -> None:
        phase, attempt = self._status.phase, self._status.attempt
        if phase in (Phase.RUNNING, Phase.SUCCEEDED, Phase.FAILED) and attempt:
            if attempt != self._log_attempt:
                self._log = Log(of_worker=self._job.spec.command is None)
                self._log_attempt, self._log_stamp = attempt, b""
            self._read_log()
        failed = phase in (Phase.FAILED, Phase.RESTARTING)
        if lines := self._log.take(self._now, failed=failed, ended=ended):
            self._display.output(0, lines)
        # The log is ahead of the status, which the operator fills in from it.
        progress = self._log.progress or self._status.progress
        self._display.progress(progress if phase is Phase.RUNNING else None, self._now)

    def _read_log(self) -> None:
        """Read the new lines. A user who has no right to read logs still sees the status."""
        # An attempt that began before we did may have a long log by now.
        began_earlier = self._log_attempt <= status_of(self._stored).attempt
        backlog = _BACKLOG_LINES if began_earlier else None
        pod = Gang(self._job, self._log_attempt).pod_name(0)
        with suppress(ClusterError):
            for stamp, line in self._api.log_after(pod, self._log_stamp, backlog=backlog):
                self._log_stamp = max(self._log_stamp, stamp)
                self._log.feed(line, self._now)


def _as_run(job: Job, status: JobStatus) -> Job:
    """The job with the run policy that the cluster's defaults have filled in."""
    own = {"runPolicy": job.spec.run_policy.model_dump(exclude_unset=True, exclude_none=True)}
    policy = RunPolicy.model_validate(with_defaults(own, status.job_defaults)["runPolicy"])
    return job.model_copy(update={"spec": job.spec.model_copy(update={"run_policy": policy})})


def _unknown(text: str) -> JobEnd:
    return JobEnd(UNKNOWN, text, ClusterError.reason, text)


def _news(job: Job, old: JobStatus, new: JobStatus) -> list[str]:
    """What has happened between two statuses, in the words that `disttrain run` would use."""
    known = max((broken.attempt for broken in old.history), default=0)
    restarted = [b for b in new.history if b.attempt > known and not _ends_job(b.attempt, new)]
    lines = [f"Restarting: {broken.message}" for broken in restarted]
    if new.phase is None or new.ended:
        return lines
    if new.phase is Phase.RUNNING and (old.phase, old.attempt) != (new.phase, new.attempt):
        lines.append(summary.start(job, new.replicas))
    if new.phase is Phase.SUSPENDED and old.phase is not Phase.SUSPENDED:
        lines.append(f"{job.metadata.name} is suspended until runPolicy.suspend is false")
    told = (old.message, *(broken.message for broken in new.history))
    if new.reason and new.message not in told:
        what = new.reason if new.reason in (RESIZING, RESIZE_REFUSED) else f"Waiting ({new.reason})"
        lines.append(f"{what}: {new.message}")
    return lines


def _ending(job: Job, status: JobStatus) -> JobEnd:
    """How a job in a final phase has ended."""
    if status.phase is Phase.SUCCEEDED:
        started, ended = status.start_time, status.completion_time
        seconds = (ended - started).total_seconds() if started and ended else 0
        text = summary.success(job, status.result, seconds, status.restarts)
        return JobEnd(0, text, result=status.result, job_id=job.metadata.uid or "")
    if status.history and _ends_job((last := status.history[-1]).attempt, status):
        cause = Cause(last.fault, last.rank, last.reason, last.message)
        return summary.failure(job, cause, last.attempt, (last.log_tail or "").splitlines())
    return summary.halt(job, status.reason or "Error", status.message or "")


def _ends_job(attempt: int, status: JobStatus) -> bool:
    """Whether this broken attempt failed the job, and not a deadline in the pause after it."""
    last = status.history[-1]
    blamed = status.reason in ("BackoffLimitExceeded", last.reason)
    return status.phase is Phase.FAILED and attempt == last.attempt and blamed
