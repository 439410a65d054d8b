"""Order statistics over all ranks' values, without moving the values.

Ranks count their sorted keys into shared ranges, add up the counts, and split the ranges that
matter. The answer sees every value and does not depend on which rank holds which.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disttrain_worker.collectives import Reducer

Keys = NDArray[np.uint64]
MAX_PIECES = 64  # that a bucket is split into in one exchange


def sortable(values: NDArray[np.floating]) -> NDArray[Any]:
    """Unsigned integers of the same width that sort as the floats do."""
    size, sign = values.itemsize, 8 * values.itemsize - 1
    bits = (values + 0).view(f"i{size}")  # the addition turns -0 into 0
    bits ^= (bits >> sign) | -(2**sign)
    return np.asarray(bits.view(f"u{size}"))


def unsortable(keys: Keys, size: int = 4) -> NDArray[Any]:
    """The floats in the low `size` bytes of `keys`."""
    bits, sign = keys.astype(f"u{size}").view(f"i{size}"), 8 * size - 1
    return np.asarray((bits ^ ((~bits >> sign) | -(2**sign))).view(f"f{size}"))


def in_order(values: NDArray[np.floating]) -> tuple[Keys, NDArray[np.integer]]:
    """The values' keys, ascending, and the row of each."""
    keys = sortable(values)
    if keys.dtype == np.uint64:
        order = keys.argsort()
        return keys[order], order
    # Sorting with the row's number in the low bits is several times faster than an argsort.
    keys = keys.astype(np.uint64) << np.uint64(32)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    order = keys.astype(np.uint32)
    keys >>= np.uint64(32)
    return keys, order


def quantiles(
    values: NDArray[np.floating], weights: NDArray[Any] | None, shares: ArrayLike, reducer: Reducer
) -> NDArray[Any]:
    """For each share, the least of all ranks' values with that much of the weight up to it."""
    if weights is None:
        tally = Tally(np.sort(sortable(values)).astype(np.uint64), reducer)
    else:
        keys, order = in_order(values)
        tally = Tally(keys, reducer, np.append(0, weights[order].cumsum(dtype=float))[:, None])
    buckets, places = tally.cut_at(shares)
    return unsortable(buckets.low[places], values.itemsize)


@dataclass(frozen=True)
class Buckets:
    """Ranges of keys, ascending and not empty. `low` and `high` are keys that occur."""

    low: Keys
    high: Keys
    mass: NDArray[np.float64]  # a row for each bucket, a column for each kind of weight

    @property
    def mixed(self) -> NDArray[np.bool_]:
        return self.low < self.high

    def take(self, places: NDArray[np.intp]) -> "Buckets":
        """By places, which is several times as fast as by a mask."""
        return Buckets(self.low[places], self.high[places], self.mass.take(places, axis=0))

    def joined(self, others: "Buckets") -> "Buckets":
        low, high = np.append(self.low, others.low), np.append(self.high, others.high)
        both = Buckets(low, high, np.concatenate([self.mass, others.mass]))
        return both.take(np.argsort(low, kind="stable"))


@dataclass(frozen=True)
class Tally:
    """One rank's sorted keys. Each weighs 1, unless `running` holds their weights' prefix sums."""

    keys: Keys
    reducer: Reducer
    running: NDArray[np.float64] | None = None

    def cut_at(self, shares: ArrayLike) -> tuple[Buckets, NDArray[np.intp]]:
        """Buckets, and those of one key each in which a kind of weight reaches each share."""

        def places(buckets: Buckets) -> NDArray[np.intp]:
            totals = buckets.mass.cumsum(axis=0).T
            return np.concatenate([np.searchsorted(t, np.multiply(shares, t[-1])) for t in totals])

        def pieces_for(buckets: Buckets) -> NDArray[np.int64]:
            pieces = np.ones(len(buckets.low), np.int64)
            pieces[places(buckets)] = MAX_PIECES
            return pieces

        buckets = self.split(pieces_for)
        return buckets, places(buckets)

    def split(self, pieces_for: Callable[[Buckets], NDArray[np.int64]]) -> Buckets:
        """Refine the range of all keys."""
        return self.refine(np.array([0], np.uint64), np.array([2**64 - 1], np.uint64), pieces_for)

    def refine(
        self, low: Keys, high: Keys, pieces_for: Callable[[Buckets], NDArray[np.int64]]
    ) -> Buckets:
        """Split the ranges until `pieces_for` asks for just one piece of every mixed bucket."""
        buckets = self._measure(low, high)
        while len(buckets.low):
            pieces = np.where(buckets.mixed, pieces_for(buckets), 1)
            if not len(split := np.flatnonzero(pieces > 1)):
                break
            parts = self._measure(*_divide(buckets.low[split], buckets.high[split], pieces[split]))
            buckets = buckets.take(np.flatnonzero(pieces <= 1)).joined(parts)
        return buckets

    def _measure(self, low: Keys, high: Keys) -> Buckets:
        start = np.searchsorted(self.keys, low)
        # Most ranges end where the next one begins, which spares a search.
        stop, is_last = np.empty_like(start), np.ones(len(low), bool)
        stop[:-1], is_last[:-1] = start[1:], low[1:] != high[:-1] + np.uint64(1)
        stop[is_last] = np.searchsorted(self.keys, high[is_last], side="right")
        if self.running is None:
            mass = (stop - start).astype(np.float64)[:, None]
        else:
            mass = np.column_stack([kind[stop] - kind[start] for kind in self.running.T])
        held = np.flatnonzero(stop > start)
        extremes = np.zeros((2, len(low)), np.uint64)
        extremes[0][held] = ~self.keys[start[held]]  # inverted, so that one `max` finds both
        extremes[1][held] = self.keys[stop[held] - 1]
        mass, (inverted, greatest) = self.reducer.sum_and_max(mass, extremes)
        return Buckets(~inverted, greatest, mass).take(np.flatnonzero(inverted > 0))


def _divide(low: Keys, high: Keys, pieces: NDArray[np.int64]) -> tuple[Keys, Keys]:
    span = high - low + np.uint64(1)
    counts = np.minimum(pieces.astype(np.uint64), span)
    width, rest = np.divmod(span, counts)  # `span` times a place could overflow
    pieces = counts.astype(np.int64)
    ends = np.cumsum(pieces)
    place = (np.arange(ends[-1]) - (ends - pieces).repeat(pieces)).astype(np.uint64)
    lows = low.repeat(pieces) + width.repeat(pieces) * place
    lows += rest.repeat(pieces) * place // counts.repeat(pieces)
    highs = np.roll(lows, -1) - np.uint64(1)
    highs[ends - 1] = high
    return lows, highs
