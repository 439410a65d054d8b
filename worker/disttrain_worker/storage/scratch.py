"""The rank's scratch disk, which is `TMPDIR`: what the user is told when it fails or is full."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from disttrain.errors import JobError


class ScratchError(JobError):
    reason = "ScratchFull"


@contextmanager
def scratch_errors(what: str = "the result") -> Iterator[None]:
    """Blames the scratch disk for an OSError inside the block, which writes `what` there."""
    try:
        yield
    except OSError as error:
        raise ScratchError(
            f"cannot keep {what} in the scratch folder {tempfile.gettempdir()}:"
            f" {error.strerror or error}. Free some space, point TMPDIR at a larger disk, or use"
            " more replicas"
        ) from error
