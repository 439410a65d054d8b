"""A job shrinks to the room that there is, grows back, and can be scaled."""

import asyncio
import json

import pytest

from tests.support.fake_kueue import FakeKueue
from tests.support.operator_world import TRAINING
from tests.support.shared_cluster import SharedCluster
from tests.support.virtual_time import in_virtual_time, seconds

FOR_EVER = 10**6


def elastic(world, replicas=4, **fields):
    world.queue("job", replicas, **{"length": FOR_EVER, "minReplicas": 2} | fields)


def variables_of(world, pod):
    return {v["name"]: v.get("value") for v in world.nodes.pod(pod)["spec"]["containers"][0]["env"]}


def report(world, **progress):
    (master,) = world.pods(role="master")
    world.api.logs[master].write(f"disttrain-progress {json.dumps(progress)}\n")


@pytest.mark.parametrize("limit", ["nodes", "quota"])
@in_virtual_time
async def test_it_starts_with_the_ranks_that_fit_and_grows_when_there_is_room(limit):
    world = SharedCluster(3 if limit == "nodes" else 9)
    world.limit_pods(9 if limit == "nodes" else 3)
    elastic(world)
    status = await world.reach("Running", replicas=3, limit=12)
    assert status["message"] == "running on 3 of 4 ranks" and "reason" not in status
    assert variables_of(world, world.pods()[2])["WORLD_SIZE"] == "3"
    await asyncio.sleep(60)
    assert len(world.scheduler.pending()) == (limit == "nodes")  # for an autoscaler to see

    world.scheduler.add_node(1)
    world.limit_pods(9)
    status = await world.reach("Running", replicas=4, limit=35)
    assert (status["restarts"], status.keys() & {"message", "wait"}) == (0, set())
    await world.assert_idle()
    assert (world.sizes("job"), len(world.pods())) == ([3, 4], 4)


@in_virtual_time
async def test_it_waits_for_its_fewest_ranks_and_restarts_when_that_number_is_raised():
    world = SharedCluster(1)
    elastic(world)
    await world.reach("Pending", reason="Unschedulable")
    await world.assert_idle()
    world.scheduler.add_node(1)
    await world.reach("Running", replicas=2, limit=12)
    world.edit(minReplicas=3)
    await world.reach("Pending", reason="Unschedulable", limit=5)
    world.edit(minReplicas=1)
    await world.reach("Running", replicas=2, limit=12)
    world.edit(minReplicas=2)
    await world.assert_idle()
    assert world.sizes("job") == [2, 2]


@in_virtual_time
async def test_room_that_comes_and_goes_does_not_make_it_flap():
    world = SharedCluster(2)
    elastic(world, replicas=3)
    await world.reach("Running", replicas=2)
    node = world.scheduler.add_node(1)

    async def lend_the_node(lent_seconds):
        await asyncio.sleep(lent_seconds)
        for pod in world.api.all("pods"):
            if pod["spec"].get("nodeName") == node:
                world.nodes.disrupt(pod["metadata"]["name"], "PreemptionByScheduler")
        world.scheduler.occupy(node, 1)
        await asyncio.sleep(30)
        world.api.remove("pods", "other")

    for _ in range(4):
        await lend_the_node(8)
    assert world.sizes("job") == [2]
    began = seconds()
    while seconds() < began + 720:
        await lend_the_node(30)
    assert 3 <= world.sizes("job").count(3) <= 5  # of 12 chances


@in_virtual_time
async def test_it_grows_only_while_it_has_a_checkpoint_to_go_on_from():
    world = SharedCluster(2)
    elastic(world, **TRAINING, policy={"stallTimeoutSeconds": FOR_EVER})
    await world.reach("Running", replicas=2)
    assert "minReplicas" not in variables_of(world, world.pods()[0])["DISTTRAIN_SPEC"]
    world.scheduler.add_node(2)
    for stage, step in ("loading", 1), ("training", 95):
        report(world, stage=stage, step=step, total=100)
        await asyncio.sleep(60)
    assert world.sizes("job") == [2]
    report(world, stage="training", step=50, total=100)
    await world.reach("Running", replicas=4, limit=12)


@pytest.mark.parametrize("task", [{"partition": {"parts": 2}}, {"predict": {"model": "s3://b/m"}}])
@in_virtual_time
async def test_a_task_that_would_start_over_asks_for_no_more_room(task):
    world = SharedCluster(2)
    graph = {"edges": [{"source": "s3://b/edges"}]}
    elastic(world, command=None, graph=graph, output="s3://b/o", **task)
    await world.reach("Running", message="running on 2 of 4 ranks", limit=12)
    await asyncio.sleep(5)
    assert len(world.pods()) == 2


