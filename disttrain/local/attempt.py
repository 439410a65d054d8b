"""One attempt's processes: starting them, listening to them and stopping them."""

import os
import selectors
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from disttrain.job import JobSpec
from disttrain.local.launch import LOOPBACK, Launch
from disttrain.local.processes import TICK_SECONDS, Clock, RankProcesses
from disttrain.machine import oom_kills
from disttrain.memory import MemoryUse
from disttrain.reports import MAX_OUTCOME_BYTES, Ending, Outcome, Progress, Result
from disttrain.restarts import Cause, RankEnd, SignsOfLife, diagnose, find_stall, settle_seconds
from disttrain.screen.display import Display
from disttrain.screen.logs import Log

_REPORT_LAG_SECONDS = 0.5  # a failing rank closes its sockets before it exits


@dataclass
class AttemptState:
    """What has been seen of an attempt. Times are seconds on the runner's clock."""

    running: set[int]
    heard_at: float  # when rank 0 started, last wrote, or exited
    progress: Progress | None = None
    awaiting_since: float = 0.0
    ends: list[RankEnd] = field(default_factory=list)
    broken_at: float = 0.0  # when the first of those ends was seen


def find_failure(spec: JobSpec, state: AttemptState, now: float) -> Cause | None:
    """Why the attempt broke. None while it is sound, or while the true cause may yet come in."""
    if not state.ends:
        silent, awaited = now - state.heard_at, now - state.awaiting_since
        return find_stall(spec, SignsOfLife(state.running, state.progress, silent, awaited))
    cause = diagnose(state.ends)
    unsettled = state.running and now < state.broken_at + settle_seconds(cause, _REPORT_LAG_SECONDS)
    return None if unsettled else cause


@dataclass(frozen=True)
class _RankProcess:
    process: subprocess.Popen[bytes]
    outcome_file: Path
    log: Log


class LocalAttempt:
    def __init__(
        self, launch: Launch, processes: RankProcesses, clock: Clock, display: Display
    ) -> None:
        self.state = AttemptState(running=set(), heard_at=clock.now())
        self.result: Result | None = None
        self._launch, self._processes = launch, processes
        self._clock, self._display = clock, display
        self._ranks: dict[int, _RankProcess] = {}
        self._reports: dict[int, str] = {}  # what each rank has left in its outcome file
        self._outputs = selectors.DefaultSelector()
        self._oom_kills = oom_kills()

    def start(self, number: int) -> None:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port = probe.getsockname()[1]
        for rank in range(self._launch.job.spec.replicas):
            folder = self._processes.scratch / str(rank)
            variables = self._launch.variables(number, rank, port, folder)
            command = self._launch.command(rank, variables)
            try:
                (folder / "tmp").mkdir(parents=True)
                process = self._processes.start(command, variables)
            except (OSError, ValueError) as error:
                message = f"cannot start {command[0]!r}: {getattr(error, 'strerror', error)}"
                outcome = Outcome(ending=Ending.FATAL, reason="StartError", message=message)
                self.state.ends.append(RankEnd(rank, datetime.now(UTC), outcome=outcome))
                return
            assert process.stdout is not None
            self._outputs.register(process.stdout, selectors.EVENT_READ, rank)
            log = Log(of_worker=self._launch.job.spec.command is None)
            self._ranks[rank] = _RankProcess(process, folder / "outcome", log)
            self.state.running.add(rank)

    def listen(self) -> None:
        """Wait for news, a tick at most."""
        self._read(TICK_SECONDS)
        for rank in sorted(self.state.running):
            if (code := self._ranks[rank].process.poll()) is not None:
                self._note_exit(rank, 128 - code if code < 0 else code)
        self._show()

    def stop(self, impatient: Callable[[], bool]) -> None:
        """Leave no process. Those that still work get time to save a checkpoint."""
        if self.state.running:
            self._processes.send(signal.SIGTERM)
            self._processes.send(signal.SIGCONT)
            deadline = self._clock.now() + self._launch.grace_seconds
            # An open output means that a program is still saving, though its shell has gone.
            while self.state.running or self._outputs.get_map():
                if impatient() or self._clock.now() >= deadline:
                    break
                self.listen()
        self._processes.kill()
        deadline = self._clock.now() + 1  # something out of our reach could write for ever
        while self._read(0) and self._clock.now() < deadline:
            pass
        self._show()
        self._outputs.close()
        for folder in self._processes.scratch.iterdir():
            shutil.rmtree(folder, ignore_errors=True)

    def log_tail(self, rank: int) -> list[str]:
        return list(self._ranks[rank].log.tail) if rank in self._ranks else []

    def memory_of(self, rank: int) -> MemoryUse:
        """Its last note. A user's command leaves none."""
        share = MemoryUse(limit=self._launch.share, replicas=self._launch.job.spec.replicas)
        return MemoryUse.left_in(self._reports.get(rank, "")) or share

    def _read(self, timeout: float) -> bool:
        ready = self._outputs.select(timeout)
        now = self._clock.now()
        for key, _ in ready:
            rank, data = self._ranks[key.data], os.read(key.fd, 1 << 16)
            rank.log.feed(data, now)
            if not data:
                self._outputs.unregister(key.fileobj)
                assert rank.process.stdout is not None
                rank.process.stdout.close()
            if key.data == 0:
                old, new = self.state.progress, rank.log.progress
                if (old and old.awaiting) != (new and new.awaiting):
                    self.state.awaiting_since = now
                self.state.heard_at, self.state.progress = now, new
        return bool(ready)

    def _note_exit(self, rank: int, code: int) -> None:
        self.state.running.remove(rank)
        report = self._reports[rank] = _report_in(self._ranks[rank].outcome_file)
        outcome = Outcome.parse(report)
        if code:
            if not self.state.ends:
                self.state.broken_at = self._clock.now()
            killed = code == 128 + signal.SIGKILL and not outcome and oom_kills() > self._oom_kills
            end = RankEnd(rank, datetime.now(UTC), code, outcome, oom_killed=killed)
            self.state.ends.append(end)
        elif rank == 0:
            self.state.heard_at = self._clock.now()
            self.result = outcome.result if outcome else None

    def _show(self) -> None:
        now = self._clock.now()
        for number, rank in self._ranks.items():
            code = rank.process.returncode
            if lines := rank.log.take(now, failed=bool(code), ended=code is not None):
                self._display.output(number, lines)
        self._display.progress(self.state.progress, now)


def _report_in(file: Path) -> str:
    try:
        with file.open(errors="replace") as stream:
            return stream.read(MAX_OUTCOME_BYTES)
    except FileNotFoundError:
        return ""
