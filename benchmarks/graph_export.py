"""Checks the `dgl` export against DGL itself: `python -m benchmarks.graph_export`.

DGL reads the chunked graph and partitions it as our assignments say. Its parts must then have our
parts' new ids, halos, edges and data.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.graph_data import partition, with_dgl
from disttrain_worker.graph import Partition
from tests.support.graphs import shop


def compare(ours, theirs):
    def new_ids(section):
        return sorted(np.concatenate([nodes["new_id"] for nodes in section.values()]).tolist())

    assert theirs["owned"] == new_ids(ours.nodes)
    assert theirs["halo"] == new_ids(ours.halo)
    edges = []
    for relation, columns in ours.edges.items():
        ends = zip(relation[::2], columns["edge_index"], strict=True)
        edges += np.stack([ours.new_ids(name)[index] for name, index in ends], axis=1).tolist()
        if "features" in columns:
            found = theirs["data"][":".join(relation) + "/feat"]
            assert sorted(found) == sorted(columns["features"].tolist())
    assert theirs["edges"] == sorted(edges)
    for name, columns in ours.nodes.items():
        if "features" in columns:
            assert theirs["data"][f"{name}/feat"] == columns["features"].tolist()
    return len(edges)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graph = shop(folder, stores=30)  # DGL fails on a part that lacks a type
        graph["nodes"].sort(key=lambda table: table["type"])  # as DGL orders the types
        partition(folder, graph, replicas=3, parts=4, export=["dgl"])
        theirs = with_dgl("dgl_reader", folder / "out/dgl", folder / "dgl")
        ours = Partition(folder / "out")
        edges = sum(compare(ours.part(number), part) for number, part in enumerate(theirs))
        assert edges == ours.layout.totals["edges"]
    print(f"DGL makes the same {len(theirs)} parts of the export, with {edges:,} edges")


if __name__ == "__main__":
    main()
