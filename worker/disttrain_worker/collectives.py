"""What code that works on all ranks at once needs from them, whatever carries the bytes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import JobError

Number = TypeVar("Number", bound=np.generic)
OtherNumber = TypeVar("OtherNumber", bound=np.generic)


class Reducer(Protocol):
    """Element-wise reductions. Every rank calls with the same shape and gets the same answer."""

    def sum(self, values: NDArray[Number]) -> NDArray[Number]: ...

    def max(self, values: NDArray[Number]) -> NDArray[Number]: ...

    def sum_and_max(
        self, summed: NDArray[Number], maximised: NDArray[OtherNumber]
    ) -> tuple[NDArray[Number], NDArray[OtherNumber]]:
        """Both, in the time of one."""


class Peers(Protocol):
    """Exchanges of JSON values. Every rank makes the same calls in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    def allgather(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""

    def merge(self, value: Any, combine: Callable[[Iterator[Any]], Any]) -> Any:
        """What `combine` makes of the ranks' values. It runs on rank 0, and must take them all.

        For large values: only the result goes back to the ranks, whereas the bytes of an
        `allgather` grow with the square of their number.
        """


class Alone:
    """The peers of a process that works by itself."""

    rank = 0
    world_size = 1

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def broadcast(self, value: Any) -> Any:
        return value

    def merge(self, value: Any, combine: Callable[[Iterator[Any]], Any]) -> Any:
        return combine(iter([value]))

    def sum(self, values: NDArray[Number]) -> NDArray[Number]:
        return values

    def max(self, values: NDArray[Number]) -> NDArray[Number]:
        return values

    def sum_and_max(
        self, summed: NDArray[Number], maximised: NDArray[OtherNumber]
    ) -> tuple[NDArray[Number], NDArray[OtherNumber]]:
        return summed, maximised


@contextmanager
def fail_together(peers: Peers) -> Iterator[None]:
    """If the block raises a JobError on any rank, all ranks raise the lowest rank's.

    So no rank is left waiting, and the message does not depend on the number of ranks. The block
    itself must not talk to other ranks.
    """
    failure = None
    try:
        yield
    except JobError as error:
        failure = [error.reason, str(error)]
    if first := next(filter(None, peers.allgather(failure)), None):
        reason, message = first
        kinds = (kind for kind in JobError.__subclasses__() if kind.reason == reason)
        raise next(kinds, JobError)(message)


def gather(peers: Peers, work: Callable[[], Any]) -> list[Any]:
    """Every rank's result of `work`, which runs under `fail_together`."""
    with fail_together(peers):
        value = work()
    return peers.allgather(value)
