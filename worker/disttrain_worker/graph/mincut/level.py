"""One graph of the hierarchy: undirected and weighted. A rank has its own nodes' neighbours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from disttrain_worker.features.draws import uniform
from disttrain_worker.graph.sharding.routes import Ranges, Route, RowRequest
from disttrain_worker.graph.sharding.sorting import (
    Ints,
    distinct,
    firsts,
    ranges,
    stretches,
    summed,
)

BATCH_EDGES = 1 << 16  # keeps the temporaries in the cache
GRADES = 128
_TIE_BITS = 16


class EdgeBatch(NamedTuple):
    """The edges of some of the nodes that were asked for."""

    span: slice  # of those nodes
    degrees: Ints
    slots: Ints  # each edge's other end, as an index into what `Level.around` returns
    weights: Ints


class Pull(NamedTuple):
    """For each node, how strongly it is tied to its own group, and to the best other one."""

    own: Ints  # the weight of its edges into its own group
    target: Ints  # -1 if there is none
    gain: Ints  # by how much its edges into `target` weigh more


class Level:
    def __init__(self, nodes: Ranges, node_weights: Ints, edges: list[Ints]) -> None:
        """Send each edge to the rank of its first node, and merge repeated ones.

        All ranks call this together.

        `edges` is two arrays: keys `from * total + to`, in both directions, and their weights.
        The list is emptied, which frees them early.
        """
        self.nodes, self.node_weights, self.gang = nodes, node_weights, nodes.gang
        total = nodes.total
        keys, weights = summed(edges.pop(0), edges.pop(), total * total)
        if self.gang.world_size > 1:
            route = Route.ascending(self.gang, nodes.bounds * total, keys)
            weights = route.send(_narrowed(weights, self.gang.max(weights.max(initial=0)[None])[0]))
            keys = route.send(keys)
            keys, weights = summed(keys, weights, total * total)
        self._weights = _narrowed(weights, weights.max(initial=0))
        del weights
        self._starts = np.searchsorted(keys, (np.arange(nodes.count + 1) + nodes.first) * total)
        self.degrees = np.diff(self._starts)
        keys -= np.repeat(nodes.own.astype(np.int64) * total, self.degrees)
        self.neighbours, self._slots = distinct(keys, total)
        self._request = RowRequest(nodes, self.neighbours)
        self.edge_count, self.edge_weight = self.gang.sum_counts([len(keys), self._weights.sum()])

    def around(self, values: Ints) -> Ints:
        """Fetch the values of this rank's `neighbours`, given each rank's own.

        All ranks call this together.
        """
        return np.asarray(self._request.pull(values))

    def batches(self, nodes: Ints | None = None) -> Iterator[EdgeBatch]:
        """The edges of these of this rank's nodes, or of all."""
        degrees = self.degrees if nodes is None else self.degrees[nodes]
        for span in stretches(degrees + 1, BATCH_EDGES):
            edges: slice | Ints
            if nodes is None:
                edges = slice(self._starts[span.start], self._starts[span.stop])
            else:
                edges = ranges(self._starts[nodes[span]], degrees[span])
            yield EdgeBatch(span, degrees[span], self._slots[edges], self._weights[edges])

    def draws(self, seed: int, stream: int, bound: int) -> Ints:
        """A seeded integer below `bound` for each of this rank's nodes."""
        return (uniform(self.nodes.own, seed, stream) * bound).astype(np.int32)

    def pulls(self, nodes: Ints, own: Ints, around: Ints, groups: "Groups") -> Pull:
        """Weigh the edges from each of `nodes` to each group that has room for it.

        `own` is the group of each of `nodes`, and `around` that of each neighbour.
        """
        pull = Pull(*(np.full(len(nodes), start, np.int64) for start in (0, -1, 0)))
        shift = (len(groups.room) - 1).bit_length()
        ties = (uniform(groups.names, groups.seed, 0) * (1 << _TIE_BITS)).astype(np.uint16)
        salts = (uniform(nodes + self.nodes.first, groups.seed, 1) * (1 << _TIE_BITS)).astype(int)
        needs = self.node_weights[nodes]
        for span, degrees, slots, weights in self.batches(nodes):
            keys = np.repeat(np.arange(len(degrees)) << shift, degrees)
            keys |= around.take(slots)
            keys, strength = summed(keys, weights, len(degrees) << shift)
            row, group = keys >> shift, keys & ((1 << shift) - 1)
            home = np.flatnonzero(group == own[span].take(row))
            pull.own[span][row[home]] = strength[home]
            score = strength << _TIE_BITS | (ties.take(group) ^ salts[span].take(row))
            score *= groups.room.take(group) >= needs[span].take(row)
            score[home] = 0
            best = np.ones(len(degrees), np.int64)
            np.maximum.at(best, row, score)
            winners = np.flatnonzero(score == best.take(row))
            winners = winners[firsts(row[winners])]
            pull.target[span][row[winners]] = group[winners]
            pull.gain[span][row[winners]] = strength[winners]
        pull.gain[:] -= pull.own
        return pull


def _narrowed(weights: Ints, heaviest: int) -> Ints:
    return weights.astype(np.min_scalar_type(-int(heaviest) - 1))


class Groups(NamedTuple):
    """The clusters or parts that nodes may move to."""

    names: Ints  # the same on every rank, ascending
    room: Ints  # the weight that each can still take
    seed: int


def grades(gains: Ints) -> Ints:
    """Gains on a logarithmic scale from 0, the best, to GRADES - 1."""
    steps = np.minimum(np.log2(1 + 4 * np.abs(gains)) * 3, GRADES // 2 - 1)
    return np.asarray(GRADES // 2 - np.sign(gains) * steps).astype(np.int64)
