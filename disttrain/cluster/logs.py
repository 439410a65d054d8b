"""A job's logs: those of the pods that are there, and what its status kept of the others."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

from disttrain.cluster.client import NamespaceClient, Raw, status_of
from disttrain.errors import ClusterError, SpecError
from disttrain.pods.gang import ATTEMPT_LABEL, JOB_ID_LABEL, RANK_LABEL, ROLE_LABEL, SPARE
from disttrain.screen.logs import Log, printable
from disttrain.status import BrokenAttempt, JobStatus

ROUND_SECONDS = 2.0
_ENDED = ("Succeeded", "Failed")


@dataclass
class _Reading:
    """How far one pod's log has been read."""

    log: Log = field(default_factory=lambda: Log(of_worker=False))
    stamp: bytes = b""
    finished: bool = False
    problem: str = ""


class JobLogs:
    """Goes attempt by attempt and rank by rank, so it holds one connection and no whole log."""

    def __init__(
        self,
        api: NamespaceClient,
        stored: Raw,
        warn: Callable[[str], None],
        *,
        ranks: Collection[int] = (),
        tail: int | None = None,
    ) -> None:
        """No `ranks` means all. `tail` limits what each rank had written before the first look."""
        self._api, self._stored, self._warn = api, stored, warn
        self._ranks, self._tail = ranks, tail
        self._name = stored["metadata"]["name"]
        self._readings: dict[str, _Reading] = defaultdict(_Reading)
        self._told_ends: set[int] = set()
        self._attempt = 0  # the one that the last heading named
        replicas = stored["spec"].get("replicas", 1)
        known = {*range(replicas), *(broken.rank for broken in status_of(stored).history)}
        if not known.issuperset(ranks):
            raise SpecError(f"{self._name} has the ranks 0 to {replicas - 1}")

    def lines(self, *, follow: bool = False) -> Iterator[str]:
        stored: Raw | None = self._stored
        while stored:
            status = status_of(stored)
            last = status.ended or not follow
            yield from self._round(status, last=last)
            if last:
                if not (self._readings or status.history):
                    self._warn(printable(_why_no_pods(self._name, status)))
                return
            self._tail = None
            time.sleep(ROUND_SECONDS)
            stored = self._api.reread_job(stored)
        self._warn(f"{self._name} has been deleted")

    def _round(self, status: JobStatus, *, last: bool) -> Iterator[str]:
        pods = self._pods()
        ends = {b.attempt: b for b in status.history if b.attempt not in self._told_ends}
        for attempt in sorted(pods.keys() | ends.keys()):
            for line in self._of_attempt(pods.get(attempt, {}), ends.get(attempt), last=last):
                if attempt != self._attempt:
                    self._attempt = attempt
                    yield f"== attempt {attempt}"
                yield line
        self._told_ends |= ends.keys()

    def _pods(self) -> dict[int, dict[int, Raw]]:
        """By attempt, and then by rank."""
        selector = f"{JOB_ID_LABEL}={self._stored['metadata']['uid']}"
        pods: dict[int, dict[int, Raw]] = defaultdict(dict)
        for pod in self._api.call("GET", self._api.pods, labelSelector=selector)["items"]:
            labels = pod["metadata"]["labels"]
            attempt, rank = labels.get(ATTEMPT_LABEL, ""), labels.get(RANK_LABEL, "")
            is_rank = attempt.isdecimal() and rank.isdecimal() and labels.get(ROLE_LABEL) != SPARE
            if is_rank and self._wanted(int(rank)):
                pods[int(attempt)][int(rank)] = pod
        return pods

    def _wanted(self, rank: int) -> bool:
        return not self._ranks or rank in self._ranks

    def _of_attempt(
        self, pods: dict[int, Raw], end: BrokenAttempt | None, *, last: bool
    ) -> Iterator[str]:
        for rank in sorted(pods):
            yield from self._of_rank(rank, self._new_lines(rank, pods[rank], last=last))
        if end is None:
            return
        reading = self._readings.get(end.pod)
        # If the pod vanished between two rounds, we missed its last lines. Then show those that
        # the status kept, even if that repeats some.
        seen = reading and reading.stamp and (reading.finished or end.rank in pods)
        if end.log_tail and self._wanted(end.rank) and not seen:
            yield from self._of_rank(end.rank, iter(end.log_tail.split("\n")))
        where = f" on {end.node}" if end.node else ""
        when = f"{end.end_time:%Y-%m-%d %H:%M:%S %Z}"
        yield printable(f"== attempt {end.attempt} broke{where} at {when}: {end.message}")

    def _of_rank(self, rank: int, lines: Iterator[str]) -> Iterator[str]:
        # The server's own tail would count the heartbeats, which are most of a quiet log.
        shown = lines if self._tail is None else deque(lines, maxlen=self._tail)
        return (f"[rank {rank}] {printable(line)}" for line in shown)

    def _new_lines(self, rank: int, pod: Raw, *, last: bool) -> Iterator[str]:
        name, phase = pod["metadata"]["name"], pod.get("status", {}).get("phase", "Pending")
        reading = self._readings[name]
        if reading.finished:
            return
        if phase == "Pending":
            if last:
                self._warn(f"rank {rank} has not started")
            return
        final = last or phase in _ENDED
        try:
            for stamp, line in self._api.log_after(name, reading.stamp, unfinished=final):
                reading.stamp = max(reading.stamp, stamp)
                reading.log.feed(line, now=0)
                yield from reading.log.take(0, failed=False, ended=False)
        except ClusterError as error:
            if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            # One lost node must not hide the other ranks.
            if error.code != HTTPStatus.NOT_FOUND and not reading.problem:
                reading.problem = f"cannot read the log of rank {rank}: {error}"
                self._warn(printable(reading.problem))
            return
        if final:
            reading.finished = True
            reading.log.feed(b"", now=0)
            yield from reading.log.take(0, failed=False, ended=True)


def _why_no_pods(name: str, status: JobStatus) -> str:
    why = f": {status.message}" if status.message else ""
    return f"{name} has no pods to read; it is {status.phase or 'Pending'}{why}"
