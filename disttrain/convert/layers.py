"""Two whole pod templates, as what they share and what each adds. No layer has to remove anything.

A null could, but `kubectl apply` drops nulls, and none can take an item out of a list.
"""

from disttrain.convert.kubeflow import Raw
from disttrain.convert.roles import Role
from disttrain.pods.variables import literal


def template_fields(roles: list[Role]) -> Raw:
    """The templates, and those parts of the shared `trainer` for which a job has a field."""
    shared, master, worker = _split(roles[0].template, roles[-1].template)
    trainer = shared["spec"]["containers"][0]
    fields = {"image": trainer.pop("image", None)}
    words = [*trainer.get("command", []), *trainer.get("args", [])]
    own_args = any("args" in role.trainer for role in roles) and "args" not in trainer
    # `command` is taken literally, so words with a $(NAME) stay where Kubernetes expands them.
    if trainer.get("command") and not own_args and words == list(map(literal, words)):
        fields["command"] = words
        del trainer["command"]
        trainer.pop("args", None)
    if trainer.get("resources", {}).keys() <= {"requests", "limits"}:
        fields["resources"] = trainer.pop("resources", None)
    layers = {"template": shared, "masterTemplate": master, "workerTemplate": worker}
    fields |= {name: _pruned(layer) for name, layer in layers.items()}
    return {name: value for name, value in fields.items() if value}


def _split(master: Raw, worker: Raw) -> list[Raw]:
    metadata = _parts(master.get("metadata", {}), worker.get("metadata", {}))
    pods = _parts(master["spec"], worker["spec"])
    ours, theirs = ({c["name"]: c for c in role["spec"]["containers"]} for role in (master, worker))
    for pod in pods:
        pod["containers"] = []
    for name in ours | theirs:
        for pod, part in zip(pods, _parts(ours.get(name, {}), theirs.get(name, {})), strict=True):
            pod["containers"].append({"name": name} | part)
    return [{"metadata": about, "spec": pod} for about, pod in zip(metadata, pods, strict=True)]


def _parts(master: Raw, worker: Raw) -> list[Raw]:
    shared = {key: value for key, value in master.items() if worker.get(key) == value}
    own = ({k: v for k, v in role.items() if k not in shared} for role in (master, worker))
    return [shared, *own]


def _pruned(layer: Raw) -> Raw:
    pod = layer["spec"]
    if containers := [container for container in pod.pop("containers") if len(container) > 1]:
        pod["containers"] = containers
    return {name: part for name, part in layer.items() if part}
