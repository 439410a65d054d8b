"""The file that tells a rank's supervisor how the rank ended. The rank and its monitor share it.

A rank that runs out of memory is killed without warning, often with its monitor. So while the rank
works, the file holds a note of its memory, which its outcome then replaces.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

_NOTE_START = b'{"memory"'
_NOTE_BYTES = 400  # notes of one length cover each other, so a kill never finds the file empty


def create(path: str) -> None:
    with suppress(OSError), _locked(path, os.O_CREAT):
        pass


def write_note(path: str, memory: Mapping[str, object]) -> None:
    """It creates no file, since the monitor may outlast a rank whose folder is being deleted."""
    with suppress(OSError), _locked(path) as descriptor:
        if not _has_outcome(descriptor):
            os.pwrite(descriptor, json.dumps({"memory": memory}).encode().ljust(_NOTE_BYTES), 0)


def write_outcome(path: str, outcome: bytes, *, replace: bool) -> None:
    """Without `replace`, an outcome that is there already stands."""
    with suppress(OSError), _locked(path, os.O_CREAT) as descriptor:
        if replace or not _has_outcome(descriptor):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, outcome)


def _has_outcome(descriptor: int) -> bool:
    return os.pread(descriptor, len(_NOTE_START), 0) not in (b"", _NOTE_START)


@contextmanager
def _locked(path: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | flags, 0o666)
    try:
        with suppress(OSError):  # not every file system has locks, and the outcome matters more
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
