"""A new operator takes over the jobs that each release's operator left in the cluster."""

import asyncio
import json
from pathlib import Path

import pytest

from disttrain.status import JobStatus
from tests.support.fake_api import stamp
from tests.support.operator_world import World
from tests.support.virtual_time import in_virtual_time

each_release = pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("*/cluster.json")), ids=lambda file: file.parent.name
)


async def upgraded(file, state):
    """A cluster that holds the stored objects when today's operator starts."""
    world = World()
    world.operator.kill()
    await asyncio.sleep(20)  # past the times in them
    for plural, objects in json.loads(file.read_text())[state].items():
        for stored in objects:
            stored["metadata"].setdefault("creationTimestamp", stamp())  # as a real server has it
            world.api.objects[plural, stored["metadata"]["name"]] = stored
            world.api.touch(plural, stored)
    world.image = "newer"
    world.restart_operator(after=0)
    return world


@each_release
@in_virtual_time
async def test_a_running_job_keeps_its_pods_and_finishes(file):
    world = await upgraded(file, "running")
    pods, history = world.pods(), world.status()["history"]
    await world.assert_idle(settle=5, watch=60)
    for pod in pods:
        world.nodes.exit(pod, 0)
    status = await world.reach("Succeeded")
    assert (status["attempt"], status["history"], world.created) == (2, history, {})


@each_release
@in_virtual_time
async def test_a_running_job_keeps_its_image_when_it_restarts(file):
    world = await upgraded(file, "running")
    world.nodes.disrupt(world.pods()[1])
    for pod in await world.running(attempt=3):
        assert world.nodes.pod(pod)["spec"]["containers"][0]["image"] == "worker"


@each_release
@in_virtual_time
async def test_a_finished_job_is_read_whole_and_left_alone(file):
    world = await upgraded(file, "finished")
    stored = world.status()
    assert stored["result"]["metrics"]
    assert is_within(stored, JobStatus.model_validate(stored).to_dict())
    await world.assert_idle(settle=0)


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new
