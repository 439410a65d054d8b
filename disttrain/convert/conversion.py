"""A file of Kubeflow jobs, converted one by one, with a note on all that could not come along."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from pydantic import ValidationError

from disttrain.convert.example import task_fields
from disttrain.convert.kubeflow import FRAMEWORKS, GROUP, KubeflowJob, Notes, Raw
from disttrain.convert.layers import template_fields
from disttrain.convert.oss_keys import move_keys, without_keys
from disttrain.convert.policy import KUEUE_LABELS, run_policy
from disttrain.convert.programs import program_fields
from disttrain.convert.references import translate_labels
from disttrain.convert.roles import read_roles
from disttrain.errors import SpecError
from disttrain.job import API_VERSION, KIND, Job
from disttrain.job_file.dialect import Document, YamlError
from disttrain.job_file.loading import documents_of, validated
from disttrain.pods import check_for_cluster
from disttrain.pods.templates import overlay
from disttrain.problems import FieldPath, dotted, first_problem

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # the old job, keys and all


@dataclass
class Conversion:
    jobs: list[Raw] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert_file(file: BinaryIO, *, builtin: bool) -> Conversion:
    """With `builtin`, our own tasks take the place of Kubeflow's XGBoost example."""
    conversion, others = Conversion(), []
    with documents_of(file) as documents:
        for document in documents:
            for at, value in _objects(document):
                if (kind := str(value["kind"])) not in FRAMEWORKS:
                    others.append(kind)
                    continue
                source = validated(KubeflowJob, overlay(None, value), document, at)  # less nulls
                notes = Notes()
                try:
                    conversion.jobs.append(_converted(source, document, at, notes, builtin))
                except SpecError as error:
                    raise YamlError(
                        document.line_of(at), f"{source.name or kind}: {error}"
                    ) from None
                conversion.notes += (f"{source.name}: {note}" for note in notes)
    listed = ", ".join(dict.fromkeys(others))
    if not conversion.jobs:
        only = f", only {listed}" if others else ""
        raise SpecError(f"{file.name}: holds no {' or '.join(FRAMEWORKS)}{only}")
    if others:
        conversion.notes.append(f"{file.name}: left out, as they are not such jobs: {listed}")
    return conversion


def _objects(document: Document) -> Iterator[tuple[FieldPath, Raw]]:
    """`kubectl get` puts several objects in a List."""
    found: list[tuple[FieldPath, Any]] = [((), document.value)]
    if isinstance(document.value, dict) and isinstance(items := document.value.get("items"), list):
        found = [(("items", index), item) for index, item in enumerate(items)]
    for at, value in found:
        if not (isinstance(value, dict) and "kind" in value):
            problem = "a manifest is a mapping with apiVersion, kind, metadata and spec"
            raise YamlError(document.line_of(at), problem)
        yield at, value


def _converted(
    source: KubeflowJob, document: Document, at: FieldPath, notes: Notes, builtin: bool
) -> Raw:
    if not source.api_version.partition("/")[0].endswith(GROUP):
        raise SpecError(f"apiVersion must be {GROUP}/v1")
    if not source.name:
        raise SpecError("metadata.name is required")
    for name in source.unknown_fields(""):
        notes.left_out(name)
    roles = read_roles(source, document, at, notes)
    for role in roles:
        translate_labels(role, notes)
    move_keys(source, roles, notes)
    task = (task_fields if builtin else program_fields)(source, roles, notes)
    policy = run_policy(source, roles, notes)
    spec = {"replicas": sum(role.replicas for role in roles)} | task | template_fields(roles)
    job = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": _metadata(source, notes),
        "spec": spec | ({"runPolicy": policy} if policy else {}),
    }
    _check(job, notes)
    return job


def _metadata(source: KubeflowJob, notes: Notes) -> Raw:
    written = source.metadata
    if written.generate_name:
        notes.left_out("metadata.generateName", f"the job is named {source.name}")
    annotations = {k: without_keys(v) for k, v in written.annotations.items() if k != _LAST_APPLIED}
    metadata = {
        "namespace": written.namespace,
        "labels": {k: v for k, v in written.labels.items() if k not in KUEUE_LABELS},
        "annotations": annotations,
    }
    return {"name": source.name} | {name: value for name, value in metadata.items() if value}


def _check(job: Raw, notes: Notes) -> None:
    try:
        check_for_cluster(Job.model_validate(job))
    except ValidationError as error:
        path, problem = first_problem(error, Job)
        raise SpecError(f"as a {KIND}, {dotted(path)}: {problem}") from None
    except SpecError as error:
        notes.add("a cluster would refuse it", str(error))
