"""What a rank mounts, and whether a path in it outlives the pod."""

import posixpath
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from disttrain.job import JobSpec
from disttrain.locations import Location
from disttrain.pods.templates import trainer_of

CLAIMS_FOLDER = "/mnt/claims"
_TRANSIENT = {"configMap", "downwardAPI", "emptyDir", "ephemeral", "image", "projected", "secret"}


def claims_in(locations: Iterable[str | None]) -> list[str]:
    parsed = (Location.parse(text) for text in locations if text)
    return sorted({location.root for location in parsed if location.scheme == "pvc"})


def volumes_and_mounts(spec: JobSpec, rank: int) -> tuple[list[Any], list[Any]]:
    volumes: list[Any] = [
        {"name": "disttrain-scratch", "emptyDir": {}},
        # With no size limit it may grow to the pod's memory, not the runtime's 64 MiB.
        {"name": "disttrain-shm", "emptyDir": {"medium": "Memory"}},
    ]
    mounts: list[Any] = [
        {"name": "disttrain-scratch", "mountPath": "/tmp"},
        {"name": "disttrain-shm", "mountPath": "/dev/shm"},
    ]
    # Only rank 0 touches the output, so a ReadWriteOnce claim serves a job that spans nodes.
    master_only = [] if rank else [spec.output, *spec.read_by_master]
    written = claims_in([spec.output])
    for number, claim in enumerate(claims_in([*spec.read_by_all, *master_only])):
        name = f"disttrain-claim-{number}"
        # The kubelet applies fsGroup to writable volumes only, so inputs keep their owners.
        source = {"claimName": claim, "readOnly": claim not in written}
        volumes.append({"name": name, "persistentVolumeClaim": source})
        read_only = rank > 0 or claim not in written
        path = f"{CLAIMS_FOLDER}/{claim}"
        mounts.append({"name": name, "mountPath": path, "readOnly": read_only})
    return volumes, mounts


def claims_of(pod: dict[str, Any]) -> set[str]:
    sources = (volume.get("persistentVolumeClaim", {}) for volume in pod["spec"]["volumes"])
    return {source["claimName"] for source in sources if "claimName" in source}


def outlives_pod(path: str, pod: dict[str, Any]) -> bool:
    trainer = trainer_of(pod)
    target = PurePosixPath(posixpath.normpath(posixpath.join(trainer.get("workingDir", ""), path)))
    above = [m for m in trainer["volumeMounts"] if target.is_relative_to(m["mountPath"])]
    if not above:
        return False
    mount = max(above, key=lambda mount: len(PurePosixPath(mount["mountPath"]).parts))
    # A volume that names no source is an emptyDir.
    return not mount.get("readOnly") and any(
        volume["name"] == mount["name"] and volume.keys() - _TRANSIENT - {"name"}
        for volume in pod["spec"]["volumes"]
    )
