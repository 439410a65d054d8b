"""What keeps a job from starting is in its status, in the cluster's own words."""

import json

import pytest

from tests.support.cluster_namespace import script


def template(**spec):
    return {"template": {"spec": spec}}


def trainer(**fields):
    return template(containers=[{"name": "trainer"} | fields])


SECRET_VOLUME = template(
    volumes=[{"name": "tls", "secret": {"secretName": "no-tls"}}],
    containers=[{"name": "trainer", "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}],
)
# The job's fields, then the phase, reason and words of its status.
CASES = {
    "image": (
        trainer(image="localhost/absent:1", imagePullPolicy="Never"),
        ("Pending", "ErrImageNeverPull", "localhost/absent:1"),
    ),
    "secret": (
        {"credentials": {"secretName": "no-keys"}},
        ("Pending", "CreateContainerConfigError", '"no-keys" not found'),
    ),
    "claim": ({"output": "pvc://absent/x"}, ("Pending", "Unschedulable", '"absent" not found')),
    "cpu": (
        {"resources": {"requests": {"cpu": 5000}}},
        ("Pending", "Unschedulable", "Insufficient cpu"),
    ),
    "root": (
        trainer(securityContext={"runAsUser": 0}),
        ("Pending", "AdmissionDenied", "PodSecurity"),
    ),
    "typo": (template(nodeSelectr={"a": "b"}), ("Failed", "InvalidSpec", "nodeSelectr")),
    "value": (trainer(imagePullPolicy="Often"), ("Failed", "InvalidSpec", "Often")),
    "volume": (SECRET_VOLUME, ("Pending", "FailedMount", '"no-tls" not found')),
}


@pytest.fixture(scope="module")
def space(cluster):
    with cluster.namespace() as namespace:
        namespace.apply(*(script(name, "true", 1, **case[0]) for name, case in CASES.items()))
        yield namespace


def test_a_job_runs_when_its_quota_is_raised(namespace):
    namespace.kubectl("create", "quota", "small", "--hard=pods=2")
    namespace.kubectl(
        "wait", "quota/small", "--for=jsonpath={.status.hard.pods}=2", "--timeout=240s"
    )
    namespace.apply(script("big", "sleep 999", replicas=3))
    assert "small" in namespace.wait_for("big", reason="QuotaExceeded")["message"]
    assert "QuotaExceeded" in namespace.kubectl("get", "dtj")
    namespace.kubectl("patch", "quota/small", "-p", '{"spec": {"hard": {"pods": "3"}}}')
    assert namespace.wait_for_phase("big", "Running")["attempt"] == 1


@pytest.mark.parametrize("name", CASES)
def test_the_status_names_the_pod_and_the_cause(space, name):
    phase, reason, words = CASES[name][1]
    message = space.wait_for(name, phase=phase, reason=reason)["message"]
    assert words in message
    assert f"pod {name}-" in message


def test_a_missed_startup_deadline_names_the_pod_and_the_cause(space):
    space.apply(script("late", "true", 1, **template(nodeSelector={"a": "b"})))
    space.wait_for("late", reason="Unschedulable")
    space.edit("late", runPolicy={"startupDeadlineSeconds": 1})
    message = space.wait_for("late", phase="Failed", reason="StartupDeadlineExceeded")["message"]
    assert "Unschedulable" in message
    assert "pod late-" in message


def test_threads_follow_a_limit_range(namespace):
    limits = [{"type": "Container", "default": {"cpu": "300m"}, "defaultRequest": {"cpu": "10m"}}]
    namespace.apply(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "l"},
            "spec": {"limits": limits},
        }
    )
    namespace.apply(script("limited", "[ $OMP_NUM_THREADS = 1 ]", 1, runPolicy={"backoffLimit": 0}))
    namespace.wait_for_phase("limited", "Succeeded")


def test_a_pod_group_follows_kueues_protocol(namespace):
    """Kueue is not installed: the template does what its webhook would, and the test the rest."""
    gated = template(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    policy = {"queue": "team", "backoffLimit": 0}
    namespace.apply(script("queued", "exec sleep 999", runPolicy=policy, **gated))
    assert namespace.wait_for("queued", reason="Queued")["message"] == "waiting in queue team"
    first = [pod["metadata"]["name"] for pod in namespace.pods("queued")]

    def patch(change, *options):
        namespace.kubectl("patch", "pods", *first, *options, "-p", json.dumps(change))

    finalizers = {"finalizers": ["kueue.x-k8s.io/managed"]}
    patch({"metadata": finalizers, "spec": {"schedulingGates": None}})
    try:
        namespace.wait_for_phase("queued", "Running")
        reason = "WorkloadEvictedDueToPreempted"
        target = {"type": "TerminationTarget", "status": "True", "reason": reason}
        patch({"status": {"conditions": [target]}}, "--subresource=status")
        namespace.kubectl("delete", "pods", *first, "--wait=false")
        status = namespace.wait_for("queued", attempt=2, reason="Queued")
        assert (status["history"][0]["reason"], status["failures"]) == ("Preempted", 0)
        groups = [
            p["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for p in namespace.pods()
        ]
        assert (len(groups), len(set(groups))) == (4, 2)
    finally:
        patch({"metadata": {"finalizers": None}})
