"""The trainer's environment: who it is, and how much of the node it may use."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

from disttrain.environment import (
    CLAIMS_VARIABLE,
    HOST_VARIABLE,
    MEMORY_VARIABLE,
    OUTCOME_VARIABLE,
    RankEnvironment,
    process_variables,
    thread_variables,
)
from disttrain.job import JobSpec
from disttrain.job.gpus import gpus_in
from disttrain.job.quantities import parse_quantity
from disttrain.locations import Location
from disttrain.pods.gang import Gang
from disttrain.pods.templates import trainer_of
from disttrain.pods.volumes import CLAIMS_FOLDER

_TERMINATION_LOG = "/dev/termination-log"


def literal(text: str) -> str:
    """The kubelet expands `$(NAME)` and turns `$$` into `$`; users' text must arrive as it is."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def expanded(text: str, variables: Mapping[str, str]) -> str:
    """What the kubelet makes of a template's `command`, `args` and `env`."""
    known = {f"$({name})": value for name, value in variables.items()} | {"$$": "$"}
    return re.sub(r"\$\$|\$\([^)]*\)", lambda found: known.get(found[0], found[0]), text)


def command_variables(spec: JobSpec, claims: str, workers: Iterable[str]) -> dict[str, str]:
    """What our worker would find out for itself. `workers` are the hosts of ranks 1 and up."""
    variables: dict[str, str] = {}
    if spec.command is not None and spec.output:
        output = Location.parse(spec.output)
        path = str(PurePosixPath(claims, f"{output.root}/{output.path}"))
        variables["DISTTRAIN_OUTPUT"] = path if output.scheme == "pvc" else spec.output
    if spec.command is not None and spec.worker_port:
        variables |= {"WORKER_ADDRS": ",".join(workers), "WORKER_PORT": str(spec.worker_port)}
    return variables


def identity_variables(gang: Gang, rank: int) -> list[dict[str, Any]]:
    """What a template may not override."""
    environment = RankEnvironment(
        spec=gang.job.spec,
        job_name=gang.job.metadata.name,
        job_id=gang.job_id,
        attempt=gang.attempt,
        rank=rank,
        master_addr=gang.name,
        master_port=gang.master_port,
        restarts=gang.restarts,
    )
    workers = (f"{gang.pod_name(other)}.{gang.name}" for other in range(1, gang.job.spec.replicas))
    values = environment.to_variables() | {
        **command_variables(gang.job.spec, CLAIMS_FOLDER, workers),
        OUTCOME_VARIABLE: _TERMINATION_LOG,
        CLAIMS_VARIABLE: CLAIMS_FOLDER,
    }
    return [
        *({"name": name, "value": literal(value)} for name, value in values.items()),
        {"name": HOST_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]


def sizing_variables(pod: dict[str, Any]) -> list[dict[str, Any]]:
    """Thread counts, the memory budget and the GPUs, from the pod's resources after all merging."""
    cpu, memory = _allowance(pod, "cpu"), _allowance(pod, "memory")
    variables: list[dict[str, Any]] = []
    for name, value in thread_variables(max(1, int(cpu or 1))).items():
        if cpu is None and value.isdigit():
            # Only the kubelet knows: a LimitRange's default, or else the whole node.
            limit = {"resourceFieldRef": {"resource": "limits.cpu"}}
            variables.append({"name": name, "valueFrom": limit})
        else:
            variables.append({"name": name, "value": value})
    if memory:
        variables.append({"name": MEMORY_VARIABLE, "value": str(int(memory))})
    processes = process_variables(gpus_of(pod))
    return variables + [{"name": name, "value": value} for name, value in processes.items()]


def gpus_of(pod: dict[str, Any]) -> int:
    return sum(gpus_in(trainer_of(pod).get("resources", {})).values())


def _allowance(pod: dict[str, Any], resource: str) -> Decimal | None:
    for kind in ("limits", "requests"):
        for holder in (trainer_of(pod), pod["spec"]):
            quantity = holder.get("resources", {}).get(kind, {}).get(resource)
            if quantity is not None:
                return parse_quantity(quantity)
    return None
