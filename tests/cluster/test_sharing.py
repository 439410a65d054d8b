"""Gangs on nodes with too little room: they take turns, look for a node, shrink and grow."""

import time

import pytest

from tests.support import samples
from tests.support.cluster_namespace import gang, job, script
from tests.support.cluster_storage import oss_for
from tests.support.victim import Recipe, Victim

NO_RETRY = {"backoffLimit": 0}


def taking(slot):
    return {"resources": {"limits": {slot: 1}}, "runPolicy": NO_RETRY}


def test_five_gangs_take_turns_on_six_slots_past_one_that_never_fits(cluster, namespace):
    names = [f"gang-{number}" for number in range(5)]
    with cluster.slots(dict.fromkeys(cluster.nodes, 2)) as slot:
        namespace.apply(gang("huge", 7, **taking(slot)))
        namespace.apply(*(gang(name, 4, **taking(slot)) for name in names))
        queued = namespace.wait_for(names[-1], reason="Queued")
        assert f"which also needs {slot}" in queued["message"]
        statuses = [namespace.wait_for_phase(name, "Succeeded") for name in names]
        # Once nobody waits, its pods are back for an autoscaler to see.
        huge = namespace.wait_for("huge", reason="Unschedulable", podsCreated=True)
    assert {(status["failures"], status["restarts"]) for status in [*statuses, huge]} == {(0, 0)}
    # The first may find its room before the line is drawn up.
    ends = [status["completionTime"] for status in statuses[1:]]
    assert ends == sorted(ends)


def test_ranks_that_share_a_claim_find_the_node_that_holds_them_all(cluster, namespace):
    samples.saved(samples.people(), namespace.claim("rows") / "t.parquet")
    spec = samples.job("pvc://rows/t.parquet", "pvc://rows/model", label="bought", rounds=2)
    spec["data"]["features"] = samples.FEATURES
    with cluster.slots(dict.fromkeys(cluster.nodes, 1)) as slot:
        namespace.apply(job("together", **spec | taking(slot)))
        namespace.wait_until(
            lambda: "share claim rows" in namespace.status("together").get("message", ""),
            "the message to name the claim",
        )
        (taken,) = {pod["spec"].get("nodeName") for pod in namespace.pods("together")} - {None}
        roomy = next(node for node in cluster.nodes if node != taken)
        cluster.set_slots(slot, {roomy: 2})
        status = namespace.wait_for_phase("together", "Succeeded")
    pods = namespace.pods("together", attempt=status["attempt"])
    assert [pod["spec"]["nodeName"] for pod in pods] == [roomy] * 2


def test_a_job_starts_small_grows_and_is_scaled(cluster, namespace):
    with cluster.slots({cluster.nodes[0]: 2}) as slot:
        namespace.apply(script("elastic", "exec sleep 999", 3, minReplicas=1, **taking(slot)))
        status = namespace.wait_for("elastic", phase="Running", replicas=2)
        assert status["message"] == "running on 2 of 3 ranks"
        row = namespace.kubectl("get", "dtj", "elastic", "--no-headers").split()
        assert row[:3] == ["elastic", "Running", "2"]
        cluster.set_slots(slot, {cluster.nodes[1]: 1})
        namespace.wait_for("elastic", phase="Running", replicas=3)
        namespace.kubectl("scale", "dtj/elastic", "--replicas=1")
        status = namespace.wait_for("elastic", phase="Running", replicas=1)
        namespace.wait_until(lambda: len(namespace.pods("elastic")) == 1, "the old pods to go")
    assert (status["failures"], status["restarts"]) == (0, 0)


@pytest.mark.slow
def test_a_model_is_the_same_after_the_job_has_grown(cluster, namespace, tmp_path):
    with oss_for(namespace, tmp_path) as (_, bucket), cluster.slots({cluster.nodes[0]: 2}) as slot:
        recipe = Recipe(bucket, rounds=800)
        slowed = {"limits": {slot: 1, "cpu": "200m"}}
        namespace.apply(recipe.job("grown", minReplicas=2, resources=slowed, runPolicy=NO_RETRY))
        assert len(Victim(namespace, "grown", draws=None).await_training()) == 2
        cluster.set_slots(slot, {cluster.nodes[1]: 1})
        attempt = namespace.wait_for("grown", phase="Running", replicas=3)["attempt"]
        namespace.wait_for_phase("grown", "Succeeded", 500)
        recipe.train_undisturbed()
        assert "Resuming after round" in namespace.log(namespace.pod_name("grown", 0, attempt))
        recipe.assert_undisturbed("grown")


@pytest.mark.slow
@pytest.mark.exclusive
def test_a_cut_of_fifteen_seconds_costs_no_restart(cluster, namespace, tmp_path):
    with (
        oss_for(namespace, tmp_path) as (_, bucket),
        cluster.slots(dict.fromkeys(cluster.nodes, 1)) as slot,
    ):
        recipe = Recipe(bucket, rounds=500)
        namespace.apply(recipe.job("patient", **taking(slot)))
        Victim(namespace, "patient", draws=None).await_training()
        with cluster.cut(cluster.nodes[1]):
            time.sleep(15)
            assert namespace.status("patient")["phase"] == "Running"
        assert namespace.wait_for_phase("patient", "Succeeded")["attempt"] == 1
        recipe.train_undisturbed()
        recipe.assert_undisturbed("patient")
