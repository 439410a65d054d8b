"""Which links are held out, and the graph without them. All ranks call these functions together.

A link is a pair of nodes, however many edges join them. Two nodes whose link is held out lose every
edge between them, of any type and in either direction.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from disttrain.errors import DataError, SpecError
from disttrain.job.graph import Relation
from disttrain_worker.features.draws import other_seed, uniform
from disttrain_worker.features.order import nth_least
from disttrain_worker.graph.columns import Columns
from disttrain_worker.graph.gnn.links.pairs import Pairs
from disttrain_worker.graph.gnn.links.ranking import Links, Measured, Ranker
from disttrain_worker.graph.gnn.network import Link
from disttrain_worker.graph.gnn.preparation import PreparedGraph
from disttrain_worker.graph.gnn.sampling import reverse_of
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.index import id_keys
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.metrics import Labels
from disttrain_worker.runtime.communicator import Communicator

_FOLDING, _HOLDING_OUT = 1, 6  # the purposes of these seeds


class LinkTimes(NamedTuple):
    """Integers in the order of the edges' times. The two differ for a link that answers another."""

    joined: Ints  # when its nodes first had an edge, in either direction
    made: Ints  # when they first had one in the link's own direction

    def where(self, chosen: Ints) -> "LinkTimes":
        return LinkTimes(self.joined[chosen], self.made[chosen])


@dataclass(frozen=True, kw_only=True)
class PreparedLinks(PreparedGraph):
    link: Link
    ranker: Ranker
    train: Links
    times: LinkTimes | None  # of the training links, if their edges have a time
    measured: dict[str, Measured]  # by held-out table

    def holding_out(self, shares: Mapping[str, float]) -> Self:
        """The same, with these shares of its training links in those tables instead.

        They are drawn by the seed, or else are the latest. Then no edge of their time is left.
        """
        gang = self.graph.gang
        if self.times is None:
            return self._moving(_highest(_random_order(self.train, self.seed), shares, gang)[0])
        tables, cut = _highest(self.times.joined, shares, gang)
        # A late answer to an early link is no new pair to test on, but is too late to train on.
        kept = (self.times.made < cut) | (self.times.joined >= cut)
        train, times = self.train.where(kept), self.times.where(kept)
        past = replace(self, graph=_before(self.graph, cut), train=train, times=times)
        return past._moving({name: chosen[kept] for name, chosen in tables.items()})

    def folds(self, count: int) -> list[Self]:
        """Drawn at random among the training links, unless those have times.

        By time they make one more block than that, as a table's rows do. Each but the earliest is
        validated on once, the latest first, with only the links and edges before it to train on.
        """
        if self.times is None:
            draws = uniform(self.train.draws, other_seed(self.seed, _FOLDING), 0)
            of_links = (draws * (count if count > 1 else 5)).astype(np.intp)
            return [self._moving({"validation": of_links == fold}) for fold in range(count)]
        folds, rest = [], self
        for blocks in range(count + 1, 1, -1) if count > 1 else [5]:
            try:
                rest = rest.holding_out({"validation": 1 / blocks})
            except DataError as error:
                raise DataError(f"tune.folds: in one of {count} folds, {error}") from None
            folds.append(rest)
        return folds

    def _moving(self, tables: Mapping[str, Ints]) -> Self:
        """`tables` has a mask of the training links that each is to get."""
        gang, relation = self.graph.gang, self.link.relation
        held = np.any([*tables.values()], axis=0)
        links = {"train": self.train.where(~held)}
        links |= {name: self.train.where(chosen) for name, chosen in tables.items()}
        own_rows = {name: len(each.src) for name, each in links.items()}
        rows = dict(zip(links, gang.sum_counts([*own_rows.values()]).tolist(), strict=True))
        measured = {name: self.ranker.choose(links[name], rows[name]) for name in tables}
        if not (
            rows["train"] and gang.sum_counts([len(m.others) for m in measured.values()]).all()
        ):
            raise DataError(
                f"the {relation[1]!r} edges are too few to hold some out, or link nearly all pairs"
            )
        train, destinations = links["train"], self.ranker.destinations
        ends = np.concatenate([train.dst, train.src]) if self.link.symmetric else train.dst
        degrees = destinations.add(ends, None)
        mean = rows["train"] * (1 + self.link.symmetric) / destinations.total
        labels = {"train": Labels(np.broadcast_to(np.float32(1), len(train.src)))}
        return replace(
            self,
            graph=_without(self.graph, relation, self.train.where(held)),
            train=train,
            times=None if self.times is None else self.times.where(~held),
            measured=measured,
            labels=labels | {name: each.labels for name, each in measured.items()},
            rows=rows | self.graph.layout.totals,
            own_rows=own_rows,
            baseline_scores={
                name: self.ranker.by_popularity(each, degrees, mean)
                for name, each in measured.items()
            },
        )


def linked_relation(graph: PartitionedGraph, wanted: str | None) -> Relation:
    """The one that `gnn.edgeType` names."""
    given = [key for key in graph.edges if key not in map(reverse_of, graph.edges)]
    named = [key for key in given if wanted in (None, key[1], ":".join(key))]
    if len(named) != 1:
        listed = [":".join(key) for key in given]
        raise SpecError(f"gnn.edgeType must name one of the graph's edge types: {listed}")
    return named[0]


def edge_pairs(graph: PartitionedGraph, relation: Relation) -> Pairs:
    edges, width = graph.edges[relation], graph.ranges(relation[2]).total
    return Pairs.of(graph.ranges(relation[0]), width, edges["src"], edges["dst"])


