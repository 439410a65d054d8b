"""Functions that print or hold things are left alone; one that sleeps is not. All start at once."""

import signal

import pytest

from tests.support.cluster_namespace import job

# With so short a timeout a rank has only 30 s to start, which other tests' pods could use up.
pytestmark = pytest.mark.exclusive

STALL_SECONDS = 8
FUNCTIONS = f"""
import ctypes, sys, time

def bar(job):
    from tqdm import tqdm
    print("x" * 300_000)
    # So wide that in seconds it fills more of the log than the operator reads.
    for step in tqdm(range({STALL_SECONDS} * 30), ncols=4000, mininterval=0):
        job.report(step=step)
        time.sleep(0.1)

def gil(job):
    ctypes.PyDLL(None).sleep({2 * STALL_SECONDS})
    sys.exit(0)

def poll(job):
    while job.attempt == 1:
        job.report(step=1, waited=time.monotonic())
        time.sleep(1)

def sleep(job):
    while job.attempt == 1:
        time.sleep(1)
"""


@pytest.fixture(scope="module")
def space(cluster):
    def function(name, call, replicas, stall=STALL_SECONDS):
        return job(
            name,
            replicas=replicas,
            xgboost={"function": f"/mnt/claims/work/functions.py:{call}"},
            data={"train": "pvc://work/table.csv", "label": "y"},
            output=f"pvc://work/{name}",
            runPolicy={"stallTimeoutSeconds": stall},
        )

    with cluster.namespace() as namespace:
        claim = namespace.claim("work")
        (claim / "functions.py").write_text(FUNCTIONS)
        (claim / "table.csv").write_text("x,y\n1,0\n2,1\n")
        namespace.apply(
            function("bar", "bar", 1),
            function("gil", "gil", 2),
            function("asleep", "sleep", 1, stall=3),
            function("frozen", "poll", 1),
        )
        yield namespace


def test_a_progress_bar_hides_neither_life_nor_progress(space):
    def step():
        return space.status("bar").get("progress", {}).get("step", 0)

    space.wait_until(lambda: step() > STALL_SECONDS * 10, "a late step in the status")
    assert space.wait_for_phase("bar", "Succeeded")["attempt"] == 1


def test_ranks_that_hold_the_gil_for_twice_the_timeout_succeed(space):
    assert space.wait_for_phase("gil", "Succeeded")["attempt"] == 1


def test_a_stopped_worker_is_stalled(space):
    space.wait_for("frozen", progressSummary="training 1")
    space.signal(space.pod_name("frozen", 0), signal.SIGSTOP)
    (broken,) = space.wait_for_phase("frozen", "Succeeded")["history"]
    assert broken["message"] == f"rank 0 gave no sign of life for {STALL_SECONDS} s"


def test_a_function_that_sleeps_for_ever_is_retried(space):
    (broken,) = space.wait_for_phase("asleep", "Succeeded")["history"]
    assert broken["reason"] == "Stalled"
    assert "stallTimeoutSeconds" in broken["message"]
    assert "functions.py" in broken["logTail"]
