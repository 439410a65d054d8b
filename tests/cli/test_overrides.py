"""`--set path=value`."""

import io

import pytest
from click.testing import CliRunner

from disttrain.cli import main
from disttrain.errors import SpecError
from disttrain.job_file import load_job

MANIFEST = """\
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: income}
spec:
  data: {train: a.csv, label: y1, ignore: [id, zip], validationFraction: 0.2}
  xgboost: {function: "t.py:main"}
  resources: {requests: &same {cpu: 1}, limits: *same}
  output: pvc://models/income
"""


def load(*settings):
    file = io.BytesIO(MANIFEST.encode())
    file.name = "job.yaml"
    return load_job(file, settings, None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("5", 5),
        ("1e-3", 0.001),
        ("false", False),
        ("y", "y"),
        ("'5'", "5"),
        ("[auc, 2]", ["auc", 2]),
        ("{age: 1}", {"age": 1}),
        ("multi:softprob", "multi:softprob"),
        ("*.csv #1: a=b,c", "*.csv #1: a=b,c"),
    ],
)
def test_values_are_typed_as_in_yaml(text, value):
    assert load(f"xgboost.params.p={text}").spec.xgboost.params == {"p": value}


def test_paths():
    job = load(
        "replicas=2",
        "spec.replicas=3",
        "metadata.name=other",
        "data.ignore[0]=null",
        "data.ignore.1=age",
        "data.categorical[0]=town",
        "data.validationFraction=",
        "predict.model=null",
        r"resources.limits.example\.com/disk=2",
    )
    assert (job.metadata.name, job.spec.replicas) == ("other", 3)
    assert (job.spec.data.ignore, job.spec.data.categorical) == (["zip", "age"], ["town"])
    assert job.spec.data.validation_fraction is None
    assert job.spec.resources.to_dict() == {
        "requests": {"cpu": 1},
        "limits": {"cpu": 1, "example.com/disk": 2},
    }


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("replicas", "--set takes path=value"),
        ("data..label=a", "--set takes path=value"),
        ("xgboost.round=5", "with --set, spec.xgboost.round: unknown field; did you mean rounds"),
        ("replicas=many", "with --set, spec.replicas: must be a whole number"),
        ("data.ignore[3]=a", "spec.data.ignore has 2 items"),
        ("data.ignore.a=b", "spec.data.ignore is a list"),
        ("data.train[1]=b.csv", "spec.data.train is not a list"),
        ("data.ignore=[a", "not valid YAML"),
        ("xgboost.params.eta=.nan", "use a number"),
    ],
)
def test_mistakes_are_named(setting, problem):
    with pytest.raises(SpecError) as refusal:
        load(setting)
    assert problem in str(refusal.value)


@pytest.mark.parametrize("command", ["run", "submit", "validate", "render"])
def test_every_command_takes_it(command):
    result = CliRunner().invoke(main, [command, "-", "--set", "replicas=0"], MANIFEST)
    assert result.exit_code == 2 and "with --set, spec.replicas" in result.stderr
