"""Which of a job's resources are GPUs, and how many of them a task can use."""

import re
from collections.abc import Mapping
from typing import Any

_GPU = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")


def gpus_in(resources: Mapping[str, Any]) -> dict[str, int]:
    """The GPUs among a container's requests and limits, by the name of their resource."""
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    found = {name: str(amount) for name, amount in amounts.items() if _GPU.fullmatch(name)}
    for name, amount in found.items():
        if not amount.isdecimal():
            raise ValueError(f"{name} must be a whole number, not {amount}")
    return {name: int(amount) for name, amount in found.items()}


def check_one_each(gpus: int, replicas: int) -> None:
    if gpus > 1:
        raise ValueError(
            f"a replica is one process and uses one GPU, so {gpus - 1} of its {gpus} would idle;"
            f" ask for 1 GPU and {gpus * replicas} replicas, or run torchrun as a command"
        )
