"""A trained model on any graph of the same types, for `predict` jobs and for `load_model`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from disttrain.errors import DataError, SpecError
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.graph.gnn.answers import node_table
from disttrain_worker.graph.gnn.inference import infer
from disttrain_worker.graph.gnn.links.recommending import Recommender
from disttrain_worker.graph.gnn.links.splitting import check_symmetry, edge_pairs, survey_link
from disttrain_worker.graph.gnn.model import SageModel, node_answers
from disttrain_worker.graph.gnn.sampling import Neighbours
from disttrain_worker.graph.loading.tables import find_nodes, trimmed
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.index import UNKNOWN, IdIndex
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.metrics.classes import predicted_classes
from disttrain_worker.sources import Shard
from disttrain_worker.training.scorer import Scores

USUAL_TOP_K = 10
PIECE_ROWS = 1 << 17  # of the answer, that a rank holds at a time


class Piece(NamedTuple):
    """A part of the answer. All ranks `make` theirs together, or all skip it."""

    rows: int
    make: Callable[[], pa.Table]


class Request(NamedTuple):
    """What is asked of a link model. These are the fields of a `predict` job."""

    input: Shard | None
    top_k: int | None
    src: str = "src"
    dst: str = "dst"
    keep: Sequence[str] = ()
    trims_ids: bool = False  # as those of any text file are


def check_request(model: SageModel, has_input: bool, top_k: int | None) -> None:
    if model.header.graph_sage.link is None and (has_input or top_k):
        raise SpecError(
            "pairs and their best k are for a model of links, but this one predicts a label for"
            " every node of the graph"
        )


class ScoredGraph:
    """All ranks make it and call its methods together."""

    def __init__(self, model: SageModel, graph: PartitionedGraph, device: torch.device) -> None:
        self.graph, self._header, self._link = graph, model.header, model.header.graph_sage.link
        link, network = self._link, model.network().to(device)
        try:
            model.adapt(graph)
            if link and link.symmetric:
                pairs = edge_pairs(graph, link.relation)
                check_symmetry(link, survey_link(graph, link.relation, pairs))
        except DataError as error:
            raise DataError(f"the model does not fit the graph: {error}") from None
        places = {
            name: vectors.find(graph.gang, graph.nodes[name]["id"])
            for name, vectors in network.vectors.items()
        }
        # For each type with learned vectors, the nodes that have none.
        self.new_nodes = {
            name: int(graph.gang.sum_counts([np.count_nonzero(own == UNKNOWN)])[0])
            for name, own in places.items()
        }
        neighbours = Neighbours.of(graph, link.turned_relation if link else None)
        self.inferred = infer(network, neighbours, places)
        self._offset = network.offset.item() if link else 0.0

    def node_answers(self) -> Scores:
        outputs = self.inferred.outputs[self._header.graph_sage.node_type]
        return node_answers(torch.from_numpy(outputs), self._header.label_scale)

    def answer(self, request: Request) -> tuple[int, Iterator[Piece]]:
        """The number of rows on all ranks, and at least one piece."""
        if self._link is None:
            name = self._header.graph_sage.node_type
            make = partial(node_table, self.graph, name, self._header.target, self.node_answers())
            rows = self.graph.rows(name)
            return rows.total, iter([Piece(rows.count, make)])
        if request.input and not request.top_k:
            return request.input.total_rows, self._pairs(request)
        return self._best(request, request.top_k or USUAL_TOP_K)

    def _pairs(self, request: Request) -> Iterator[Piece]:
        assert self._link
        start, _, end = self._link.relation
        named = [(request.src, start), (request.dst, end)]
        for table, (src, dst) in self._resolved(request, named):
            kept = {name: table[name] for name in match_columns(request.keep, table.schema.names)}
            yield Piece(table.num_rows, partial(self._pair_table, src, dst, kept))

    def _pair_table(self, src: Ints, dst: Ints, kept: dict[str, pa.Array]) -> pa.Table:
        assert self._link
        graph, (start, _, end) = self.graph, self._link.relation
        starts = graph.ranges(start).get(self.inferred.outputs[start], src)
        ends = graph.ranges(end).get(self.inferred.outputs[end], dst)
        logits = torch.from_numpy(np.einsum("ij,ij->i", starts, ends)) + self._offset
        chances = logits.sigmoid().numpy()
        predicted = predicted_classes(chances, self._header.threshold).astype(bool)
        ids = {"src": graph.get(start, "id", src), "dst": graph.get(end, "id", dst)}
        return pa.table(ids | kept | {"prediction": predicted, "probability": chances})

    def _best(self, request: Request, k: int) -> tuple[int, Iterator[Piece]]:
        assert self._link
        graph, relation = self.graph, self._link.relation
        recommender = Recommender(graph, relation, self.inferred.outputs, self._offset)
        sources = recommender.rows.own
        if request.input:
            asked = np.zeros(len(sources), bool)
            for _, (positions,) in self._resolved(request, [(request.src, relation[0])]):
                asked |= recommender.rows.add(graph.get(relation[0], "row", positions), None) > 0
            sources = sources[asked]
        size, counts = max(PIECE_ROWS // k, 1), recommender.counts(sources, k)
        pieces = (
            Piece(
                int(counts[at : at + size].sum()),
                partial(recommender.best, sources[at : at + size], k),
            )
            for at in range(0, max(*graph.gang.allgather(len(sources)), 1), size)
        )
        return int(graph.gang.sum_counts([counts.sum()])[0]), pieces

    def _resolved(
        self, request: Request, named: list[tuple[str, str]]
    ) -> Iterator[tuple[pa.Table, list[Ints]]]:
        """The input, piece by piece, with the positions of the nodes in its columns of ids.

        `named` has each such column and its node type. All ranks get the same number of pieces.
        """
        graph, shard, row, types = self.graph, request.input, 0, [name for _, name in named]
        assert shard
        indexes = {n: IdIndex(graph.ranges(n), graph.nodes[n]["id"]) for n in dict.fromkeys(types)}
        columns = match_columns([column for column, _ in named], shard.schema.names)
        batches, waiting = shard.iter_batches(), shard.schema.empty_table()
        for _ in range(0, max(*graph.gang.allgather(shard.num_rows), 1), PIECE_ROWS):
            while waiting.num_rows < PIECE_ROWS and (batch := next(batches, None)):
                waiting = pa.concat_tables([waiting, pa.table(batch)])
            table, waiting, ends = waiting[:PIECE_ROWS], waiting[PIECE_ROWS:], []
            for column, name in zip(columns, types, strict=True):
                ids = table[column].combine_chunks()
                ids = trimmed(ids) if request.trims_ids else ids
                ends.append(find_nodes(indexes[name], name, ids, shard, column, row))
            row += table.num_rows
            yield table, ends
