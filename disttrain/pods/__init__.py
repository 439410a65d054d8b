"""The Kubernetes objects of a job, as plain dicts. Building them needs no cluster and no client."""

from typing import Any

from disttrain.job import Job
from disttrain.pods.checks import check_for_cluster
from disttrain.pods.gang import Gang, WorkerImage
from disttrain.pods.network import build_network_policy, build_service
from disttrain.pods.pod import build_pod
from disttrain.pods.spare import build_spare

__all__ = [
    "Gang",
    "WorkerImage",
    "build_network_policy",
    "build_pod",
    "build_service",
    "build_spare",
    "check_for_cluster",
    "render",
]


def render(job: Job, worker_image: str) -> list[dict[str, Any]]:
    """The objects of attempt 1, less what only a cluster knows: addresses and access modes."""
    check_for_cluster(job)
    gang = Gang(job, attempt=1, image=WorkerImage(worker_image))
    pods = [build_pod(gang, rank) for rank in range(job.spec.replicas)]
    return [build_network_policy(gang), build_service(gang), *pods]
