"""Ranks are evicted, killed and frozen, and their jobs go on. All the jobs start at once."""

import signal

import pytest

from tests.support.cluster_namespace import job, script

NO_RETRY = {"backoffLimit": 0}
# Each rank holds a connection to the master, and crashes when the other end goes.
GANG = """
import os, select, socket, sys, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["DISTTRAIN_ATTEMPT"] == sys.argv[1]:
    sys.exit()
if os.environ["RANK"] == "0":
    server = socket.create_server(address)
    links = [server.accept()[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)]
while os.environ["RANK"] != "0":
    try:
        links = [socket.create_connection(address, 0.5)]
        break
    except OSError:
        time.sleep(0.2)
print("met", flush=True)
select.select(links, [], [])
sys.exit("lost a peer")
"""
# The first worker ignores SIGTERM, and keeps calling the master's address.
STUBBORN = """
import os, signal, socket, time
address, attempt = (os.environ["MASTER_ADDR"], 29500), os.environ["DISTTRAIN_ATTEMPT"]
if os.environ["RANK"] == "0":
    server = socket.create_server(address)
    while True:
        print("heard", server.accept()[0].recv(9).decode(), flush=True)
if attempt == "1":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
while True:
    try:
        socket.create_connection(address, 0.5).sendall(attempt.encode())
    except OSError:
        time.sleep(0.1)
    time.sleep(0.1)
"""
BEAT = """while true; do
  echo 'disttrain-progress {"stage": "fit", "step": 1, "total": 9, "metrics": {"loss": 0.25}}'
  sleep 1
done"""


def gang(name, last_attempt, **spec):
    return job(name, replicas=3, command=["python", "-c", GANG, str(last_attempt)], **spec)


@pytest.fixture(scope="module")
def space(cluster):
    with cluster.namespace() as namespace:
        stalling = {"stallTimeoutSeconds": 15}
        namespace.apply(
            gang("evicted", 4, runPolicy=NO_RETRY),
            gang("killed", 3),
            job("stubborn", replicas=2, command=["python", "-c", STUBBORN]),
            script("slow", BEAT, 1, runPolicy=stalling),
            script("frozen", BEAT, 1, runPolicy=stalling),
            script("paused", "exec sleep 999"),
            script(
                "stranded",
                "exec sleep 999",
                1,
                template={"spec": {"nodeName": "dead", "terminationGracePeriodSeconds": 3}},
            ),
        )
        yield namespace


def wait_for_log(space, name, attempt, words):
    space.wait_for(name, phase="Running", attempt=attempt)
    master = space.pod_name(name, 0, attempt)
    space.wait_until(lambda: words in space.kubectl("logs", master), f"{words} in the log")
    return master


def test_a_pod_that_no_kubelet_ends_is_waited_for_only_so_long(space):
    space.wait_for("stranded", podsCreated=True)
    space.kubectl("delete", "pod", space.pod_name("stranded", 0), "--wait=false")
    assert space.wait_for("stranded", phase="Restarting")["attempt"] == 1
    space.wait_for("stranded", attempt=2)
    space.wait_until(lambda: not space.pods("stranded", attempt=1), "the old pod to go")


def test_three_evictions_spend_no_retry_although_peers_crash(space):
    for attempt, rank in enumerate([1, 0, 2], 1):
        wait_for_log(space, "evicted", attempt, "met")
        space.evict(space.pod_name("evicted", rank, attempt))
    status = space.wait_for_phase("evicted", "Succeeded")
    assert (status["failures"], status["disruptions"]) == (0, 3)
    blamed = [(broken["reason"], broken["rank"]) for broken in status["history"]]
    assert blamed == [("Evicted", 1), ("Evicted", 0), ("Evicted", 2)]


def test_a_killed_worker_or_master_restarts_all_and_is_the_one_named(space):
    for attempt, rank in enumerate([2, 0], 1):
        wait_for_log(space, "killed", attempt, "met")
        space.signal(space.pod_name("killed", rank, attempt), signal.SIGKILL)
    status = space.wait_for_phase("killed", "Succeeded")
    assert [(b["rank"], b["exitCode"]) for b in status["history"]] == [(2, 137), (0, 137)]
    assert len(space.pods("killed", attempt=3)) == 3
    space.wait_until(lambda: len(space.pods("killed")) == 3, "the old pods to go")


def test_a_frozen_master_is_restarted_and_a_slow_one_is_not(space):
    space.wait_for("frozen", progressSummary="fit 1/9")
    space.signal(space.pod_name("frozen", 0), signal.SIGSTOP)
    status = space.wait_for("frozen", phase="Running", attempt=2)
    assert status["history"][0]["reason"] == "Stalled"
    row = space.kubectl("get", "dtj", "slow", "--no-headers").split()
    assert row[:7] == ["slow", "Running", "1", "fit", "1/9", "loss=0.25", "0"]


def test_a_job_is_suspended_resized_and_resumed(space):
    space.wait_for_phase("paused", "Running")
    space.edit("paused", runPolicy={"suspend": True})
    space.wait_until(lambda: not space.pods("paused"), "the pods to go")
    assert space.status("paused")["phase"] == "Suspended"
    space.edit("paused", runPolicy={"suspend": False}, replicas=3)
    assert space.wait_for("paused", phase="Running", attempt=2)["restarts"] == 0
    assert len(space.pods("paused")) == 3


def test_a_rank_that_outlives_its_attempt_reaches_nobody_in_the_next(space):
    wait_for_log(space, "stubborn", 1, "heard 1")
    old = space.pod_name("stubborn", 1)
    node, task = space.task(old)
    # Without the label the operator cannot see the pod, as if its node were cut off.
    space.kubectl("delete", "pod", old, "--grace-period=100", "--wait=false")
    space.kubectl("label", "pod", old, "disttrain.dev/job-id-")
    master = wait_for_log(space, "stubborn", 2, "heard 2\n" * 5)
    assert "heard 1" not in space.kubectl("logs", master)
    assert task in space.cluster.backend.ctr(node, "tasks", "ls", "-q")
