"""One attempt of a job: the names and labels by which its objects are found."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from disttrain.job import API_VERSION, GROUP, KIND, Job
from disttrain.restarts import Restart

JOB_NAME_LABEL = f"{GROUP}/job-name"
JOB_ID_LABEL = f"{GROUP}/job-id"
ROLE_LABEL = f"{GROUP}/role"
RANK_LABEL = f"{GROUP}/rank"
ATTEMPT_LABEL = f"{GROUP}/attempt"
SHARED_CLAIM_ANNOTATION = f"{GROUP}/shared-claim"

TRAINER = "trainer"
SPARE = "spare"  # the role of a pod that only holds room
MASTER_PORT = 29500


@dataclass(frozen=True)
class WorkerImage:
    name: str
    pull_policy: str | None = None


@dataclass(frozen=True)
class Gang:
    job: Job
    attempt: int
    image: WorkerImage = WorkerImage("")
    master_ip: str | None = None  # the Service's cluster IP, once it has one
    shared_claim: str | None = None  # all ranks mount it, and only one node can
    avoided_nodes: tuple[str, ...] = ()
    assigned_ids: bool = False  # the cluster chooses the user and the groups, as OpenShift does
    restarts: tuple[Restart, ...] = ()

    @property
    def job_id(self) -> str:
        return self.job.metadata.uid or self.job.metadata.name

    @cached_property
    def stem(self) -> str:
        """A DNS-1035 label with room for suffixes, which no other job shares, past or present."""
        readable = self.job.metadata.name.replace(".", "-")
        if not readable[:1].isalpha():
            readable = f"job-{readable}"
        digest = hashlib.sha256(self.job_id.encode()).hexdigest()
        return f"{readable[:32].rstrip('-')}-{digest[:8]}"

    @property
    def name(self) -> str:
        """The Service, the master's host name, and the Kueue pod group."""
        return f"{self.stem}-{self.attempt}"

    def pod_name(self, rank: int) -> str:
        return f"{self.name}-worker-{rank}" if rank else f"{self.name}-master"

    @property
    def master_port(self) -> int:
        return self.job.spec.master_port or MASTER_PORT

    @property
    def master_selector(self) -> dict[str, str]:
        return {JOB_ID_LABEL: self.job_id, ATTEMPT_LABEL: str(self.attempt), ROLE_LABEL: "master"}

    def metadata(self, name: str, labels: dict[str, str]) -> dict[str, Any]:
        owner = self.job.metadata
        metadata: dict[str, Any] = {
            "name": name,
            "labels": {JOB_NAME_LABEL: owner.name, JOB_ID_LABEL: self.job_id} | labels,
        }
        if owner.namespace:
            metadata["namespace"] = owner.namespace
        if owner.uid:
            reference = {"apiVersion": API_VERSION, "kind": KIND, "name": owner.name}
            metadata["ownerReferences"] = [
                reference | {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}
            ]
        return metadata
