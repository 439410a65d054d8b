"""Who is blamed for a broken attempt, what it costs, and when the next one begins."""

import asyncio
from itertools import pairwise

import pytest

from disttrain.environment import RankEnvironment
from disttrain.restarts import MAX_HISTORY
from tests.support.fake_api import stamp
from tests.support.operator_world import TRAINING, World
from tests.support.virtual_time import in_virtual_time, seconds

NO_RETRY = {"backoffLimit": 0}


def evicted_by_kubelet(nodes, pod):
    target = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    nodes.report(pod, conditions=[target], reason="Evicted")
    nodes.exit(pod, 137)


DISRUPTIONS = {
    "drain": ("Evicted", lambda nodes, pod: nodes.disrupt(pod)),
    "scheduler": ("Preempted", lambda nodes, pod: nodes.disrupt(pod, "PreemptionByScheduler")),
    "pressure": ("Evicted", evicted_by_kubelet),
    "delete": ("PodDeleted", lambda nodes, pod: nodes.api.delete_pod(pod)),
    "force": ("PodDeleted", lambda nodes, pod: nodes.api.delete_pod(pod, grace=0)),
    "reboot": ("NodeLost", lambda nodes, pod: nodes.exit(pod, 255, why="Unknown")),
    "power": ("NodeLost", lambda nodes, pod: nodes.lose_node(pod)),
    "sigterm": ("Terminated", lambda nodes, pod: nodes.exit(pod, 143, ending="Terminated")),
}


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(("reason", "strike"), DISRUPTIONS.values(), ids=DISRUPTIONS)
@in_virtual_time
async def test_a_disruption_restarts_the_gang_for_free(reason, strike, rank):
    world = World()
    world.submit(policy=NO_RETRY)
    old = await world.running()
    strike(world.nodes, old[rank])
    new = await world.running(attempt=2)
    status = world.status()
    assert (status["failures"], status["disruptions"], status["restarts"]) == (0, 1, 1)
    assert "reason" not in status
    (broken,) = status["history"]
    assert (broken["reason"], broken["rank"], broken["node"]) == (
        reason,
        rank,
        f"node-of-{old[rank]}",
    )
    await world.assert_idle()
    assert world.pods() == new
    assert len(world.api.all("services")) == 1


@in_virtual_time
async def test_ranks_are_told_why_the_earlier_attempts_broke():
    world = World()
    world.submit(**TRAINING)
    world.nodes.disrupt((await world.running())[1])
    world.nodes.exit((await world.running(attempt=2))[2], 137, why="OOMKilled")
    master, *_ = await world.running(attempt=3)
    variables = world.nodes.pod(master)["spec"]["containers"][0]["env"]
    told = RankEnvironment.from_variables({v["name"]: v.get("value") for v in variables}).restarts
    assert [(r.attempt, r.rank, r.reason) for r in told] == [(1, 1, "Evicted"), (2, 2, "OOMKilled")]


@in_virtual_time
async def test_a_new_attempt_shows_no_progress_of_the_old_one():
    world = World()
    world.submit()
    old = await world.running()
    report = 'disttrain-progress {"stage": "fit", "step": 7, "metrics": {"loss": 0.5}}\n'
    world.api.logs[old[0]].write(report)
    await world.reach(progressSummary="fit 7", metricSummary="loss=0.5")
    world.nodes.disrupt(old[1])
    for phase in ("Restarting", "Running"):
        status = await world.reach(phase, attempt=2)
        assert not status.keys() & {"progress", "progressSummary", "metricSummary"}


@in_virtual_time
async def test_ranks_that_exit_with_zero_when_evicted_have_not_succeeded():
    world = World()
    world.nodes.sigterm_code = 0
    world.submit(replicas=1)
    (pod,) = await world.running()
    world.api.objects["pods", pod]["metadata"]["finalizers"] = ["example.com/keep"]
    world.restart_operator(after=10)
    world.nodes.disrupt(pod)
    await world.running(attempt=2)


@pytest.mark.parametrize("outcome", [{}, {"ending": "PeerLost", "culprit": 0}])
@in_virtual_time
async def test_the_rank_that_was_killed_is_named_although_its_peers_reported_first(outcome):
    world = World()
    world.submit(policy=NO_RETRY)
    master, peer, culprit = await world.running()
    world.api.logs[culprit].write('reading\ndisttrain-progress {"stage":"x"}\n\x1b[31mallocating\n')
    world.nodes.exit(peer, 134, **outcome)
    await asyncio.sleep(2)
    world.nodes.exit(culprit, 137, why="OOMKilled")
    status = await world.reach("Failed")
    assert status["reason"] == "BackoffLimitExceeded"
    assert "rank 2 ran out of memory" in status["message"]
    expected = {"rank": 2, "pod": culprit, "exitCode": 137, "oomKilled": True, "fault": "Crash"}
    assert expected.items() <= status["history"][0].items()
    assert status["history"][0]["logTail"] == "reading\nallocating"
    await world.until(lambda: master not in world.pods())


