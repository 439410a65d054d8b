"""Jobs and Services, as the cache holds them."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from disttrain.job import API_VERSION, KIND
from disttrain.pods.gang import ATTEMPT_LABEL, JOB_ID_LABEL

Raw = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """Two views are equal when they differ in nothing that a plan depends on."""

    name: str
    namespace: str
    uid: str
    job_id: str
    version: int = field(compare=False)
    gone_at: datetime | None = None  # its last known state is kept for a while after that

    @property
    def gone(self) -> bool:
        return self.gone_at is not None

    def after(self, earlier: Self) -> Self:
        """This view, with what only the sight of an earlier one can tell."""
        return self


def identity(raw: Raw) -> Raw:
    metadata = raw["metadata"]
    return {
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "uid": metadata["uid"],
        "version": int(metadata["resourceVersion"]),
    }


def membership(raw: Raw) -> Raw:
    """Raises a KeyError or ValueError for an object that merely borrows some of our labels."""
    metadata = raw["metadata"]
    job_id = metadata["labels"][JOB_ID_LABEL]
    if not any(owner["uid"] == job_id for owner in metadata["ownerReferences"]):
        raise ValueError("not owned by the job that it names")
    return identity(raw) | {"job_id": job_id, "attempt": int(metadata["labels"][ATTEMPT_LABEL])}


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView(View):
    created: str
    generation: int
    deleting: bool
    phase: str
    reason: str | None
    waits: bool
    # Kept as text, which is a tenth of the size of the models and cannot be malformed.
    spec_json: str
    status_json: str

    @classmethod
    def of(cls, raw: Raw) -> Self:
        metadata, status = raw["metadata"], raw.get("status", {})
        return cls(
            **identity(raw),
            job_id=metadata["uid"],
            created=metadata["creationTimestamp"],
            generation=metadata["generation"],
            deleting="deletionTimestamp" in metadata,
            phase=status.get("phase", "Pending"),
            reason=status.get("reason"),
            waits="wait" in status and "deletionTimestamp" not in metadata,
            spec_json=json.dumps(raw.get("spec", {}), separators=(",", ":")),
            status_json=json.dumps(status, separators=(",", ":")),
        )

    @property
    def header(self) -> Raw:
        metadata = {"name": self.name, "namespace": self.namespace, "uid": self.uid}
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceView(View):
    attempt: int
    cluster_ip: str

    @classmethod
    def of(cls, raw: Raw) -> Self:
        return cls(**membership(raw), cluster_ip=raw["spec"]["clusterIP"])
