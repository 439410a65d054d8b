"""An all-reduce in which ranks swap their totals in pairs, known as recursive doubling.

Eight ranks need 3 hops, and 512 need 9, where a ring needs 14 and 1,022. No rank carries the bytes
of all others, as rank 0 would in a star.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Sends the first buffer to that rank, and fills the second from it. Either may be empty.
Swap = Callable[[int, memoryview, memoryview], None]
_NOTHING = memoryview(b"")


@dataclass(frozen=True)
class Step:
    partner: int
    sends: bool
    receives: Literal["part", "total"] | None


def steps_of(rank: int, ranks: int) -> list[Step]:
    """Pairs need a power of two, so a few odd ranks hand their values over and sit out."""
    levels = ranks.bit_length() - 1
    idle = range(1, 2 * (ranks - 2**levels), 2)
    if rank in idle:
        return [Step(rank - 1, True, "total")]
    active = [each for each in range(ranks) if each not in idle]
    place = active.index(rank)
    swaps = [Step(active[place ^ 2**level], True, "part") for level in range(levels)]
    if rank + 1 in idle:
        return [Step(rank + 1, False, "part"), *swaps, Step(rank + 1, True, None)]
    return swaps


def all_reduce(
    arrays: Sequence[NDArray[Any]],
    operations: Sequence[np.ufunc],
    rank: int,
    steps: Sequence[Step],
    swap: Swap,
) -> list[NDArray[Any]]:
    """Each array under its own operation, all in one message. Every rank gets the same bits."""
    names = [str(place) for place in range(len(arrays))]
    fields = [(name, array.dtype, array.shape) for name, array in zip(names, arrays, strict=True)]
    own, theirs = np.empty((2, 1), np.dtype([("size", np.int64), *fields]))
    own[0] = (own.nbytes, *arrays)
    for step in steps:
        outgoing = own.view(np.uint8).data if step.sends else _NOTHING
        swap(step.partner, outgoing, theirs.view(np.uint8).data if step.receives else _NOTHING)
        if step.receives and theirs["size"] != own.nbytes:
            raise RuntimeError(f"ranks {rank} and {step.partner} reduce arrays of different sizes")
        if step.receives == "total":
            own = theirs
        elif step.receives:
            # Both keep one order, because the greater of 0 and -0 depends on it.
            lower, higher = (own, theirs) if rank < step.partner else (theirs, own)
            for name, operation in zip(names, operations, strict=True):
                operation(lower[name], higher[name], out=own[name])
    return [own[name][0, ...].copy() for name in names]
