"""Wall time and peak memory of a whole process tree, for commands that run interleaved."""

import contextlib
import statistics
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass

import psutil

SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float  # peak PSS, which counts shared pages once

    def __str__(self):
        return f"{self.seconds:.2f} s" + f", {self.mebibytes:,.0f} MiB" * bool(self.mebibytes)


def measure(command, *, memory=True, **options):
    """Sampling `memory` takes CPU time, and so slows a command that fills all cores."""
    peak, done = 0, threading.Event()

    def sample(root):
        nonlocal peak
        while memory and not done.wait(SAMPLE_SECONDS):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(map(_pss, [root, *root.children(recursive=True)])))

    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, **options
        )
        threading.Thread(target=sample, args=(psutil.Process(process.pid),), daemon=True).start()
        code = process.wait()
        seconds = time.perf_counter() - began
        done.set()
        log.seek(0)
        if code:
            raise RuntimeError(f"{command} exited with {code}:\n{log.read()[-3000:]}")
    return Cost(seconds, peak / 2**20)


def interleaved(runs, repeats):
    """The median Cost of each of `runs`, a dict of functions that return one."""
    costs = {name: [] for name in runs}
    for _ in range(repeats):
        for name, run in runs.items():
            costs[name].append(run())
    return {
        name: Cost(
            *map(statistics.median, zip(*((c.seconds, c.mebibytes) for c in each), strict=True))
        )
        for name, each in costs.items()
    }


def verdict(what, ratio, target):
    if target is None:
        return f"{what} x{ratio:.2f}"
    return f"{what} x{ratio:.2f} ({'MISSES' if ratio > target else 'within'} {target})"


def _pss(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0
