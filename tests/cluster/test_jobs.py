"""Jobs that need no interference. They all start at once, and each test looks at one."""

import json
from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.cluster_namespace import job, script

NO_RETRY = {"backoffLimit": 0}
NAMES = ["1.digit-and-dot", "x" * 62 + "a", "x" * 62 + "b"]
AWKWARD_TEXT = ["$(RANK)", "$$", "$$(RANK)", "a$", "süd $HOME"]
MEET = """
import os, socket, time
address, rank = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), os.environ["RANK"]
if rank == "0":
    server = socket.create_server(address)
    workers = range(1, int(os.environ["WORLD_SIZE"]))
    print(sorted(server.accept()[0].recv(9).decode() for _ in workers))
while rank != "0":
    try:
        socket.create_connection(address, 0.5).sendall(rank.encode())
        break
    except OSError:
        time.sleep(0.2)
"""


def jobs(image):
    def container(name, text):
        return {"name": name, "image": image, "command": ["sh", "-c", text]}

    meet = {"command": ["python", "-c", MEET]}
    late = {"spec": {"initContainers": [container("delay", "sleep 60")]}}
    yield job("late-master", replicas=3, masterTemplate=late, **meet)
    yield from (job(name, replicas=2, **meet) for name in NAMES)
    yield script("late-failure", "[ $RANK = 0 ] || { sleep 5; exit 1; }", runPolicy=NO_RETRY)
    text = '[ $RANK = 0 ] && exec sleep 999; echo "no luck in $DISTTRAIN_ATTEMPT"; exit 7'
    yield script("hopeless", text, runPolicy={"backoffLimit": 1})
    sidecar = {"spec": {"containers": [container("proxy", "sleep 999")]}}
    yield script("sidecar", "true", template=sidecar)
    setup = {"spec": {"initContainers": [container("setup", "echo no licence; exit 3")]}}
    yield script("bad-init", "true", 1, template=setup, runPolicy={"backoffLimit": 3})
    yield script("shm", "head -c 268435456 /dev/zero >/dev/shm/x && rm /dev/shm/x", 1)
    text = "echo $OMP_NUM_THREADS $DISTTRAIN_MEMORY; id -u; ls /var/run/secrets 2>/dev/null; true"
    yield script("small", text, 1, resources={"limits": {"cpu": "500m", "memory": "64Mi"}})
    yield job("text", command=["printf", "%s\n", *AWKWARD_TEXT])
    hog = ["python", "-c", "print('growing', flush=True); b'x' * 2**29"]
    yield job("hog", command=hog, resources={"limits": {"memory": "48Mi"}}, runPolicy=NO_RETRY)
    yield job("no-program", command=["no-such-program"], runPolicy=NO_RETRY)
    yield script(
        "writer", "echo $RANK >$DISTTRAIN_CLAIMS/out/f || [ $RANK = 1 ]", output="pvc://out"
    )


@pytest.fixture(scope="module")
def space(cluster):
    with cluster.namespace() as namespace:
        namespace.output = namespace.claim("out")
        namespace.apply(*jobs(cluster.images["worker"]))
        yield namespace


def master_log(space, name):
    space.wait_for_phase(name, "Succeeded")
    return space.kubectl("logs", space.pod_name(name, rank=0))


@pytest.mark.parametrize("name", NAMES)
def test_ranks_meet_whatever_the_jobs_name(space, name):
    assert master_log(space, name) == "['1']\n"


def test_success_is_a_condition_and_an_event(space):
    space.kubectl("wait", "--for=condition=Succeeded", "dtj/text", "--timeout=240s")
    space.wait_until(
        lambda: "every rank succeeded" in space.kubectl("describe", "dtj/text").split("Events:")[1],
        "the event",
    )


def test_users_text_arrives_as_it_is(space):
    assert master_log(space, "text").splitlines() == AWKWARD_TEXT


def test_a_small_pod_gets_one_thread_no_root_and_no_token(space):
    assert master_log(space, "small").split() == ["1", str(64 * 2**20), "65532"]


def test_shared_memory_is_large(space):
    space.wait_for_phase("shm", "Succeeded")


def test_only_the_master_mounts_the_output(space):
    assert space.wait_for_phase("writer", "Succeeded")["result"]["output"] == "pvc://out"
    assert (space.output / "f").read_text() == "0\n"
    assert "persistentVolumeClaim" not in json.dumps(space.pods("writer", rank=1))


def test_a_worker_that_fails_after_the_masters_success_fails_the_job(space):
    assert space.wait_for_phase("late-failure", "Failed")["history"][0]["rank"] == 1


def test_when_retries_run_out_nothing_runs_on_and_the_log_is_kept(space):
    status = space.wait_for_phase("hopeless", "Failed")
    assert (status["reason"], status["attempt"]) == ("BackoffLimitExceeded", 2)
    history = [(b["rank"], b["exitCode"], b["logTail"], "node" in b) for b in status["history"]]
    assert history == [(1, 7, "no luck in 1", True), (1, 7, "no luck in 2", True)]
    space.wait_until(lambda: len(space.pods("hopeless")) == 1, "the master to go")
    assert space.kubectl("logs", space.pod_name("hopeless", 1, attempt=2)) == "no luck in 2\n"


def test_an_endless_sidecar_is_ended(space):
    space.wait_for_phase("sidecar", "Succeeded")
    space.wait_until(lambda: not space.pods("sidecar"), "the pods to go")


def test_an_oom_kill_is_named(space):
    (broken,) = space.wait_for_phase("hog", "Failed")["history"]
    assert (broken["oomKilled"], broken["exitCode"], broken["logTail"]) == (True, 137, "growing")


def test_a_missing_program_is_named(space):
    assert "no-such-program" in space.wait_for_phase("no-program", "Failed")["message"]


def test_a_failing_init_container_gets_exactly_its_retries(space):
    status = space.wait_for_phase("bad-init", "Failed")
    assert (status["attempt"], status["failures"]) == (4, 4)
    assert {(b["reason"], b["logTail"]) for b in status["history"]} == {
        ("InitContainerFailed", "no licence")
    }
    ends = [datetime.fromisoformat(broken["endTime"]) for broken in status["history"]]
    assert all((b - a).total_seconds() >= 2**n for n, (a, b) in enumerate(pairwise(ends)))


def test_a_master_that_comes_a_minute_late_needs_no_restart(space):
    assert master_log(space, "late-master") == "['1', '2']\n"
    assert space.status("late-master")["attempt"] == 1


def test_deleting_a_job_deletes_all_that_it_made(space):
    space.wait_for_phase(NAMES[0], "Succeeded")
    listing = ["get", "pods,services,networkpolicies", "-o=name"]
    listing.append(f"--selector=disttrain.dev/job-name={NAMES[0]}")
    assert "networkpolicy" in space.kubectl(*listing)
    space.kubectl("delete", "dtj", NAMES[0])
    space.wait_until(lambda: not space.kubectl(*listing), "its objects to go")