@in_virtual_time
async def test_a_job_that_waits_comes_before_one_that_grows_and_that_before_one_too_large():
    world = SharedCluster(2)
    world.queue("huge", 9)
    elastic(world)
    await world.reach("Running", replicas=2)
    world.queue("young", 2)
    await asyncio.sleep(3)
    assert not world.pods(role="spare")
    world.scheduler.add_node(2)
    await world.finish("young")
    await world.reach("Running", replicas=4, limit=40)
    assert world.order[-2:] == ["young", "job"]


@pytest.mark.parametrize("policy", ["Running", "None"])
@in_virtual_time
async def test_spare_pods_never_run_and_go_when_the_job_ends(policy):
    world = SharedCluster(2)
    elastic(world, length=15, policy={"cleanPodPolicy": policy})
    spare, _ = await world.until(lambda: len(spares := world.pods(role="spare")) == 2 and spares)
    assert world.nodes.pod(spare)["spec"]["initContainers"][0]["resources"]["requests"]
    world.scheduler.add_node(1)
    await world.finish("job")
    await world.until(lambda: not world.pods(role="spare"), limit=5)
    assert "wait" not in world.status()


@in_virtual_time
async def test_kueue_admits_a_spare_pod_apart_from_the_gang():
    world = SharedCluster(2)
    kueue = FakeKueue(world, quota=4)
    world.nodes.on_create = kueue.start = lambda _: None
    elastic(world, policy={"queue": "team"})
    await world.reach("Running", replicas=2)
    await world.until(lambda: sorted(kueue.admitted.values()) == [1, 1, 2])
    world.scheduler.add_node(2)
    await world.reach("Running", replicas=4)


@pytest.mark.parametrize("fewest", [None, 1])
@in_virtual_time
async def test_scaling_restarts_a_running_job_at_no_cost(fewest):
    world = SharedCluster(9)
    elastic(world, minReplicas=fewest, policy={"backoffLimit": 0})
    await world.reach("Running", replicas=4)
    for size in (6, 1):
        world.edit(replicas=size)
        await world.reach("Pending", reason="Resizing", limit=1)
        status = await world.reach("Running", replicas=size, limit=6)
    assert (status["restarts"], world.sizes("job")) == (0, [4, 6, 1])
    events = [(event["type"], event["message"]) for event in world.api.all("events")]
    assert ("Normal", "going from 6 to 1 ranks") in events


@in_virtual_time
async def test_a_job_that_works_on_one_rank_alone_is_not_ended_by_scaling():
    world = SharedCluster(9)
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    ranking = {"xgboost": {"params": params}, "data": {"train": "s3://b/t", "group": "query"}}
    world.queue("job", 1, **TRAINING | ranking)
    await world.running()
    world.edit(replicas=2)
    status = await world.reach("Running", reason="ResizeRefused", replicas=1, limit=1)
    assert "lambdarank_pair_method" in status["message"]
    await world.finish("job")
    assert world.sizes("job") == [1]


@pytest.mark.parametrize(
    "end",
    [
        {"code": 137, "why": "OOMKilled"},
        {"code": 65, "ending": "Fatal", "reason": "InsufficientMemory"},
        {"code": 65, "ending": "Fatal", "reason": "ScratchFull"},
    ],
)
@in_virtual_time
async def test_a_job_that_has_shrunk_too_far_waits_for_more_ranks(end):
    world = SharedCluster(2)
    elastic(world, replicas=5, **TRAINING, policy={"backoffLimit": 0})
    await world.reach("Running", replicas=2)
    world.nodes.exit(*world.pods(role="master"), **end)
    status = await world.reach("Restarting", minReplicas=4, failures=0, limit=10)
    assert status["message"].startswith("2 of 5 ranks were too few")
    world.scheduler.add_node(1)
    await asyncio.sleep(20)
    for size in (4, 5):
        world.scheduler.add_node(1)
        await world.reach("Running", replicas=size, limit=20)
        world.nodes.exit(*world.pods(role="master"), **end)
        await world.until(lambda: world.status()["phase"] != "Running", limit=10)
    assert (world.status()["phase"], world.sizes("job")) == ("Failed", [2, 4, 5])


@in_virtual_time
async def test_a_job_does_not_shrink_to_the_room_that_its_slow_old_pods_leave():
    world = SharedCluster(2)
    elastic(world)
    await world.reach("Running", replicas=2)
    # As with a sidecar that sits out its grace period: the rank has exited, but the pod stays.
    old = world.pods(role="master") + world.pods(role="worker")
    for pod in old:
        world.nodes.pod(pod)["status"]["containerStatuses"].append({"name": "proxy", "state": {}})
    world.nodes.unreachable.update(old)
    world.scheduler.add_node(2)
    await world.reach("Pending", reason="Resizing")
    for pod in old:
        world.nodes.exit(pod, 143)
    await world.reach("Running", limit=60)
    assert world.sizes("job") == [2, 4]
