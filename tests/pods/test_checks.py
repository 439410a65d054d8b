"""Jobs that would go wrong in pods are refused, by the name of the field."""

import re

import pytest

from disttrain.errors import SpecError
from disttrain.job import Job
from disttrain.pods import check_for_cluster
from tests.support.cluster_namespace import job


def check(**spec):
    check_for_cluster(Job.model_validate(job("job", command=["train"], **spec)))


def trainer(**fields):
    return {"spec": {"containers": [{"name": "trainer"} | fields]}}


def mounted():
    mounts = [
        {"name": "nfs", "mountPath": "/data/"},
        {"name": "cache", "mountPath": "/data/cache"},
        {"name": "nfs", "mountPath": "/frozen", "readOnly": True},
    ]
    template = trainer(volumeMounts=mounts, workingDir="/data")
    template["spec"]["volumes"] = [{"name": "nfs", "nfs": {"server": "s"}}, {"name": "cache"}]
    return template


@pytest.mark.parametrize("output", ["/data", "/data/model", "model", "s3://b/k", "pvc://c/m"])
def test_an_output_that_lasts_is_accepted(output):
    check(output=output, masterTemplate=mounted())


@pytest.mark.parametrize(
    "output", ["/tmp/m", "/database", "/data/../m", "/data/cache/m", "../m", "/frozen/m"]
)
def test_an_output_that_would_vanish_is_refused(output):
    with pytest.raises(SpecError, match="would vanish"):
        check(output=output, template=mounted())


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (trainer(env=[{"name": "RANK", "value": "0"}]), "the variable RANK is set by disttrain"),
        ({"spec": {"restartPolicy": "OnFailure"}}, "restartPolicy must be Never"),
        ({"spec": {"hostname": "h"}}, "hostname is set by disttrain"),
        ({"metadata": {"labels": {"disttrain.dev/rank": "1"}}}, "the label disttrain.dev/rank"),
        ({"metadata": {"name": "n"}}, "metadata.name: unknown field"),
        ({"nodeSelector": {}}, ".nodeSelector: unknown field"),
        ({"spec": None}, ".spec: must be a mapping"),
        ({"spec": {"containers": {"name": "trainer"}}}, ".spec.containers: "),
        ({"spec": {"containers": [{"image": "x"}]}}, ".spec.containers[0].name: "),
        ({"spec": {"containers": [{"name": "xgboost"}]}}, "name it 'trainer'"),
        (
            trainer(resources={"limits": {"memory": "4GB"}}),
            "limits.memory: '4GB' is not a quantity",
        ),
    ],
)
@pytest.mark.parametrize("field", ["template", "masterTemplate"])
def test_a_template_that_cannot_work_is_refused(field, template, words):
    with pytest.raises(SpecError, match=re.escape(words)):
        check(**{field: template})


def test_an_impossible_claim_is_refused():
    with pytest.raises(SpecError, match="pvc://My_Claim"):
        check(output="pvc://My_Claim/m")
