"""Users' pod templates: how one is laid over another, much as `kubectl patch` would, and the shape
of the parts that we read. The API server checks the rest.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from disttrain.job import JobSpec
from disttrain.job.quantities import parse_quantity
from disttrain.pods.gang import TRAINER
from disttrain.record import Record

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
# A null removes a field of the layer below.
_Texts = dict[str, str | None]
_Quantities = dict[str, Annotated[Any, AfterValidator(parse_quantity)] | None]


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
    """The rank's container in a pod or a template. Empty if a template leaves it out."""
    containers = pod.get("spec", {}).get("containers", [])
    return next((container for container in containers if container["name"] == TRAINER), {})


class _Shape(Record):
    model_config = ConfigDict(strict=True, validate_by_name=False)


class _Named(_Shape):
    name: str


class _Mount(_Named):
    mount_path: str


class _ClaimSource(_Shape):
    claim_name: str


class _Volume(_Named):
    persistent_volume_claim: _ClaimSource | None = None


class _Port(_Shape):
    name: str | None = None
    container_port: int
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None


class _Capabilities(_Shape):
    add: list[str] | None = None


class _SecurityContext(_Shape):
    capabilities: _Capabilities | None = None


class _Toleration(_Shape):
    key: str | None = None


class _NodeRule(_Shape):
    key: str
    operator: str
    values: list[str] | None = None


class _NodeTerm(_Shape):
    match_expressions: list[_NodeRule] | None = None
    match_fields: list[_NodeRule] | None = None


class _NodeSelector(_Shape):
    node_selector_terms: list[_NodeTerm] | None = None


class _NodeAffinity(_Shape):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None


class _Affinity(_Shape):
    node_affinity: _NodeAffinity | None = None
    pod_anti_affinity: dict[str, Any] | None = None


class _ResourceRequirements(_Shape):
    requests: _Quantities | None = None
    limits: _Quantities | None = None


class _Container(_Named):
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Named] | None = None
    env_from: list[Any] | None = None
    ports: list[_Port] | None = None
    resources: _ResourceRequirements | None = None
    security_context: _SecurityContext | None = None
    volume_mounts: list[_Mount] = []
    working_dir: str | None = None


class _PodSpec(_Shape):
    affinity: _Affinity | None = None
    containers: list[_Container] = []
    init_containers: list[_Container] | None = None
    node_selector: _Texts | None = None
    overhead: _Quantities | None = None
    resources: _ResourceRequirements | None = None
    security_context: _SecurityContext | None = None
    tolerations: list[_Toleration] | None = None
    volumes: list[_Volume] = []


class _PodMetadata(_Shape):
    model_config = ConfigDict(extra="forbid")

    labels: _Texts = {}
    annotations: _Texts | None = None
    creation_timestamp: None = None  # as older versions of kubectl print it


class TemplateShape(_Shape):
    model_config = ConfigDict(extra="forbid")

    metadata: _PodMetadata = Field(default_factory=_PodMetadata)
    spec: _PodSpec = Field(default_factory=_PodSpec)
