"""The job's own verdicts, which tests/cluster holds the API server to, and the CRD's generator."""

import pytest
from pydantic import ValidationError

from disttrain.crd.definition import definition, structural
from disttrain.environment import RankEnvironment
from disttrain.job import Job
from disttrain.job.fields import Column, Section, Table
from disttrain.schema import inlined
from tests.support.job_cases import ACCEPTED, REFUSED, training


@pytest.mark.parametrize("document", ACCEPTED.values(), ids=ACCEPTED)
def test_a_good_job_is_accepted(document):
    assert Job.model_validate(document).metadata.name == document["metadata"]["name"]


@pytest.mark.parametrize(("document", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_job_is_refused(document, words):
    with pytest.raises(ValidationError, match=words):
        Job.model_validate(document)


def test_the_largest_spec_fits_in_an_environment_variable():
    # Numbered columns grow the most on their way to a rank, as they gain quotes.
    with pytest.raises(ValidationError, match="larger than"):
        Job.model_validate(training(data={"features": list(range(16300))}))
    spec = Job.model_validate(training(data={"features": list(range(16100))})).spec
    variables = RankEnvironment(spec, "job", "id", 1, 0, "localhost", 1).to_variables()
    assert len(variables["DISTTRAIN_SPEC"].encode()) < 127 * 1024


def test_every_field_is_described():
    def undescribed(node, path):
        for name, field in node.get("items", node).get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")

    root = definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert [path for part in ("spec", "status") for path in undescribed(root[part], part)] == []


def test_a_new_section_needs_no_change_to_the_generator():
    class Nodes(Section):
        source: Table
        id_column: Column = "id"

    class Graph(Section):
        nodes: list[Nodes] | None = None

    nodes = structural(inlined(Graph))["properties"]["nodes"]["items"]
    assert nodes["required"] == ["source"]
    assert "type" not in nodes["properties"]["source"]
    assert nodes["properties"]["idColumn"]["x-kubernetes-int-or-string"]
    # An older operator would meet it in every stored job, as a field that it does not know.
    assert "default" not in nodes["properties"]["idColumn"]
