"""The CRD's rules at apply, and the life of the chart and of deploy/, on a real API server."""

import json
import shutil
import sys

import pytest
import yaml

from disttrain.job import JobSpec
from tests.support.cluster import CHART, OPERATOR_NAMESPACE, RELEASE
from tests.support.cluster_backends import ROOT, CommandError
from tests.support.cluster_namespace import job
from tests.support.job_cases import ACCEPTED, REFUSED, training

SUSPENDED = {"suspend": True}
CRD = "crd/disttrainingjobs.disttrain.dev"
WORKER_CHECK = """
import crcmod._crcfunext, pyarrow, pyarrow.compute, xgboost
assert not find_spec("kopf")
for zone in "America/New_York", "US/Eastern":  # noon UTC on 2024-07-01, in summer time
    noon = pyarrow.scalar(1719835200, pyarrow.timestamp("s", zone))
    assert pyarrow.compute.hour(noon).as_py() == 8
"""


@pytest.fixture(scope="module")
def namespace(cluster):
    """One for the whole file, whose jobs never run."""
    with cluster.namespace() as namespace:
        yield namespace


def admitted(namespace, document):
    path = f"{namespace.jobs_path}?dryRun=All&fieldValidation=Strict"  # as kubectl asks
    return namespace.cluster.api.request("POST", path, json=document)


@pytest.mark.parametrize("document", ACCEPTED.values(), ids=ACCEPTED)
def test_the_stored_job_means_what_was_written(namespace, document):
    stored = admitted(namespace, document)["spec"]
    assert JobSpec.model_validate(stored) == JobSpec.model_validate(document["spec"])
    assert stored["runPolicy"] == {"suspend": False}  # the rest is left open for jobDefaults


