"""The operator's settings, which the chart passes as environment variables."""

import socket
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from disttrain.pods import WorkerImage


@dataclass(frozen=True)
class Config:
    image: WorkerImage
    namespaces: tuple[str, ...]  # none means all
    identity: str
    lease_namespace: str
    lease_name: str
    port: int

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Self:
        if not (image := variables.get("DISTTRAIN_WORKER_IMAGE")):
            raise SystemExit("DISTTRAIN_WORKER_IMAGE must name the worker image")
        names = (name.strip() for name in variables.get("DISTTRAIN_NAMESPACES", "").split(","))
        return cls(
            image=WorkerImage(image, variables.get("DISTTRAIN_WORKER_PULL_POLICY") or None),
            namespaces=tuple(sorted({name for name in names if name})),
            # A restarted container is the same replica, and takes its lease back at once.
            identity=variables.get("POD_NAME") or f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}",
            lease_namespace=variables.get("POD_NAMESPACE") or "default",
            lease_name=variables.get("DISTTRAIN_LEASE_NAME") or "disttrain",
            port=int(variables.get("DISTTRAIN_PORT", 8080)),
        )
