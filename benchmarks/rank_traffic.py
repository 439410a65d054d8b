"""What more ranks cost on the network: `python -m benchmarks.rank_traffic [--ranks N ...]`.

Real ranks run, and rank 0 takes notes. Bytes are the kernel's counts for all its sockets, in both
directions. Hops are a round's time over a link's delay, which is so long that little else counts.
"""

import argparse
import contextlib
import json
import math
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import generated
from benchmarks.delayed_links import delayed_links, isolate
from disttrain.environment import HOST_VARIABLE, OUTCOME_VARIABLE, RankEnvironment, thread_variables
from disttrain.job import JobSpec

NOTES_VARIABLE = "DISTTRAIN_BENCH_NOTES"
HOP_SECONDS = 0.02
DEPTH, WIDTH = 6, 28
_TCP_BYTES = struct.Struct("120xQQ")  # bytes_acked and bytes_received, in Linux's tcp_info


def socket_bytes():
    total = 0
    for file in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        link = socket.fromfd(int(file.name), socket.AF_INET, socket.SOCK_STREAM)
        with link, contextlib.suppress(OSError):  # some are not TCP
            info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_BYTES.size)
            total += sum(_TCP_BYTES.unpack(info))
    return total


def run_noting_master(file):
    """Rank 0, which notes what each round's boosting and measuring take."""
    from disttrain_worker import __main__ as worker
    from disttrain_worker.runtime.communicator import Communicator
    from disttrain_worker.training.loop import Loop

    notes, reductions, reduce = {}, [], Communicator._reduce
    Communicator._reduce = lambda *arguments: (reductions.append(1), reduce(*arguments))[1]

    def totals():
        return {"seconds": time.perf_counter(), "bytes": socket_bytes(), "calls": len(reductions)}

    def noted(name, method):
        def noting(loop):
            before = totals()
            answer = method(loop)
            notes.setdefault("before", before)
            notes.setdefault(name, []).append({k: v - before[k] for k, v in totals().items()})
            file.write_text(json.dumps(notes))
            return answer

        return noting

    Loop._train_round = noted("boosting", Loop._train_round)
    Loop._measure = noted("measuring", Loop._measure)
    worker.main()


def notes_of(ranks, **spec):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        spec, notes = JobSpec(replicas=ranks, output=f"{folder}/model", **spec), Path(folder, "n")
        shared = {HOST_VARIABLE: "127.0.0.1", OUTCOME_VARIABLE: os.devnull, NOTES_VARIABLE: notes}
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "disttrain_worker" if rank else __spec__.name],
                env=os.environ
                | thread_variables(1)
                | shared
                | RankEnvironment(spec, "n", "n", 1, rank, "127.0.0.1", port).to_variables(),
                stdout=log,
            )
            for rank in range(ranks)
        ]
        codes = [process.wait() for process in processes]
        log.seek(0)
        if any(codes):
            raise RuntimeError(f"the ranks exited with {codes}:\n{log.read()[-3000:]}")
        return json.loads(notes.read_text())


def bytes_before_training(ranks):
    """Through rank 0, if every rank holds each of 50,000 categories."""
    data = {"train": str(generated.categories_in_turn(64 * 50_000, 50_000)), "label": "label"}
    task = {"rounds": 1, "params": {"max_depth": 1}}
    return notes_of(ranks, data=data, xgboost=task)["before"]["bytes"]


def measured_round(ranks):
    """The hops, bytes and calls of boosting, and of measuring AUC. The first round sets up."""
    train, held = generated.dense(64_000), generated.dense(16_000, 8, WIDTH, 1)
    data = {"train": str(train), "validation": str(held), "label": "label"}
    task = {"rounds": 3, "params": {"eval_metric": "auc", "max_depth": DEPTH}}
    with delayed_links(HOP_SECONDS):
        notes = notes_of(ranks, data=data, xgboost=task)
    parts = (notes[part][1:] for part in ("boosting", "measuring"))
    medians = [{k: statistics.median(n[k] for n in each) for k in each[0]} for each in parts]
    return [median | {"hops": median["seconds"] / HOP_SECONDS} for median in medians]


def modelled_round(ranks, calls, message_bytes):
    """The same in theory, for a power of two. AUC makes `calls` of so many bytes in all.

    XGBoost adds up histograms once for each level of a tree, and gathers the root's sums once.
    """
    ring, levels = 2 * ranks - 1, math.log2(ranks)  # XGBoost's ring takes one hop to spare
    histograms = 2 ** (DEPTH - 1) * WIDTH * 256 * 16  # a sibling's follows by subtraction
    return [
        {"hops": DEPTH * ring + ranks, "bytes": 2 * histograms * ring / ranks},
        {"hops": calls * levels, "bytes": 2 * message_bytes * levels},
    ]


def print_rounds(all_ranks):
    """The model takes AUC's messages from the first of `all_ranks`; the others put it to test."""

    def show(ranks, kind, parts):
        figures = (f"{part['hops']:15,.0f}{part['bytes'] / 2**20:7.2f}" for part in parts)
        print(f"{ranks:5} {kind:9}{''.join(figures)}", flush=True)

    print("ranks           boosting: hops    MiB      AUC: hops    MiB")
    messages = None
    for ranks in all_ranks:
        _, auc = parts = measured_round(ranks)
        messages = messages or (auc["calls"], auc["bytes"] / 2 / math.log2(ranks))
        show(ranks, "measured", parts)
        show(ranks, "model", modelled_round(ranks, *messages))
    show(512, "model", modelled_round(512, *messages))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 16, 64], help="powers of two")
    ranks = parser.parse_args().ranks
    isolate(__spec__.name)
    print_rounds(ranks)


if __name__ == "__main__":
    run_noting_master(Path(os.environ[NOTES_VARIABLE])) if NOTES_VARIABLE in os.environ else main()
