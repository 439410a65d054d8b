"""Link prediction's quality, and an epoch beside DGL's: `python -m benchmarks.graph_learning`.

An epoch's time leaves out reading and partitioning on both sides. Memory is the peak of a whole
process; ours includes partitioning, and scoring every node from all its neighbours.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.generated import cached
from benchmarks.graph_data import power_law, purchases, uniform_edges, verdict, with_dgl, write_job


def train(graph, **task):
    """The seconds and CPU seconds of the first epoch with the network's set-up; the manifest."""
    with tempfile.TemporaryDirectory() as name:
        folder, lines, marks = Path(name), [], []
        command = write_job(folder, {"replicas": 2, "graph": graph, "gnn": task})
        with subprocess.Popen(
            command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as job:
            for line in job.stdout:
                lines.append(line)
                if len(marks) < 2 and ("Task: " in line or "training loss" in line):
                    ranks = psutil.Process(job.pid).children(recursive=True)
                    marks.append([time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in ranks)])
        if job.returncode:
            sys.exit("".join(lines))
        return np.diff(marks, axis=0)[0], json.loads((folder / "out/manifest.json").read_text())


def quality(options):
    bipartite = {"from": "user", "to": "item"}
    graphs = {
        "random": {"edges": [{"source": str(uniform_edges(2000, 10_000)), "undirected": True}]},
        "planted": {"edges": [{"source": str(purchases(2000, 500, 20_000, 10))} | bipartite]},
    }
    if data := options.data:
        graphs["cora"] = {
            "nodes": [{"source": f"{data}/cora/nodes.parquet", "features": ["features"]}],
            "edges": [{"source": f"{data}/cora/edges.parquet"}],
        }
        graphs["pubmed"] = {"edges": [{"source": f"{data}/pubmed/edges.parquet"}]}
    for name in options.graphs or graphs:
        _, result = train(graphs[name], task="link")
        ours, popularity = (result[key]["test"] for key in ("metrics", "baselineMetrics"))
        figures = (f"{m} {ours[m]:.3f} ({popularity[m]:.3f})" for m in ("auc", "mrr", "hits@10"))
        is_met = {
            "cora": ours["auc"] >= 0.9,
            "random": abs(ours["auc"] - 0.5) < 0.05,
            "planted": ours["hits@10"] >= 2 * popularity["hits@10"],
        }.get(name)
        target = {True: "; meets its target", False: "; MISSES its target", None: ""}[is_met]
        print(f"{name}, with popularity's in brackets: {', '.join(figures)}{target}", flush=True)


@cached
def labelled(folder, nodes):
    """The power-law graph's nodes, each a training node of one of ten classes."""
    table = pq.read_table(power_law(nodes, 10 * nodes, 32, 100) / "nodes")
    features = np.array(table["x"].combine_chunks().flatten()).reshape(nodes, -1)
    table = table.append_column("label", pa.array(features[:, :10].argmax(1)))
    table = table.append_column("split", pa.repeat("train", nodes))
    pq.write_table(table, folder / "nodes.parquet", row_group_size=1 << 16)


def speed(options):
    nodes = labelled(options.nodes) / "nodes.parquet"
    edges = power_law(options.nodes, 10 * options.nodes, 32, 100) / "edges"
    graph = {
        "nodes": [{"source": str(nodes), "features": ["x"], "label": "label", "split": "split"}],
        "edges": [{"source": str(edges), "undirected": options.task == "link"}],
    }
    (seconds, busy), result = train(graph, task=options.task, epochs=1)
    peak = max(rank["peakMemory"] for rank in result["ranks"]) / 2**20
    whole = max(rank["seconds"] for rank in result["ranks"])
    print(
        f"ours: {seconds:.1f} s ({busy:.1f} s of CPU), {peak:,.0f} MiB on a rank, the whole job"
        f" {whole:.1f} s; load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    dgl = with_dgl("dgl_sage", nodes, edges, options.task)
    print(
        f"DGL: {dgl['seconds']:.1f} s ({dgl['cpuSeconds']:.1f} s of CPU), {dgl['mebibytes']:,.0f}"
        f" MiB; load {os.getloadavg()[0]:.1f}\ntime {verdict(seconds / dgl['seconds'], 1.0)},"
        f" memory {verdict(peak / dgl['mebibytes'], 0.7)}"
    )


def main():
    work = {"quality": quality, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(work)}; both by default")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), help="has cora/, pubmed/")
    parser.add_argument("--graphs", nargs="+", choices=["random", "planted", "cora", "pubmed"])
    parser.add_argument("--nodes", type=int, default=1_000_000, help="with ten edges for each")
    parser.add_argument("--task", choices=["node", "link"], default="node", help="of the epoch")
    options = parser.parse_args()
    for name in options.work or work:
        work[name](options)


if __name__ == "__main__":
    main()
