"""Users write out what Kubeflow would name: the master's host, its ports, the pods' labels."""

import json
import re
from collections.abc import Callable

from disttrain.convert.kubeflow import KubeflowJob, Notes, Raw
from disttrain.convert.roles import Role
from disttrain.pods.gang import JOB_NAME_LABEL, ROLE_LABEL

_THEIR_LABEL = re.compile(r"training\.kubeflow\.org/([\w-]+)")
_OUR_LABELS = {"job-name": JOB_NAME_LABEL, "replica-type": ROLE_LABEL}
# As torchrun, DeepSpeed, Accelerate and init_process_group take it.
_MASTERS_PORT = re.compile(
    r"""(?:(?:master|main_process)[-_]port["'= ]+|MASTER_ADDR[)}"']*:)([1-9]\d{1,4})\b""",
    re.IGNORECASE,
)


def rewrite(container: Raw, change: Callable[[str], str]) -> bool:
    """Change every text in which Kubernetes expands `$(NAME)`, and say whether any differs."""
    before = repr(container)
    for field in container.keys() & {"command", "args"}:
        container[field] = list(map(change, container[field]))
    for variable in container.get("env", []):
        if isinstance(variable.get("value"), str):
            variable["value"] = change(variable["value"])
    return repr(container) != before


def redirect_hosts(job: KubeflowJob, role: Role, master: str, notes: Notes) -> None:
    domain = rf"(\.{re.escape(job.metadata.namespace or '')}|\.[\w-]+(?=\.svc\b))?(\.svc\b[\w.]*)?"
    # After one slash it is a folder; after two, a host.
    host = re.compile(rf"(?<![\w.-])(?<![^/]/)(?<!^/){re.escape(master)}{domain}(?![\w.-])")
    if rewrite(role.trainer, lambda text: host.sub("$(MASTER_ADDR)", text)):
        notes.add(role.field, f"the host name {master} became $(MASTER_ADDR)")
    for match in re.finditer(rf"{re.escape(job.name)}-(master|worker)-\d+", repr(role.pod)):
        notes.add(role.field, f"it names {match[0]}, and no host will have that name")


def declare_ports(roles: list[Role]) -> None:
    """Kubeflow's name for the master led to all its ports, and ours to those that it declares."""
    words = [word for role in roles for word in _words(role.trainer)]
    written = {int(port) for port in _MASTERS_PORT.findall(" ".join(words))}
    for role in roles:
        declared = role.trainer.get("ports", [])
        missing = written - {roles[0].port, *(port["containerPort"] for port in declared)}
        if added := [{"containerPort": port} for port in sorted(missing) if port < 2**16]:
            role.trainer["ports"] = declared + added


def _words(container: Raw) -> list[str]:
    variables = (f"{v['name']}={v.get('value')}" for v in container.get("env", []))
    return [*container.get("command", []), *container.get("args", []), *variables]


def translate_labels(role: Role, notes: Notes) -> None:
    """Affinities select by them, and variables show them."""

    def ours(theirs: re.Match[str]) -> str:
        if label := _OUR_LABELS.get(theirs[1]):
            notes.add(role.field, f"the label {theirs[0]} became {label}")
        else:
            notes.add(role.field, f"it names the label {theirs[0]}, which no pod will have")
        return label or theirs[0]

    role.pod.update(json.loads(_THEIR_LABEL.sub(ours, json.dumps(role.pod))))
