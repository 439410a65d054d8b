"""Lays one pod template over another, much as `kubectl patch` would."""

from typing import Any

from disttrain.job import JobSpec
from disttrain.pods.gang import TRAINER

# Items of these lists are matched by a key. A container is merged with its namesake; any other
# item replaces its namesake, since half of one volume and half of another is no volume.
_MERGED = {"containers": "name", "initContainers": "name"}
_REPLACED = {"env": "name", "volumes": "name", "volumeMounts": "mountPath"}
_JOINED = {
    "envFrom",
    "hostAliases",
    "imagePullSecrets",
    "ports",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "tolerations",
}


def overlay(base: Any, top: Any, field: str = "") -> Any:
    """A new value that shares nothing with either. A null in `top` removes a field."""
    if isinstance(top, dict):
        under = base if isinstance(base, dict) else {}
        return {
            key: overlay(under.get(key), top[key], key) if key in top else _copy(under[key])
            for key in under | top
            if top.get(key, True) is not None
        }
    if not (isinstance(base, list) and isinstance(top, list)):
        return _copy(top)
    if key := (_MERGED | _REPLACED).get(field):
        items = {item[key]: _copy(item) for item in base}
        for item in top:
            items[item[key]] = overlay(items.get(item[key]) if field in _MERGED else None, item)
        return list(items.values())
    if field in _JOINED:
        return _copy(base + [item for item in top if item not in base])
    return _copy(top)


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return overlay(None, value) if isinstance(value, dict) else value


def user_layers(spec: JobSpec, rank: int) -> list[dict[str, Any]]:
    """What the user says about a rank's pod, weakest first."""
    layers = [spec.template, spec.worker_template if rank else spec.master_template]
    return [layer for layer in layers if layer]


def user_template(spec: JobSpec, rank: int) -> dict[str, Any]:
    template: dict[str, Any] = {"spec": {"containers": [{"name": TRAINER}]}}
    for layer in user_layers(spec, rank):
        template = overlay(template, layer)
    return template


def trainer_of(pod: dict[str, Any]) -> dict[str, Any]:
    """Ours is the container that the others were laid over, so it comes first."""
    trainer: dict[str, Any] = pod["spec"]["containers"][0]
    return trainer
