"""Mini-batches: some nodes' neighbourhoods, sampled across parts, with features on the device.

The rank that owns a node chooses among its incoming edges. A choice depends on the seed and on the
node's row in its table, so it is the same however the graph is partitioned and whichever rank asks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from disttrain.job.graph import Relation
from disttrain_worker.features.draws import stream_seed, uniform
from disttrain_worker.graph.columns import Columns
from disttrain_worker.graph.gnn.feature_cache import FeatureCache
from disttrain_worker.graph.layout import GraphLayout
from disttrain_worker.graph.partitioned_graph import PartitionedGraph, regroup
from disttrain_worker.graph.sharding.routes import Ranges, Route, RowRequest
from disttrain_worker.graph.sharding.sorting import (
    Ints,
    distinct,
    offsets,
    ranges,
    runs,
    stable_order,
)

Nodes = dict[str, Ints]  # positions, by node type
_ALL = -1


@dataclass(frozen=True)
class Hop:
    """Edges into `targets`. For each type, `sources` begins with the targets themselves."""

    sources: Nodes
    targets: Nodes
    edges: dict[Relation, Ints]  # two rows: indices into `sources` and into `targets`


@dataclass(frozen=True)
class Incoming:
    """One type's edges into this rank's nodes, node by node, less any `hidden` ones."""

    starts: Ints  # for each node
    sources: Ints
    hidden: Ints | None = None  # ascending places in `sources`

    def spans(self, nodes: Ints) -> tuple[Ints, Ints]:
        """Where the edges of these nodes start, if hidden ones are not counted, and how many."""
        first, after = self.starts[nodes], self.starts[nodes + 1]
        if self.hidden is not None:
            first, after = (at - np.searchsorted(self.hidden, at) for at in (first, after))
        return first, after - first

    def sources_at(self, places: Ints) -> Ints:
        if self.hidden is not None:
            visible_before = self.hidden - np.arange(len(self.hidden))
            places = places + np.searchsorted(visible_before, places, side="right")
        return np.asarray(self.sources[places])

    def targets(self) -> Ints:
        """For each edge, the index of its node."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


@dataclass(frozen=True)
class Neighbours:
    """Samples incoming edges. All ranks call `hop` together and name the same node types."""

    graph: PartitionedGraph
    incoming: dict[Relation, Incoming]

    @classmethod
    def of(cls, graph: PartitionedGraph, turned: Relation | None = None) -> Self:
        """The edges of the type `turned` also lead back, as a type of their own."""
        is_sorted = graph.layout.assign_edges == "byDst"
        incoming = {
            relation: _incoming(graph.ranges(relation[2]), edges, is_sorted)
            for relation, edges in graph.edges.items()
        }
        if turned:
            edges = graph.edges[turned]
            edges = edges | {"src": edges["dst"], "dst": edges["src"]}
            incoming[reverse_of(turned)] = _incoming(graph.ranges(turned[0]), edges, False)
        return cls(graph, incoming)

    def without(self, hidden: Mapping[Relation, Ints]) -> Self:
        """As if the edges at these places did not exist."""
        incoming = {
            key: replace(all_, hidden=hidden.get(key)) for key, all_ in self.incoming.items()
        }
        return replace(self, incoming=incoming)

    def hop(self, targets: Nodes, fanout: int, seed: int) -> Hop:
        found: dict[Relation, tuple[Ints, Ints]] = {}
        for name, nodes in targets.items():
            if any(relation[2] == name for relation in self.incoming):
                found |= self._ask(name, nodes, fanout, seed)
        sources = dict(targets)
        edges: dict[Relation, Ints] = {}
        for name in dict.fromkeys(relation[0] for relation in found):
            relations = [relation for relation in found if relation[0] == name]
            known = targets.get(name, np.empty(0, np.int32))
            lists = [known, *(found[relation][0] for relation in relations)]
            seen, index = distinct(np.concatenate(lists), self.graph.ranges(name).total)
            places = np.full(len(seen), -1)
            places[index[: len(known)]] = np.arange(len(known))
            new = np.flatnonzero(places < 0)
            places[new] = len(known) + np.arange(len(new))
            sources[name] = np.concatenate([known, seen[new]])
            _, *pieces = runs(places[index], [*map(len, lists)])
            for relation, piece in zip(relations, pieces, strict=True):
                edges[relation] = np.stack([piece, found[relation][1]])
        return Hop(sources, targets, edges)

    def _ask(
        self, name: str, nodes: Ints, fanout: int, seed: int
    ) -> dict[Relation, tuple[Ints, Ints]]:
        """For each edge type, the chosen neighbours and the index of the node that each is for."""
        owners = self.graph.ranges(name)
        wanted, index = distinct(nodes, owners.total)
        request = RowRequest(owners, wanted)
        rows = self.graph.nodes[name]["row"][request.asked]
        askers = offsets(request.route.received)
        found = {}
        for stream, (relation, incoming) in enumerate(self.incoming.items()):
            if relation[2] != name:
                continue
            starts, degrees = incoming.spans(request.asked)
            counts, chosen = choose(degrees, rows, fanout, seed, stream)
            answer = Route(owners.gang, np.diff(offsets(counts)[askers]))
            neighbours = answer.send(incoming.sources_at(np.repeat(starts, counts) + chosen))
            counts = request.route.reply(counts)
            neighbours = neighbours[ranges(offsets(counts)[index], counts[index])]
            found[relation] = neighbours, np.repeat(np.arange(len(nodes)), counts[index])
        return found