@pytest.mark.parametrize(("document", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_job_is_refused(namespace, document, words):
    with pytest.raises(CommandError, match=words):
        admitted(namespace, document)


def test_edits_that_cannot_apply_are_refused(namespace):
    template = {"spec": {"nodeSelector": {"pool": "nowhere"}}}
    namespace.apply(training("edited", template=template, runPolicy=SUSPENDED))
    namespace.edit("edited", replicas=2, image="other", resources={"requests": {"cpu": 0.5}})
    for edit in ({"data": {"train": ["x"]}}, {"xgboost": {"params": {"eta": 1}}}, {"seed": 1}):
        with pytest.raises(CommandError, match=f"{next(iter(edit))} cannot change"):
            namespace.edit("edited", **edit)

    namespace.edit("edited", runPolicy={"suspend": False})
    namespace.edit("edited", runPolicy={"backoffLimit": 9}, replicas=3, minReplicas=2)
    with pytest.raises(CommandError, match="minReplicas cannot be more than replicas"):
        namespace.kubectl("scale", "dtj/edited", "--replicas=1")
    for edit in (
        {"image": None},
        {"credentials": {"secretName": "keys"}},
        {"resources": {"requests": {"cpu": 0.6}}},
        {"template": {"spec": {"nodeSelector": {"pool": "other"}}}},
    ):
        with pytest.raises(CommandError, match=f"{next(iter(edit))} can change only while"):
            namespace.edit("edited", **edit)
    header = namespace.kubectl("get", "dtj").split()[:8]
    assert header == ["NAME", "PHASE", "RANKS", "PROGRESS", "METRIC", "RESTARTS", "REASON", "AGE"]


@pytest.mark.parametrize(
    ("document", "section", "field", "other"),
    [
        (
            training("trees", xgboost={"params": {"eta": 0.1}}),
            "xgboost",
            "rounds",
            {"params": {"eta": 1}},
        ),
        (ACCEPTED["torch without data"], "torch", "epochs", {"function": "a:c"}),
        (ACCEPTED["one width"], "gnn", "epochs", {"hidden": 8}),
    ],
    ids=["xgboost", "torch", "gnn"],
)
def test_a_suspended_job_can_be_made_longer(namespace, document, section, field, other):
    spec = document["spec"] | {"runPolicy": SUSPENDED}
    namespace.apply(document | {"metadata": {"name": section}, "spec": spec})
    namespace.edit(section, **{section: {field: 200}})
    for edit in ({field: 150}, {field: None}, {field: 300} | other):
        with pytest.raises(CommandError, match=f"{field} can be raised while"):
            namespace.edit(section, **{section: edit})
    namespace.edit(section, **{section: {field: 300}}, runPolicy={"suspend": False})
    with pytest.raises(CommandError, match=f"{field} can be raised while"):
        namespace.edit(section, **{section: {field: 400}})
    namespace.edit(section, runPolicy=SUSPENDED)


def may(namespace, user, *action):
    try:
        return namespace.kubectl("auth", "can-i", f"--as={user}", *action).strip() == "yes"
    except CommandError as error:
        assert str(error).startswith("no")
        return False


def test_editors_may_use_jobs_and_the_operator_reads_no_secret(namespace):
    namespace.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")
    for verb in ("create", "list"):
        namespace.wait_until(lambda: may(namespace, "editor", verb, "dtj"), verb)  # noqa: B023
    assert not may(namespace, "editor", "patch", "dtj", "--subresource=status")
    operator = f"system:serviceaccount:{OPERATOR_NAMESPACE}:{RELEASE}-operator"
    assert may(namespace, operator, "create", "pods")
    assert not may(namespace, operator, "get", "secrets")


def test_chosen_namespaces_get_roles_and_nothing_wider(cluster):
    text = cluster.helm("template", RELEASE, CHART, "--set=namespaces={red,blue}")
    objects = [(o["kind"], o["metadata"].get("namespace")) for o in yaml.safe_load_all(text)]
    assert {("RoleBinding", "red"), ("RoleBinding", "blue")} < set(objects)
    assert ("ClusterRoleBinding", None) not in objects
    with pytest.raises(CommandError, match="imag"):
        cluster.helm("template", RELEASE, CHART, "--set=operator.imag=x")


@pytest.mark.exclusive
def test_uninstall_keeps_jobs_and_upgrade_changes_the_crd(cluster, namespace, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "chart")
    crd = older / "generated" / "crd.yaml"
    crd.write_text(crd.read_text().replace("name: Metric", "name: Older"))
    namespace.apply(job("kept", command=["true"], runPolicy=SUSPENDED))
    uid = namespace.get("dtj", "kept")["metadata"]["uid"]
    try:
        cluster.helm("uninstall", RELEASE)
        assert cluster.operator.get("deployment", f"{RELEASE}-operator") is None
        cluster.install("operator.replicas=0", chart=older, wait=False)
        assert "name: Older" in cluster.kubectl("get", CRD, "-o=yaml")
    finally:
        cluster.install()
    assert "name: Metric" in cluster.kubectl("get", CRD, "-o=yaml")
    assert namespace.get("dtj", "kept")["metadata"]["uid"] == uid


def test_deploy_applies_and_takes_other_images(cluster, tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    images = [{"name": f"disttrain-{n}", "newName": f"mine/{n}"} for n in ("operator", "worker")]
    overlay = {"resources": ["deploy"], "images": images}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    # A dry run, since a second operator would compete for the other tests' jobs.
    cluster.kubectl("apply", "-f", ROOT / "deploy" / "namespace.yaml")
    applied = cluster.kubectl("apply", "-k", tmp_path, "--dry-run=server", "-o=json")
    (deployment,) = [o for o in json.loads(applied)["items"] if o["kind"] == "Deployment"]
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("mine/operator:")
    assert container["env"][0]["value"].startswith("mine/worker:")


def test_deploy_is_the_chart(cluster):
    code = "from scripts.generate import deploy; print(deploy(), end='')"
    fresh = cluster.run(sys.executable, "-c", code)
    assert (ROOT / "deploy" / "disttrain.yaml").read_text() == fresh, "run `make generate`"


@pytest.mark.parametrize(
    ("image", "check"),
    [
        ("operator", "assert not any(map(find_spec, ['numpy', 'xgboost', 'disttrain_worker']))"),
        ("worker", WORKER_CHECK),
    ],
    ids=["operator", "worker"],
)
def test_an_image_is_unprivileged_compiled_and_holds_its_own_part(cluster, namespace, image, check):
    code = f"""
import json, os, disttrain_{image} as package
from importlib.util import find_spec
assert os.getuid() == 65532
assert os.path.exists(package.__cached__) and os.path.exists(json.__cached__)
{check}"""
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": image, "image": cluster.images[image], "command": ["python", "-c", code]}
    spec = {"restartPolicy": "Never", "containers": [container | {"securityContext": security}]}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": image}, "spec": spec})

    def phase():
        return {namespace.get("pod", image)["status"]["phase"]} & {"Succeeded", "Failed"}

    assert namespace.wait_until(phase, "the pod to end") == {"Succeeded"}, namespace.dump()
