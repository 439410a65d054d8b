"""What a job is told when a rank is killed for want of memory, and whether it is tried again."""

import json

import pytest

from disttrain.environment import RankEnvironment
from disttrain.oom import is_lean
from tests.support.fake_api import stamp
from tests.support.operator_world import TRAINING, World
from tests.support.virtual_time import in_virtual_time

MIB = 2**20
LIMIT = {"resources": {"limits": {"memory": "512Mi"}}}
FULL = {"limit": 512 * MIB, "used": 500 * MIB, "replicas": 3, "stage": "binning"}


def told(world, pod):
    variables = world.nodes.pod(pod)["spec"]["containers"][0]["env"]
    return RankEnvironment.from_variables({v["name"]: v.get("value") for v in variables})


def kill(world, pod, report):
    ended = {"exitCode": 137, "reason": "OOMKilled", "finishedAt": stamp(), "message": report}
    (trainer,) = world.nodes.pod(pod)["status"]["containerStatuses"]
    states = [trainer | {"state": {"terminated": ended}}]
    world.nodes.report(pod, containerStatuses=states, phase="Failed")


async def after_kills(notes, **spec):
    """The world, once rank 1 has been killed with each of these notes, or the job has failed."""
    world = World()
    world.submit(policy={"backoffLimit": 9}, **TRAINING | spec)
    for attempt, note in enumerate(notes, 1):
        pod = (await world.running(attempt))[1]
        if note is not None:
            lean = is_lean(told(world, pod).restarts, note.get("limit"), 3)
            note = json.dumps({"memory": note | {"lean": lean}})
        kill(world, pod, note or "")
        if (await world.reach(failures=attempt))["phase"] == "Failed":
            break
    return world


@in_virtual_time
async def test_a_lean_attempt_that_gets_no_further_is_the_last_and_says_what_to_ask_for():
    estimate = {"need": 768 * MIB, "needInMemory": 2048 * MIB, "replicasNeeded": 6}
    status = (await after_kills([FULL | estimate] * 4, **LIMIT)).status()
    assert (status["phase"], status["reason"], status["attempt"]) == ("Failed", "OOMKilled", 2)
    assert status["message"] == (
        "rank 1 ran out of memory while binning, with a limit of 512Mi. By its own estimate it"
        " needs 768Mi: set resources.limits.memory to 768Mi (2Gi keeps the rows in memory, which"
        " is faster), or replicas to 6. Another attempt would end the same way"
    )
    assert [broken["memory"]["lean"] for broken in status["history"]] == [False, True]


def training(*steps):
    return [FULL | {"stage": "training", "step": step} for step in steps]


@pytest.mark.parametrize(
    ("notes", "last"),
    [
        pytest.param(training(10, 20, 30, 40), None, id="checkpoints get it past a leak"),
        pytest.param(training(10, 20, 20, 30), 3, id="until they do not"),
        pytest.param([FULL, *training(5, 5, 5)], 3, id="the lean attempt got further"),
        pytest.param([*training(50), FULL, FULL], 2, id="it cannot even resume"),
        pytest.param([FULL | {"saved": True}] * 4, None, id="a function saves but tells no steps"),
        pytest.param([FULL | {"used": 99 * MIB}] * 4, 3, id="far from the limit it may be chance"),
        pytest.param([FULL | {"limit": None}] * 4, None, id="without a limit it was the node"),
        pytest.param([None] * 4, None, id="an earlier release leaves no note"),
    ],
)
@in_virtual_time
async def test_kills_that_may_be_chance_are_retried(notes, last):
    status = (await after_kills(notes)).status()
    assert (status["failures"], status["phase"] == "Failed") == (last or 4, bool(last))


@pytest.mark.parametrize(
    ("spec", "note", "words"),
    [
        (LIMIT, FULL, "is not known; as a guess, set resources.limits.memory to 1Gi"),
        (LIMIT, FULL | {"need": 400 * MIB}, "expected to need only 400Mi; as a guess, set"),
        (LIMIT, FULL | {"need": 400 * MIB, "used": MIB}, "other work may have filled the node"),
        ({}, {"used": 3072 * MIB}, "as a guess, set resources.requests.memory to 6Gi"),
        ({}, None, "its node was full. What it needs is not known: set resources.requests.memory"),
        (LIMIT, {"need": -1, "limit": 2**70}, "with a limit of 512Mi. What it needs is not known"),
    ],
)
@in_virtual_time
async def test_a_guess_is_called_a_guess(spec, note, words):
    assert words in (await after_kills([note], **spec)).status()["message"]


@in_virtual_time
async def test_a_command_is_told_its_limit_and_keeps_its_retries():
    small = {"resources": {"limits": {"memory": "32Mi"}}}
    command = dict.fromkeys(TRAINING) | {"command": ["train"]}
    status = (await after_kills([None] * 4, **small, **command)).status()
    assert (status["phase"], status["failures"]) == ("Restarting", 4)
    assert "a limit of 32Mi" in status["message"] and "memory to 64Mi" in status["message"]

    status = (await after_kills([None] * 4, **small)).status()
    assert (status["phase"], status["failures"]) == ("Failed", 1)
    assert "its libraries alone need more" in status["message"]


@in_virtual_time
async def test_more_memory_or_more_replicas_end_the_lean_attempts():
    world = await after_kills([FULL], **LIMIT)
    restarts = told(world, (await world.running(2))[0]).restarts
    assert is_lean(restarts, 512 * MIB, 3) and is_lean(restarts, 256 * MIB, 2)
    assert not (is_lean(restarts, 513 * MIB, 3) or is_lean(restarts, 512 * MIB, 4))
