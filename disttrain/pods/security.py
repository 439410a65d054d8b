"""Defaults that let a pod pass the `restricted` level, whatever its images would run as."""

from typing import Any

_NOBODY = 65532


def pod_security(template_spec: dict[str, Any]) -> dict[str, Any]:
    if _left_to_images(template_spec):
        return {}
    return {
        "runAsUser": _NOBODY,
        "runAsGroup": _NOBODY,
        "fsGroup": _NOBODY,  # a fresh claim belongs to root
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _left_to_images(pod_spec: dict[str, Any]) -> bool:
    """`runAsNonRoot: false` asks for an ordinary pod, whose images choose their users."""
    return pod_spec.get("securityContext", {}).get("runAsNonRoot") is False


def harden(pod_spec: dict[str, Any]) -> None:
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
