"""A local run from start to end: attempts, the pauses between them, and how it ends."""

import itertools
import signal
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from disttrain.errors import JobError
from disttrain.job import Job
from disttrain.local.attempt import LocalAttempt, find_failure
from disttrain.local.launch import Launch, check_runnable
from disttrain.local.processes import TICK_SECONDS, Clock, RankProcesses, Signals
from disttrain.machine import usable_cores, usable_memory
from disttrain.oom import judge_kill
from disttrain.restarts import OOM_KILLED, Cause, Fault, Restart, restart_delay, trim_history
from disttrain.screen import open_display, summary
from disttrain.screen.display import Display
from disttrain.screen.summary import JobEnd


def run_job(
    job: Job, claims: Path, *, progress: bool = True, temporary: Sequence[str] = ()
) -> JobEnd:
    """Run the job to its end. The `temporary` files go then, even if this process is killed."""
    check_runnable(job.spec)
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:  # every rank would seem to exit with 0
        raise JobError("this process ignores SIGCHLD, so it cannot learn how a rank has ended")
    launch = Launch(job, claims, usable_cores(), usable_memory())
    with (
        closing(RankProcesses(launch.job_id, temporary)) as processes,
        closing(Signals(processes.send)) as signals,
        closing(open_display(job.spec, progress=progress)) as display,
    ):
        return _Run(launch, processes, signals, display).to_end()


class _Run:
    def __init__(
        self, launch: Launch, processes: RankProcesses, signals: Signals, display: Display
    ) -> None:
        self._launch, self._processes, self._display = launch, processes, display
        self._job, self._policy = launch.job, launch.job.spec.run_policy
        self._signals, self._clock = signals, Clock()

    def to_end(self) -> JobEnd:
        job, failures, started = self._job, 0, time.monotonic()
        self._display.say(summary.start(job))
        for number in itertools.count(1):
            attempt = LocalAttempt(self._launch, self._processes, self._clock, self._display)
            attempt.start(number)
            ending = self._follow(attempt)
            attempt.stop(lambda: self._signals.impatient)
            if ending is None:
                text = summary.success(job, attempt.result, time.monotonic() - started, number - 1)
                return JobEnd(0, text, result=attempt.result, job_id=self._launch.job_id)
            if isinstance(ending, JobEnd):
                return ending
            if ending.reason == OOM_KILLED:
                use, restarts = attempt.memory_of(ending.rank), self._launch.restarts
                ending = judge_kill(ending, job.spec, use, restarts, local=True)
            failures += ending.fault is not Fault.DISRUPTION
            delay = restart_delay(ending.fault, failures, self._policy.backoff_limit)
            if delay is None:
                return summary.failure(job, ending, number, attempt.log_tail(ending.rank))
            self._remember(number, ending)
            if end := self._cut_short() or self._pause(ending, delay, failures):
                return end
        raise AssertionError("unreachable")

    def _follow(self, attempt: LocalAttempt) -> Cause | JobEnd | None:
        """Until the attempt breaks, is cut short, or (None) succeeds on every rank."""
        while True:
            attempt.listen()
            if cause := find_failure(self._job.spec, attempt.state, self._clock.now()):
                return cause
            if not attempt.state.running:
                return None
            if end := self._cut_short():
                if self._signals.interruptions:
                    self._display.say("Stopping the ranks; Ctrl-C again kills them")
                return end

    def _remember(self, number: int, cause: Cause) -> None:
        now = datetime.now(UTC)
        restart = Restart(
            attempt=number, rank=cause.rank, reason=cause.reason, end_time=now, memory=cause.memory
        )
        restarts = trim_history([*self._launch.restarts, restart])
        self._launch = replace(self._launch, restarts=tuple(restarts))

    def _pause(self, cause: Cause, delay: float, failures: int) -> JobEnd | None:
        when = (
            f" in {delay:g} s (retry {failures} of {self._policy.backoff_limit})" if delay else ""
        )
        self._display.say(f"Restarting{when}: {cause.message}")
        due = self._clock.now() + delay
        while (now := self._clock.now()) < due and not self._cut_short():
            self._display.progress(None, now)
            time.sleep(TICK_SECONDS)
        return self._cut_short()

    def _cut_short(self) -> JobEnd | None:
        name, deadline = self._job.metadata.name, self._policy.active_deadline_seconds
        ours = self._job.spec.command is None
        resume = "; the same command resumes from its checkpoint" if ours else ""
        if self._signals.interruptions:
            first = self._signals.interruptions[0]
            return JobEnd(128 + first, f"{name} was interrupted by {first.name}{resume}")
        if deadline and self._clock.now() >= deadline:
            problem = f"it ran for longer than activeDeadlineSeconds, {deadline} s"
            return summary.halt(self._job, "DeadlineExceeded", problem)
        return None
