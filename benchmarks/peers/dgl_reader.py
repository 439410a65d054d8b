"""Builds a graph in DGL from our export, has DGL partition it as assigned, and reports the parts.

Arguments: the `dgl` folder of an output, and a scratch folder.
"""

import json
import sys
from pathlib import Path

import dgl
import numpy as np
import torch

folder, scratch = map(Path, sys.argv[1:])
about = json.loads((folder / "metadata.json").read_text())
parts = json.loads((folder / "assignments/partition_meta.json").read_text())["num_parts"]


def array(spec):
    def read(path):
        if spec["format"]["name"] == "numpy":
            return np.load(path)
        return np.loadtxt(path, np.int64, delimiter=spec["format"]["delimiter"], ndmin=2)

    return torch.from_numpy(np.concatenate([read(folder / path) for path in spec["data"]]))


ends = {tuple(name.split(":")): tuple(array(spec).T) for name, spec in about["edges"].items()}
counts = dict(zip(about["node_type"], about["num_nodes_per_type"], strict=True))
graph = dgl.heterograph(ends, counts)
for name, specs in about["node_data"].items():
    graph.nodes[name].data.update({key: array(spec) for key, spec in specs.items()})
for name, specs in about["edge_data"].items():
    graph.edges[tuple(name.split(":"))].data.update({k: array(s) for k, s in specs.items()})

for name in graph.ntypes:
    graph.nodes[name].data["row"] = torch.arange(graph.num_nodes(name))

# partition_graph takes no assignment, so ours stands in for its call of METIS.
assigned = [np.loadtxt(folder / f"assignments/{t}.txt", np.int64, ndmin=1) for t in graph.ntypes]
ours = torch.from_numpy(np.concatenate(assigned))
dgl.distributed.partition.metis_partition_assignment = lambda *_, **__: ours
dgl.distributed.partition_graph(graph, about["graph_name"], parts, str(scratch))

report = []
for number in range(parts):
    config = str(scratch / f"{about['graph_name']}.json")
    part, node_data, edge_data, *_ = dgl.distributed.load_partition(config, number)
    data = {key: values.tolist() for key, values in (node_data | edge_data).items()}
    new_ids, owned = part.ndata[dgl.NID], part.ndata["inner_node"].bool()
    src, dst = (new_ids[end[part.edata["inner_edge"].bool()]] for end in part.edges())
    # DGL's parts also copy their outgoing edges; those are left out here.
    edges = torch.stack([src, dst], 1).tolist()
    report.append({"owned": new_ids[owned].tolist(), "edges": edges, "data": data})
print(json.dumps(report))