def survey_link(graph: PartitionedGraph, relation: Relation, pairs: Pairs) -> Link:
    """The edges are turned round unless some edge type has all their reverses already."""
    start, _, end = relation

    def has_reverses(other: Pairs) -> bool:
        return all(graph.gang.allgather(bool(other.contains(*pairs.ends()[::-1]).all())))

    symmetric = start == end and has_reverses(pairs)
    back = [key for key in graph.edges if key[::2] == (end, start) and key != relation]
    leads_back = (
        symmetric
        or reverse_of(relation) in back
        or any(has_reverses(edge_pairs(graph, key)) for key in back)
    )
    return Link(relation=relation, symmetric=symmetric, turned=not leads_back)


def check_symmetry(trained: Link, now: Link) -> None:
    if trained.symmetric and not now.symmetric:
        raise DataError(
            f"its {now.relation[1]!r} edges each had their reverse, and now some lack it; set"
            " undirected"
        )


def links_of(graph: PartitionedGraph, link: Link, pairs: Pairs) -> tuple[Links, Ints]:
    """The pairs less loops, and of symmetric ones only one direction; and which pairs they are."""
    (src, dst), (start, _, end) = pairs.ends(), link.relation
    first, second = _node_draws(graph, link, start, src), _node_draws(graph, link, end, dst)
    links = Links(src, dst, first + second)
    chosen = (src != dst) | (start != end)
    if link.symmetric:
        chosen &= (first <= second) ^ (links.draws % 2 == 1)
    return links.where(chosen), chosen


def pair_draws(
    graph: PartitionedGraph, link: Link, relation: Relation, src: Ints, dst: Ints
) -> Ints:
    """`Links.draws` for edges of any type between the two node types of the links."""
    draws = _node_draws(graph, link, relation[0], src)
    return np.asarray(draws + _node_draws(graph, link, relation[2], dst))


def joins_same_types(one: Relation, other: Relation) -> bool:
    return sorted(one[::2]) == sorted(other[::2])


def first_times(graph: PartitionedGraph, link: Link, pairs: Pairs) -> LinkTimes | None:
    """Of each pair; None if the edges have no times."""
    edges, (start, _, end) = graph.edges[link.relation], link.relation
    if (times := _times(edges)) is None:
        return None
    joined = made = pairs.least(edges["src"], edges["dst"], times)
    if start == end:
        joined = np.minimum(made, pairs.least(edges["dst"], edges["src"], times))
    return LinkTimes(joined, joined if link.symmetric else made)


def _random_order(links: Links, seed: int) -> Ints:
    """Keys that follow from the ids, so that a link stays held out while its graph grows."""
    return (uniform(links.draws, other_seed(seed, _HOLDING_OUT), 0) * 2.0**53).astype(np.int64)


def _highest(
    keys: Ints, shares: Mapping[str, float], gang: Communicator
) -> tuple[dict[str, Ints], int]:
    """For each table, the links with its share of the highest keys; and the least of those keys.

    The last table gets the highest. Equal keys stay together, in the later table.
    """
    ascending, tables, cut = np.sort(keys), {}, int(np.iinfo(np.int64).max)
    total = left = int(gang.sum_counts([len(keys)])[0])
    for name in filter(shares.__getitem__, reversed([*shares])):
        place, after = left - max(round(shares[name] * total), 1) + 1, cut
        cut = nth_least(ascending, max(place, 1), gang)
        tables[name] = (cut <= keys) & (keys < after)
        left = int(gang.sum_counts([np.searchsorted(ascending, cut)])[0])
        if not left:
            raise DataError(
                f"the {total:,} links are too few, or have too few distinct times, to hold some out"
            )
    return dict(reversed(tables.items())), cut


def _before(graph: PartitionedGraph, cut: int) -> PartitionedGraph:
    """Without the edges, of any type, whose time is that of a held-out link or later."""
    edges = {
        relation: own if (times := _times(own)) is None else _only(own, times < cut)
        for relation, own in graph.edges.items()
    }
    return replace(graph, edges=edges)


def _without(graph: PartitionedGraph, relation: Relation, links: Links) -> PartitionedGraph:
    (start, _, end), src, dst = relation, links.src, links.dst
    if start == end:
        src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
    held = Pairs.of(graph.ranges(start), graph.ranges(end).total, src, dst)
    edges = dict(graph.edges)
    for key, own in graph.edges.items():
        if joins_same_types(key, relation):
            ends = (own["src"], own["dst"]) if key[0] == start else (own["dst"], own["src"])
            edges[key] = _only(own, ~held.contains(*ends))
    return replace(graph, edges=edges)


def _only(edges: Columns, kept: Ints) -> Columns:
    return {name: edges[name][kept] for name in ("src", "dst", "row", "time") if name in edges}


def _node_draws(graph: PartitionedGraph, link: Link, name: str, positions: Ints) -> Ints:
    draws = uniform(id_keys(graph.nodes[name]["id"]), 0, int(name == link.relation[0]))
    return np.asarray(graph.ranges(name).get((draws * 2.0**32).astype(np.uint32), positions))


def _times(edges: Columns) -> Ints | None:
    """As integers in the same order. A chunked graph's data of that name are rows, and no time."""
    if "time" not in edges or edges["time"].ndim != 1:
        return None
    bits = (edges["time"] + 0.0).view(np.int64)  # adding turns -0 into 0
    return np.asarray(np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits))
