"""The operator itself: leadership, health, catching up, and the rights that it needs."""

import asyncio
from itertools import product

import yaml

from disttrain_operator.api import WATCHED
from disttrain_operator.workqueue import WorkQueue
from tests.support.cluster_backends import ROOT
from tests.support.operator_world import TRAINING, Replica, World
from tests.support.virtual_time import in_virtual_time, seconds


async def with_standby():
    world = World()
    await asyncio.sleep(1)
    standby = Replica(world, "second")
    world.submit()
    pods = await world.running()
    await asyncio.sleep(100)
    assert {replica for *_, replica in world.writes} == {world.operator}
    return world, standby, pods


@in_virtual_time
async def test_a_standby_takes_over_from_a_dead_leader():
    world, _, pods = await with_standby()
    world.operator.kill()
    world.nodes.disrupt(pods[0])
    await world.reach("Restarting", limit=15)


@in_virtual_time
async def test_a_leader_that_is_stopped_hands_over_at_once():
    world, _, pods = await with_standby()
    world.operator.stop()
    world.nodes.disrupt(pods[0])
    await world.reach("Restarting", limit=2)


@in_virtual_time
async def test_a_leader_that_was_cut_off_stays_silent_until_it_leads_again():
    world, standby, pods = await with_standby()
    world.operator.connected = False
    (lease,) = world.api.all("leases")
    await world.until(lambda: lease["spec"]["holderIdentity"] == "second")
    world.operator.connected, before = True, len(world.writes)
    world.nodes.disrupt(pods[0])
    pods = await world.running(attempt=2)
    assert {replica for *_, replica in world.writes[before:]} == {standby}
    standby.kill()
    world.nodes.disrupt(pods[0])
    await world.running(attempt=3)


@in_virtual_time
async def test_a_dead_watch_delays_the_operator_and_fails_its_health_check():
    world = World()
    world.submit()
    pods = await world.running()
    await asyncio.sleep(1000)
    assert world.operator.controller.health_errors() == []
    world.operator.watching = False
    world.api.delete_pod(pods[1], grace=0)
    await world.reach("Restarting", limit=31)
    await world.running(attempt=2)
    await asyncio.sleep(200)
    assert "the watch of pods is dead" in world.operator.controller.health_errors()


@in_virtual_time
async def test_a_reconcile_that_never_ends_fails_the_health_check():
    world = World()
    send = world.operator.send

    async def hang_on_pods(method, path, *rest):
        await asyncio.sleep(1e6 if method == "POST" and path.endswith("pods") else 0)
        return await send(method, path, *rest)

    world.operator.send = hang_on_pods
    world.submit()
    await asyncio.sleep(700)
    assert world.operator.controller.health_errors() == ["the work queue is stuck"]


@in_virtual_time
async def test_the_queue_runs_keys_side_by_side_but_each_one_serially():
    queue, starts = WorkQueue(), []

    async def handle(key):
        starts.append((key, seconds()))
        await asyncio.sleep(10)
        if key == "bad":
            raise ValueError

    task = asyncio.create_task(queue.run(handle, workers=4))
    queue.add("bad")
    for _ in range(5):
        queue.add("good")
        await asyncio.sleep(1)
    await asyncio.sleep(20)
    task.cancel()
    assert starts == [("bad", 0), ("good", 0), ("good", 10), ("bad", 10.25), ("bad", 20.75)]


@in_virtual_time
async def test_the_roles_grant_just_what_the_operator_uses():
    world = World()
    claim = {"metadata": {"name": "c"}, "spec": {"accessModes": ["ReadWriteMany"]}}
    world.api.create("persistentvolumeclaims", claim)
    world.nodes.on_create = lambda pod: world.nodes.wait(pod, "ContainerCreating")
    world.loss, world.lag = 0.1, 20  # lost answers and stale caches make it look things up
    policy = {"startupDeadlineSeconds": 100, "ttlSecondsAfterFinished": 10}
    for number in range(40):
        world.submit(f"job-{number}", policy=policy, **TRAINING | {"data": {"train": "pvc://c/t"}})
    await asyncio.sleep(60)
    for pod in world.pods("job-0"):
        world.nodes.start(pod)
    await asyncio.sleep(100)

    used = world.api.used | {(resource.group, resource.plural, "watch") for resource in WATCHED}
    used.add(("kueue.x-k8s.io", "workloads", "delete"))  # test_platforms.py has its use
    used.add(("", "nodes", "list"))  # and test_turns.py of this
    # The server asks for this one itself, of whoever sets blockOwnerDeletion.
    used.add(("disttrain.dev", "disttrainingjobs/finalizers", "update"))
    objects = yaml.safe_load_all((ROOT / "deploy" / "disttrain.yaml").read_text())
    roles = [o for o in objects if "rules" in o and "operator" in o["metadata"]["name"]]
    rules = [(r["apiGroups"], r["resources"], r["verbs"]) for o in roles for r in o["rules"]]
    assert {grant for rule in rules for grant in product(*rule)} == used
