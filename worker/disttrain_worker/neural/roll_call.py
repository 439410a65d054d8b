"""Exchanges that a user's code starts. One that some ranks skip is explained, not left to hang."""

import json
import logging
import threading
import time
from typing import Any

from disttrain.errors import SpecError
from disttrain_worker.gang.star import Gang

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60.0


class RollCall:
    def __init__(self, gang: Gang) -> None:
        self._gang = gang
        self._waiting: tuple[str, float] | None = None
        threading.Thread(target=self._watch, name="roll-call", daemon=True).start()

    def __call__(self, name: str, value: Any) -> list[Any]:
        """Every rank's value. `name` is what the user called."""
        self._waiting = (name, time.monotonic())
        answers = self._gang.allgather({name: value})
        self._waiting = None
        for rank, answer in enumerate(answers):
            if not isinstance(answer, dict) or name not in answer:
                raise SpecError(f"every rank must use {name} together, but rank {rank} did not")
        return [answer[name] for answer in answers]

    def gather(self, name: str, value: Any) -> list[str]:
        """On rank 0, every rank's value as JSON."""
        self(name, None)
        return [message.decode() for message in self._gang.gather_bytes(json.dumps(value).encode())]

    def _watch(self) -> None:
        """Only a warning: the others may be slow, and a slow rank is never ended."""
        while True:
            time.sleep(PATIENCE_SECONDS / 2)
            waiting = self._waiting
            if waiting and time.monotonic() - waiting[1] > PATIENCE_SECONDS:
                log.warning("Still waiting for the other ranks in %s; all must use it", waiting[0])
