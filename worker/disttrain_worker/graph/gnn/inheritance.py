"""Refuses a graph or a task that the network of an earlier job does not fit."""

from collections.abc import Mapping
from typing import Any

from disttrain.errors import DataError
from disttrain.job.gnn import GnnTask
from disttrain.job.graph import Graph
from disttrain_worker.graph.gnn.learned import MAX_VALUES
from disttrain_worker.graph.gnn.network import SageShape
from disttrain_worker.graph.partitioned_graph import PartitionedGraph


def check_task(shape: SageShape, task: GnnTask) -> None:
    if (own := "link" if shape.link else "node") != task.task:
        raise DataError(f"its gnn.task is {own}, not {task.task}")
    if task.node_type not in (None, shape.node_type):
        raise DataError(f"it predicts for the {shape.node_type!r} nodes, not {task.node_type!r}")
    if task.problem not in (None, own := "regression" if shape.outputs == 1 else "classification"):
        raise DataError(f"its gnn.problem is {own}, not {task.problem}")
    relation = shape.link and shape.link.relation
    if relation and task.edge_type not in (None, relation[1], ":".join(relation)):
        raise DataError(f"it predicts the {relation[1]!r} edges, not {task.edge_type!r}")
    if len(task.fanout) != shape.hops:
        raise DataError(f"it has {shape.hops} hops, but gnn.fanout has {len(task.fanout)}")
    if task.hidden != GnnTask().hidden and task.widths != shape.hidden:
        raise DataError(f"its layers are {shape.hidden}; leave out gnn.hidden")


def check_room(shape: SageShape, graph: PartitionedGraph) -> None:
    needed = sum(graph.ranges(name).total * width for name, width in shape.learned.items())
    if needed > MAX_VALUES:
        raise DataError(
            f"its learned vectors would hold {needed:,} values, and the limit is {MAX_VALUES:,}"
        )


def check_columns(before: Mapping[str, Any], now: Graph) -> None:
    """Refuse node tables whose features or label differ from those of the earlier job's `graph`."""
    earlier = {table.get("type", "node"): table for table in before.get("nodes", ())}
    for table in now.nodes or ():
        if table.type not in earlier:
            continue
        then = earlier[table.type]
        for role, was, is_now in (
            ("features", then.get("features", []), table.features),
            ("label", then.get("label", table.label), table.label),
        ):
            if was != is_now:
                raise DataError(f"the {table.type!r} nodes had the {role} {was}, not {is_now}")
