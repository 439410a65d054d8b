"""Gangs that want the same room take turns."""

import asyncio
import random

import pytest

from disttrain_operator.planning.room import shortage_of
from disttrain_operator.views.pods import Explanation
from tests.support.fake_scheduler import NO_VICTIMS
from tests.support.operator_world import TRAINING
from tests.support.shared_cluster import SharedCluster
from tests.support.virtual_time import in_virtual_time, seconds

FIVE = list("abcde")
FOR_EVER = 10**6
# An operator of some namespaces sees neither nodes nor other people's pods.
either_scope = pytest.mark.parametrize("namespaces", [(), ("team",)], ids=["cluster", "namespace"])


def in_pool(pool):
    return {"template": {"spec": {"nodeSelector": {"pool": pool}}}}


@either_scope
@pytest.mark.parametrize("limit", ["nodes", "quota"])
@in_virtual_time
async def test_five_gangs_share_room_for_one_and_a_half_oldest_first(namespaces, limit):
    world = SharedCluster(*[2 if limit == "nodes" else 20] * 3, namespaces=namespaces)
    await asyncio.sleep(1)
    if limit == "quota":
        world.limit_pods(6)
    for name in FIVE:
        world.queue(name, 4, policy={"backoffLimit": 0})
        await asyncio.sleep(0.02)
    await world.finish(*FIVE)
    # One may have found room for all its ranks before any of them was known to lack it.
    assert world.order[1:] == sorted(world.order[1:])
    assert seconds() < 5 * (60 + 20)
    await world.assert_idle()


@in_virtual_time
async def test_the_status_says_what_each_job_waits_for():
    world = SharedCluster(2, 2, 2)
    for name in "abcd":
        world.queue(name, 4, length=FOR_EVER)
        await asyncio.sleep(3)
    second = world.status("b")
    assert second["reason"] == "Unschedulable"
    assert second["message"].startswith("2 of 4 ranks have a node; pod b-")
    assert "Insufficient cpu" in second["message"]
    for name, ahead in ("cb", "dc"):
        status = world.status(name)
        assert (status["phase"], status["reason"], world.pods(name)) == ("Pending", "Queued", [])
        assert status["message"] == f"waiting behind job {ahead}, which also needs cpu"
    await world.assert_idle()
    world.api.remove("disttrainingjobs", "c")
    await world.reach(name="d", message="waiting behind job b, which also needs cpu", limit=2)


@either_scope
@pytest.mark.parametrize(("replicas", "cores"), [(6, 1), (3, 2)])
@in_virtual_time
async def test_a_stream_of_small_jobs_does_not_starve_a_large_one(namespaces, replicas, cores):
    world = SharedCluster(2, 2, 2, namespaces=namespaces)
    small = [f"small-{number}" for number in range(8)]
    for number, name in enumerate(small):
        world.queue(name, 1)
        await asyncio.sleep(15)
        if number == 3:
            world.queue("large", replicas, cores=cores)
            await asyncio.sleep(2)
    await world.finish("large", *small)
    assert world.order.index("large") == 4


@either_scope
@pytest.mark.parametrize(
    ("replicas", "fields"),
    [(7, {}), (1, {"cores": 5000}), (2, in_pool("none")), (6, {})],
    ids=["many ranks", "a large rank", "no such node", "others' pods"],
)
@in_virtual_time
async def test_a_job_that_can_never_fit_holds_up_nobody(namespaces, replicas, fields):
    world = SharedCluster(2, 2, 2, namespaces=namespaces)
    world.scheduler.occupy("node-0", 1)
    world.queue("long", 1, length=FOR_EVER)
    await world.running(name="long")
    world.queue("huge", replicas, **fields)
    await asyncio.sleep(2)
    for name in "abc":
        world.queue(name, 4, length=30)
    await world.finish(*"abc")
    assert seconds() < 3 * 30 + (50 if namespaces else 20)
    await world.until(lambda: len(world.pods("huge")) == replicas, limit=5)


