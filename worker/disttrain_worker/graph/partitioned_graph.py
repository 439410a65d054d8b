"""A partitioned graph as the ranks hold it, and the move that gets it there from the slices."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from disttrain.job.graph import Relation
from disttrain_worker.graph.columns import Column, Columns, take
from disttrain_worker.graph.layout import EdgeType, GraphLayout, NodeType, first_parts
from disttrain_worker.graph.loading.slices import Assignment, Slices
from disttrain_worker.graph.sharding.routes import Ranges, Route
from disttrain_worker.graph.sharding.sorting import Ints, offsets, stable_order
from disttrain_worker.runtime.communicator import Communicator


@dataclass(frozen=True)
class PartitionedGraph:
    """The nodes and edges of this rank's parts, in the order of their positions."""

    gang: Communicator
    layout: GraphLayout
    nodes: dict[str, Columns]
    # `src` and `dst` are positions. Sorted by the end that owns the edge, then by row.
    edges: dict[Relation, Columns]

    @property
    def parts(self) -> range:
        rank = self.gang.rank
        return range(*first_parts(self.layout.parts, self.gang.world_size)[rank : rank + 2])

    @property
    def totals(self) -> dict[str, int]:
        nodes, edges = ([self.ranges(k).count for k in kinds] for kinds in (self.nodes, self.edges))
        return {"nodes": sum(nodes), "edges": sum(edges)}

    def ranges(self, kind: str | Relation) -> Ranges:
        firsts = first_parts(self.layout.parts, self.gang.world_size)
        return Ranges(self.gang, self.layout.starts[kind][firsts])

    def get(self, node_type: str, name: str, positions: Ints) -> Column:
        """Fetch one column of any nodes from the ranks that own them.

        All ranks call this together.
        """
        return self.ranges(node_type).get(self.nodes[node_type][name], positions)

    def in_table_order(self, node_type: str, columns: Columns) -> Columns:
        """Columns of this rank's nodes, moved so that each rank has an even run of their table.

        All ranks call this together.
        """
        return regroup(self.rows(node_type), self.nodes[node_type]["row"], dict(columns))

    def rows(self, node_type: str) -> Ranges:
        """The rows of a node table that each rank has after `in_table_order`."""
        return Ranges.even(self.gang, self.ranges(node_type).total)

    def of_part(self, kind: str | Relation, part: int) -> Columns:
        """The rows of one of this rank's parts. Nodes come with their `new_id`."""
        (start, end), first = self.layout.span(kind, part), self.ranges(kind).first
        columns = self.nodes[kind] if isinstance(kind, str) else self.edges[kind]
        rows = {name: column[start - first : end - first] for name, column in columns.items()}
        if isinstance(kind, str):
            rows["new_id"] = self.layout.new_ids(kind, np.arange(start, end))
        return rows


def move_to_parts(
    slices: Slices, assignment: Assignment, parts: int, assign_edges: Literal["byDst", "bySrc"]
) -> PartitionedGraph:
    """Move every node and edge to the rank that holds its part. All ranks call this together.

    Empties `slices` column by column, so that the graph is never held twice.
    """
    gang, firsts = slices.gang, first_parts(parts, slices.gang.world_size)
    node_types, positions, nodes = [], {}, {}
    for name, table in slices.nodes.items():
        counts, positions[name] = _positions(gang, assignment[name], parts)
        told = {"classes": table.classes, "encoding": table.encoding}
        node_types.append(NodeType(name=name, counts=counts.tolist(), **told))
        table.columns["row"] = table.rows.own.astype(np.int64)
        nodes[name] = regroup(Ranges(gang, offsets(counts)[firsts]), positions[name], table.columns)
    starts = {kind.name: offsets(kind.counts) for kind in node_types}
    edge_types, edges = [], {}
    for relation, columns in slices.edges.items():
        columns["src"], columns["dst"] = slices.at_ends(relation, positions)
        end, owner = ("dst", relation[2]) if assign_edges == "byDst" else ("src", relation[0])
        edges[relation] = regroup(Ranges(gang, starts[owner][firsts]), columns[end], columns)
        own = np.diff(np.searchsorted(edges[relation][end], starts[owner].astype(np.int32)))
        edge_types.append(EdgeType(relation=relation, counts=gang.sum_counts(own).tolist()))
    layout = GraphLayout(
        format_version=2
        if any(kind.encoding and kind.encoding.placed for kind in node_types)
        else 1,
        parts=parts,
        assign_edges=assign_edges,
        nodes=node_types,
        edges=edge_types,
    )
    return PartitionedGraph(gang, layout, nodes, edges)


def regroup(ranges: Ranges, keys: Ints, columns: Columns) -> Columns:
    """Move each row to the rank of its key, and sort stably. Empties `columns`.

    All ranks call this together.
    """
    route = Route.by_range(ranges.gang, ranges.bounds, keys)
    order = stable_order(route.send(keys))
    return {name: take(route.send(columns.pop(name)), order) for name in list(columns)}


def _positions(gang: Communicator, assigned: Ints, parts: int) -> tuple[Ints, Ints]:
    """The size of each part, and the position of each of this rank's nodes."""
    own = np.bincount(assigned, minlength=parts)
    counts = gang.sum_counts(own)
    shifts = offsets(counts)[:-1] + gang.sum_counts_before(own) - offsets(own)[:-1]
    positions = np.empty(len(assigned), np.int32)
    positions[stable_order(assigned)] = np.arange(len(assigned)) + np.repeat(shifts, own)
    return counts, positions
