"""A thread that keeps a rank answerable while its main thread computes or blocks in C.

It sends this rank's signs of life, and ends the rank on SIGTERM or when a peer dies or freezes.
Signs of life come from here, not from the work, so a slow rank never looks frozen.
"""

import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NoReturn

from disttrain.reports import Ending, Outcome, Progress, heartbeat_seconds
from disttrain.stalls import stalled
from disttrain_worker.gang.deadlock import PATIENCE_SECONDS, Waiting, deadlock
from disttrain_worker.gang.trouble import Interrupted, peer_lost

TICK_SECONDS = 0.2
SAVING_SECONDS = 25.0  # within Kubernetes' default grace period
_STUCK_SECONDS = 2.0
_FAREWELL = b"!"  # all that rank 0 ever sends. A pulse is a line: where the rank is stuck, if it is


class Watchdog:
    def __init__(self, rank: int, stall_seconds: int, end: Callable[[Outcome], NoReturn]) -> None:
        self.trouble: Outcome | None = None
        self._rank = rank
        self._stall_seconds = stall_seconds
        self._end = end
        self._links: Mapping[int, socket.socket] = {}
        self._silence: dict[int, float] = {}
        self._waiting: Waiting | None = None
        self._place = ""
        self._rescue: Callable[[], None] | None = None
        self._pulses: dict[int, bytes] = {}  # the last whole one, and the start of the next
        self._progress = Progress(stage="starting")
        self._selector = selectors.DefaultSelector()
        self._alarmed = threading.Event()
        self._unprotected = threading.Event()
        self._unprotected.set()
        self._finished = False

    def start(self) -> None:
        # Python runs signal handlers only between the main thread's bytecodes; this pipe is
        # written at once.
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.register_at_fork(after_in_child=_forget_signals)
        self._selector.register(signals, selectors.EVENT_READ)
        threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def watch(self, links: Mapping[int, socket.socket]) -> None:
        self._links = links
        if self._rank == 0:
            self._silence = dict.fromkeys(links, 0.0)
        for rank, link in links.items():
            self._selector.register(link, selectors.EVENT_READ, rank)

    def watch_for_deadlock(self) -> Waiting:
        """From here on, a user's code decides which calls the ranks make."""
        self._waiting = Waiting(min(PATIENCE_SECONDS, self._stall_seconds))
        return self._waiting

    def report(self, progress: Progress) -> None:
        self._progress = progress

    @contextmanager
    def protecting(self, rescue: Callable[[], None] | None = None) -> Iterator[None]:
        """Inside, trouble waits for the main thread to save its work. Call `check` often.

        If that thread is stuck in a collective call, another saves in its place with `rescue`.
        """
        self._rescue = rescue
        self._unprotected.clear()
        try:
            yield
        finally:
            self._unprotected.set()

    def check(self) -> None:
        if self.trouble:
            raise Interrupted(self.trouble)

    def await_trouble(self, seconds: float) -> Outcome | None:
        self._alarmed.wait(seconds if self._links else 0)
        return self.trouble

    def finish(self) -> None:
        """The work is done everywhere; from here on a closed connection is no loss."""
        self._finished = True
        self._tell(_FAREWELL)

    def _run(self) -> None:
        trouble = self._await_first_trouble()
        if self._finished:
            return
        self.trouble = trouble
        self._alarmed.set()
        # The peers leave when they see this, which frees a main thread that waits for them.
        for link in self._links.values():
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        if trouble.ending not in (Ending.STALLED, Ending.FATAL):  # those never let it go
            self._await_saving()
        self._end(trouble)

    def _await_saving(self) -> None:
        waiting, deadline = Waiting(_STUCK_SECONDS), time.monotonic() + SAVING_SECONDS
        while not self._unprotected.wait(TICK_SECONDS) and time.monotonic() < deadline:
            if self._rescue and waiting.place(TICK_SECONDS):
                (rescuer := threading.Thread(target=self._rescue, daemon=True)).start()
                rescuer.join(deadline - time.monotonic())
                return

    def _await_first_trouble(self) -> Outcome:
        heartbeat = heartbeat_seconds(self._stall_seconds)
        started = ticked = time.monotonic()
        spoke, shown = started, None
        while True:
            now, progress = time.monotonic(), self._progress
            # News is told less often as a job ages, which keeps a night's log short.
            patience = min((now - started) / 100, heartbeat) if progress != shown else heartbeat
            if now - spoke >= patience:
                spoke, shown = now, progress
                self._speak(progress)
            # Time in which this very process stood still says nothing about the others.
            elapsed, ticked = min(now - ticked, 2 * TICK_SECONDS), now
            trouble = self._listen() or self._count_silence(elapsed) or self._find_deadlock(elapsed)
            if trouble:
                return trouble

    def _speak(self, progress: Progress) -> None:
        if self._rank:
            self._tell(f"{self._place}\n".encode(errors="replace"))
        else:
            with suppress(OSError):
                os.write(1, f"{progress.to_line()}\n".encode())

    def _tell(self, message: bytes) -> None:
        for link in self._links.values():
            with suppress(OSError):
                link.send(message, socket.MSG_DONTWAIT)

    def _listen(self) -> Outcome | None:
        for key, _ in self._selector.select(TICK_SECONDS):
            try:
                heard = os.read(key.fd, 4096)
            except OSError:
                heard = b""
            if key.data is None:
                if signal.SIGTERM in heard:
                    return Outcome(ending=Ending.TERMINATED)
            elif not heard:
                return peer_lost(key.data)
            elif self._rank:
                self._finished = _FAREWELL in heard
            else:
                self._silence[key.data] = 0.0
                lines = (self._pulses.get(key.data, b"") + heard).split(b"\n")
                self._pulses[key.data] = b"\n".join(lines[-2:])
        return None

    def _count_silence(self, elapsed: float) -> Outcome | None:
        for rank in self._silence:
            self._silence[rank] += elapsed
            if self._silence[rank] > self._stall_seconds:
                message = stalled(rank, self._stall_seconds).message
                return Outcome(ending=Ending.STALLED, message=message, culprit=rank)
        return None

    def _find_deadlock(self, elapsed: float) -> Outcome | None:
        if not (self._waiting and self._links):
            return None
        self._place = self._waiting.place(elapsed)
        if self._rank or not self._place:
            return None
        # A rank that was stuck may have gone on, or frozen, since its last pulse.
        recent = self._waiting.patience / 2
        places = {
            rank: self._pulses.get(rank, b"").rpartition(b"\n")[0].decode(errors="replace")
            if silence < recent
            else ""
            for rank, silence in self._silence.items()
        }
        return deadlock({0: self._place} | places)


def _forget_signals() -> None:
    """A forked helper, such as a process pool's, must die of SIGTERM without alarming us."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
