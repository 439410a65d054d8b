"""Collectives that a user's function starts. If ranks start different ones, all fail at once.

Each rank sends the name of its call along, so a mismatch is an error and not a hang.
"""

import json
from typing import Any

from disttrain.errors import SpecError
from disttrain_worker.runtime.communicator import Communicator

RETURN = "return"
_NEXT_CALL = 255  # what rank 0 announces as it starts a collective call


class CallCheck:
    def __init__(self, gang: Communicator) -> None:
        self._gang = gang
        self._calls = 0  # the collective calls that this rank has started
        self._calls_of_rank_0 = 0  # as far as this rank has read the announcements

    def __call__(self, name: str, value: Any = None) -> list[Any]:
        """Every rank's value. `name` is what the user called, or RETURN at the function's end."""
        self.count_call()
        answers = self._gang.allgather({name: value})
        names = [next(iter(answer)) if isinstance(answer, dict) else "" for answer in answers]
        if len(set(names)) > 1:
            wanted = next((each for each in names if each not in (RETURN, "")), "the same calls")
            rank, other = next((rank, each) for rank, each in enumerate(names) if each != wanted)
            instead = {RETURN: "; it returned", "": ""}.get(other, f"; it used {other}")
            raise SpecError(
                f"every rank must use {wanted} together, but rank {rank} did not{instead}"
            )
        return [answer[name] for answer in answers]

    def count_call(self) -> None:
        """Note the start of a call that all ranks make. It waits for no rank."""
        self._calls += 1
        if not self._gang.rank:
            self._gang.announce(_NEXT_CALL)

    def from_rank_0(self, name: str, value: int) -> int:
        """Rank 0 announces its `value`, which is below 255, and the others wait for it.

        They skip what it announced before the last collective call, and fail if it has gone on to
        the next one without announcing anything.
        """
        if not self._gang.rank:
            return self._gang.announce(value)
        while self._calls_of_rank_0 <= self._calls:
            if (heard := self._gang.announce(value)) == _NEXT_CALL:
                self._calls_of_rank_0 += 1
            elif self._calls_of_rank_0 == self._calls:  # else rank 0 gave it before an earlier call
                return heard
        raise SpecError(
            f"rank {self._gang.rank} read {name}, but rank 0, which gives the answer, went on"
            " without reading it; read it on every rank, or on rank 0 alone"
        )

    def gather(self, name: str, value: Any) -> list[str]:
        """On rank 0, every rank's value as JSON."""
        self(name)
        return [message.decode() for message in self._gang.gather_bytes(json.dumps(value).encode())]
