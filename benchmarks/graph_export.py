"""Checks the `dgl` export against DGL itself: `python -m benchmarks.graph_export`.

DGL reads the chunked graph and partitions it as our assignments say. Its parts must then have our
parts' nodes, ranges of new ids, halos, edges and data.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.graph_data import partition, with_dgl
from disttrain_worker.graph import Partition
from tests.support.graphs import shop


def renumbering(ours, theirs):
    """DGL gives a type in a part the same range of new ids, but in no fixed order."""
    new_ids = np.concatenate([nodes["new_id"] for nodes in ours.nodes.values()])
    assert theirs["owned"] == new_ids.tolist()
    for name, nodes in ours.nodes.items():
        order = np.argsort(theirs["data"][f"{name}/row"])
        assert np.array(theirs["data"][f"{name}/row"])[order].tolist() == nodes["row"].tolist()
        if "features" in nodes:
            features = np.array(theirs["data"][f"{name}/feat"])[order]
            np.testing.assert_array_equal(features, nodes["features"])
        yield from nodes["new_id"][np.argsort(order)]


def compare_edges(ours, theirs, as_ours):
    edges, found = [], as_ours[theirs["edges"]]
    for relation, columns in ours.edges.items():
        ends = zip(relation[::2], columns["edge_index"], strict=True)
        edges += np.stack([ours.new_ids(name)[index] for name, index in ends], axis=1).tolist()
        if "features" in columns:
            features = theirs["data"][":".join(relation) + "/feat"]
            assert sorted(features) == sorted(columns["features"].tolist())
    assert sorted(found.tolist()) == sorted(edges)
    halo = np.concatenate([nodes["new_id"] for nodes in ours.halo.values()])
    assert set(found[:, 0]) - set(theirs["owned"]) == set(halo)
    return len(edges)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        graph = shop(folder, stores=30)  # DGL fails on a part that lacks a type
        graph["nodes"].sort(key=lambda table: table["type"])  # as DGL orders the types
        partition(folder, graph, replicas=3, parts=4, method="random", export=["dgl"])
        theirs = with_dgl("dgl_reader", folder / "out/dgl", folder / "dgl")
        ours = Partition(folder / "out")
        pairs = [(ours.part(number), part) for number, part in enumerate(theirs)]
        as_ours = np.array([new_id for pair in pairs for new_id in renumbering(*pair)])
        edges = sum(compare_edges(*pair, as_ours) for pair in pairs)
        assert edges == ours.layout.totals["edges"]
    print(f"DGL makes the same {len(theirs)} parts of the export, with {edges:,} edges")


if __name__ == "__main__":
    main()
