"""On a terminal: one line with a progress bar and the leading metric, under the ranks' output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from disttrain.job import JobSpec
from disttrain.reports import Progress
from disttrain.screen.display import Display, discard, metrics, steps
from disttrain.screen.logs import printable

_FRAME_SECONDS = 0.1


class BarDisplay(Display):
    def __init__(self, spec: JobSpec) -> None:
        super().__init__(spec)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[steps]}", markup=False),
            TextColumn("{task.fields[metric]}", style="bold", markup=False),
            TimeRemainingColumn(),
            console=Console(highlight=False),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task: TaskID | None = None
        with _terminal():
            self._bars.start()
            self._bars.console.show_cursor()  # or Ctrl-Z would leave the shell without one

    def say(self, text: str) -> None:
        with _terminal():
            self._bars.console.out(printable(text))

    def progress(self, progress: Progress | None, now: float) -> None:
        if now < self._due:
            return
        shown, self._shown, self._due = self._shown, progress, now + _FRAME_SECONDS
        with _terminal():
            # A new stage or attempt starts its own estimate of the time left.
            if self._task is not None and _stage(shown) != _stage(progress):
                self._bars.remove_task(self._task)
                self._task = None
            if progress:
                self._draw(progress)
            self._bars.refresh()

    def close(self) -> None:
        with _terminal():
            self._bars.stop()

    def _draw(self, progress: Progress) -> None:
        done, text = progress.step or 0, steps(progress)
        metric = printable(metrics(dict(islice(progress.metrics.items(), 1))))
        if self._task is None:
            stage, total = printable(progress.stage), progress.total
            self._task = self._bars.add_task(stage, True, total, done, steps=text, metric=metric)
        self._bars.update(self._task, completed=done, steps=text, metric=metric)


def _stage(progress: Progress | None) -> tuple[str, int | None] | None:
    return (progress.stage, progress.total) if progress else None


@contextmanager
def _terminal() -> Iterator[None]:
    try:
        yield
    except OSError:  # it was closed; SIGHUP decides what becomes of the run
        discard(sys.stdout)
