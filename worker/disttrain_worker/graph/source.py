"""Opens a job's `graph` section, whichever form it has. All ranks call these functions together."""

from typing import Any

import numpy as np

from disttrain.errors import DataError
from disttrain.job.graph import Graph, Relation
from disttrain.job.partition import PartitionTask
from disttrain.reports import Progress
from disttrain_worker.collectives import fail_together
from disttrain_worker.graph.columns import Columns, concatenate
from disttrain_worker.graph.loading import chunked, tables
from disttrain_worker.graph.loading.encoding import Known
from disttrain_worker.graph.loading.slices import Assignment, Slices
from disttrain_worker.graph.mincut.multilevel import mincut
from disttrain_worker.graph.partitioned_graph import PartitionedGraph, move_to_parts
from disttrain_worker.graph.parts.files import Part, Partition
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.rendezvous import Links
from disttrain_worker.sources import list_table
from disttrain_worker.sources.batches import release_freed_memory


def open_graph(runtime: Runtime, known: Known | None = None) -> PartitionedGraph:
    """This rank's parts of an earlier partition, or else one new part for each rank.

    With `known`, the features of tables are encoded as a model knows them.
    """
    spec = runtime.spec
    assert spec.graph
    if location := spec.graph.partitioned:
        manifest = runtime.inputs.pin("partitioned", lambda: _identity(Partition(location)))
        with fail_together(runtime.gang):
            return _read_parts(runtime.gang, Partition(location, manifest))
    # A single pass over the edges would not win back the time that a good cut takes.
    task = PartitionTask(
        parts=runtime.gang.world_size, method="random" if spec.predict else "mincut"
    )
    slices = read_slices(runtime, known)
    assignment = assign_parts(runtime, slices, task)
    graph = move_to_parts(slices, assignment, task.parts, task.assign_edges)
    release_freed_memory()
    return graph


def open_alone(graph: Graph, known: Known) -> PartitionedGraph:
    """The whole graph, in a process that is no rank of a job."""
    gang = Communicator(0, 1, Links("", attempt=""))
    if graph.partitioned:
        return _read_parts(gang, Partition(graph.partitioned))
    if graph.chunked:
        slices = chunked.read_chunked(gang, chunked.list_chunked(graph.chunked))
    else:
        queries = tables.queries(graph)
        listings = {key: list_table(at, queries[key]) for key, at in tables.sources(graph).items()}
        slices = tables.read_tables(gang, graph, listings, known)
    assignment = {name: np.zeros(each.rows.count, np.int16) for name, each in slices.nodes.items()}
    return move_to_parts(slices, assignment, 1, "byDst")


def read_slices(runtime: Runtime, known: Known | None = None) -> Slices:
    graph, task = runtime.spec.graph, runtime.spec.partition
    assert graph
    if location := graph.chunked:
        listed = runtime.inputs.pin("chunked", lambda: chunked.list_chunked(location).to_dict())
        slices = chunked.read_chunked(runtime.gang, chunked.Chunked.model_validate(listed))
    else:
        listings = runtime.inputs.tables(tables.queries(graph), **tables.sources(graph))
        for name, listing in listings.items():
            if task and task.assignments and listing.plan and name.startswith("nodes/"):
                raise DataError(
                    "partition.assignments go by the order of rows, so every rank must see"
                    f" all the files of {' and '.join(listing.locations)}"
                )
        slices = tables.read_tables(runtime.gang, graph, listings, known)
    release_freed_memory()
    return slices


def assign_parts(runtime: Runtime, slices: Slices, task: PartitionTask) -> Assignment:
    runtime.watchdog.report(Progress(stage="partitioning"))
    seed, parts = runtime.spec.seed, task.parts
    if folder := task.assignments:
        files = runtime.inputs.pin(
            "assignments", lambda: chunked.list_assignments(folder, [*slices.nodes], parts)
        )
        return chunked.read_assignments(slices, files, parts)
    if task.method == "mincut" and parts > 1:
        return mincut(slices, parts, seed)
    return {name: (own % parts).astype(np.int16) for name, own in slices.shuffled(seed).items()}


def _identity(partition: Partition) -> dict[str, Any]:
    """Its manifest, with only the files that are read here: others must not void a checkpoint."""
    unread = ("assignments/", "pyg/", "dgl/")
    files = [file for file in partition.manifest["files"] if not file["path"].startswith(unread)]
    return {"task": "partition", "files": files}


def _read_parts(gang: Communicator, partition: Partition) -> PartitionedGraph:
    graph = PartitionedGraph(gang, partition.layout, {}, {})
    # A rank with no part still needs the columns' types.
    parts = [partition.part(number) for number in graph.parts or [0]]
    rows = slice(None if graph.parts else 0)

    def joined(pieces: list[Columns]) -> Columns:
        names = [name for name in pieces[0] if name != "new_id"]
        return {name: concatenate([piece[name][rows] for piece in pieces]) for name in names}

    for name in parts[0].nodes:
        graph.nodes[name] = joined([part.nodes[name] for part in parts])
    for relation in parts[0].edges:
        graph.edges[relation] = joined([_by_position(part, relation) for part in parts])
    return graph


def _by_position(part: Part, relation: Relation) -> Columns:
    """The part's edges, with the positions of their ends in place of `edge_index`."""
    columns = dict(part.edges[relation])
    indices = columns.pop("edge_index")
    for end, name, index in zip(("src", "dst"), relation[::2], indices, strict=True):
        columns[end] = part.layout.positions(name, part.new_ids(name)).astype(np.int32)[index]
    return columns
