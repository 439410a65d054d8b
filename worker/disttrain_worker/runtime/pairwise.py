"""An all-reduce in which ranks swap their totals in pairs, known as recursive doubling.

Eight ranks need 3 hops, and 512 need 9, where a ring needs 14 and 1,022. No rank carries the bytes
of all others, as rank 0 would in a star.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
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
    size = np.array(sum(array.nbytes for array in arrays))
    own = np.concatenate([each.ravel().view(np.uint8) for each in (size, *arrays)])
    theirs = np.empty_like(own)
    (_, *totals), (their_size, *parts) = (_views(each, [size, *arrays]) for each in (own, theirs))
    for step in steps:
        outgoing = own.data if step.sends else _NOTHING
        swap(step.partner, outgoing, theirs.data if step.receives else _NOTHING)
        if step.receives and their_size != size:
            raise RuntimeError(f"ranks {rank} and {step.partner} reduce arrays of different sizes")
        if step.receives == "total":
            return parts
        for operation, total, part in zip(operations, totals, parts, strict=True):
            if step.receives:
                # Both keep one order, because the greater of 0 and -0 depends on it.
                operation(*((total, part) if rank < step.partner else (part, total)), out=total)
    return totals


def _views(message: NDArray[np.uint8], like: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    starts = accumulate((array.nbytes for array in like), initial=0)
    return [np.ndarray(a.shape, a.dtype, message, at) for a, at in zip(like, starts, strict=False)]
