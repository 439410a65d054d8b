"""Refuses a job that is fine on a laptop but would go wrong in pods."""

import re
from typing import Any

from disttrain.errors import SpecError
from disttrain.job import GROUP, Job, JobSpec
from disttrain.job.gpus import check_one_each
from disttrain.job.spec import NAME_PATTERN
from disttrain.locations import Location
from disttrain.pods.gang import TRAINER, Gang
from disttrain.pods.pod import build_pod
from disttrain.pods.templates import TemplateShape
from disttrain.pods.variables import gpus_of, identity_variables
from disttrain.pods.volumes import claims_in, outlives_pod
from disttrain.schema import checked


def check_for_cluster(job: Job) -> None:
    """Raise a SpecError that names the first field that cannot work on a cluster."""
    spec, gang = job.spec, Gang(job, attempt=1)
    _check_claims(spec)
    reserved = {variable["name"] for variable in identity_variables(gang, rank=0)}
    for field, template in spec.templates.items():
        checked(TemplateShape, template, ("spec", field))
        _check_overrides(template, reserved, f"spec.{field}")
    try:
        pods = [build_pod(gang, rank) for rank in range(min(spec.replicas, 2))]  # one of each role
        _check_gpus(spec, pods)
    except ValueError as error:
        raise SpecError(f"the template's resources: {error}") from None
    for pod in pods:
        _check_containers(*pod["spec"]["containers"])
    output = spec.output
    if output and not Location.parse(output).scheme and not outlives_pod(output, pods[0]):
        raise SpecError(
            f"spec.output: {output!r} would vanish with the pod; use pvc://, a bucket such as "
            "s3://, or a path in a writable, persistent volume that the template mounts"
        )


def _check_containers(trainer: dict[str, Any], *sidecars: dict[str, Any]) -> None:
    if not (trainer.get("image") or trainer.get("command")):
        raise SpecError("spec.command is empty, so the job needs an image whose entrypoint to run")
    for container in sidecars:
        if "image" not in container:
            raise SpecError(
                f"the template's container {container['name']!r} has no image; "
                f"name it {TRAINER!r} if it is meant to change the rank's own container"
            )


def _check_claims(spec: JobSpec) -> None:
    for claim in claims_in([*spec.read_by_all, *spec.read_by_master, spec.output]):
        if not re.fullmatch(NAME_PATTERN, claim):
            raise SpecError(f"pvc://{claim}: no claim can have that name")


def _check_gpus(spec: JobSpec, pods: list[dict[str, Any]]) -> None:
    """Those of `resources` were checked with the job; a template can ask for them too."""
    if spec.command is not None:
        return
    counts = set(map(gpus_of, pods))
    check_one_each(max(counts), spec.replicas)
    if len(counts) > 1:
        raise SpecError("spec.masterTemplate: either all ranks have a GPU or none has")


def _check_overrides(template: dict[str, Any], reserved: set[str], path: str) -> None:
    pod_spec = template.get("spec", {})
    labels = template.get("metadata", {}).get("labels", {})
    taken = [f"the label {label}" for label in labels if label.startswith(f"{GROUP}/")]
    taken += ["hostname"] if "hostname" in pod_spec else []
    for container in pod_spec.get("containers", []):
        if container["name"] == TRAINER:  # each of that name, since all are merged into ours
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