@in_virtual_time
async def test_an_autoscaler_sees_pods_to_add_nodes_for_until_all_jobs_run():
    world = SharedCluster(2)
    for name, replicas in zip(FIVE, (4, 9, 4, 2, 4), strict=True):
        world.queue(name, replicas, length=FOR_EVER)
    while len(world.order) < len(FIVE):
        await asyncio.sleep(10)
        assert seconds() < 1000
        if wanted := len(world.scheduler.pending()):
            await asyncio.sleep(90)  # a machine boots
            for _ in range((wanted + 1) // 2):
                world.scheduler.add_node(2)


@in_virtual_time
async def test_a_job_waits_only_behind_those_that_want_its_nodes():
    world = SharedCluster()
    big, small = world.scheduler.add_node(8, pool="big"), world.scheduler.add_node(2, pool="small")
    world.queue("first", 1, length=100, **in_pool("big"))
    await world.running(name="first")
    world.queue("whole-node", 1, cores=8)
    await asyncio.sleep(2)
    world.queue("anywhere", 2, length=FOR_EVER)
    pods = await world.running(name="anywhere")
    assert [world.nodes.pod(pod)["spec"]["nodeName"] for pod in pods] == [small, small]
    world.submit("no-requests")
    await world.reach("Running", "no-requests", limit=3)

    world.queue("later", 1)
    await world.finish("whole-node", "later")
    assert world.order[-2:] == ["whole-node", "later"]
    assert world.nodes.pod(world.pods("later")[0])["spec"]["nodeName"] == big


def of_class(name):
    return {"template": {"spec": {"priorityClassName": name}}}


@pytest.mark.parametrize(
    ("name", "reason"),
    [("high", "Unschedulable"), *((name, "Queued") for name in ("patient", "same", "low", None))],
)
@in_virtual_time
async def test_only_a_job_that_can_preempt_is_left_to_the_scheduler(name, reason):
    world = SharedCluster(2)
    classes = {"high": (9, True), "patient": (9, False), "same": (5, True), "low": (1, True)}
    world.priority_classes(default="usual", usual=(5, True), **classes)
    for older in "ab":
        world.queue(older, 2)
        await asyncio.sleep(3)
    world.queue("job", 2, **of_class(name) if name else {})
    await asyncio.sleep(5)
    assert (world.status()["reason"], world.status()["attempt"]) == (reason, 1 if name else 0)


def with_master(cores):
    trainer = {"name": "trainer", "resources": {"requests": {"cpu": cores}}}
    return {"masterTemplate": {"spec": {"containers": [trainer]}}}


@either_scope
@in_virtual_time
async def test_a_job_whose_large_master_leaves_too_little_holds_up_nobody(namespaces):
    world = SharedCluster(4, 4, namespaces=namespaces)
    world.queue("huge", 7, **with_master(4))
    await asyncio.sleep(2)
    world.queue("job", 2)
    await world.reach("Running", limit=40)


@either_scope
@in_virtual_time
async def test_workers_do_not_keep_their_large_master_out_for_ever(namespaces):
    world = SharedCluster(2, 2, namespaces=namespaces)
    for node in ("node-0", "node-1"):
        world.scheduler.occupy(node, 1, name=node)
    world.queue("job", 3, **with_master(2))
    await asyncio.sleep(2)
    for node in ("node-0", "node-1"):
        world.api.remove("pods", node)
    assert (await world.reach("Running", limit=500))["restarts"] == 0


@either_scope
@in_virtual_time
async def test_pods_that_no_node_takes_give_up_their_share_of_the_quota(namespaces):
    world = SharedCluster(9, namespaces=namespaces)
    world.limit_pods(6)
    world.queue("misspelt", 4, **in_pool("none"))
    await asyncio.sleep(2)
    world.queue("job", 4)
    await world.reach("Running", limit=40)


@pytest.mark.parametrize(
    ("verdicts", "lacks"),
    [
        ("2 Insufficient cpu, 3 Insufficient nvidia.com/gpu", ["nvidia.com/gpu"]),
        (
            "1 Insufficient cpu, 1 node(s) were unschedulable, 2 Insufficient nvidia.com/gpu",
            ["nvidia.com/gpu"],
        ),
        ("1 Insufficient cpu, 2 Insufficient nvidia.com/gpu", ["cpu", "nvidia.com/gpu"]),
    ],
)
def test_a_gpu_job_lacks_cores_only_where_a_gpu_is_free(verdicts, lacks):
    none = "0/3 nodes are available"
    message = f"{none}: {verdicts}. preemption: {none}: 3 {NO_VICTIMS}."
    assert list(shortage_of([Explanation("Unschedulable", message)]).lacks) == lacks


@in_virtual_time
async def test_a_program_that_tires_of_waiting_for_its_peers_loses_no_retry_and_no_turn():
    world = SharedCluster(3)
    world.queue("a", 2, length=150)
    await world.running(name="a")
    world.queue("b", 2, policy={"backoffLimit": 0})
    await asyncio.sleep(100)
    world.queue("young", 1)
    await asyncio.sleep(2)
    (waiter,) = filter(world.nodes.running, world.pods("b"))
    world.nodes.exit(waiter, 1)
    status = await world.reach("Succeeded", "b")
    assert world.order == ["a", "b", "young"]
    assert (status["failures"], status["history"][0]["reason"]) == (0, "GangIncomplete")


def sharing_a_claim(world):
    claim = {"metadata": {"name": "tables"}, "spec": {"accessModes": ["ReadWriteOnce"]}}
    world.api.create("persistentvolumeclaims", claim)
    return TRAINING | {"data": {"train": "pvc://tables/t"}}


@either_scope
@in_virtual_time
async def test_ranks_that_share_a_claim_find_the_node_that_holds_them_all(namespaces):
    world = SharedCluster(3, 3, namespaces=namespaces)
    for node in world.api.all("nodes"):  # so that the scheduler likes them best
        node["status"]["preferred"] = True
    large = world.scheduler.add_node(4)
    world.queue("job", 4, **sharing_a_claim(world))
    assert "claim tables" in (await world.reach(reason="Unschedulable"))["message"]
    status = await world.reach("Running", limit=25)
    assert {world.nodes.pod(pod)["spec"]["nodeName"] for pod in world.pods()} == {large}
    assert status["restarts"] == 0


@either_scope
@in_virtual_time
async def test_with_no_node_for_all_who_share_a_claim_the_job_says_so_and_looks_again(namespaces):
    world = SharedCluster(3, 3, namespaces=namespaces)
    for node in world.api.all("nodes"):
        node["status"]["preferred"] = True
    world.queue("job", 4, **sharing_a_claim(world))
    await asyncio.sleep(100)
    words = "3 of 4 ranks have a node, and all must be on one, as they share claim tables"
    assert world.status()["message"].startswith(words)
    world.scheduler.add_node(4)
    await world.reach("Running", limit=150)


@in_virtual_time
async def test_the_startup_deadline_spans_the_search_for_a_node():
    world = SharedCluster(3, 3, namespaces=("team",))
    world.queue("job", 4, **sharing_a_claim(world), policy={"startupDeadlineSeconds": 200})
    status = await world.reach("Failed", reason="StartupDeadlineExceeded", limit=210)
    assert status["attempt"] > 2


@pytest.mark.parametrize("seed", range(4))
@in_virtual_time
async def test_every_job_that_fits_ends_whatever_befalls_the_operator(seed):
    draws = random.Random(seed)
    options = {"lag": 1.0, "loss": 0.01, "deaths": draws.sample(range(1, 200), 4)}
    world = SharedCluster(2, 4, 2, seed=seed, namespaces=("team",) * (seed % 2), **options)
    world.queue("huge", 9)
    names = [f"job-{number}" for number in range(8)]
    for name in names:
        cores = draws.choice([1, 2])
        replicas = draws.randint(1, 8 // cores)
        fewest = draws.choice([None, 1])
        world.queue(name, replicas, cores=cores, length=30, minReplicas=fewest)
        await asyncio.sleep(draws.choice([0, 0, 10]))
    for name in names:
        assert (await world.reach("Succeeded", name))["failures"] == 0
