"""A local run from start to end: attempts, the pauses between them, and how it ends."""

import itertools
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from disttrain.job import Job, JobSpec
from disttrain.local import summary
from disttrain.local.attempt import Attempt
from disttrain.local.controls import TICK_SECONDS, Clock, Controls
from disttrain.local.custody import Custody
from disttrain.local.display import Display, write
from disttrain.local.launch import Launch, check_worker_installed, usable_cores
from disttrain.local.verdict import judge
from disttrain.restarts import Cause, Fault, restart_delay


class _End(NamedTuple):
    exit_code: int
    message: str


def run_job(job: Job, claims: Path) -> int:
    """Run the job, say how it ended, and return the exit code."""
    if job.spec.command is None:
        check_worker_installed(job.spec)
    launch = Launch(job, claims, usable_cores())
    with closing(Custody(launch.job_id)) as custody, closing(_display(job.spec)) as display:
        end = _Run(launch, custody, display).to_end()
    write(end.message, sys.stderr if end.exit_code else sys.stdout)
    return end.exit_code


def _display(spec: JobSpec) -> Display:
    if not sys.stdout.isatty():
        return Display(spec)
    from disttrain.local.bar import BarDisplay

    return BarDisplay(spec)


class _Run:
    def __init__(self, launch: Launch, custody: Custody, display: Display) -> None:
        self._launch, self._custody, self._display = launch, custody, display
        self._job, self._policy = launch.job, launch.job.spec.run_policy
        self._controls = Controls(custody.send)
        self._clock = Clock()

    def to_end(self) -> _End:
        job, failures, started = self._job, 0, time.monotonic()
        ranks = summary.counted(job.spec.replicas, "rank")
        self._display.say(f"Running {job.metadata.name} on {ranks}")
        for number in itertools.count(1):
            attempt = Attempt(self._launch, self._custody, self._clock, self._display)
            attempt.start(number)
            ending = self._follow(attempt)
            attempt.stop(lambda: self._controls.impatient)
            if ending is None:
                seconds = time.monotonic() - started
                return _End(0, summary.success(job, attempt.result, seconds, number - 1))
            if isinstance(ending, _End):
                return ending
            failures += ending.fault is not Fault.DISRUPTION
            delay = restart_delay(ending.fault, failures, self._policy.backoff_limit)
            if delay is None:
                return _End(1, summary.failure(job, ending, number, attempt.log_tail(ending.rank)))
            if end := self._cut_short() or self._pause(ending, delay, failures):
                return end
        raise AssertionError("unreachable")

    def _follow(self, attempt: Attempt) -> Cause | _End | None:
        """Until the attempt breaks, is cut short, or (None) succeeds on every rank."""
        while True:
            attempt.listen()
            if cause := judge(self._job.spec, attempt.facts, self._clock.now()):
                return cause
            if not attempt.facts.running:
                return None
            if end := self._cut_short():
                if self._controls.interruptions:
                    self._display.say("Stopping the ranks; Ctrl-C again kills them")
                return end

    def _pause(self, cause: Cause, delay: float, failures: int) -> _End | None:
        when = (
            f" in {delay:g} s (retry {failures} of {self._policy.backoff_limit})" if delay else ""
        )
        self._display.say(f"Restarting{when}: {cause.message}")
        due = self._clock.now() + delay
        while (now := self._clock.now()) < due and not self._cut_short():
            self._display.progress(None, now)
            time.sleep(TICK_SECONDS)
        return self._cut_short()

    def _cut_short(self) -> _End | None:
        name, deadline = self._job.metadata.name, self._policy.active_deadline_seconds
        resume = "" if self._job.spec.command else "; the same command resumes from its checkpoint"
        if self._controls.interruptions:
            first = self._controls.interruptions[0]
            return _End(128 + first, f"{name} was interrupted by {first.name}{resume}")
        if deadline and self._clock.now() >= deadline:
            problem = f"it ran for longer than activeDeadlineSeconds, {deadline} s"
            return _End(1, f"error: {name} failed (DeadlineExceeded): {problem}")
        return None
