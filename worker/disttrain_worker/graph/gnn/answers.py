"""What a network says of nodes, as tables under their original ids and in their table's order.

All ranks call these functions together.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from disttrain_worker.features.labels import Target
from disttrain_worker.graph.columns import SPLITS, take
from disttrain_worker.graph.partitioned_graph import PartitionedGraph
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.neural.batches import as_batch
from disttrain_worker.runtime.upload import Upload, parts_in
from disttrain_worker.training.scorer import Scores, prediction_columns

EMBEDDINGS = parts_in("embeddings/*")


def node_table(
    graph: PartitionedGraph, name: str, target: Target, answers: Scores, split: Ints | None = None
) -> pa.Table:
    own = {"id": graph.nodes[name]["id"]} | ({} if split is None else {"split": split})
    columns = graph.in_table_order(name, own | {"answers": target.restored(answers)})
    if split is not None:
        columns["split"] = take(pa.array([None, *SPLITS]), columns["split"])
    predicted = prediction_columns(target, columns.pop("answers"))
    return pa.table(columns | predicted)


def embedding_tables(
    graph: PartitionedGraph, embeddings: Mapping[str, Ints]
) -> Iterator[tuple[str, pa.Table]]:
    for name, vectors in embeddings.items():
        moved = graph.in_table_order(name, {"id": graph.nodes[name]["id"], "vector": vectors})
        lists = as_batch({"vector": moved["vector"]}).column(0)
        yield name, pa.table({"id": moved["id"], "embedding": lists})


def deliver_embeddings(
    upload: Upload, graph: PartitionedGraph, embeddings: Mapping[str, Ints]
) -> None:
    for name, table in embedding_tables(graph, embeddings):
        upload.deliver_table(f"embeddings/{name}", table)
