"""What keeps an attempt from starting shows in the status, and passes when its cause does."""

import asyncio

import pytest

from tests.support.fake_api import StatusError
from tests.support.operator_world import TRAINING, World
from tests.support.virtual_time import in_virtual_time, seconds


def refuse_pods(world, code, message, beyond=0):
    def admit(plural, _):
        if plural == "pods" and len(world.pods()) >= beyond:
            raise StatusError(code, "Refused", message)

    world.api.admit = admit


@pytest.mark.parametrize(
    ("code", "message", "reason"),
    [
        (403, "exceeded quota: team, requested: pods=1", "QuotaExceeded"),
        (403, 'violates PodSecurity "restricted:latest"', "AdmissionDenied"),
        (400, 'admission webhook "x" denied the request', "AdmissionDenied"),
        (422, "ValidatingAdmissionPolicy 'x' with binding 'y' denied request", "AdmissionDenied"),
        (500, "failed calling webhook", "CreateFailed"),
    ],
)
@in_virtual_time
async def test_a_refused_pod_is_explained_and_tried_again(code, message, reason):
    world = World()
    refuse_pods(world, code, message, beyond=2)
    world.submit()
    status = await world.reach("Pending", reason=reason)
    assert message in status["message"] and "-worker-" in status["message"]
    world.restart_operator(after=3)
    await asyncio.sleep(300)
    assert len(world.writes) < 50
    assert len(world.api.all("events")) <= 1
    world.api.admit = lambda *_: None
    assert "reason" not in await world.reach("Running", attempt=1, limit=20)


@in_virtual_time
async def test_an_invalid_pod_fails_the_job_at_once():
    world = World()
    refuse_pods(world, 400, 'strict decoding error: unknown field "spec.nodeSelectr"')
    world.submit()
    assert "nodeSelectr" in (await world.reach("Failed", limit=1, reason="InvalidSpec"))["message"]


@in_virtual_time
async def test_a_stuck_pod_is_explained_until_the_startup_deadline():
    world = World()
    world.nodes.on_create = lambda pod: world.nodes.wait(pod, "ErrImagePull", "no such image")
    world.submit(policy={"startupDeadlineSeconds": 60})
    status = await world.reach("Pending", reason="ErrImagePull")
    assert status["message"].endswith(": no such image")
    status = await world.reach("Failed", reason="StartupDeadlineExceeded")
    assert 60 <= seconds() < 61
    assert "no such image" in status["message"]
    await world.until(lambda: not world.pods())


@in_virtual_time
async def test_a_volume_that_cannot_be_mounted_is_found_in_the_pods_events():
    world = World()
    world.nodes.on_create = lambda pod: world.nodes.wait(pod, "ContainerCreating")
    world.submit(replicas=1)
    (pod,) = await world.until(world.pods)
    event = {"reason": "FailedMount", "message": 'secret "tls" not found', "metadata": {}}
    world.api.create("events", event | {"involvedObject": world.nodes.pod(pod)["metadata"]})
    status = await world.reach("Pending", reason="FailedMount")
    assert status["message"] == f'pod {pod}: secret "tls" not found'


@in_virtual_time
async def test_time_in_a_queue_counts_toward_no_startup_deadline():
    world = World()

    def gate(plural, body):
        if plural == "pods":
            body["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]

    world.api.admit, world.nodes.on_create = gate, lambda pod: None
    world.submit(policy={"queue": "team", "startupDeadlineSeconds": 60})
    await world.reach("Pending", reason="Queued")
    await world.assert_idle()
    for pod in world.api.all("pods"):
        del pod["spec"]["schedulingGates"]
        world.api.touch("pods", pod)
    admitted_at = seconds()
    await world.reach("Failed", reason="StartupDeadlineExceeded")
    assert 60 <= seconds() - admitted_at < 61


@pytest.mark.parametrize(("mode", "together"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])
@in_virtual_time
async def test_ranks_share_a_node_only_when_they_share_a_claim_that_needs_it(mode, together):
    world = World()
    world.submit(**TRAINING | {"data": {"train": "pvc://tables/t"}, "output": "pvc://models/m"})
    assert '"tables" not found' in (await world.reach("Pending", reason="ClaimNotFound"))["message"]
    claim = {"metadata": {"name": "tables"}, "spec": {"accessModes": [mode]}}
    world.api.create("persistentvolumeclaims", claim)
    affine = ["affinity" in world.nodes.pod(pod)["spec"] for pod in await world.running()]
    assert affine == [False, together, together]


@pytest.mark.parametrize(("output", "together"), [("pvc://tables/m", True), ("s3://b/m", False)])
@in_virtual_time
async def test_many_nodes_may_read_a_claim_only_while_none_writes_to_it(output, together):
    world = World()
    modes = ["ReadWriteOnce", "ReadOnlyMany"]
    claim = {"metadata": {"name": "tables"}, "spec": {"accessModes": modes}}
    world.api.create("persistentvolumeclaims", claim)
    world.submit(**TRAINING | {"data": {"train": "pvc://tables/t"}, "output": output})
    affine = ["affinity" in world.nodes.pod(pod)["spec"] for pod in await world.running()]
    assert affine == [False, together, together]


@in_virtual_time
async def test_a_claim_for_one_pod_cannot_be_shared():
    world = World()
    claim = {"metadata": {"name": "tables"}, "spec": {"accessModes": ["ReadWriteOncePod"]}}
    world.api.create("persistentvolumeclaims", claim)
    world.submit(**TRAINING | {"data": {"train": "pvc://tables/t"}})
    assert "ReadWriteOncePod" in (await world.reach("Failed", reason="InvalidSpec"))["message"]
