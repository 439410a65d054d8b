"""Jobs under Kueue, OpenShift and a kubelet that cuts reports, in those platforms' own words."""

import asyncio

import pytest

from disttrain.reports import Outcome, Result
from disttrain_operator.views.pods import Exit
from tests.support.fake_api import StatusError, stamp
from tests.support.fake_kueue import FakeKueue
from tests.support.operator_world import TRAINING, World
from tests.support.virtual_time import in_virtual_time

QUEUED = {"queue": "team", "backoffLimit": 0}


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("Preempted", "Preempted"),
        ("NodeFailures", "NodeLost"),
        ("PodsReadyTimeout", "Evicted"),
        ("ClusterQueueStopped", "Evicted"),
    ],
)
@in_virtual_time
async def test_a_workload_that_kueue_evicts_queues_again_for_free(cause, reason):
    world = World()
    kueue = FakeKueue(world, quota=3)
    world.submit(policy=QUEUED)
    await world.running()
    kueue.stop(*kueue.admitted, f"WorkloadEvictedDueTo{cause}")
    await world.running(attempt=2)
    assert (world.status()["history"][0]["reason"], world.status()["failures"]) == (reason, 0)


@pytest.mark.parametrize(
    "reason",
    [
        "WorkloadEvictedDueToDeactivated",
        "WorkloadEvictedDueToDeactivatedDueToMaximumExecutionTimeExceeded",
        "WorkloadDeleted",
    ],
)
@in_virtual_time
async def test_a_workload_that_was_stopped_on_purpose_is_not_started_again(reason):
    world = World()
    kueue = FakeKueue(world, quota=3)
    world.submit(policy={"queue": "team"})
    await world.running()
    kueue.stop(*kueue.admitted, reason, "in Kueue's words")
    status = await world.reach("Failed", reason="WorkloadStopped", attempt=1)
    assert "in Kueue's words" in status["message"]
    await world.assert_idle()
    assert (world.pods(), kueue.admitted) == ([], {})


@pytest.mark.parametrize("served", ["v1beta1", "v1beta2"])
@in_virtual_time
async def test_a_lost_node_does_not_keep_the_quota_from_the_next_attempt(served):
    world = World()
    serve = world.api.serve

    def serve_one_version(method, path, *rest):
        known = "workloads" not in path or f"/{served}/" in path
        return serve(method, path, *rest) if known else (404, b"404 page not found\n")

    world.api.serve = serve_one_version
    FakeKueue(world, quota=3)
    world.submit(policy=QUEUED)
    world.nodes.lose_node((await world.running())[1])
    await world.reach("Running", attempt=2, limit=130)
    await world.assert_idle()
    assert world.pods() == world.pods(attempt=2)


@in_virtual_time
async def test_a_template_cannot_have_another_workload_deleted():
    world = World()
    FakeKueue(world, quota=9)
    template = {"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "theirs"}}}
    world.submit(policy=QUEUED, template=template)
    world.nodes.lose_node((await world.running())[1])
    await asyncio.sleep(200)
    deleted = [path for method, path, _ in world.writes if "workloads" in path]
    assert deleted and not any("theirs" in path for path in deleted)


@in_virtual_time
async def test_a_default_queue_admits_whole_gangs():
    world = World()
    FakeKueue(world, quota=4, default_queue=True)
    world.submit("first")
    first = await world.running(name="first")
    world.submit("second")
    status = await world.reach("Pending", "second", reason="Queued")
    assert status["message"] == "waiting in queue default"
    await asyncio.sleep(60)
    assert not any(map(world.nodes.running, world.pods("second")))
    for pod in first:
        world.nodes.exit(pod, 0)
    await world.running(name="second")


@in_virtual_time
async def test_a_job_that_is_suspended_in_its_queue_leaves_it_and_can_come_back():
    world = World()
    kueue = FakeKueue(world, quota=0)
    world.submit(policy=QUEUED)
    await world.reach("Pending", reason="Queued")
    world.edit(policy={"suspend": True})
    await world.assert_idle()
    assert world.pods() == []
    kueue.quota = 3
    world.edit(policy={"suspend": False})
    await world.running(attempt=2)


def restricted_v2(plural, body):
    """OpenShift's default constraint: ids must be in the namespace's range, or are filled in."""
    if plural != "pods":
        return
    context, first = body["spec"]["securityContext"], 1000690000
    user, group = context.setdefault("runAsUser", first), context.setdefault("fsGroup", first)
    faults = [
        f".containers[0].runAsUser: Invalid value: {user}: must be in the ranges: [{first}, ...]"
    ] * (user != first)
    faults += [
        f".spec.securityContext.fsGroup: Invalid value: [{group}]: {group} is not an allowed group"
    ] * (group != first)
    if faults:
        message = (
            f'pods "{body["metadata"]["name"]}" is forbidden: unable to validate against any'
            f" security context constraint: [provider restricted-v2: {', '.join(faults)}]"
        )
        raise StatusError(403, "Forbidden", message)


@in_virtual_time
async def test_openshift_chooses_the_ids_and_the_pod_stays_restricted():
    world = World()
    world.api.admit = restricted_v2
    world.submit()
    for pod in await world.running():
        context = world.nodes.pod(pod)["spec"]["securityContext"]
        assert context["runAsNonRoot"] and "runAsGroup" not in context
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}


@in_virtual_time
async def test_openshift_is_quoted_on_a_user_that_the_template_asks_for():
    world = World()
    world.api.admit = restricted_v2
    world.submit(template={"spec": {"securityContext": {"runAsUser": 1000}}})
    message = (await world.reach("Pending", reason="AdmissionDenied"))["message"]
    assert "Invalid value: 1000:" in message and "65532" not in message


def as_the_kubelet_keeps(outcome, size):
    return outcome.to_bounded_json()[:size].decode(errors="replace")


@in_virtual_time
async def test_a_fatal_error_is_not_retried_when_four_containers_share_the_reports():
    world = World()
    world.submit(replicas=1, **TRAINING)
    (pod,) = await world.running()
    outcome = Outcome(ending="Fatal", reason="BadData", message="no column x among " + "a, " * 1200)
    report = as_the_kubelet_keeps(outcome, 12 * 1024 // 4)
    assert Outcome.parse(report) is None
    state = {"terminated": {"exitCode": 65, "finishedAt": stamp(), "message": report}}
    world.nodes.report(pod, containerStatuses=[{"name": "trainer", "state": state}])
    status = await world.reach("Failed", limit=10, reason="BadData", attempt=1)
    assert status["message"].startswith("no column x among a, a")


def read(report):
    return Exit("trainer", 0, None, report=report).outcome


def test_a_report_may_be_cut_anywhere_and_gives_no_cut_figure():
    fatal = Outcome(ending="Fatal", reason="BadData", message='the column "列\x01\\" is missing')
    for size in range(50, len(fatal.to_bounded_json())):
        found = read(as_the_kubelet_keeps(fatal, size))
        assert (found.ending, found.reason) == ("Fatal", "BadData")
        assert fatal.message.startswith(found.message.rstrip("\ufffd"))
    done = Outcome(ending="Succeeded", result=Result(output="o", metrics={"test": {"auc": 0.9275}}))
    for size in range(50, len(done.to_bounded_json())):
        assert read(as_the_kubelet_keeps(done, size)) == Outcome(ending="Succeeded")
    assert read(done.to_json()) == done


@pytest.mark.parametrize("report", ["Traceback", "[1", '"text', "{", '{"ending": "Fat', "7"])
def test_other_text_is_no_outcome(report):
    assert read(report) is None
