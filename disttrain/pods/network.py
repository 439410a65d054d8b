"""How the ranks find the master, and how other pods are kept from finding them."""

from typing import Any

from disttrain.pods.gang import ATTEMPT_LABEL, JOB_ID_LABEL, ROLE_LABEL, TRAINER, Gang
from disttrain.pods.templates import trainer_of, user_template


def build_service(gang: Gang) -> dict[str, Any]:
    """Each attempt has an address of its own, so a rank that outlives its attempt meets nobody."""
    spec: dict[str, Any] = {
        "selector": gang.master_selector,
        # A sidecar that is not ready must not keep the ranks apart.
        "publishNotReadyAddresses": True,
        "ports": [
            {"name": f"{protocol.lower()}-{port}", "port": port, "protocol": protocol}
            for port, protocol in _master_ports(gang)
        ],
    }
    if gang.job.spec.worker_port:
        # Workers join for their DNS names. They get no traffic, as they lack ports of these names.
        del spec["selector"][ROLE_LABEL]
        for port in spec["ports"]:
            port["targetPort"] = _target(port["port"], port["protocol"])
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": gang.metadata(gang.name, {ATTEMPT_LABEL: str(gang.attempt)}),
        "spec": spec | ({"clusterIP": gang.master_ip} if gang.master_ip else {}),
    }


def worker_naming(gang: Gang, rank: int) -> dict[str, Any]:
    """What to lay over a pod, so that DNS knows each worker as `<pod>.<Service>`."""
    if rank:
        return {"spec": {"hostname": gang.pod_name(rank), "subdomain": gang.name}}
    ports = [
        {"name": _target(port, protocol), "containerPort": port, "protocol": protocol}
        for port, protocol in _master_ports(gang)
    ]
    return {"spec": {"containers": [{"name": TRAINER, "ports": ports}]}}


def _master_ports(gang: Gang) -> list[tuple[int, str]]:
    declared = trainer_of(user_template(gang.job.spec, rank=0)).get("ports", [])
    ports = {(port["containerPort"], port.get("protocol", "TCP")) for port in declared}
    return sorted(ports | {(gang.master_port, "TCP")})


def _target(port: int, protocol: str) -> str:
    return f"dtj-{protocol.lower()}-{port}"


def build_network_policy(gang: Gang) -> dict[str, Any]:
    """Collectives listen on ephemeral ports and trust whoever connects."""
    own_pods = {"podSelector": {"matchLabels": {JOB_ID_LABEL: gang.job_id}}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": gang.metadata(gang.stem, {}),
        "spec": {
            "podSelector": {"matchLabels": {JOB_ID_LABEL: gang.job_id}},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [own_pods]}],
        },
    }
