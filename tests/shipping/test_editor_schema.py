"""The JSON Schema for editors judges a spelling as `disttrain validate` does."""

import io
import json

import pytest
import yaml
from jsonschema import Draft7Validator

from disttrain.errors import SpecError
from disttrain.job import KIND
from disttrain.job_file import load_jobs
from scripts.editor_schema import editor_schema
from scripts.generate import EDITOR_SCHEMA, ROOT
from tests.support.job_cases import ACCEPTED, REFUSED, training

VALIDATOR = Draft7Validator(json.loads(editor_schema()))

_ONE_FIELD = ["name too long", "name with capitals", "no task", "two tasks", "unknown field"]
_ONE_FIELD += ["too many replicas", "whole fraction", "label read as true", "no files"]
_ONE_FIELD += ["number as a table", "unknown scheme", "table as output", "keys in a location"]
BAD = {name: REFUSED[name][0] for name in [*_ONE_FIELD, "bad quantity"]} | {
    "Python's spelling": training(run_policy={}),
    "number as text": training(replicas="2"),
    "unknown choice": training(runPolicy={"cleanPodPolicy": "all"}),
    "empty table": training(data={"train": None}),
    "empty task": training() | {"spec": training()["spec"] | {"xgboost": None}},
    "another version": training() | {"apiVersion": "disttrain.dev/v1"},
}
GOOD = ACCEPTED | {
    "empty fields": training(predict=None, seed=None, runPolicy={"cleanPodPolicy": None}),
    "from kubectl get": training()
    | {"metadata": {"name": "a.b", "generation": 1}, "status": {"phase": "Running"}},
}


def accepted_by_us(document):
    file = io.BytesIO(json.dumps(document).encode())
    file.name = "job.yaml"
    try:
        return bool(load_jobs(file))
    except SpecError:
        return False


def test_the_schema_is_fresh_and_sound():
    assert EDITOR_SCHEMA.read_text() == editor_schema(), "run `make generate`"
    Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("name", [*GOOD, *BAD])
def test_both_judge_alike(name):
    document = (GOOD | BAD)[name]
    assert VALIDATOR.is_valid(document) == accepted_by_us(document) == (name in GOOD)


def test_the_examples_fit():
    texts = [file.read_text() for file in (ROOT / "examples").rglob("*.yaml")]
    documents = [document for text in texts for document in yaml.safe_load_all(text)]
    documents += [
        yaml.safe_load(d["data"]["job.yaml"]) for d in documents if "job.yaml" in d.get("data", ())
    ]
    jobs = {d["metadata"]["name"]: d for d in documents if d["kind"] == KIND}
    assert {"iris", "nightly"} <= set(jobs)
    for document in jobs.values():
        VALIDATOR.validate(document)
