"""A pod that holds the room for a rank which a shrunk job would like to have back."""

from typing import Any

from disttrain.pods.gang import ROLE_LABEL, SPARE, Gang
from disttrain.pods.platforms import without_pod_group
from disttrain.pods.pod import build_pod
from disttrain.pods.templates import trainer_of

_WAIT_FOR_EVER = ["python", "-c", "import signal; signal.pause()"]


def build_spare(gang: Gang, rank: int) -> dict[str, Any]:
    """The rank's own pod, so that it is placed alike, behind an init container that never ends."""
    pod = build_pod(gang, rank)
    metadata, spec, trainer = without_pod_group(pod["metadata"]), pod["spec"], trainer_of(pod)
    metadata["name"] = f"{gang.name}-{SPARE}-{rank}"
    metadata["labels"][ROLE_LABEL] = SPARE
    holder = {"name": SPARE, "image": gang.image.name, "command": _WAIT_FOR_EVER}
    holder |= {key: trainer[key] for key in ("resources", "securityContext") if key in trainer}
    if gang.image.pull_policy:
        holder["imagePullPolicy"] = gang.image.pull_policy
    spec["initContainers"] = [holder, *spec.get("initContainers", [])]
    spec["terminationGracePeriodSeconds"] = 1
    return pod | {"metadata": metadata}
