"""A rank's pod: our defaults, the user's templates over them, and what follows from the result."""

from typing import Any

from disttrain.environment import WORKER_MODULE, allocator_variables
from disttrain.job.gpus import gpus_in
from disttrain.pods.gang import (
    ATTEMPT_LABEL,
    RANK_LABEL,
    ROLE_LABEL,
    SHARED_CLAIM_ANNOTATION,
    TRAINER,
    Gang,
)
from disttrain.pods.network import worker_naming
from disttrain.pods.platforms import platform_metadata
from disttrain.pods.templates import overlay, trainer_of, user_layers, user_template
from disttrain.pods.variables import identity_variables, literal, sizing_variables
from disttrain.pods.volumes import volumes_and_mounts

# Kubernetes would wait 300 s. An unreachable node has been silent for 50 s already, while one that
# says it is not ready may only be restarting its container runtime.
_LOST_NODE_SECONDS = {"node.kubernetes.io/not-ready": 20, "node.kubernetes.io/unreachable": 0}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOBODY = 65532


def build_pod(gang: Gang, rank: int) -> dict[str, Any]:
    pod = _defaults(gang, rank)
    for layer in user_layers(gang.job.spec, rank):
        pod = overlay(pod, layer)
    if gang.job.spec.worker_port:
        pod = overlay(pod, worker_naming(gang, rank))
    pod = dict(overlay(pod, _placement(gang, rank, pod["spec"])))
    spec, trainer = pod["spec"], trainer_of(pod)
    if gpus := gpus_in(trainer.get("resources", {})):  # Kubernetes takes no GPU without a limit
        limits = {name: str(count) for name, count in gpus.items()}
        trainer["resources"] = overlay(trainer["resources"], {"limits": limits})
    # Ours come first, so that the template's variables can refer to them and replace sizes.
    ours = identity_variables(gang, rank) + sizing_variables(pod)
    ours += [{"name": name, "value": v} for name, v in allocator_variables(gang.job.spec).items()]
    trainer["env"] = overlay(ours, trainer.get("env", []), "env")
    if trainer.get("image") == gang.image.name and gang.image.pull_policy:
        trainer.setdefault("imagePullPolicy", gang.image.pull_policy)
    # As process 1, a program with no handler would ignore SIGTERM and sit out its grace period.
    spec.setdefault("shareProcessNamespace", not spec.get("hostPID"))
    _harden(spec)
    return pod


def _defaults(gang: Gang, rank: int) -> dict[str, Any]:
    spec = gang.job.spec
    volumes, mounts = volumes_and_mounts(spec, rank)
    trainer: dict[str, Any] = {
        "name": TRAINER,
        "image": spec.image or gang.image.name,
        "volumeMounts": mounts,
    }
    if command := ["python", "-m", WORKER_MODULE] if spec.command is None else spec.command:
        trainer["command"] = [literal(word) for word in command]
    if spec.credentials:
        trainer["envFrom"] = [{"secretRef": {"name": spec.credentials.secret_name}}]
    if spec.resources:
        trainer["resources"] = {
            kind: {name: str(amount) for name, amount in amounts.items()}
            for kind, amounts in spec.resources.to_dict().items()
            if amounts
        }
    labels = {
        ROLE_LABEL: "worker" if rank else "master",
        RANK_LABEL: str(rank),
        ATTEMPT_LABEL: str(gang.attempt),
    }
    metadata = gang.metadata(gang.pod_name(rank), labels)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": overlay(metadata, platform_metadata(gang, rank)),
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": _security_context(gang, user_template(spec, rank)["spec"]),
            "containers": [trainer],
            "volumes": volumes,
        },
    }


def _placement(gang: Gang, rank: int, merged: dict[str, Any]) -> dict[str, Any]:
    """Where the pod runs, how soon it leaves a lost node, and how it finds the master."""
    tolerated = {
        toleration.get("key", "")
        for toleration in merged.get("tolerations", [])
        if toleration.get("effect") in (None, "", "NoExecute")
    }
    spec: dict[str, Any] = {
        "tolerations": [
            {"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": wait}
            for taint, wait in _LOST_NODE_SECONDS.items()
            if not tolerated & {taint, ""}
        ]
    }
    # MASTER_ADDR is in every rank's /etc/hosts, so nobody waits out a DNS cache. On the master it
    # is the pod's own address, which programs can bind to.
    if rank == 0 and not merged.get("hostNetwork"):
        spec["hostname"] = gang.name
    elif gang.master_ip:
        spec["hostAliases"] = [{"ip": gang.master_ip, "hostnames": [gang.name]}]
    if gang.avoided_nodes:
        spec["affinity"] = {"nodeAffinity": _avoiding(gang.avoided_nodes, merged)}
    if gang.shared_claim is None:
        return {"spec": spec}
    if rank:
        beside_master = {
            "labelSelector": {"matchLabels": gang.master_selector},
            "topologyKey": "kubernetes.io/hostname",
        }
        spec.setdefault("affinity", {})["podAffinity"] = {_REQUIRED: [beside_master]}
    return {"metadata": {"annotations": {SHARED_CLAIM_ANNOTATION: gang.shared_claim}}, "spec": spec}


def _avoiding(nodes: tuple[str, ...], merged: dict[str, Any]) -> dict[str, Any]:
    """A node need match only one of the template's terms, so each must rule these nodes out."""
    required = merged.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    rules = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    terms = [
        term | {"matchFields": [*term.get("matchFields", []), *rules]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
    return {_REQUIRED: {"nodeSelectorTerms": terms}}


def _security_context(gang: Gang, template_spec: dict[str, Any]) -> dict[str, Any]:
    """Defaults that let a pod pass the `restricted` level, whatever its images would run as."""
    if _left_to_images(template_spec):
        return {}
    # Without an fsGroup, a fresh claim belongs to root.
    ids = () if gang.assigned_ids else ("runAsUser", "runAsGroup", "fsGroup")
    return {
        **dict.fromkeys(ids, _NOBODY),
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _left_to_images(pod_spec: dict[str, Any]) -> bool:
    """`runAsNonRoot: false` asks for an ordinary pod, whose images choose their users."""
    return pod_spec.get("securityContext", {}).get("runAsNonRoot") is False


def _harden(pod_spec: dict[str, Any]) -> None:
    """Fill in what the template left open, but never so as to contradict what it asks for."""
    if _left_to_images(pod_spec):
        return
    shared = pod_spec.setdefault("securityContext", {})
    shared.setdefault("runAsNonRoot", shared.get("runAsUser") != 0)
    for container in [*pod_spec.get("initContainers", []), *pod_spec["containers"]]:
        context = container.setdefault("securityContext", {})
        user = context.get("runAsUser", shared.get("runAsUser"))
        if user == 0:
            context.setdefault("runAsNonRoot", False)
        if user == 0 or context.get("privileged"):
            continue
        capabilities = context.setdefault("capabilities", {})
        capabilities.setdefault("drop", ["ALL"])
        if "CAP_SYS_ADMIN" not in capabilities.get("add", []):
            context.setdefault("allowPrivilegeEscalation", False)
