"""A run's processes, the signals that reach them through the runner, and the runner's clock."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from disttrain.environment import JOB_ID_VARIABLE
from disttrain.local import reaper

TICK_SECONDS = 0.05
_LONGEST_TICK_SECONDS = 0.5


class RankProcesses:
    """Holds a run's processes and scratch folder, so that neither outlasts it."""

    def __init__(self, job_id: str, temporary: Sequence[str] = ()) -> None:
        """The `temporary` files and folders are deleted along with the scratch folder."""
        self.scratch = Path(tempfile.mkdtemp(prefix="disttrain-"))
        self._marker = f"{JOB_ID_VARIABLE}={job_id}"
        self._processes: list[subprocess.Popen[bytes]] = []
        arguments = (self._marker, os.getpid(), self.scratch, *temporary)
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, *map(str, arguments)],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def start(self, command: Sequence[str], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # In a session of its own, a rank is signalled as a whole, and never by the terminal.
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._processes.append(process)
        self._tell_reaper()
        return process

    def send(self, number: signal.Signals) -> None:
        reaper.signal_all(self._groups, self._marker, number)

    def kill(self) -> None:
        reaper.kill_all(self._groups, self._marker)
        while self._processes:
            self._processes.pop().wait()
        self._tell_reaper()

    def close(self) -> None:
        if self._processes:
            self.kill()
        self._reaper.communicate(reaper.LAST_LINE)

    @property
    def _groups(self) -> set[int]:
        return {process.pid for process in self._processes}

    def _tell_reaper(self) -> None:
        assert self._reaper.stdin is not None
        with suppress(BrokenPipeError):
            self._reaper.stdin.write(f"{' '.join(map(str, self._groups))}\n".encode())


class Clock:
    """Counts the time in which the runner was awake. Read it at least every tick.

    A closed laptop, Ctrl-Z or a pager that holds our output says nothing about the ranks.
    """

    def __init__(self, source: Callable[[], float] = time.monotonic) -> None:
        self._source = source
        self._read_at = source()
        self._seconds = 0.0

    def now(self) -> float:
        previous, self._read_at = self._read_at, self._source()
        self._seconds += min(self._read_at - previous, _LONGEST_TICK_SECONDS)
        return self._seconds


class Signals:
    """Until closed, takes over the signals that would end or pause the runner without its ranks.

    Signals that are ignored, as under nohup, stay so. A program that calls us keeps its own
    handlers too, but for Ctrl-C's. Outside the main thread no signal arrives, and none is taken.
    """

    def __init__(self, signal_ranks: Callable[[signal.Signals], None]) -> None:
        self.interruptions: list[signal.Signals] = []
        self._signal_ranks = signal_ranks
        self._replaced = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP):
                old = signal.getsignal(number)
                if old == signal.SIG_DFL or (number == signal.SIGINT and callable(old)):
                    handler = self._pause if number == signal.SIGTSTP else self._interrupt
                    self._replaced[number] = signal.signal(number, handler)

    def close(self) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    @property
    def impatient(self) -> bool:
        """Only Ctrl-C counts twice: `timeout` and a closing terminal repeat their signals."""
        return signal.SIGINT in self.interruptions[1:]

    def _interrupt(self, number: int, _: object) -> None:
        self.interruptions.append(signal.Signals(number))

    def _pause(self, *_: object) -> None:
        self._signal_ranks(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self._signal_ranks(signal.SIGCONT)
