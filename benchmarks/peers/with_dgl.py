"""Times `dgl.distributed.partition_graph` alone: FOLDER METHOD PARTS OUTPUT."""

import json
import resource
import sys
import time
from pathlib import Path

import dgl
import numpy as np
import psutil
import pyarrow.parquet as pq
import torch

folder, method, parts, output = sys.argv[1:]
nodes, edges = pq.read_table(f"{folder}/nodes"), pq.read_table(f"{folder}/edges")
src, dst = (np.array(edges[end]) for end in ("src", "dst"))
graph = dgl.graph((src, dst), num_nodes=len(nodes))
values = np.array(nodes["x"].combine_chunks().flatten())
graph.ndata["x"] = torch.from_numpy(values.reshape(len(nodes), -1))

began = time.perf_counter()
original, _ = dgl.distributed.partition_graph(
    graph, "bench", int(parts), output, part_method=method, return_mapping=True
)
seconds = time.perf_counter() - began
script = time.time() - psutil.Process().create_time()

about = json.loads(Path(output, "bench.json").read_text())
sizes = np.diff(about["node_map"]["_N"]).ravel()
part = np.empty(len(nodes), int)
part[original.numpy()] = np.repeat(np.arange(len(sizes)), sizes)
cut, peak = (part[src] != part[dst]).mean(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps({"seconds": seconds, "script": script, "edgeCut": cut, "mebibytes": peak / 1024}))
