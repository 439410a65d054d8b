"""Kubeflow's Master and Worker: their pod templates, checked and in our terms."""

from dataclasses import dataclass
from typing import Any

from disttrain.convert.kubeflow import Framework, KubeflowJob, Notes, Raw, Replicas
from disttrain.job_file.dialect import Document, YamlError
from disttrain.job_file.loading import validated
from disttrain.pods.gang import TRAINER
from disttrain.pods.shape import TemplateShape
from disttrain.pods.templates import overlay, trainer_of
from disttrain.problems import FieldPath, dotted

_OURS_IN_POD = {
    "hostname": "ranks find the master at MASTER_ADDR",
    "subdomain": "ranks find the master at MASTER_ADDR",
    "restartPolicy": "ranks restart together, as runPolicy.backoffLimit allows",
}
_OURS_IN_TRAINER = ("restartPolicy", "terminationMessagePath")


@dataclass(frozen=True)
class Role:
    """`template` is a copy for later steps to change. Its first container is `trainer`."""

    name: str  # master or worker
    field: str  # where it stands in the source
    replicas: int
    restart_policy: str
    port: int
    template: Raw

    @property
    def pod(self) -> Raw:
        pod: Raw = self.template["spec"]
        return pod

    @property
    def trainer(self) -> Raw:
        return trainer_of(self.template)


def read_roles(job: KubeflowJob, document: Document, at: FieldPath, notes: Notes) -> list[Role]:
    """The master's, if there is one, and then the workers'. The job stands at `at`."""
    within, roles = ("spec", job.framework.replica_field), list[Role]()
    for key, replicas in job.replica_specs.items():
        path, name = (*at, *within, key), key.lower()
        if name not in ("master", "worker") or name in (role.name for role in roles):
            problem = "a job has one Master and one Worker section, and no other"
            raise YamlError(document.line_of(path), f"{dotted(path)}: {problem}")
        if name == "master" and replicas.replicas > 1:
            raise YamlError(document.line_of(path), f"{dotted(path)}: a job has only one master")
        field = dotted((*within, key))
        if replicas.replicas == 0:
            notes.left_out(field, "it has no replicas")
            continue
        template = _checked(replicas, document, (*path, "template"), field, notes)
        _adopt(template["spec"], job.framework, field, notes)
        ports = {p.get("name"): p["containerPort"] for p in trainer_of(template).get("ports", [])}
        port = ports.get(job.framework.port_name, job.framework.port)
        policy = replicas.restart_policy or job.framework.restart_policy
        roles.append(Role(name, field, replicas.replicas, policy, port, template))
    if not roles:
        path = (*at, *within)
        raise YamlError(document.line_of(path), f"{dotted(path)}: it needs a Master or a Worker")
    return sorted(roles, key=lambda role: role.name)


def _checked(source: Replicas, document: Document, at: FieldPath, field: str, notes: Notes) -> Raw:
    template: Raw = overlay(None, source.template)
    for name in template.keys() & {"apiVersion", "kind"}:  # of a Pod that was pasted in
        del template[name]
    if isinstance(metadata := template.get("metadata"), dict):
        for name in sorted(metadata.keys() - {"labels", "annotations"}):
            del metadata[name]
            notes.left_out(f"{field}.template.metadata.{name}")
    if not validated(TemplateShape, template, document, at).spec.containers:
        raise YamlError(document.line_of(at), f"{dotted(at)}: it has no spec.containers")
    return template


def _adopt(pod: Raw, framework: Framework, field: str, notes: Notes) -> None:
    containers = pod["containers"]
    containers.sort(key=lambda container: container["name"] not in framework.containers)
    names = {TRAINER: f"{TRAINER}-sidecar", containers[0]["name"]: TRAINER}
    for container in [*containers, *pod.get("initContainers", [])]:
        container["name"] = names.get(container["name"], container["name"])
    _rename_references(pod, names)
    for name, why in _OURS_IN_POD.items():
        if pod.pop(name, "Never") != "Never":
            notes.left_out(f"{field}.template.spec.{name}", why)
    for name in _OURS_IN_TRAINER:
        if containers[0].pop(name, None):
            notes.left_out(f"{field}: the main container's {name}")


def _rename_references(value: Any, names: dict[str, str]) -> None:
    """A variable or a volume may name the container whose resources it shows."""
    if isinstance(value, dict):
        if (name := str(value.get("containerName"))) in names:
            value["containerName"] = names[name]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _rename_references(item, names)
