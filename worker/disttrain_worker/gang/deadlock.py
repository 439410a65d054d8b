"""Ranks that all wait for one another, because a user's function makes a call on only some.

A rank is stuck when it has long been in one call of a collective library without using the CPU.
One that is stuck may be waiting for a slow one; when all are, at different places, none can go on.
"""

import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from types import FrameType

from disttrain.errors import SpecError
from disttrain.reports import Ending, Outcome

PATIENCE_SECONDS = 30
RETURNED = "has returned"
_IDLE_SHARE = 0.01  # of a core
# Not all of torch.distributed: its checkpoints wait for disks, and its RPCs for a user's code.
_COLLECTIVE = (
    "xgboost.",
    "torch.distributed.distributed_c10d.",
    "torch.distributed.utils.",
    "torch.autograd.",
    "disttrain_worker.gang.",
)
_FILE_CALLS = ("save_model", "load_model", "save_binary", "dump_model")  # a volume may be slow
_LIBRARIES = ("xgboost", "torch", "disttrain_worker", "contextlib", "functools")


class Waiting:
    """Watches the main thread from another."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.returned = False
        self._call: tuple[FrameType, int] | None = None
        self._seconds = self._cpu = 0.0

    def place(self, elapsed: float) -> str:
        """Where this rank is stuck, `elapsed` seconds after the last look; empty if it is not."""
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        call = (frame, frame.f_lasti) if _is_collective(frame) else None
        cpu = time.process_time() - time.thread_time()
        self._seconds += elapsed
        busy = cpu - self._cpu > _IDLE_SHARE * max(self._seconds, self.patience)
        if call is None or call != self._call or busy:
            self._call, self._seconds, self._cpu = call, 0.0, cpu
        if self._seconds < self.patience:
            return ""
        return RETURNED if self.returned else _users_call(frame)


def deadlock(places: Mapping[int, str]) -> Outcome | None:
    """`places` has all ranks. Waits at one and the same place can be the network's doing."""
    first = {place: rank for rank, place in sorted(places.items(), reverse=True)}
    if "" in first or len(first) < 2:
        return None
    told = sorted(f"rank {rank} {place}" for place, rank in first.items())
    message = f"the ranks wait for one another: {'; '.join(told[:4])}. Make that call on every rank"
    return Outcome(ending=Ending.FATAL, reason=SpecError.reason, message=message)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_collective(frame: FrameType) -> bool:
    return f"{_module(frame)}.".startswith(_COLLECTIVE) and frame.f_code.co_name not in _FILE_CALLS


def _users_call(frame: FrameType) -> str:
    called = frame.f_code.co_qualname
    while frame.f_back and _module(frame).partition(".")[0] in _LIBRARIES:
        if "<locals>" not in frame.f_code.co_qualname:  # a decorator's wrapper
            called = frame.f_code.co_qualname
        frame = frame.f_back
    called = called.removesuffix(".__init__").rpartition(".")[2]
    return f"is in {called}() at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
