"""What a monitor exchanges with its rank, and with the monitors of other ranks."""

import signal
from typing import NamedTuple, TypedDict

TICK_SECONDS = 0.2
SAVING_SECONDS = 25.0  # within Kubernetes' default grace period
STACK_SIGNAL: int = getattr(signal, "SIGRTMAX", signal.SIGUSR2)

# Between monitors, each message is a line. Rank 0 sends these two.
FAREWELL = b"farewell"
SHOW_STACK = b"show stack"
# The other ranks send these: two kinds of pulse, and the start of the answer to SHOW_STACK.
ACTIVE = b"active"
IDLE = b"idle"
PLACE = b"place "


class Settings(NamedTuple):
    """The monitor's one argument, as JSON. Its standard input is a socket to the rank."""

    rank: int
    pid: int
    stall_seconds: int
    heartbeat_seconds: float
    outcome_file: str
    signals_fd: int  # gives the number of each signal that the rank gets
    stacks_fd: int  # gives the rank's stacks after STACK_SIGNAL


class Notice(TypedDict, total=False):
    """A line of JSON from the rank. The monitor's only answer is the Outcome to end with."""

    progress: str  # the line to log
    memory: dict[str, object]  # fields of the MemoryUse to leave in the outcome file
    position: dict[str, str | int | None]  # its other fields, which tell how far the rank has come
    peer: int  # comes with the socket to that rank's monitor
    met: bool  # all ranks have come
    protected: bool  # the rank would save its work before it ends
    finished: bool
