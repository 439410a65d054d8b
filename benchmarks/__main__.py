"""Speed and memory beside their targets: `python -m benchmarks [--repeats N] [ROW ...]`."""

import argparse
import subprocess
import sys

from benchmarks import operator_scale, training_speed
from benchmarks.measuring import verdict
from tests.support.cluster_backends import NoClusterError, choose_backend

OPERATOR, OPERATOR_TARGET = "operator", 0.15
ROWS = [*training_speed.WORK, OPERATOR]


def operator_is_in_time():
    print("\nPods for 200 jobs of 4, beside a default Indexed Job", flush=True)
    try:
        if choose_backend(node=False).running():
            raise NoClusterError("a test cluster is up; `make cluster-down` it first")
        own, peer = (
            operator_scale.time_to_pods(build, operator_scale.DEFAULT_QPS, 200, 4)
            for build in (operator_scale.ours, operator_scale.indexed)
        )
    except NoClusterError as error:
        print(f"  not measured (target {OPERATOR_TARGET}): {error}")
        return False
    print("  " + verdict(f"{own:.1f} s over {peer:.1f} s:", own / peer, OPERATOR_TARGET))
    return own / peer <= OPERATOR_TARGET


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    rows, passed = options.rows or ROWS, True
    # Training runs in a process without a network. The operator's API server needs one.
    if training := [row for row in rows if row != OPERATOR]:
        command = [sys.executable, "-m", training_speed.__name__, f"--repeats={options.repeats}"]
        passed = subprocess.call([*command, *training]) == 0
    if OPERATOR in rows:
        passed &= operator_is_in_time()
    sys.exit(not passed)


if __name__ == "__main__":
    main()
