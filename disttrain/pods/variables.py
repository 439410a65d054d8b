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


def fixed_variables(
    identity: RankEnvironment, claims: str, outcome_file: str, workers: Iterable[str]
) -> dict[str, str]:
    """Who a rank is and where its files are. `workers` are the hosts of ranks 1 and up."""
    spec, variables = identity.spec, identity.to_variables()
    # A user's command is told what our worker finds out for itself.
    if spec.command is not None and spec.output:
        output = Location.parse(spec.output)
        path = str(PurePosixPath(claims, f"{output.root}/{output.path}"))
        variables["DISTTRAIN_OUTPUT"] = path if output.scheme == "pvc" else spec.output
    if spec.command is not None and spec.worker_port:
        variables |= {"WORKER_ADDRS": ",".join(workers), "WORKER_PORT": str(spec.worker_port)}
    return variables | {OUTCOME_VARIABLE: outcome_file, CLAIMS_VARIABLE: claims}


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
    values = fixed_variables(environment, CLAIMS_FOLDER, _TERMINATION_LOG, workers)
    return [
        *({"name": name, "value": literal(value)} for name, value in values.items()),
        {"name": HOST_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]


def sizing_variables(pod: dict[str, Any]) -> list[dict[str, Any]]:
    """Thread counts, the memory budget and the GPUs, from the pod's resources after all merging."""
    cpu, memory = allowance(pod, "cpu"), allowance(pod, "memory")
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


def memory_limit_of(pod: dict[str, Any]) -> int | None:
    """Of a pod as it was admitted, since a LimitRange may have set it."""
    for holder in (trainer_of(pod), pod["spec"]):
        if quantity := holder.get("resources", {}).get("limits", {}).get("memory"):
            return min(int(parse_quantity(quantity)), 2**53 - 1) or None
    return None


def allowance(pod: dict[str, Any], resource: str) -> Decimal | None:
    """The limit of the trainer or of its pod, or else their request."""
    for kind in ("limits", "requests"):
        for holder in (trainer_of(pod), pod["spec"]):
            quantity = holder.get("resources", {}).get(kind, {}).get(resource)
            if quantity is not None:
                return parse_quantity(quantity)
    return None
