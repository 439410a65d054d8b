"""Link prediction's quality, and an epoch beside DGL's: `python -m benchmarks.graph_learning`.

An epoch's time leaves out reading and partitioning on both sides. Memory is the peak of a whole
process; ours includes partitioning, and scoring every node from all its neighbours.
"""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.generated import cached
from benchmarks.graph_data import power_law, purchases, uniform_edges, verdict, with_dgl, write_job

LINK_STEPS = 100  # a whole epoch over ten million links takes each side ten minutes or more


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float  # on a rank
    steps: int  # that the peer is to take at most
    manifest: dict | None


def train(graph, steps=math.inf, **task):
    """A job's figures, from the network's set-up to the end of its first epoch.

    With `steps`, the job is stopped at its first report of so many, and has no manifest.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, lines, marks, done = Path(name), [], [], 0
        command = write_job(folder, {"replicas": 2, "graph": graph, "gnn": task})
        with subprocess.Popen(
            command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as job:
            for line in job.stdout:
                lines.append(line)
                if progress := re.match(r"training (\d+)/", line):
                    done = int(progress[1])
                if len(marks) < 2 and (
                    "Task: " in line or "training loss" in line or done >= steps
                ):
                    ranks = psutil.Process(job.pid).children(recursive=True)
                    marks.append([time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in ranks)])
                    if done >= steps:
                        peak = max(map(peak_mebibytes, ranks))
                        job.send_signal(signal.SIGINT)
                        job.communicate()
                        return Run(*np.diff(marks, axis=0)[0], peak, done, None)
        if job.returncode:
            sys.exit("".join(lines))
        result = json.loads((folder / "out/manifest.json").read_text())
        peak = max(rank["peakMemory"] for rank in result["ranks"]) / 2**20
        return Run(*np.diff(marks, axis=0)[0], peak, sys.maxsize, result)


def peak_mebibytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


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
        result = train(graphs[name], task="link").manifest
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
    roles = {"features": ["x"], "label": "label", "split": "split"}
    for task in options.tasks:
        graph = {
            "nodes": [{"source": str(nodes)} | roles],
            "edges": [{"source": str(edges), "undirected": task == "link"}],
        }
        ours = train(graph, LINK_STEPS if task == "link" else math.inf, task=task, epochs=1)
        dgl = with_dgl("dgl_sage", nodes, edges, task, ours.steps)
        print(
            f"{task}, {'an epoch' if ours.manifest else f'{ours.steps} steps'}, at a load of"
            f" {os.getloadavg()[0]:.1f}\n"
            f"  ours: {ours.seconds:.1f} s ({ours.cpu_seconds:.1f} s of CPU),"
            f" {ours.mebibytes:,.0f} MiB on a rank\n"
            f"  DGL: {dgl['seconds']:.1f} s ({dgl['cpuSeconds']:.1f} s of CPU),"
            f" {dgl['mebibytes']:,.0f} MiB\n"
            f"  time {verdict(ours.seconds / dgl['seconds'], 1.0)},"
            f" memory {verdict(ours.mebibytes / dgl['mebibytes'], 0.7)}",
            flush=True,
        )


def main():
    work = {"quality": quality, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(work)}; both by default")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), help="has cora/, pubmed/")
    parser.add_argument("--graphs", nargs="+", choices=["random", "planted", "cora", "pubmed"])
    parser.add_argument("--nodes", type=int, default=1_000_000, help="with ten edges for each")
    parser.add_argument("--tasks", nargs="+", choices=["node", "link"], default=["node", "link"])
    options = parser.parse_args()
    for name in options.work or work:
        work[name](options)


if __name__ == "__main__":
    main()
