"""A graph as it was read: each rank has one range of the rows of every table."""

from dataclasses import dataclass

import numpy as np

from disttrain.errors import DataError
from disttrain.job.graph import Relation
from disttrain_worker.graph.columns import Columns
from disttrain_worker.graph.layout import NodeEncoding
from disttrain_worker.graph.sharding.routes import Ranges
from disttrain_worker.graph.sharding.sorting import Ints, shuffled
from disttrain_worker.runtime.communicator import Communicator

MAX_NODES = 2**31 - 1

Assignment = dict[str, Ints]  # by node type, the part of each node in this rank's slice


@dataclass(frozen=True)
class NodeSlice:
    rows: Ranges
    columns: Columns  # `id`, and perhaps `features`, `label` and `split`
    classes: list[str] | None = None  # of a label that is text
    encoding: NodeEncoding | None = None


@dataclass(frozen=True)
class Slices:
    gang: Communicator
    nodes: dict[str, NodeSlice]
    # `src` and `dst` (rows of the node tables), `row`, and perhaps `id`, `time` and `features`.
    edges: dict[Relation, Columns]

    @property
    def total_nodes(self) -> int:
        return sum(nodes.rows.total for nodes in self.nodes.values())

    def shuffled(self, seed: int) -> dict[str, Ints]:
        """The places of this rank's nodes in one seeded shuffle of the nodes of all types."""
        places, start = {}, 0
        for name, nodes in self.nodes.items():
            places[name] = shuffled(nodes.rows.own + start, self.total_nodes, seed).astype(np.int32)
            start += nodes.rows.total
        return places

    def at_ends(self, relation: Relation, values: dict[str, Ints]) -> tuple[Ints, Ints]:
        """Fetch the node `values` at both ends of this rank's edges.

        All ranks call this together.
        """
        (start, _, end), edges = relation, self.edges[relation]
        return (
            self.nodes[start].rows.get(values[start], edges["src"]),
            self.nodes[end].rows.get(values[end], edges["dst"]),
        )


def check_node_count(total: int) -> None:
    if not total:
        raise DataError("the graph has no nodes")
    if total > MAX_NODES:
        raise DataError(f"the graph has {total:,} nodes; the limit is {MAX_NODES:,}")
