"""A job on a cluster, as `submit` returns it."""

import math
import sys
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from disttrain.api.result import JobResult, result_of
from disttrain.api.terms import PythonTerms
from disttrain.cluster.applying import with_uid
from disttrain.cluster.client import NamespaceClient, Raw
from disttrain.cluster.follower import UNKNOWN, follow_job
from disttrain.cluster.logs import JobLogs
from disttrain.errors import ClusterError, SpecError, error_for
from disttrain.job import Job
from disttrain.pods import Gang
from disttrain.screen.display import write
from disttrain.screen.logs import lines_of
from disttrain.screen.summary import JobEnd
from disttrain.status import JobStatus, Phase

if TYPE_CHECKING:
    from disttrain.api.frames import StagedFrames


class JobHandle:
    """A submitted job. It runs on, whatever becomes of this object and of this process."""

    def __init__(
        self,
        api: NamespaceClient,
        job: Job,
        stored: Raw,
        output: str,
        frames: "StagedFrames | None",
        terms: PythonTerms,
        progress: bool,
    ) -> None:
        self.name, self.namespace, self.output = job.metadata.name, api.namespace, output
        self._api, self._job, self._stored = api, with_uid(job, stored), stored
        self._frames, self._terms, self._progress = frames, terms, progress
        self._end: JobEnd | None = None

    def status(self) -> JobStatus:
        """The job's status now: its `phase`, `reason`, `message`, `progress` and more."""
        if (found := self._api.reread_job(self._stored)) is None:
            raise error_for("Deleted", text := f"{self.name} has been deleted", text)
        self._stored = found
        status = JobStatus.model_validate({"phase": Phase.PENDING} | found.get("status", {}))
        if status.ended:
            self._remove_frames()
        return status

    def logs(self, rank: int | None = 0, *, tail: int | None = None) -> str:
        """The log of a rank in the current attempt, or its last `tail` lines.

        With no pod to ask, it is what the status kept of that rank's last failure, or else empty.
        `rank=None` gives what `disttrain logs` shows: all ranks, and the end of earlier attempts.
        """
        if tail is not None and tail < 0:
            raise SpecError("tail cannot be negative")
        if rank is None:
            self.status()
            warn = partial(write, stream=sys.stderr)
            return "\n".join(JobLogs(self._api, self._stored, warn, tail=tail).lines())
        status = self.status()
        replicas = max(self._job.spec.replicas, status.replicas or 0)  # it may have been scaled
        if rank not in range(replicas):
            raise SpecError(f"{self.name} has the ranks 0 to {replicas - 1}")
        pod = Gang(self._job, status.attempt).pod_name(rank)
        try:
            lines = lines_of(b"".join(self._api.log(pod, {}, unfinished=True)))
        except ClusterError as error:
            if error.code not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
            kept = [broken.log_tail or "" for broken in status.history if broken.rank == rank]
            lines = kept[-1].split("\n") if kept else []
        return "\n".join(lines if tail is None else lines[max(len(lines) - tail, 0) :])

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> JobResult:
        """Show the job until it ends, and return its result or raise its error.

        After `timeout` seconds it raises WaitTimeoutError. That, like Ctrl-C, leaves it running.
        """
        progress = self._progress if progress is None else progress
        seconds = math.inf if timeout is None else timeout
        end = self._end or follow_job(
            self._api, self._job, self._stored, progress=progress, timeout=seconds
        )
        if end.exit_code != UNKNOWN:
            self._end = end
            if end.reason != "Deleted":  # or else a job that replaced it may need them
                self._remove_frames()
        with self._terms.in_errors():
            return result_of(end, self.output, progress=progress)

    def suspend(self) -> None:
        """Ask the ranks to save a checkpoint and stop. Returns at once."""
        self._stored = self._api.edit_job(self._stored, "/spec/runPolicy/suspend", True)

    def resume(self) -> None:
        """Ask a suspended job to go on from its checkpoint. Returns at once."""
        self._stored = self._api.edit_job(self._stored, "/spec/runPolicy/suspend", False)

    def delete(self) -> None:
        """Delete the job, but not its output, and wait until its ranks have stopped."""
        if found := self._api.reread_job(self._stored):
            self._api.delete_job(found)
            self._api.await_removal(found)
            self._remove_frames()

    def __repr__(self) -> str:
        return f"JobHandle(name={self.name!r}, namespace={self.namespace!r})"

    def _remove_frames(self) -> None:
        if self._frames:
            files, self._frames.files = self._frames.files, []
            self._frames.remove(files)
