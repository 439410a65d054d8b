"""A rank's side of its monitor: it passes on the rank's progress, and ends the rank on trouble.

Trouble is SIGTERM, a peer that dies or freezes, or a gang that has long done nothing. A thread
waits for it, so the rank answers even while its main thread computes or blocks in C.
"""

import faulthandler
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

from disttrain.environment import GPUS_VARIABLE, OUTCOME_VARIABLE
from disttrain.reports import Ending, Outcome, Progress, heartbeat_seconds
from disttrain_worker.runtime.monitor import outcome_file, protocol

# The first reports of a tick are sent at once, since the caller may hold the GIL next. Of any
# further ones, the thread sends only the last.
_REPORTS_PER_TICK = 10
_STUCK_SECONDS = 2.0
_STUCK_CPU_SECONDS = 0.02
_SPINNING_SECONDS = 10.0  # waiting for NCCL uses a whole core, so only its length tells
_MONITOR = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r});"
    " from disttrain_worker.runtime.monitor.process import main; main()"
)


class Interrupted(BaseException):
    """Cuts a rank's work short through no fault of its own. It passes `except Exception`."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


class PeerLost(Interrupted):
    def __init__(self, rank: int) -> None:
        message = f"the connection to rank {rank} was lost"
        super().__init__(Outcome(ending=Ending.PEER_LOST, message=message, culprit=rank))


class Watchdog:
    def __init__(self, rank: int, stall_seconds: int, end: Callable[[Outcome], NoReturn]) -> None:
        self.trouble: Outcome | None = None
        self.tracking_url: str | None = None  # goes out with every report
        self._rank = rank
        self._stall_seconds = stall_seconds
        self._end = end
        self._links: Mapping[int, socket.socket] = {}
        self._rescue: Callable[[], None] = lambda: None
        self._progress = self._latest = Progress(stage="starting")  # shown, and last reported
        self._only_stage: str | None = None
        self._sent: tuple[Progress, Progress] | None = None
        self._reports_left = _REPORTS_PER_TICK
        self._sending = threading.RLock()
        self._alarmed = threading.Event()
        self._unprotected = threading.Event()
        self._unprotected.set()
        self._finished = self._has_saved = False

    def start(self) -> None:
        # Python runs signal handlers only between the main thread's bytecodes. These two pipes
        # are written at once, whoever holds the GIL.
        signals, wakeup = os.pipe()
        stacks, dump = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGTERM, lambda *_: None)
        faulthandler.register(protocol.STACK_SIGNAL, dump)
        # Only our thread takes it. In the main thread it would cut a sleep or a poll short.
        signal.pthread_sigmask(signal.SIG_BLOCK, [protocol.STACK_SIGNAL])
        launcher = self._start_monitor(signals, stacks)
        os.register_at_fork(after_in_child=self._leave_to_parent)
        self._send_progress()
        threading.Thread(target=self._run, args=[launcher], name="watchdog", daemon=True).start()

    def watch(self, links: Mapping[int, socket.socket]) -> None:
        """All ranks have met, and `links` lead to the peers' monitors."""
        self._links = links
        for peer, link in links.items():
            self._send({"peer": peer}, link)
        self._send({"met": True})

    def report(self, progress: Progress) -> None:
        self._latest = progress
        if self._only_stage in (None, progress.stage):
            self._progress = progress
        if self._reports_left > 0:
            self._reports_left -= 1
            self._send_progress()

    def note_memory(self, fields: dict[str, object]) -> None:
        self._send({"memory": fields})

    def note_checkpoint(self) -> None:
        """A function that reports no steps may still get further with each attempt."""
        if not self._has_saved:
            self._has_saved, self._sent = True, None
            self._send_progress()

    @contextmanager
    def showing_only(self, stage: str) -> Iterator[None]:
        """Inside this block, reports of other stages count only as signs of life."""
        self._only_stage = stage
        try:
            yield
        finally:
            self._only_stage = None

    @contextmanager
    def protecting(self, rescue: Callable[[], None] = lambda: None) -> Iterator[None]:
        """On trouble inside this block, the main thread gets time to save. Call `check` often.

        If that thread is stuck in a call of XGBoost's, another thread runs `rescue` instead.
        """
        self._rescue = rescue
        self._unprotected.clear()
        self._send({"protected": True})
        try:
            yield
        finally:
            self._unprotected.set()
            if not self.trouble:  # or the monitor would not wait for us to exit
                self._send({"protected": False})

    def check(self) -> None:
        if self.trouble:
            raise Interrupted(self.trouble)

    def await_trouble(self, seconds: float = protocol.SAVING_SECONDS) -> Outcome | None:
        self._alarmed.wait(seconds if self._links else 0)
        return self.trouble

    def finish(self) -> None:
        """The work is done everywhere; from here on a closed connection is no loss."""
        self._finished = True
        self._send({"finished": True})
        # Not through the monitor, which may end with its container before it has passed this on.
        for link in self._links.values():
            with suppress(OSError):
                link.send(protocol.FAREWELL + b"\n", socket.MSG_DONTWAIT)

    def _start_monitor(self, signals: int, stacks: int) -> subprocess.Popen[bytes]:
        settings = protocol.Settings(
            rank=self._rank,
            pid=os.getpid(),
            stall_seconds=self._stall_seconds,
            heartbeat_seconds=heartbeat_seconds(self._stall_seconds),
            outcome_file=os.environ[OUTCOME_VARIABLE],
            signals_fd=signals,
            stacks_fd=stacks,
        )
        outcome_file.create(settings.outcome_file)
        command = [sys.executable, "-I", "-S", "-c", _MONITOR, json.dumps(settings)]
        self._channel, theirs = socket.socketpair()
        # It inherits the mask, and so outlasts a signal to the rank's whole process group.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
        with theirs:
            launcher = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=[signals, stacks])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(signals)
        os.close(stacks)
        return launcher

    def _leave_to_parent(self) -> None:
        """A forked child, such as a pool's, must die of SIGTERM without ending the rank."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._sending = threading.RLock()
        self._channel.close()  # the monitor takes its closing for the rank's end

    def _send_progress(self) -> None:
        with self._sending:
            if (both := (self._progress, self._latest)) != self._sent:
                self._sent = both
                shown = both[0].model_copy(update={"tracking_url": self.tracking_url})
                position = {"stage": shown.stage, "step": shown.step, "saved": self._has_saved}
                self._send({"progress": shown.to_line(), "position": position})

    def _send(self, notice: protocol.Notice, link: socket.socket | None = None) -> None:
        line = f"{json.dumps(notice)}\n".encode()
        with self._sending, suppress(OSError):
            if link:
                socket.send_fds(self._channel, [line], [link.fileno()])
            else:
                self._channel.sendall(line)

    def _run(self, launcher: subprocess.Popen[bytes]) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [protocol.STACK_SIGNAL])
        launcher.wait()
        trouble = self._await_first_trouble()
        if self._finished:
            return
        self.trouble = trouble
        self._alarmed.set()
        if trouble.ending is not Ending.STALLED:  # the main thread would never get to save
            self._await_saving()
        self._end(trouble)

    def _await_first_trouble(self) -> Outcome:
        while not select.select([self._channel], [], [], protocol.TICK_SECONDS)[0]:
            self._reports_left = _REPORTS_PER_TICK
            self._send_progress()
        with suppress(OSError), self._channel.makefile() as lines:
            if trouble := Outcome.parse(lines.readline()):
                return trouble
        return Outcome(ending=Ending.CRASHED, message="its monitor process has ended")

    def _await_saving(self) -> None:
        """Wait for the main thread to leave `protecting`. If it is stuck, run the rescue for it."""
        deadline = time.monotonic() + protocol.SAVING_SECONDS
        call, cpu, since = _blocking_call(), time.process_time(), time.monotonic()
        while not self._unprotected.wait(min(_STUCK_SECONDS, deadline - time.monotonic())):
            if time.monotonic() >= deadline:
                return
            earlier_call, earlier_cpu = call, cpu
            call, cpu = _blocking_call(), time.process_time()
            since = since if call == earlier_call else time.monotonic()
            spins = os.environ.get(GPUS_VARIABLE) and time.monotonic() - since >= _SPINNING_SECONDS
            if call and call == earlier_call and (spins or cpu - earlier_cpu < _STUCK_CPU_SECONDS):
                (rescuer := threading.Thread(target=self._rescue, daemon=True)).start()
                rescuer.join(deadline - time.monotonic())
                return


def _blocking_call() -> tuple[FrameType, int] | None:
    """The main thread's frame and instruction, if it is in XGBoost or waits for a peer."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    module = str(frame.f_globals.get("__name__"))
    inside = module.startswith(("xgboost.", "disttrain_worker.runtime."))
    return (frame, frame.f_lasti) if inside else None
