"""Each source's best new links. Every destination is scored, a block at a time."""

import numpy as np
import pyarrow as pa
import torch

from disttrain.job.graph import Relation
from disttrain_worker.graph.columns import take
from disttrain_worker.graph.gnn.links.pairs import Pairs
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.sorting import Ints

BLOCK_SOURCES, BLOCK_DESTINATIONS = 256, 8192


class Recommender:
    """It knows nodes by their rows, so that neither order nor ties depend on the parts.

    All ranks make it and call `best` together.
    """

    def __init__(
        self, graph: PartitionedGraph, relation: Relation, vectors: dict[str, Ints], offset: float
    ) -> None:
        (start, _, end), edges = relation, graph.edges[relation]
        nodes = {
            name: graph.in_table_order(
                name, {"id": graph.nodes[name]["id"], "vector": vectors[name]}
            )
            for name in dict.fromkeys((start, end))
        }
        self._sources, self._destinations, self._offset = nodes[start], nodes[end], offset
        self.rows, self._columns = graph.rows(start), graph.rows(end)
        ends = graph.get(start, "row", edges["src"]), graph.get(end, "row", edges["dst"])
        known = Pairs.of(self.rows, self._columns.total, *ends)
        self._known = known.with_loops() if start == end else known

    def counts(self, sources: Ints, k: int) -> Ints:
        """How many links `best` gives each of these rows of this rank."""
        return np.asarray(np.minimum(self._columns.total - self._known.counts(sources), k))

    def best(self, sources: Ints, k: int) -> pa.Table:
        own, total = sources - self.rows.first, self._columns.total
        k = min(k, total)
        vectors = torch.from_numpy(self._sources["vector"][own])
        logits = torch.full((len(own), k), -torch.inf)
        rows = torch.zeros((len(own), k), dtype=torch.int64)
        for first in range(0, total, BLOCK_DESTINATIONS):
            after = min(first + BLOCK_DESTINATIONS, total)
            others = self._columns.get(self._destinations["vector"], np.arange(first, after))
            for at in range(0, len(own), BLOCK_SOURCES):
                some = slice(at, at + BLOCK_SOURCES)
                block = vectors[some] @ torch.from_numpy(others).T
                block[self._known.cells(sources[some], first, after)] = -torch.inf
                top, places = block.topk(min(k, after - first), sorted=False)
                logits[some], kept = torch.cat([logits[some], top], 1).topk(k, sorted=False)
                rows[some] = torch.cat([rows[some], places + first], 1).gather(1, kept)
        order = torch.from_numpy(np.lexsort((rows.numpy(), -logits.numpy())))  # ties by their row
        logits, rows = logits.gather(1, order), rows.gather(1, order)
        source, place = np.nonzero(np.arange(k) < self.counts(sources, k)[:, None])
        return pa.table(
            {
                "src": take(self._sources["id"], own[source]),
                "dst": self._columns.get(self._destinations["id"], rows.numpy()[source, place]),
                "rank": (place + 1).astype(np.int32),
                "probability": (logits + self._offset).sigmoid().numpy()[source, place],
            }
        )
