"""Times an epoch of a hand-written GraphSAGE loop in DGL, on all cores: NODES EDGES TASK STEPS.

The network, the fanout, the batches and the loss are those of a default `gnn` job.
"""

import json
import sys
import time
from pathlib import Path

import dgl
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from dgl.nn import SAGEConv
from torch.nn import functional

nodes, edges, task = pq.read_table(sys.argv[1]), pq.read_table(sys.argv[2]), sys.argv[3]
x = torch.from_numpy(np.array(nodes["x"].combine_chunks().flatten()).reshape(len(nodes), -1))
y = torch.from_numpy(np.array(nodes["label"]))
src, dst = (torch.from_numpy(np.array(edges[end])) for end in ("src", "dst"))
del nodes, edges
pa.default_memory_pool().release_unused()
if task == "link":
    links = int(0.85 * len(src))
    src, dst = torch.cat([src[:links], dst[:links]]), torch.cat([dst[:links], src[:links]])
graph = dgl.graph((src, dst), num_nodes=len(x)).formats("csc")
if task == "node":
    del src, dst
outputs = 64 if task == "link" else int(y.max()) + 1
began, busy = time.perf_counter(), time.process_time()  # with the set-up, as ours is timed
layers = torch.nn.ModuleList([SAGEConv(x.shape[1], 64, "mean"), SAGEConv(64, outputs, "mean")])
optimizer = torch.optim.Adam(layers.parameters(), 0.01, weight_decay=5e-4, fused=True)
sampler = dgl.dataloading.NeighborSampler([10, 25])


def forward(seeds, hidden=None):
    inputs, _, (outer, inner) = sampler.sample_blocks(graph, seeds, hidden)
    values = layers[0](outer, x.index_select(0, inputs)).relu()
    return layers[1](inner, functional.dropout(values, 0.5))


def link_loss(batch):
    ends = torch.cat([src[batch], dst[batch], torch.randint(len(x), (256,))])
    seeds, index = ends.unique(return_inverse=True)
    vectors = forward(seeds, torch.cat([batch, batch + links])).index_select(0, index)
    starts, ends, others = vectors.split([len(batch), len(batch), 256])
    false = functional.softplus(vectors[:-256] @ others.T).mean()
    return functional.softplus(-(starts * ends).sum(1)).mean() + false


def node_loss(batch):
    return functional.cross_entropy(forward(batch), y[batch])


count, batch_size, loss_of = (
    (links, 8192, link_loss) if task == "link" else (len(x), 1024, node_loss)
)
for batch in torch.randperm(count).split(batch_size)[: int(sys.argv[4])]:
    loss = loss_of(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
seconds, cpu = time.perf_counter() - began, time.process_time() - busy
# Not ru_maxrss, which starts at the size of the process that started this one.
peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
print(json.dumps({"seconds": seconds, "cpuSeconds": cpu, "mebibytes": peak}))
