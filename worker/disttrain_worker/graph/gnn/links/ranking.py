"""Measures held-out links: each beside a pair that is no link, and by its rank among many."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from disttrain.job.graph import Relation
from disttrain_worker.features.draws import other_seed, uniform
from disttrain_worker.graph.gnn.links.pairs import Pairs
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.routes import Ranges
from disttrain_worker.graph.sharding.sorting import Ints, shuffled
from disttrain_worker.metrics import Labels
from disttrain_worker.training.scorer import Scores

MAX_CANDIDATES = 10_000  # that a link is ranked among
MAX_MEASURED = 100_000  # links of a table, on average
_BLOCK_SCORES = 1 << 20
_TRIES = 200  # to find a candidate that a source is not linked to
_TIE = 1e-5  # logits this close differ by rounding alone, as those of two nodes that are alike do
_MEASURING = 5  # the purpose of this seed


class Links(NamedTuple):
    """Some of the links whose sources are this rank's."""

    src: Ints
    dst: Ints
    draws: Ints  # a number that follows from the ids of the two ends, in either order

    def where(self, chosen: Ints) -> "Links":
        return Links(*(column[chosen] for column in self))


class Measured(NamedTuple):
    """The rows of a table: the links, and then as many pairs that are none."""

    links: Links
    others: Ints  # for each link, a candidate that its source is not linked to

    @property
    def labels(self) -> Labels:
        return Labels(np.repeat(np.array([1, 0], np.float32), len(self.others)), of_links=True)


@dataclass(frozen=True)
class Ranker:
    """All ranks call its methods together."""

    destinations: Ranges
    candidates: Ints  # their positions, in an order that follows from the seed
    known: Pairs  # every link to a candidate, held out or not: none counts against another
    seed: int

    @classmethod
    def of(cls, graph: PartitionedGraph, relation: Relation, pairs: Pairs, seed: int) -> Self:
        seed, destinations = other_seed(seed, _MEASURING), graph.ranges(relation[2])
        total = destinations.total
        rows = shuffled(np.arange(min(total, MAX_CANDIDATES)), total, seed)
        candidates = RowFinder(graph, relation[2]).positions(rows)
        known = pairs.with_loops() if relation[0] == relation[2] else pairs
        return cls(destinations, candidates, known.among(candidates), seed)

    @property
    def notes(self) -> list[str]:
        sampled, total = len(self.candidates), self.destinations.total
        note = (
            f"mrr and hits@k rank each link among a sample of {sampled:,} of the {total:,}"
            " destinations. Among all of them, both would be lower."
        )
        return [note] if sampled < total else []

    def choose(self, links: Links, total: int) -> Measured:
        """Of `total` links. One whose source is linked to nearly every candidate is left out."""
        links = links.where(uniform(links.draws, self.seed, 0) * total < MAX_MEASURED)
        others, todo = np.full(len(links.src), -1), np.arange(len(links.src))
        for attempt in range(1, _TRIES + 1):
            drawn = (uniform(links.draws[todo], self.seed, attempt) * self.known.width).astype(int)
            taken = self.known.holds(links.src[todo], drawn)
            others[todo[~taken]], todo = drawn[~taken], todo[taken]
            if not len(todo):
                break
        return Measured(links.where(others >= 0), others[others >= 0])

    def scores(self, rows: Measured, sources: Ints, destinations: Ints, offset: float) -> Scores:
        """From the vectors of this rank's nodes. Among ties, a link gets the middle rank."""
        links, count = rows.links, len(rows.others)
        pool = torch.from_numpy(self.destinations.get(destinations, self.candidates))
        ends = torch.from_numpy(self.destinations.get(destinations, links.dst))
        starts = torch.from_numpy(sources[links.src - self.known.sources.first])
        true = (starts * ends).sum(1)
        logits = torch.cat([true, (starts * pool[rows.others]).sum(1)]) + offset
        ranks, block = torch.zeros(2 * count), _BLOCK_SCORES // len(pool)
        for at in range(0, count, block):
            some = slice(at, min(at + block, count))
            own = true[some, None]
            tie = _TIE * (1 + own.abs())
            leads = torch.addmm(-own / tie, starts[some] / tie, pool.T)
            signs = leads.clamp_(-1, 1).trunc_()  # 1 for a rival ahead of the link, -1 if behind
            signs[self.known.cells(links.src[some], 0, len(pool))] = -1
            ranks[some] = 1 + (len(pool) + signs.sum(1)) / 2
        return torch.stack([logits.sigmoid(), ranks], 1).numpy()

    def by_popularity(self, rows: Measured, degrees: Ints, mean: float) -> Scores:
        """The scores of a rule that knows only how many training links each destination has."""
        odds = np.log((degrees + 1) / (mean + 1)).astype(np.float32)
        return self.scores(
            rows, np.ones((self.known.sources.count, 1), np.float32), odds[:, None], 0
        )


class RowFinder:
    """Tells where the nodes in some rows of their table are."""

    def __init__(self, graph: PartitionedGraph, name: str) -> None:
        self._rows = graph.rows(name)
        self._own = graph.in_table_order(name, {"position": graph.ranges(name).own})["position"]

    def positions(self, rows: Ints) -> Ints:
        """All ranks call this together."""
        return np.asarray(self._rows.get(self._own, rows))
