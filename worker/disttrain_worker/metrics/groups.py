"""A quantile of each of many groups of values, such as a tree's leaves, over all ranks.

The values stay where they are. A group's quantile lies between the least and the greatest of the
ranks' own, and ranks narrow that range by counting. All groups share each exchange.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.collectives import Reducer
from disttrain_worker.metrics.buckets import MAX_PIECES, sortable, unsortable

Integers = NDArray[np.int64]

_VALUE_BITS = 32  # of a key; those above hold the group
_WEIGHT_BITS = 47  # of the total weight, so that float64 holds any part of it with bits to spare
_NO_KEY = np.iinfo(np.int64).min


def group_quantiles(
    values: NDArray[np.float32],
    groups: NDArray[np.integer],
    weights: NDArray[np.floating] | None,
    levels: NDArray[np.floating],
    reducer: Reducer,
) -> NDArray[np.float32]:
    """Each group's quantile at its level, or 0 if it has no weight. All ranks call this together.

    `values` and their `groups` have columns, which share a row's weight. Each column has groups of
    its own, with higher numbers than those of the column before.

    The rule is XGBoost's. With weights, it is the least value with that share of the weight up
    to it. Without, it is interpolated at `level * (n + 1)` among the n values in order.
    """
    own = _SortedGroups.of(values, groups, weights, reducer)
    totals = reducer.sum(np.diff(own.weight_before(np.arange(len(levels) + 1))))
    present = np.flatnonzero(totals)
    total, level = totals[present], levels[present].astype(np.float32)
    if weights is None:
        place = np.clip(level.astype(float) * (total + 1) - 1, 0, total - 1)
        around = np.concatenate([np.floor(place), np.ceil(place)]).astype(np.int64)
        below, above = np.split(own.beyond(around, np.tile(present, 2), totals), 2)
        found = below + place % 1 * (above - below)
    else:
        place = np.ceil(total.astype(np.float32) * level).astype(np.int64) - 1
        found = own.beyond(place.clip(0, total - 1), present, totals)
    answers = np.zeros(len(levels), np.float32)
    answers[present] = found
    return answers


def column_quantiles(
    values: NDArray[np.float32],
    weights: NDArray[np.floating] | None,
    levels: Sequence[float],
    reducer: Reducer,
) -> NDArray[np.float32]:
    """The same, where each column is a group. A single column serves for all levels."""
    shape = len(values), len(levels)
    values, groups = np.broadcast_to(values, shape), np.broadcast_to(np.arange(shape[1]), shape)
    return group_quantiles(values, groups, weights, np.array(levels), reducer)


@dataclass(frozen=True)
class _SortedGroups:
    """One rank's values as keys that sort by group, and then by value."""

    keys: Integers
    running: Integers  # the weight before each key, and last the whole
    reducer: Reducer

    @classmethod
    def of(
        cls,
        values: NDArray[np.float32],
        groups: NDArray[np.integer],
        weights: NDArray[np.floating] | None,
        reducer: Reducer,
    ) -> Self:
        rows = slice(None) if weights is None else weights > 0
        whole = np.ones(len(values), np.int64)
        if weights is not None:
            whole = _whole_numbers(weights[rows], reducer)
        is_even = (whole == whole[:1]).all()  # sorting alone is then several times faster
        keys = np.empty((values.shape[1], len(whole)), np.int64)
        running = np.zeros(keys.size + 1, np.int64)
        # A column at a time, so that only these two arrays grow with the number of columns.
        for column, sorted_weights in enumerate(running[1:].reshape(keys.shape)):
            own = groups[rows, column].astype(np.int64) << _VALUE_BITS
            own |= sortable(values[rows, column])
            if is_even:
                keys[column], sorted_weights[:] = np.sort(own), whole
            else:
                order = own.argsort()
                keys[column], sorted_weights[:] = own[order], whole[order]
        return cls(keys.ravel(), running.cumsum(out=running), reducer)

    def weight_before(self, groups: NDArray[np.integer]) -> Integers:
        return self.running[np.searchsorted(self.keys, groups.astype(np.int64) << _VALUE_BITS)]

    def beyond(self, places: Integers, groups: NDArray[np.intp], totals: Integers) -> NDArray[Any]:
        """For each place, the least value of its group with more weight than that up to it."""
        before = self.weight_before(groups)
        own = self.weight_before(groups + 1) - before
        # The half keeps rounding from moving the sum of the ranks' places past a whole number.
        own_places = ((places + 0.5) * (own / totals[groups])).astype(np.int64)
        at = np.searchsorted(self.running, before + own_places, side="right") - 1
        low, high = self._span(at, at + (own > 0))
        while len(open_ := np.flatnonzero(low < high)):
            start, length = low[open_, None], (high - low + 1)[open_, None]
            edges = start + length * np.arange(MAX_PIECES + 1) // MAX_PIECES
            rows = np.searchsorted(self.keys, edges)
            reached = self.reducer.sum(self.running[rows[:, 1:-1]] - before[open_, None])
            piece, each = (reached <= places[open_, None]).sum(axis=1), np.arange(len(open_))
            low[open_], high[open_] = self._span(rows[each, piece], rows[each, piece + 1])
        return unsortable(low.astype(np.uint64))

    def _span(self, start: NDArray[np.intp], stop: NDArray[np.intp]) -> tuple[Integers, Integers]:
        """The least and the greatest key in each of these slices, over all ranks."""
        held = stop > start
        ends = np.full((2, len(start)), _NO_KEY)
        ends[0, held] = -self.keys[start[held]]  # negated, so that one `max` finds both
        ends[1, held] = self.keys[stop[held] - 1]
        ends = self.reducer.max(ends)
        return -ends[0], ends[1]


def _whole_numbers(weights: NDArray[np.floating], reducer: Reducer) -> Integers:
    """The weights in fixed point, whose sums do not depend on which rank holds which."""
    total = reducer.sum(np.array([weights.sum(dtype=float)]))[0]
    scale = 2.0 ** (_WEIGHT_BITS - math.frexp(total)[1])
    return np.asarray(np.ceil(np.multiply(weights, scale, dtype=float)), np.int64)
