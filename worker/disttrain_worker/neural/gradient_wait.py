"""Waits for NCCL's all-reduce in a way that lets rank 0 still save if a peer has gone.

NCCL's calls only queue work on the GPU. An all-reduce with a lost peer never ends, and all that is
queued behind it waits too, such as the copies that a checkpoint makes. Aborting it is no remedy,
since a queued optimiser step would then apply half-summed gradients.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from disttrain_worker.runtime.watchdog import Watchdog


class GradientWait:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._reduced, self._stepped = torch.cuda.Event(), torch.cuda.Event()  # type: ignore[no-untyped-call]
        self._stepped.record()

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Entered once the gradients are summed. On trouble, the weights stay the last step's."""
        self._reduced.record()
        while not self._reduced.query():  # type: ignore[no-untyped-call]
            if self._watchdog.trouble:
                self._stepped.synchronize()
                # The checkpoint's copies go on this stream, which does not wait for the other.
                torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
                self._watchdog.check()
            time.sleep(0)  # the watchdog's thread needs the GIL
        yield
        self._stepped.record()
