"""How many nodes and edges of each type each part has, from which all numbering follows.

A node's *new id* counts by part, then type, then row. Its *position* counts by part, then row,
within its type alone. So a part, and a rank with consecutive parts, holds one range of positions.
"""

from functools import cached_property
from typing import Any, Literal

import numpy as np

from disttrain.job.graph import Relation
from disttrain.record import Record
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.signature import Signature
from disttrain_worker.graph.sharding.sorting import Ints, offsets

LAYOUT = "graph.json"
FORMAT_VERSION = 2  # adds categories and dates; a graph without them is written as 1


class NodeEncoding(Record):
    """How the columns of a node table became its matrix of features."""

    columns: list[str]
    widths: list[int]
    signature: Signature | None = None  # of the columns that are not plain numbers or vectors

    @property
    def placed(self) -> dict[int, Feature]:
        """The signature's features, each by the place at which it starts in the matrix."""
        features = {f.column: f for f in self.signature.features} if self.signature else {}
        starts = zip(self.columns, offsets(self.widths).tolist(), strict=False)
        return {start: features[column] for column, start in starts if column in features}


class NodeType(Record):
    name: str
    counts: list[int]
    classes: list[str] | None = None  # of a label that is text
    encoding: NodeEncoding | None = None  # a chunked graph has none


class EdgeType(Record):
    relation: Relation
    counts: list[int]


class GraphLayout(Record):
    format_version: int = 1
    parts: int
    assign_edges: Literal["byDst", "bySrc"]
    nodes: list[NodeType]
    edges: list[EdgeType]

    @property
    def homogeneous(self) -> bool:
        return len(self.nodes) == 1 and len(self.edges) <= 1

    @property
    def totals(self) -> dict[str, int]:
        nodes, edges = ([sum(kind.counts) for kind in kinds] for kinds in (self.nodes, self.edges))
        return {"nodes": sum(nodes), "edges": sum(edges)}

    @property
    def balance(self) -> float:
        sizes = np.sum([nodes.counts for nodes in self.nodes], axis=0)
        return float(sizes.max() / sizes.mean())

    @cached_property
    def starts(self) -> dict[str | Relation, Ints]:
        """For each node or edge type, the position at which each part starts and the last ends."""
        nodes: dict[str | Relation, Ints] = {n.name: offsets(n.counts) for n in self.nodes}
        return nodes | {edges.relation: offsets(edges.counts) for edges in self.edges}

    @cached_property
    def _shifts(self) -> dict[str | Relation, Ints]:
        """For each type and part, what turns a position into a new id. Edges count separately."""
        shifts: dict[str | Relation, Ints] = {}
        both: list[list[Any]] = [[n.name for n in self.nodes], [e.relation for e in self.edges]]
        for kinds in both:
            counts = np.array([np.diff(self.starts[kind]) for kind in kinds], int)
            firsts = offsets(counts.T.ravel())[:-1].reshape(self.parts, len(kinds))
            shifts |= {kind: firsts[:, n] - self.starts[kind][:-1] for n, kind in enumerate(kinds)}
        return shifts

    def span(self, kind: str | Relation, part: int) -> tuple[int, int]:
        start, end = self.starts[kind][part : part + 2].tolist()
        return start, end

    def part_of(self, kind: str | Relation, positions: Ints) -> Ints:
        return np.searchsorted(self.starts[kind][1:-1], positions, side="right")

    def new_ids(self, kind: str | Relation, positions: Ints) -> Ints:
        return np.asarray(positions + self._shifts[kind][self.part_of(kind, positions)])

    def positions(self, kind: str | Relation, new_ids: Ints) -> Ints:
        """-1 for a new id that is not of this type."""
        starts, shifts = self.starts[kind], self._shifts[kind]
        part = np.searchsorted((starts[:-1] + shifts)[1:], new_ids, side="right")
        positions = new_ids - shifts[part]
        return np.where((starts[part] <= positions) & (positions < starts[part + 1]), positions, -1)

    @property
    def encodings(self) -> dict[str, NodeEncoding]:
        return {nodes.name: nodes.encoding for nodes in self.nodes if nodes.encoding}

    def classes(self, node_type: str) -> list[str] | None:
        return next(nodes.classes for nodes in self.nodes if nodes.name == node_type)


def first_parts(parts: int, world_size: int) -> Ints:
    """The part at which each rank's parts start, and the last rank's end."""
    return -(-parts * np.arange(world_size + 1) // world_size)
