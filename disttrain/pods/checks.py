"""Refuses a job that is fine on a laptop but would go wrong in pods."""

import re
from typing import Any

from pydantic import BaseModel, ValidationError

from disttrain.errors import SpecError
from disttrain.job import GROUP, Job
from disttrain.locations import Location
from disttrain.pods.gang import TRAINER, Gang
from disttrain.pods.pod import build_pod
from disttrain.pods.shape import ResourcesShape, TemplateShape
from disttrain.pods.templates import trainer_of
from disttrain.pods.variables import identity_variables
from disttrain.pods.volumes import claims_in, outlives_pod

MAX_NAME_LENGTH = 63  # the name is a label's value
MAX_SPEC_BYTES = 256 * 1024
MAX_WORD_BYTES = 120 * 1024  # Linux starts no program with a variable or argument over 128 KiB

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_OBJECT_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")


def check_for_cluster(job: Job) -> None:
    """Raise a SpecError that names the first field that cannot work on a cluster."""
    spec, gang = job.spec, Gang(job, attempt=1)
    _check_names(job)
    if spec.resources:
        _check_shape(ResourcesShape, spec.resources.to_dict(), "spec.resources")
    reserved = {variable["name"] for variable in identity_variables(gang, rank=0)}
    for field, template in (("template", spec.template), ("masterTemplate", spec.master_template)):
        if template:
            _check_shape(TemplateShape, template, f"spec.{field}")
            _check_overrides(template, reserved, f"spec.{field}")
    master = build_pod(gang, rank=0)
    _check_sizes(job, trainer_of(master))
    for container in master["spec"]["containers"][1:]:
        if "image" not in container:
            raise SpecError(
                f"the template's container {container['name']!r} has no image; "
                f"name it {TRAINER!r} if it is meant to change the rank's own container"
            )
    output = spec.output
    if output and not Location.parse(output).scheme and not outlives_pod(output, master):
        raise SpecError(
            f"spec.output: {output!r} would vanish with the pod; use pvc://, oss:// or s3://, "
            "or a path in a writable, persistent volume that the template mounts"
        )


def _check_names(job: Job) -> None:
    name, spec = job.metadata.name, job.spec
    if len(name) > MAX_NAME_LENGTH or not _OBJECT_NAME.fullmatch(name):
        raise SpecError(
            f"metadata.name: {name!r} must be at most {MAX_NAME_LENGTH} lower-case letters, "
            "digits, dashes and dots, and begin and end with a letter or digit"
        )
    for claim in claims_in([*spec.read_by_all, *spec.read_by_master, spec.output]):
        if not _OBJECT_NAME.fullmatch(claim):
            raise SpecError(f"pvc://{claim}: no claim can have that name")


def _check_shape(shape: type[BaseModel], value: object, path: str) -> None:
    try:
        shape.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        problem = {
            "extra_forbidden": "unknown field",
            "model_type": "must be a mapping",
        }.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise SpecError(f"{path}{''.join(steps)}: {problem}") from None


def _check_overrides(template: dict[str, Any], reserved: set[str], path: str) -> None:
    pod_spec = template.get("spec", {})
    labels = template.get("metadata", {}).get("labels", {})
    taken = [f"the label {label}" for label in labels if label.startswith(f"{GROUP}/")]
    taken += [field for field in ("hostname",) if field in pod_spec]
    for container in pod_spec.get("containers", []):
        if container["name"] == TRAINER:
            names = [variable["name"] for variable in container.get("env") or []]
            taken += [f"the variable {name}" for name in names if name in reserved]
            taken += [f for f in ("terminationMessagePath", "restartPolicy") if f in container]
    if taken:
        raise SpecError(f"{path}: {taken[0]} is set by disttrain and cannot be overridden")
    if pod_spec.get("restartPolicy", "Never") != "Never":
        raise SpecError(
            f"{path}: restartPolicy must be Never, because ranks restart together; "
            "runPolicy.backoffLimit says how often"
        )


def _check_sizes(job: Job, trainer: dict[str, Any]) -> None:
    if len(job.spec.to_json().encode()) > MAX_SPEC_BYTES:
        raise SpecError(f"spec: larger than the limit of {MAX_SPEC_BYTES // 1024} KiB")
    values = [variable.get("value", "") for variable in trainer["env"]]
    if any(
        len(str(word).encode()) > MAX_WORD_BYTES for word in [*values, *(job.spec.command or [])]
    ):
        raise SpecError(
            f"spec: the task, or one word of the command, is over {MAX_WORD_BYTES // 1024} KiB; "
            "name a folder or a glob instead of each file"
        )