def choose(degrees: Ints, rows: Ints, fanout: int, seed: int, stream: int) -> tuple[Ints, Ints]:
    """How many edges each node keeps, and which. A hub costs no more than any other node.

    One is drawn from each of `fanout` stretches of the node's edges, rotated by a random offset:
    no edge is drawn twice, and all are equally likely.
    """
    counts = degrees if fanout == _ALL else np.minimum(degrees, fanout)
    nth = ranges(np.zeros_like(counts), counts)
    if fanout == _ALL:
        return counts, nth
    turn = (uniform(rows, seed, 2 * stream) * degrees).astype(np.int64)
    degree, count, row, turn = (np.repeat(a, counts) for a in (degrees, counts, rows, turn))
    first, after = nth * degree // count, (nth + 1) * degree // count
    within = uniform(row * fanout + nth, seed, 2 * stream + 1) * (after - first)
    return counts, (first + within.astype(np.int64) + turn) % degree


def keep_only_ends(
    graph: PartitionedGraph, turned: Relation | None = None, *, with_times: bool = False
) -> None:
    """Free the edges' columns that `Neighbours.of` does not need.

    It needs the `row` of edges that it must sort: the `turned` ones, or all if they are by source.
    """
    for relation, edges in graph.edges.items():
        is_sorted = graph.layout.assign_edges == "byDst" and relation != turned
        needed = {"src": True, "dst": True, "row": not is_sorted, "time": with_times}
        graph.edges[relation] = {name: own for name, own in edges.items() if needed.get(name)}


def reverse_of(relation: Relation) -> Relation:
    return relation[2], f"rev_{relation[1]}", relation[0]


def _incoming(owners: Ranges, edges: Columns, is_sorted: bool) -> Incoming:
    if not is_sorted:
        edges = regroup(owners, edges["dst"], {name: edges[name] for name in ("src", "dst", "row")})
        order = stable_order(edges["row"])
        order = order[stable_order(edges["dst"][order])]
        edges = {name: edges[name][order] for name in ("src", "dst")}
    bounds = np.arange(owners.first, owners.first + owners.count + 1, dtype=np.int32)
    return Incoming(np.searchsorted(edges["dst"], bounds), edges["src"])


@dataclass(frozen=True)
class MessageBlock:
    """What one layer works on. Its output nodes are the first `sizes[type]` of its input nodes."""

    edge_index: dict[Relation, Tensor]  # sorted by their output nodes
    sizes: dict[str, int]
    _inputs: Nodes
    _layout: GraphLayout

    @cached_property
    def n_id(self) -> dict[str, Ints]:
        """The new ids of the input nodes."""
        return {name: self._layout.new_ids(name, nodes) for name, nodes in self._inputs.items()}


@dataclass(frozen=True)
class MiniBatch:
    x: dict[str, Tensor]  # the features of the first block's input nodes
    blocks: list[MessageBlock]  # one for each layer; the last one outputs the nodes asked for
    hops: list[Hop]  # the same as `blocks`, by position and in NumPy


class Sampler:
    """Draws the hops around some nodes, and makes a mini-batch of them, on all ranks together."""

    def __init__(
        self, neighbours: Neighbours, device: torch.device, cache_fraction: float, memory: int
    ) -> None:
        self.neighbours, self.device = neighbours, device
        sources = {relation: edges.sources for relation, edges in neighbours.incoming.items()}
        self.cache = FeatureCache(neighbours.graph, sources, device, cache_fraction, memory)

    def sample(
        self, nodes: Nodes, fanout: Sequence[int], seed: int, neighbours: Neighbours | None = None
    ) -> MiniBatch:
        """One hop for each number of `fanout`, the first of them next to the nodes.

        `neighbours` may be the sampler's own without some edges.
        """
        hops: list[Hop] = []
        neighbours = neighbours or self.neighbours
        nodes = {name: positions.astype(np.int32) for name, positions in nodes.items()}
        for number, count in enumerate(fanout):
            hops.insert(0, neighbours.hop(nodes, count, stream_seed(seed, number)))
            nodes = hops[0].sources
        x = {kind: self.cache.get(kind, nodes[kind]) for kind in nodes if kind in self.cache.types}
        return MiniBatch(x, list(map(self._block, hops)), hops)

    def _block(self, hop: Hop) -> MessageBlock:
        return MessageBlock(
            {key: torch.from_numpy(index).to(self.device) for key, index in hop.edges.items()},
            {name: len(nodes) for name, nodes in hop.targets.items()},
            hop.sources,
            self.neighbours.graph.layout,
        )


def split_into_steps(rows: Ints, steps: int, seed: int, epoch: int) -> list[tuple[Ints, int]]:
    """Each step's indices into `rows`, and its seed. A node's step follows from its row alone."""
    seed = stream_seed(seed, epoch)
    step_of = (uniform(rows, seed, 0) * steps).astype(np.int32)
    order = stable_order(step_of).astype(np.int32 if len(rows) < 1 << 31 else np.int64)
    batches = runs(order, np.bincount(step_of, minlength=steps))
    return [(chosen, stream_seed(seed, step + 1)) for step, chosen in enumerate(batches)]
