"""Whatever the order of events, the lag of the caches and the moment of the operator's death.

`World` checks at every write that final phases stay final, that no count falls, and that no pod
is made twice, out of turn, or beside a running rank of an earlier attempt.
"""

import asyncio
import random

import pytest

from tests.support.operator_world import World
from tests.support.virtual_time import in_virtual_time


async def strike(world, pods, fault, chance):
    """One rank is lost. Some of its peers crash in consequence, and may be seen to do so first."""
    victim = chance.choice(pods)
    peers = [pod for pod in pods if pod != victim and chance.random() < 0.7]
    outcome = chance.choice([{}, {"ending": "PeerLost"}])
    steps = [lambda pod=pod: world.nodes.exit(pod, 1, **outcome) for pod in peers]
    cause = {
        "evict": lambda: world.nodes.disrupt(victim),
        "delete": lambda: world.api.delete_pod(victim, grace=0),
        "kill": lambda: world.nodes.exit(victim, 137),
    }[fault]
    steps.insert(chance.randint(0, len(steps)), cause)
    for step in steps:
        step()
        await asyncio.sleep(chance.uniform(0, 0.5))
    return pods.index(victim)


async def live_through(world, faults, replicas, limit, chance):
    """Deals the faults, lets the last attempt finish, and checks the books."""
    world.submit(replicas=replicas, policy={"backoffLimit": limit})

    def all_running(attempt):
        pods = world.pods(attempt=attempt)
        return len(pods) == replicas and all(map(world.nodes.running, pods)) and pods

    victims, kills = [], 0
    for attempt, fault in enumerate(faults, 1):
        victims.append(await strike(world, await world.running(attempt), fault, chance))
        if (kills := kills + (fault == "kill")) > limit:
            break
    else:
        pods = await world.until(lambda: all_running(len(faults) + 1))
        for pod in chance.sample(pods, replicas):
            world.nodes.exit(pod, 0)
            await asyncio.sleep(chance.uniform(0, 2))

    status = await world.reach("Failed" if kills > limit else "Succeeded")
    assert (status["failures"], status["disruptions"]) == (kills, len(victims) - kills)
    assert status["attempt"] == status["restarts"] + 1 == len(victims) + (kills <= limit)
    assert [broken["rank"] for broken in status["history"]] == victims
    assert len(world.created) == replicas * status["attempt"]
    world.loss, world.deaths = 0, set()
    await asyncio.sleep(100)
    assert world.pods() == world.pods(attempt=status["attempt"])
    assert not any(map(world.nodes.running, world.pods()))
    assert world.api.all("services") == []
    for pod in world.pods():
        world.api.delete_pod(pod)
    world.restart_operator(after=1)
    await world.assert_idle(settle=0, watch=35)


@pytest.mark.parametrize("seed", range(200))
@in_virtual_time
async def test_random_faults_in_random_order_with_stale_caches_and_lost_answers(seed):
    chance = random.Random(seed)
    world = World(
        seed,
        lag=chance.choice([0.01, 2, 20]),
        loss=chance.choice([0, 0, 0.1]),
        deaths=chance.sample(range(1, 60), chance.choice([0, 3, 20])),
        downtime=chance.choice([0.1, 5, 40]),
    )
    faults = chance.choices(["evict", "delete", "kill"], k=chance.randint(0, 4))
    await live_through(world, faults, chance.randint(1, 5), chance.randint(0, 2), chance)


@pytest.mark.parametrize("faults", [["evict", "kill"], ["kill", "kill"]], ids="-".join)
def test_the_operator_may_die_after_any_one_write(faults):
    @in_virtual_time
    async def writes_when_dying_at(*deaths):
        world = World(deaths=deaths, downtime=3)
        await live_through(world, faults, replicas=3, limit=1, chance=random.Random(0))
        return len(world.writes)

    total = writes_when_dying_at()
    assert total > 25
    for write in range(1, total + 1):
        writes_when_dying_at(write)


@in_virtual_time
async def test_a_rank_lost_before_its_creation_was_noted_costs_no_retry():
    world = World(downtime=30)
    world.deaths = {6}  # the status, the policy, the Service and three pods
    world.submit(policy={"backoffLimit": 0})
    await asyncio.sleep(5)
    master, evicted, _ = world.pods()
    assert not world.status()["podsCreated"]
    world.nodes.disrupt(evicted)
    world.nodes.exit(master, 1)
    await world.running(attempt=2)
