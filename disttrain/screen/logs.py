"""One rank's output, sorted into progress, lines to show, and its last lines for an error."""

import re
from collections import deque

from disttrain.reports import PROGRESS_PREFIX, Progress

TAIL_LINES = 20
_LONGEST_LINE_BYTES = 1 << 16
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Our worker logs its failure and exits. The run's one closing message says the same.
_CLOSING_ERROR = ("error: ", "The rank crashed.")
_CLOSING_ERROR_SECONDS = 5.0


def printable(text: str) -> str:
    """Text that cannot move the cursor or give the terminal orders."""
    return _CONTROLS.sub("", text)


class Log:
    def __init__(self, *, of_worker: bool) -> None:
        self.progress: Progress | None = None
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._of_worker = of_worker
        self._partial = b""
        self._begun = ""  # the start of a line that a progress line from the monitor interrupted
        self._ready: list[str] = []
        self._held: list[str] = []
        self._held_at = 0.0

    def feed(self, data: bytes, now: float) -> None:
        """Empty data marks the end of the output."""
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._partial and (not data or len(self._partial) > _LONGEST_LINE_BYTES):
            lines.append(self._partial)
            self._partial = b""
        for line in lines:
            self._add(line.decode(errors="replace"), now)

    def take(self, now: float, *, failed: bool, ended: bool) -> list[str]:
        """The lines to show now. What looked like a closing error shows if the rank lives on."""
        if ended and self._begun:
            self._add("", now)
        if not failed and (ended or now - self._held_at > _CLOSING_ERROR_SECONDS):
            self._ready, self._held = self._ready + self._held, []
        lines, self._ready = self._ready, []
        return lines

    def _add(self, line: str, now: float) -> None:
        line, self._begun = self._begun + line, ""
        if progress := Progress.from_line(line):
            self.progress, line = progress, line.partition(PROGRESS_PREFIX)[0]
            # `print` writes a line in pieces, so wait for its end. A bar has none until it is full.
            if "\r" not in line and len(line) <= _LONGEST_LINE_BYTES:
                self._begun = line
                return
        # Of a bar that redraws itself, keep the last state.
        line = printable(line.rstrip("\r").rpartition("\r")[2])
        self.tail.append(line)
        if not self._held:
            self._held_at = now
        held = self._held or (self._of_worker and line.startswith(_CLOSING_ERROR))
        (self._held if held else self._ready).append(line)


def lines_of(whole: bytes) -> list[str]:
    """The lines of a whole log, without its progress."""
    log = Log(of_worker=False)
    for data in whole, b"":
        log.feed(data, now=0)
    return log.take(0, failed=False, ended=True)
