"""The operator, its connection and the API server fail, and the jobs do not notice."""

import json
import signal
from datetime import datetime
from urllib.parse import urlsplit

import pytest

from tests.support.cluster import RELEASE
from tests.support.cluster_namespace import script
from tests.support.operator_process import Relay, operator_process

pytestmark = pytest.mark.exclusive

SLEEP = "exec sleep 999"


@pytest.fixture(scope="module", autouse=True)
def restore_the_chart(cluster):
    yield
    cluster.install()


def lease(cluster):
    return cluster.operator.get("lease", f"{RELEASE}-operator")["spec"]


def leader(cluster):
    def running_holder():
        holder = lease(cluster).get("holderIdentity")
        pod = holder and cluster.operator.get("pod", holder)
        return holder if pod and "deletionTimestamp" not in pod["metadata"] else None

    return cluster.operator.wait_until(running_holder, "a leader")


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def test_a_killed_operator_reruns_nothing_and_keeps_deadlines(cluster, namespace):
    """`done` ends before the outage and `once` during it. Both lose their pods."""
    folder = namespace.claim("signals")
    wait = "until [ -e $DISTTRAIN_CLAIMS/signals/go ]; do sleep 0.2; done"
    namespace.apply(script("done", "true"), script("once", wait, 1, output="pvc://signals/out"))
    namespace.wait_for_phase("done", "Succeeded")
    namespace.wait_for_phase("once", "Running")
    pod = namespace.pod_name("once", 0)
    operators = [each["metadata"]["name"] for each in cluster.operator.pods()]
    policy = {"activeDeadlineSeconds": 15, "ttlSecondsAfterFinished": 1000}
    namespace.apply(script("late", SLEEP, 1, runPolicy=policy))
    namespace.wait_for("late", podsCreated=True)
    version = namespace.get("dtj", "done")["metadata"]["resourceVersion"]
    for operator in operators:
        cluster.operator.signal(operator, signal.SIGSTOP, container="operator")
    try:
        (folder / "go").touch()
        namespace.wait_for_object(f"pod/{pod}", phase="Succeeded")
        namespace.kubectl("delete", "pods", "--selector=disttrain.dev/job-name in (done, once)")
    finally:
        for operator in operators:
            cluster.operator.signal(operator, signal.SIGKILL, container="operator")

    assert namespace.wait_for_phase("once", "Succeeded")["attempt"] == 1
    status = namespace.wait_for_phase("late", "Failed")
    assert status["reason"] == "DeadlineExceeded"
    assert seconds_between(status["startTime"], status["completionTime"]) >= 15
    namespace.edit("late", runPolicy={"ttlSecondsAfterFinished": 1})
    namespace.wait_until(lambda: not namespace.get("dtj", "late"), "the job to expire")
    assert namespace.pods("done") == []
    assert namespace.get("dtj", "done")["metadata"]["resourceVersion"] == version


def test_a_standby_takes_over_within_twenty_seconds(cluster, namespace):
    cluster.wait_for_operator()
    namespace.apply(script("steady", SLEEP))
    namespace.wait_for_phase("steady", "Running")
    first = leader(cluster)
    cluster.operator.signal(first, signal.SIGSTOP, container="operator")
    try:
        last_renewal = lease(cluster)["renewTime"]
        namespace.evict(namespace.pod_name("steady", 1))
        namespace.wait_for("steady", phase="Running", attempt=2)
        assert seconds_between(last_renewal, lease(cluster)["acquireTime"]) < 20
    finally:
        cluster.operator.signal(first, signal.SIGCONT, container="operator")
    cluster.operator.wait_until(
        lambda: "lost the lease" in cluster.operator.kubectl("logs", first), "it to stand down"
    )
    assert namespace.status("steady")["disruptions"] == 1
    records = map(json.loads, cluster.operator.kubectl("logs", leader(cluster)).splitlines())
    assert ("steady", "Evicted") in {
        (record.get("job"), record.get("reason")) for record in records
    }


def test_the_operator_catches_up_after_the_api_server_restarts(cluster, namespace):
    namespace.apply(script("steady", SLEEP))
    namespace.wait_for_phase("steady", "Running")
    cluster.backend.restart_api()
    namespace.kubectl("delete", "pod", namespace.pod_name("steady", 1), "--force")
    assert namespace.wait_for("steady", phase="Running", attempt=2)["failures"] == 0


def test_an_operator_keeps_to_its_namespaces_and_outlasts_a_silent_watch(
    cluster, namespace, tmp_path
):
    kubeconfig = cluster.backend.kubeconfig.read_text()
    server = urlsplit(
        cluster.kubectl("config", "view", "-o=jsonpath={.clusters[0].cluster.server}")
    )
    with cluster.network():
        relay = Relay(server.hostname, server.port)
    (tmp_path / "config").write_text(
        kubeconfig.replace(server.netloc, f"{server.hostname}:{relay.port}")
    )
    variables = {"KUBECONFIG": str(tmp_path / "config"), "DISTTRAIN_NAMESPACES": namespace.name}

    with cluster.namespace() as chosen:
        cluster.install(f"namespaces={{{chosen.name}}}")
        for each in (namespace, chosen):
            each.apply(script("steady", SLEEP, 1))
        chosen.wait_for_phase("steady", "Running")
        assert namespace.status("steady") == {}

        defaults = {"template": {"metadata": {"labels": {"z": "1", "a": "2"}}}}
        variables["DISTTRAIN_JOB_DEFAULTS"] = json.dumps(defaults)
        with operator_process(cluster, **variables) as operator:
            status = namespace.wait_for_phase("steady", "Running")
            assert (status["attempt"], status["jobDefaults"]) == (1, defaults)
            assert operator.get("/readyz") == "ok"
            running = f'disttrain_jobs{{namespace="{namespace.name}",phase="Running",reason=""}}'
            assert f"{running} 1.0" in operator.get("/metrics")
            relay.forget_connections()
            namespace.kubectl("delete", "pod", namespace.pod_name("steady", 0), "--force")
            namespace.wait_for("steady", attempt=2)
            broken = f'broken_attempts_total{{fault="Disruption",namespace="{namespace.name}",'
            assert broken in operator.get("/metrics")
            relay.close()
        assert operator.process.returncode == 0
        cluster.install()
