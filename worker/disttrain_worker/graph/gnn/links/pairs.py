"""A set of node pairs, spread over the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.graph.sharding.routes import Ranges, Route
from disttrain_worker.graph.sharding.sorting import Ints, firsts, ranges

_PIECE = 1 << 20  # pairs that a rank asks about at a time


@dataclass(frozen=True)
class Pairs:
    """Each is there once, on the rank that holds its source."""

    sources: Ranges
    width: int  # the number of destinations
    keys: Ints  # source * width + destination, ascending

    @classmethod
    def of(cls, sources: Ranges, width: int, src: Ints, dst: Ints) -> Self:
        """All ranks call this together, each with any pairs."""
        keys = Route.by_range(sources.gang, sources.bounds, src).send(_keys(src, dst, width))
        keys.sort()
        return cls(sources, width, keys[firsts(keys)])

    def ends(self) -> tuple[Ints, Ints]:
        src, dst = np.divmod(self.keys, max(self.width, 1))
        return src.astype(np.int32), dst.astype(np.int32)

    def with_loops(self) -> Self:
        """Also each source with itself."""
        loops = _keys(self.sources.own, self.sources.own, self.width)
        keys = np.concatenate([self.keys, loops])
        keys.sort()  # NumPy's own union hashes, which takes many times the time and the memory
        return replace(self, keys=keys[firsts(keys)])

    def among(self, destinations: Ints) -> Self:
        """The pairs that end at these, each of which is then known by its place among them."""
        (src, dst), order = self.ends(), destinations.argsort()
        kept = np.isin(dst, destinations)
        places = order[np.searchsorted(destinations, dst[kept], sorter=order)]
        keys = np.sort(_keys(src[kept], places, len(destinations)))
        return replace(self, width=len(destinations), keys=keys)

    def holds(self, src: Ints, dst: Ints) -> NDArray[np.bool_]:
        """For pairs whose sources are this rank's."""
        return np.asarray(self._places(_keys(src, dst, self.width)) >= 0)

    def contains(self, src: Ints, dst: Ints) -> NDArray[np.bool_]:
        """The same for any pairs. All ranks call this together."""
        pieces = [route.reply(places >= 0) for _, route, places in self._located(src, dst)]
        return np.concatenate([np.empty(0, bool), *pieces])

    def least(self, src: Ints, dst: Ints, values: Ints) -> Ints:
        """For each pair, the least of the integers that come with it. All ranks call this."""
        least = np.full(len(self.keys), np.iinfo(values.dtype).max)
        for piece, route, places in self._located(src, dst):
            np.minimum.at(least, places[places >= 0], route.send(values[piece])[places >= 0])
        return least

    def counts(self, src: Ints) -> Ints:
        """How many pairs each of these sources of this rank has."""
        return np.asarray(np.subtract(*self._bounds(src, 0, self.width)[::-1]))

    def cells(self, src: Ints, first: int, after: int) -> tuple[Ints, Ints]:
        """Where the pairs lie in a matrix of these own sources and that range of destinations."""
        starts, ends = self._bounds(src, first, after)
        columns = self.keys[ranges(starts, ends - starts)] % self.width - first
        return np.repeat(np.arange(len(src)), ends - starts), columns

    def _bounds(self, src: Ints, first: int, after: int) -> list[Ints]:
        return [np.searchsorted(self.keys, _keys(src, at, self.width)) for at in (first, after)]

    def _located(self, src: Ints, dst: Ints) -> Iterator[tuple[slice, Route, Ints]]:
        """Piece by piece, the way to the sources' ranks, and the places of the pairs that came."""
        gang = self.sources.gang
        for at in range(0, max(gang.allgather(len(src))), _PIECE):
            piece = slice(at, at + _PIECE)
            route = Route.by_range(gang, self.sources.bounds, src[piece])
            yield piece, route, self._places(route.send(_keys(src[piece], dst[piece], self.width)))

    def _places(self, keys: Ints) -> Ints:
        """-1 for a key that is not there."""
        order, places = keys.argsort(), np.full(len(keys), -1)  # a sorted search stays in the cache
        if len(self.keys):
            at = np.searchsorted(self.keys, keys[order]).clip(max=len(self.keys) - 1)
            places[order] = np.where(self.keys[at] == keys[order], at, -1)
        return places


def _keys(src: Ints, dst: Ints | int, width: int) -> Ints:
    keys = src.astype(np.int64)
    keys *= width
    keys += dst
    return keys
