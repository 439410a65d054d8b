"""Partitioning beside METIS and DGL: `python -m benchmarks.graph_partition [WORK ...]`.

Our time is the whole command: starting Python and PyTorch, reading Parquet, partitioning, and
publishing with checksums and fsync. DGL's is the one call of `partition_graph` on a graph that is
already in memory, which writes its parts without either. Both may use every core.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pymetis
from scipy import sparse

from benchmarks.graph_data import partition, power_law, tables, verdict, with_dgl

PARTS = 4
PEERS = {"random": ("random", 0.5), "mincut": ("metis", 1.0)}  # DGL's method, and our target


def ours(graph, replicas, **task):
    with tempfile.TemporaryDirectory() as folder:
        return partition(Path(folder), graph, replicas, **task)


def metis_cut(edges, parts):
    """The mean of three seeds, on the whole graph, at the same imbalance of 3%."""
    src, dst = (np.array(edges[end]) for end in ("src", "dst"))
    size, apart = max(src.max(), dst.max()) + 1, src != dst
    graph = sparse.csr_array((np.ones(apart.sum(), int), (src[apart], dst[apart])), (size, size))
    graph = graph + graph.T
    cuts = []
    for seed in range(1, 4):
        options = pymetis.Options(seed=seed, ufactor=30)
        adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
        found = pymetis.part_graph(
            parts, adjacency, eweights=graph.data, recursive=False, options=options
        )
        part = np.array(found.vertex_part)
        cuts.append((part[src] != part[dst]).mean())
    return statistics.mean(cuts)


def cut(options):
    graphs = {name: options.data / name for name in ("cora", "pubmed") if options.data}
    graphs["power law"] = power_law(50_000, 500_000, 1, 1)
    graphs["power law, 100 communities"] = power_law(50_000, 500_000, 1, 100)
    for name, folder in graphs.items():
        edges = pq.read_table(next(folder.glob("edges*")))
        for parts in (4, 8):
            _, result = ours(tables(folder, ()), 2, parts=parts)
            theirs = metis_cut(edges, parts)
            print(
                f"{name} in {parts}: cut {result['edgeCut']:.2%} at balance"
                f" {result['balance']:.3f}, METIS {theirs:.2%}:"
                f" {verdict(result['edgeCut'] / theirs, 1.15)}"
            )


def time(options):
    """The sides take turns. Fresh memory can be slow in a virtual machine, and DGL uses more of it,
    so the verdict compares the best runs.
    """
    folder = large(options)
    for method in options.methods:
        peer, target = PEERS[method]
        runs = []
        for _ in range(options.repeats):
            seconds, result = ours(tables(folder), 2, parts=PARTS, method=method)
            with tempfile.TemporaryDirectory() as output:
                dgl = with_dgl("with_dgl", folder, peer, PARTS, output)
            runs.append((seconds, dgl["seconds"], dgl["script"]))
        best, worst = np.min(runs, axis=0), np.max(runs, axis=0)
        print(
            f"{method}: {best[0]:.1f} to {worst[0]:.1f} s, {sum(peaks(result)):,.0f} MiB,"
            f" cut {result['edgeCut']:.2%}; DGL {best[1]:.1f} to {worst[1]:.1f} s,"
            f" {dgl['mebibytes']:,.0f} MiB, cut {dgl['edgeCut']:.2%}:"
            f" time {verdict(best[0] / best[1], target)}, and x{best[0] / best[2]:.2f} of DGL's"
            f" {best[2]:.1f} s with its start and reading"
        )


def memory(options):
    def peak(folder, replicas, method):
        return max(peaks(ours(tables(folder), replicas, parts=PARTS, method=method)[1]))

    for method in options.methods:
        idle = peak(power_law(400, 4000, 32, 4), 1, method)
        one, four = (peak(large(options), replicas, method) - idle for replicas in (1, 4))
        print(
            f"{method}: above an idle {idle:.0f} MiB, one rank {one:.0f} MiB,"
            f" the largest of four {four:.0f} MiB: {verdict(four / one, 0.4)}"
        )


def peaks(result):
    """Each rank's peak resident memory, in MiB."""
    return [rank["peakMemory"] / 2**20 for rank in result["ranks"]]


def large(options):
    return power_law(options.nodes, 10 * options.nodes, 32, options.communities)


def main():
    work = {"cut": cut, "time": time, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(work)}; all by default")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), help="has cora/, pubmed/")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="with ten edges for each")
    parser.add_argument("--communities", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.work or work:
        work[name](options)


if __name__ == "__main__":
    main()
