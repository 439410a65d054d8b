"""What a run shows while it goes, as plain lines that suit a log file."""

import os
import sys
from typing import TextIO

from disttrain.job import JobSpec
from disttrain.reports import Progress
from disttrain.screen.logs import printable

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 60.0


class Display:
    def __init__(self, spec: JobSpec) -> None:
        self._runs_users_code = spec.command is not None or spec.function is not None
        self._shown: Progress | None = None
        self._due = 0.0

    def say(self, text: str) -> None:
        write(text, sys.stdout)

    def output(self, rank: int, lines: list[str]) -> None:
        """Our own ranks would all say the same, so rank 0 speaks for them."""
        if self._runs_users_code:
            self.say("\n".join(f"[rank {rank}] {line}" for line in lines))
        elif rank == 0:
            self.say("\n".join(lines))

    def progress(self, progress: Progress | None, now: float) -> None:
        """Called every tick. Lines grow rarer as the run goes on."""
        if progress is None or progress == self._shown or now < self._due:
            return
        if progress.step is None and now < _SHORTEST_PAUSE_SECONDS:
            return  # the first stages of a small job pass too quickly to be news
        self._shown = progress
        self._due = now + min(max(_SHORTEST_PAUSE_SECONDS, now / 10), _LONGEST_PAUSE_SECONDS)
        words = [progress.stage, steps(progress), metrics(progress.metrics)]
        self.say(" ".join(filter(None, words)))

    def close(self) -> None:
        """Plain lines leave nothing to clear away."""


def write(text: str, stream: TextIO) -> None:
    """A closed pipe or terminal must not cost the job, or its clean-up."""
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:
        discard(stream)


def discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def steps(progress: Progress) -> str:
    if progress.step is None:
        return ""
    return f"{progress.step:,}" + (f"/{progress.total:,}" if progress.total else "")


def metrics(values: dict[str, float]) -> str:
    return " ".join(f"{name}={value:.6g}" for name, value in values.items())
