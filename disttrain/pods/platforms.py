"""The labels and annotations that Kueue, Istio and Karpenter read. They are inert without them."""

from typing import Any

from disttrain.pods.gang import Gang
from disttrain.pods.templates import user_template

KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL = f"{KUEUE}/queue-name"
_GROUP_LABEL = f"{KUEUE}/pod-group-name"
_GROUP_SIZE, _GROUP_RETRIES = f"{KUEUE}/pod-group-total-count", f"{KUEUE}/retriable-in-group"
_ISTIO_INJECT = "sidecar.istio.io/inject"


def platform_metadata(gang: Gang, rank: int) -> dict[str, Any]:
    spec = gang.job.spec
    # With no queue too: a LocalQueue named `default` would take the pods one by one.
    labels = {_GROUP_LABEL: gang.name}
    annotations = {
        _GROUP_SIZE: str(spec.replicas),
        # We never replace one pod, so Kueue must not hold the quota for a replacement.
        _GROUP_RETRIES: "false",
        # Moving one pod to a cheaper node would restart all ranks.
        "karpenter.sh/do-not-disrupt": "true",
    }
    if spec.run_policy.queue:
        labels[QUEUE_LABEL] = spec.run_policy.queue
    # Behind Istio's proxy every peer seems to call from 127.0.0.6, and the tracker hands that
    # address on. Istio prefers the label, so it would overrule a template's annotation.
    written = user_template(spec, rank).get("metadata", {}).get("annotations", {})
    if spec.replicas > 1 and _ISTIO_INJECT not in written:
        labels[_ISTIO_INJECT] = "false"
    return {"labels": labels, "annotations": annotations}


def without_pod_group(metadata: dict[str, Any]) -> dict[str, Any]:
    """For a pod that Kueue is to admit by itself."""
    grouping = (_GROUP_LABEL, _GROUP_SIZE, _GROUP_RETRIES)
    return metadata | {
        part: {key: value for key, value in metadata[part].items() if key not in grouping}
        for part in ("labels", "annotations")
    }
