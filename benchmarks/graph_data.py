"""Seeded graphs for the benchmarks, and the environment that DGL needs to itself."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.generated import HOME, cached

PEERS = Path(__file__).parent / "peers"
FILES = 4
# The newest DGL that imports beside this PyTorch, which it borrows from our environment.
DGL = ["dgl==1.1.3", "numpy==1.26.4", "pyarrow==17.0.0", "pandas==2.3.*"]


@cached
def power_law(folder, nodes, edges, features, communities):
    """Degrees with exponent 2.3. Four edges in five stay within one of the hidden communities."""
    random = np.random.default_rng(0)
    # Places on a line stand for nodes, each as long as its expected degree.
    line = np.cumsum(random.permutation(np.arange(1, nodes + 1) ** (-1 / 1.3)))
    borders = np.concatenate([[0], line[np.arange(1, communities + 1) * nodes // communities - 1]])
    ids = random.permutation(nodes)
    for name in ("nodes", "edges"):
        (folder / name).mkdir()
    for number, own in enumerate(np.array_split(np.arange(nodes), FILES)):
        values = pa.array(random.standard_normal(len(own) * features, np.float32))
        table = pa.table({"id": own, "x": pa.FixedSizeListArray.from_arrays(values, features)})
        pq.write_table(table, folder / f"nodes/{number}.parquet", row_group_size=1 << 16)
        start, draw, stays = random.random((3, edges // FILES))
        home = np.searchsorted(borders, start * line[-1], side="right") - 1
        end = np.where(stays < 0.8, borders[home] + draw * np.diff(borders)[home], draw * line[-1])
        src, dst = (ids[np.searchsorted(line, at)] for at in (start * line[-1], end))
        pq.write_table(pa.table({"src": src, "dst": dst}), folder / f"edges/{number}.parquet")


@cached
def uniform_edges(folder, nodes, edges):
    """Nothing tells one pair from another."""
    src, dst = np.random.default_rng(0).integers(nodes, size=(2, edges))
    pq.write_table(pa.table({"src": src, "dst": dst}), folder / "edges.parquet")


@cached
def purchases(folder, users, items, edges, communities):
    """Four purchases in five stay within the buyer's community, where some items are popular."""
    random = np.random.default_rng(0)
    user, weights = (
        random.integers(users, size=edges),
        np.arange(1, items // communities + 1) ** -0.5,
    )
    home = np.where(random.random(edges) < 0.8, user, random.integers(users, size=edges))
    item = random.choice(len(weights), edges, p=weights / weights.sum()) * communities
    table = pa.table({"src": user, "dst": item + home % communities})
    pq.write_table(table, folder / "edges.parquet")


def tables(folder, features=("x",)):
    nodes = {"source": f"{folder}/nodes*", "features": list(features)}
    return {"nodes": [nodes], "edges": [{"source": f"{folder}/edges*"}]}


def write_job(folder, spec):
    """The command that runs it in that folder, into `folder / "out"`."""
    header = {"apiVersion": "disttrain.dev/v1alpha1", "kind": "DistTrainingJob"}
    document = header | {"metadata": {"name": "bench"}, "spec": spec | {"output": "out"}}
    (folder / "job.yaml").write_text(json.dumps(document))
    return [sys.executable, "-m", "disttrain", "run", "job.yaml"]


def partition(folder, graph, replicas, **task):
    """Run a job as a user would; its seconds and its manifest."""
    command = write_job(folder, {"replicas": replicas, "graph": graph, "partition": task})
    began = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stdout + ended.stderr)
    return time.perf_counter() - began, json.loads((folder / "out/manifest.json").read_text())


def with_dgl(script, *arguments):
    """Run a script of peers/ in DGL's environment, built on first use; its last line as JSON."""
    home = HOME / "dgl"
    python = home / "bin/python"
    if not (link := Path(sysconfig.get_path("purelib", vars={"base": home}), "torch.pth")).exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *DGL], check=True)
        link.write_text(sysconfig.get_path("purelib"))
    command = [python, PEERS / f"{script}.py", *map(str, arguments)]
    printed = subprocess.check_output(command, env=os.environ | {"DGLBACKEND": "pytorch"})
    return json.loads(printed.splitlines()[-1])


def verdict(ratio, target):
    return f"x{ratio:.2f} ({'within' if ratio <= target else 'MISSES'} {target})"
