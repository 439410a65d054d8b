"""Checkpoints, for every task alike: a `State` that rank 0 saves and all ranks load."""

import io
import json
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from disttrain.errors import UnavailableError
from disttrain_worker.publish import Output
from disttrain_worker.runtime.communicator import Communicator

log = logging.getLogger(__name__)

# JSON values, NumPy arrays, and bytes that a library has written, such as a Booster's.
State: TypeAlias = dict[str, Any]

INTERVAL_SECONDS = 5.0
MOST_SHARE = 0.02  # the share of the run's time that may go into saving
_LENGTH = ".length"  # the file that says how long the job that saved a checkpoint was to train


class Checkpoints:
    def __init__(self, gang: Communicator, output: Output | None, length: int) -> None:
        """`length` is the job's rounds or epochs. It loads no checkpoint of a longer job."""
        self.resumed = False
        self._gang, self._output, self._length = gang, output, length
        self._due_at = 0.0

    def load(
        self, fingerprint: str, is_current: Callable[[State], bool] | None = None
    ) -> State | None:
        """The newest one with this fingerprint, unless rank 0's `is_current` rejects it.

        All ranks call this together.
        """
        files = self._files(fingerprint)
        if files and is_current and not is_current(decode(files)):
            files = {}
        files = self._gang.broadcast_files(files)
        self._due_at = time.monotonic() + INTERVAL_SECONDS
        self.resumed |= bool(files)
        return decode(files) or None

    def exist(self, fingerprint: str) -> bool:
        """Whether there is one to load. All ranks call this together."""
        return bool(self._gang.broadcast(bool(self._files(fingerprint))))

    def _files(self, fingerprint: str) -> dict[str, bytes]:
        files = (self._output and self._output.load_checkpoint(fingerprint)) or {}
        return files if int(files.pop(_LENGTH, 0)) <= self._length else {}

    def is_due(self) -> bool:
        """On rank 0, whether enough time has passed for a checkpoint to be worth its cost."""
        return self._output is not None and time.monotonic() >= self._due_at

    def save(self, fingerprint: str, state: Callable[[], State]) -> None:
        """Other ranks than 0 save nothing. Storage that is down costs a checkpoint, not the run."""
        if self._output is None:
            return
        started = time.monotonic()
        try:
            files = encode(state()) | {_LENGTH: str(self._length).encode()}
            self._output.save_checkpoint(fingerprint, files)
        except UnavailableError as error:
            log.warning("No checkpoint this time: %s", error)
        now = time.monotonic()
        self._due_at = now + max(INTERVAL_SECONDS, (now - started) / MOST_SHARE)

    def discard(self) -> None:
        """For a training that must not be resumed, since it would come to the same bad end."""
        if self._output:
            self._output.clear()


def encode(state: State) -> dict[str, bytes]:
    """A file for each value, whose ending tells its kind. Reading them can run no code."""
    files = {}
    for name, value in state.items():
        if isinstance(value, bytes):
            files[name] = value
        elif isinstance(value, np.ndarray):
            np.save(stream := io.BytesIO(), value, allow_pickle=False)
            files[f"{name}.npy"] = stream.getvalue()
        else:
            files[f"{name}.json"] = json.dumps(value).encode()
    return files


def decode(files: Mapping[str, bytes]) -> State:
    state = {}
    for file, content in files.items():
        match file.rpartition("."):
            case name, ".", "json":
                state[name] = json.loads(content)
            case name, ".", "npy":
                state[name] = np.load(io.BytesIO(content))
            case _:
                state[file] = content
    return state
