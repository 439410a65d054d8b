"""Manifests as users write and save them: the same job, or one message that names the place."""

import io
import json

import pytest

from disttrain.errors import SpecError
from disttrain.job_file import dialect, load_jobs
from tests.support.job_cases import ACCEPTED, REFUSED
from tests.support.yaml_cases import READINGS

CLEAN = """\
apiVersion: disttrain.dev/v1alpha1
kind: DistTrainingJob
metadata: {name: income}
spec:
  replicas: 3
  data:
    train: données.csv
    label: income
  xgboost:
    params: {eta: 0.001}
  output: out
"""
SECRET = "apiVersion: v1\nkind: Secret\nstringData: {KEY: hunter2}\n"


def load(content):
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    file.name = "job.yaml"
    return load_jobs(file)


def refusal(content):
    with pytest.raises(SpecError) as caught:
        load(content)
    return str(caught.value)


@pytest.mark.parametrize(("written", "value"), READINGS.items(), ids=READINGS)
def test_values_are_read_as_kubectl_reads_them(written, value):
    (document,) = dialect.load(f"- {written}".encode())
    assert (document.value, type(document.value[0])) == ([value], type(value))


SAME = {
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "exponent": CLEAN.replace("0.001", "1e-3"),
    "tab after a colon": CLEAN.replace("replicas: 3", "replicas:\t3\t"),
    "empty fields": CLEAN + "  runPolicy:\n  image: null\n",
    "among other objects": f"---\n{SECRET}---\n# nothing\n---\n{CLEAN}---\n",
    "from kubectl get": CLEAN.replace("income}", "income, generation: 2}") + "status: {phase: x}",
    "JSON": json.dumps(dialect.load(CLEAN.encode())[0].value, indent="\t"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_another_spelling_is_the_same_job(content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("train:", "trian:", "7: spec.data.trian: unknown field; did you mean train?"),
        ("income}", "income, namespce: a}", "3: metadata.namespce: unknown field; did you mean n"),
        ("replicas: 3", "run_policy: {}", "5: spec.run_policy: unknown field; did you mean runP"),
        (
            "replicas",
            "backoffLimit",
            "5: spec.backoffLimit: unknown field; it belongs under spec.r",
        ),
        ("params:", "zzz:", "10: spec.xgboost.zzz: unknown field; the fields here are params, r"),
        ("    train: données.csv\n", "", "6: spec.data.train: this field is required"),
        ("label: income", "label: y", "8: spec.data.label: YAML read this name as true or false"),
        ("label: income", "positiveLabel: [a]", "8: spec.data.positiveLabel: must be a single val"),
        ("label: income", "ignore: id", "8: spec.data.ignore: must be a list"),
        ("3", '"3"', "5: spec.replicas: must be a whole number, not text"),
        ("3", "0", "5: spec.replicas: must be greater than or equal to 1"),
        ("out\n", "2024\n", "11: spec.output: YAML read this as 2024, not as text; put it in q"),
        (
            "{eta",
            "{etta",
            "9: spec.xgboost: params.etta: unknown XGBoost parameter; did you mean e",
        ),
        ("output: out", "replicas: 2", "11: replicas is set twice, here and on line 5"),
        ("    label", "\tlabel", "8: not valid YAML: "),
        ("3", "{{ .Values.replicas }}", "5: a key must be a word"),
        ("replicas: 3", "resources: {limits: {cpu: 1e999}}", "5: spec.resources.limits.cpu: '1e9"),
        ("3", ".inf", "5: .inf cannot be sent to a cluster"),
        ("3", "!!python/name:os.system", "5: of YAML's tags only !!str"),
        ("3", "[" * 99, "5: too large or too deeply nested"),
        ("{eta: 0.001}", "{eta: 1, <<: {eta: 2}}", "10: YAML readers differ on which eta wins"),
        ("DistTrainingJob", "DistTrainJob", "2: kind: must be 'DistTrainingJob'"),
        (
            "replicas: 3",
            "template: {containers: []}",
            "5: spec.template.containers: unknown field; it belongs under spec.template.spec",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    assert refusal(CLEAN.replace(old, new)).startswith(f"job.yaml:{message}")


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (CLEAN.replace("    label", "\tlabel"), "not tabs"),
        (CLEAN.replace("replicas: ", "replicas:\xa0"), "no-break space"),
        (CLEAN.replace("  output", "\xa0\xa0output"), "no-break space"),
        (f"```yaml\n{CLEAN}```", "remove the ```"),
    ],
    ids=["tab", "space after a key", "indentation", "fence"],
)
def test_what_pasting_left_is_pointed_out(content, hint):
    assert hint in refusal(content)


def test_files_that_hold_no_job():
    assert refusal("") == "job.yaml: holds no DistTrainingJob"
    assert refusal(SECRET) == "job.yaml: holds no DistTrainingJob, only Secret"
    assert refusal("kind: PyTorchJob").endswith("; `disttrain convert` makes one")
    assert refusal("a,b\n1,2\n").startswith("job.yaml:1: a manifest is a mapping")
    assert refusal(CLEAN.encode("cp1252")).startswith("job.yaml:7: not UTF-8 text")
    assert "larger than 4 MiB" in refusal(b"#" * 5_000_000)
    assert "hunter2" not in refusal(SECRET.replace("}", "]"))


def test_aliases_cannot_stand_for_billions():
    lines = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 10)}]" for n in range(10)]
    assert "too large" in refusal("\n".join(["k0: &k0 x", *lines]))


@pytest.mark.parametrize("document", ACCEPTED.values(), ids=ACCEPTED)
def test_what_a_cluster_accepts_is_accepted(document):
    assert len(load(json.dumps(document))) == 1


@pytest.mark.parametrize(("document", "words"), REFUSED.values(), ids=REFUSED)
def test_what_a_cluster_refuses_is_refused(document, words):
    assert words in refusal(json.dumps(document))
