"""What Helm makes of the chart's values. tests/cluster/test_install.py installs it."""

import json
import re

import pytest

from disttrain.job import RunPolicy
from disttrain.pods.variables import expanded
from disttrain_operator.controller import Config
from tests.support.cluster import CHART
from tests.support.monitoring import helm_template, rendered


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]


def config_of(objects):
    (container,) = pod_of(objects)["spec"]["containers"]
    values = {each["name"]: each.get("value", "") for each in container["env"]}
    return Config.from_variables({name: expanded(text, values) for name, text in values.items()})


def test_the_defaults_need_no_other_operator_and_block_no_drain():
    objects = rendered({})
    assert not objects.keys() & {"PodMonitor", "PrometheusRule", "ConfigMap"}
    assert not config_of(objects).job_defaults
    pod, budget = pod_of(objects), objects["PodDisruptionBudget"]["spec"]
    (spread,) = pod["spec"]["topologySpreadConstraints"]
    assert (budget["maxUnavailable"], spread["whenUnsatisfiable"]) == (1, "ScheduleAnyway")
    for selector in budget["selector"], spread["labelSelector"]:
        assert selector["matchLabels"] == pod["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert [each["tolerationSeconds"] for each in pod["spec"]["tolerations"]] == [20, 0]


def test_job_defaults_reach_the_operator_as_written():
    variable = {"name": "A", "value": '$(DISTTRAIN_WORKER_IMAGE) costs $$5 "<\n'}
    pod = {
        "securityContext": {"runAsUser": None},
        "containers": [{"name": "trainer", "env": [variable]}],
    }
    defaults = {
        "runPolicy": {"ttlSecondsAfterFinished": 60480000, "backoffLimit": 0},
        "resources": {"requests": {"cpu": 0.5}},
        "template": {"spec": pod},
    }
    assert config_of(rendered({"jobDefaults": defaults})).job_defaults == defaults


def test_each_field_of_the_run_policy_but_suspend_can_have_a_default():
    schema = json.loads((CHART / "values.schema.json").read_text())
    offered = schema["properties"]["jobDefaults"]["properties"]["runPolicy"]["properties"]
    assert {*offered, "suspend"} == RunPolicy.model_json_schema()["properties"].keys()


@pytest.mark.parametrize("policy", [{"backofLimit": 1}, {"cleanPodPolicy": "all"}])
def test_helm_refuses_a_wrong_default(policy):
    result = helm_template({"jobDefaults": {"runPolicy": policy}})
    assert result.returncode and next(iter(policy)) in result.stderr


def test_a_users_toleration_takes_the_place_of_ours():
    own = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 99}
    tolerations = pod_of(rendered({"operator": {"tolerations": [own]}}))["spec"]["tolerations"]
    assert tolerations[0] == own
    assert [each["key"] for each in tolerations[1:]] == ["node.kubernetes.io/not-ready"]


def test_any_release_has_a_valid_service_and_monitors_its_own_pods():
    monitor = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = rendered({"metrics": {"podMonitor": monitor}}, release="1." + "x" * 51)
    assert re.fullmatch("[a-z][-a-z0-9]{,62}", objects["Service"]["metadata"]["name"])
    spec, pod = objects["PodMonitor"]["spec"], pod_of(objects)
    assert objects["PodMonitor"]["metadata"]["labels"]["release"] == "prometheus"
    assert spec["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert (
        spec["podMetricsEndpoints"][0]["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    )