@in_virtual_time
async def test_a_crash_is_still_a_crash_when_its_pod_is_deleted_at_once():
    world = World()
    world.submit(policy=NO_RETRY)
    pods = await world.running()
    world.nodes.exit(pods[1], 1)
    world.api.delete_pod(pods[1])
    assert (await world.reach("Failed"))["history"][0]["exitCode"] == 1


@in_virtual_time
async def test_a_failing_init_container_gets_its_retries_with_growing_delay():
    world = World()
    ended = {"name": "setup", "state": {"terminated": {"exitCode": 3}}}
    world.nodes.on_create = lambda pod: world.nodes.report(
        pod, phase="Failed", initContainerStatuses=[ended]
    )
    template = {"spec": {"initContainers": [{"name": "setup", "image": "x"}]}}
    world.submit(replicas=1, policy={"backoffLimit": 12}, template=template)
    status = await world.reach("Failed", limit=3000)
    assert (status["attempt"], status["failures"], status["restarts"]) == (13, 13, 12)
    gaps = [later - earlier for earlier, later in pairwise(world.created.values())]
    assert gaps == pytest.approx([min(2**n, 300) + 0.7 for n in range(12)], abs=0.7)
    assert [broken["attempt"] for broken in status["history"]] == [1, *range(5, 14)]
    assert len(status["history"]) == MAX_HISTORY
    assert status["history"][0]["reason"] == "InitContainerFailed"


@in_virtual_time
async def test_breaking_its_own_storage_limit_is_the_jobs_fault():
    world = World()
    world.submit(replicas=1, policy=NO_RETRY)
    (pod,) = await world.running()
    world.nodes.report(pod, reason="Evicted", message="ephemeral local storage usage exceeds")
    world.nodes.exit(pod, 143, ending="Terminated")
    assert (await world.reach("Failed"))["history"][0]["reason"] == "StorageLimitExceeded"


@in_virtual_time
async def test_a_node_that_turns_pods_away_costs_no_retry_and_causes_no_storm():
    world = World()
    world.nodes.on_create = lambda pod: world.nodes.report(pod, phase="Failed", reason="OutOfcpu")
    world.submit(replicas=1, policy=NO_RETRY)
    await asyncio.sleep(100)
    status = world.status()
    assert (status["reason"], status["failures"]) == ("Rejected", 0)
    assert "OutOfcpu" in status["message"]
    assert 5 < status["attempt"] <= 11


@in_virtual_time
async def test_the_next_attempt_waits_out_a_grace_period_but_not_a_dead_node():
    world = World()
    world.submit()
    old = await world.running()
    world.nodes.deaf.add(old[0])
    began = seconds()
    world.nodes.disrupt(old[1])
    old = await world.running(attempt=2)
    assert 30 < seconds() - began < 34

    world.nodes.unreachable.add(old[1])
    began = seconds()
    world.nodes.disrupt(old[1])
    new = await world.running(attempt=3)
    assert 39 < seconds() - began < 43
    assert world.pods() == new


@in_virtual_time
async def test_an_old_ranks_verdict_on_itself_is_ignored():
    world = World()
    world.submit(policy=NO_RETRY)
    old = await world.running()
    world.api.objects["pods", old[0]]["metadata"]["finalizers"] = ["example.com/keep"]
    world.nodes.unreachable.add(old[0])
    world.nodes.disrupt(old[1])
    await world.running(attempt=2)
    world.nodes.exit(old[0], 65, ending="Fatal", reason="Superseded")
    await world.assert_idle()
    assert world.status()["phase"] == "Running"


@in_virtual_time
async def test_a_program_that_cannot_start_is_named():
    world = World()
    ended = {"exitCode": 128, "reason": "StartError", "message": "not found", "finishedAt": stamp()}
    containers = [{"name": "trainer", "state": {"terminated": ended}}]
    world.nodes.on_create = lambda pod: world.nodes.report(pod, containerStatuses=containers)
    world.submit(policy=NO_RETRY)
    assert "did not start: not found" in (await world.reach("Failed"))["message"]


@in_virtual_time
async def test_a_lost_node_restarts_the_job_as_soon_as_kubernetes_knows():
    world = World()
    world.submit()
    world.nodes.lose_node((await world.running())[0])
    await world.reach("Running", attempt=2, limit=54)


@in_virtual_time
async def test_a_job_that_waits_for_its_node_says_so():
    world = World()
    patient = {"key": "node.kubernetes.io/unreachable", "tolerationSeconds": 300}
    world.submit(template={"spec": {"tolerations": [patient]}})
    master, *_ = await world.running()
    world.nodes.lose_node(master)
    status = await world.reach(reason="NodeNotReady", limit=51)
    assert status["message"] == f"node node-of-{master} of rank 0 is not ready"
    world.nodes.report(master, conditions=[])
    await world.until(lambda: "reason" not in world.status(), limit=1)
