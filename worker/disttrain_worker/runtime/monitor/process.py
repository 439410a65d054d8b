"""The monitor's loop.

Rank 0's monitor logs the heartbeat and detects stalls. The other monitors send it pulses.
"""

import json
import os
import select
import selectors
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress

from disttrain_worker.runtime.monitor import outcome_file, protocol, stacks
from disttrain_worker.runtime.monitor.activity import Activity, is_running, private_bytes
from disttrain_worker.runtime.monitor.protocol import TICK_SECONDS, Notice, Settings

IDLE_TIMEOUTS = 10  # a gang may do nothing for this many stall timeouts
_EXIT_SECONDS = 3.0  # for a rank with nothing to save; one that takes longer holds the GIL
_LOG = 1


def main() -> None:
    # As an orphan, it is out of the way of code that waits for all its children, or kills them.
    if os.fork():
        os._exit(0)
    Monitor(Settings(*json.loads(sys.argv[1])), socket.socket(fileno=0)).run()


class Monitor:
    def __init__(self, settings: Settings, channel: socket.socket) -> None:
        self._settings, self._channel = settings, channel
        self._notices: Notice = {}
        self._trouble: dict[str, object] = {}  # the fields of the Outcome that the rank ends with
        self._rank_gone = False
        self._links: dict[int, socket.socket] = {}
        self._unclaimed: deque[int] = deque()  # sockets that came ahead of their notices
        self._partial: dict[int | None, bytes] = {}  # by peer; None is our own rank
        self._selector = selectors.DefaultSelector()
        self._selector.register(channel, selectors.EVENT_READ)
        self._selector.register(settings.signals_fd, selectors.EVENT_READ)
        self._activity = Activity(settings.pid)
        # Time in which this very process stood still says nothing about the others.
        self._now, self._ticked = 0.0, time.monotonic()
        self._beat_at = self._sampled_at = self._active_at = 0.0
        self._heard_at: dict[int, float] = {}
        self._logged: str | None = None
        self._peak_bytes = 0
        self._places: dict[int, str] = {}
        self._memory: dict[str, object] = {}  # as last noted in the outcome file

    def run(self) -> None:
        while not (self._rank_gone or self._trouble):
            self._listen()
            self._note_memory()
            self._sample_activity()
            self._send_heartbeat()
            if self._settings.rank == 0 and self._notices.get("met"):
                self._detect_stalls()
        # The peers leave when they see this, which frees a rank that waits for them.
        for link in self._links.values():
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        if self._trouble:
            self._end_rank()

    def _listen(self) -> None:
        """Wait for news, a tick at most."""
        ready = [key for key, _ in self._selector.select(TICK_SECONDS)]
        previous, self._ticked = self._ticked, time.monotonic()
        self._now += min(self._ticked - previous, 2 * TICK_SECONDS)
        for key in sorted(ready, key=lambda key: key.data is not None):  # our own rank first
            if key.fileobj is self._channel:
                self._hear_rank()
            elif key.data is not None:
                self._hear_peer(key.data)
            elif signal.SIGTERM in os.read(key.fd, 4096):
                self._record_trouble("Terminated")

    def _hear_rank(self) -> None:
        data = b""
        with suppress(OSError):
            data, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 16, 16)
            self._unclaimed += descriptors
        self._rank_gone = not data
        for line in self._lines(None, data):
            notice: Notice = json.loads(line)
            self._notices |= notice
            self._active_at = self._now
            if "peer" in notice:
                link = self._links[notice["peer"]] = socket.socket(fileno=self._unclaimed.popleft())
                self._selector.register(link, selectors.EVENT_READ, notice["peer"])
                self._heard_at[notice["peer"]] = self._now

    def _hear_peer(self, peer: int) -> None:
        data = b""
        with suppress(OSError):
            data = self._links[peer].recv(4096)
        if not data:
            self._selector.unregister(self._links[peer])
            message = f"the connection to rank {peer} was lost"
            self._record_trouble("PeerLost", message=message, culprit=peer)
        self._heard_at[peer] = self._now
        for line in self._lines(peer, data):
            if line == protocol.ACTIVE:
                self._active_at = self._now
            elif line == protocol.FAREWELL:
                self._notices["finished"] = True
            elif line == protocol.SHOW_STACK:
                self._tell_peers(protocol.PLACE + self._show_stack().encode())
            elif line.startswith(protocol.PLACE):
                self._places[peer] = line.removeprefix(protocol.PLACE).decode(errors="replace")

    def _lines(self, source: int | None, data: bytes) -> list[bytes]:
        *lines, self._partial[source] = (self._partial.get(source, b"") + data).split(b"\n")
        return lines

    def _note_memory(self) -> None:
        if "memory" not in self._notices:
            return
        self._peak_bytes = max(self._peak_bytes, private_bytes(self._settings.pid) >> 20 << 20)
        memory = {**self._notices["memory"], **self._notices.get("position", {})}
        if (memory := memory | {"used": self._peak_bytes or None}) != self._memory:
            self._memory = memory
            outcome_file.write_note(self._settings.outcome_file, memory)

    def _sample_activity(self) -> None:
        if (seconds := self._now - self._sampled_at) >= self._settings.stall_seconds:
            self._sampled_at = self._now
            log_is_full = not select.select([], [_LOG], [], 0)[1]  # its reader holds the rank up
            if self._activity.since_last_look(seconds) or log_is_full:
                self._active_at = self._now

    def _send_heartbeat(self) -> None:
        progress, pause = self._notices.get("progress"), self._settings.heartbeat_seconds
        if self._settings.rank == 0 and progress != self._logged:
            # New progress is logged less often as a job ages, which keeps a long log short.
            pause = min(max(self._now / 100, TICK_SECONDS), pause)
        if self._now - self._beat_at < pause or not is_running(self._settings.pid):
            return
        if self._settings.rank:
            self._tell_peers(protocol.ACTIVE if self._active_at > self._beat_at else protocol.IDLE)
        elif progress:
            _log(progress)
        self._beat_at, self._logged = self._now, progress

    def _detect_stalls(self) -> None:
        timeout = self._settings.stall_seconds
        for peer, heard_at in self._heard_at.items():
            if self._now - heard_at > timeout:
                message = f"rank {peer} gave no sign of life for {timeout} s"
                self._record_trouble("Stalled", message=message, culprit=peer)
        if self._now - self._active_at > IDLE_TIMEOUTS * timeout and self._watching:
            self._stall_gang()

    def _stall_gang(self) -> None:
        seconds = IDLE_TIMEOUTS * self._settings.stall_seconds
        message = (
            f"no rank has progressed, computed or moved data for {seconds} s"
            f" ({IDLE_TIMEOUTS} times runPolicy.stallTimeoutSeconds)"
        )
        self._tell_peers(protocol.SHOW_STACK)
        self._places[0] = self._show_stack()
        deadline = self._now + 2 * stacks.ANSWER_SECONDS
        while len(self._places) <= len(self._links) and self._now < deadline and self._watching:
            self._listen()
        self._record_trouble("Stalled", message=f"{message}: {stacks.describe(self._places)}")

    def _show_stack(self) -> str:
        """Log this rank's stacks, and return the line of code that it stands at."""
        found = stacks.read_stacks(self._settings.pid, self._settings.stacks_fd)
        _log(f"\nThe ranks have stalled. The stack of rank {self._settings.rank}:\n{found}")
        return stacks.place_in(found)

    def _tell_peers(self, message: bytes) -> None:
        for link in self._links.values():
            with suppress(OSError):
                link.send(message + b"\n", socket.MSG_DONTWAIT)

    @property
    def _watching(self) -> bool:
        return not (self._trouble or self._rank_gone or self._notices.get("finished"))

    def _record_trouble(self, ending: str, **details: object) -> None:
        """The first trouble counts, and none once the work is done everywhere."""
        if self._watching:
            self._trouble = {"ending": ending, **details}

    def _end_rank(self) -> None:
        """Ask the rank to end. One that cannot, as while it holds the GIL, is killed."""
        outcome, asked_at = json.dumps(self._trouble).encode(), self._now
        with suppress(OSError):
            self._channel.sendall(outcome + b"\n")
        while not self._rank_gone:
            saving = self._notices.get("protected") and self._trouble["ending"] != "Stalled"
            patience = _EXIT_SECONDS + (protocol.SAVING_SECONDS if saving else 0)
            if self._now - asked_at > patience and not self._notices.get("finished"):
                outcome_file.write_outcome(self._settings.outcome_file, outcome, replace=False)
                with suppress(OSError):
                    os.kill(self._settings.pid, signal.SIGKILL)
                return
            self._listen()
            self._send_heartbeat()


def _log(text: str) -> None:
    with suppress(OSError):
        os.write(_LOG, f"{text}\n".encode())
