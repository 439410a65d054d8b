"""Kubeflow's XGBoost example takes OSS keys as an argument. We take them from a Secret."""

import re
import shlex

from disttrain.convert.kubeflow import KubeflowJob, Notes, Raw
from disttrain.convert.references import rewrite
from disttrain.convert.roles import Role

KEY_VARIABLES = {"access_id": "OSS_ACCESS_KEY_ID", "access_key": "OSS_ACCESS_KEY_SECRET"}
_KEY = re.compile(r"""\b(access_id|access_key)(\s*:\s*['"]?)[^$,\s'"][^,\s'"]*""")
_REFERENCE = re.compile(r"""\b(access_id|access_key)\s*:[\s'"\\]*\$[({]?(\w+)""")  # to a variable


def without_keys(text: str) -> str:
    return _KEY.sub(lambda found: f"{found[1]}{found[2]}$({KEY_VARIABLES[found[1]]})", text)


def move_keys(job: KubeflowJob, roles: list[Role], notes: Notes) -> None:
    """Put references to a Secret in place of the keys, in every container that has any."""
    for role in roles:
        for container in [*role.pod["containers"], *role.pod.get("initContainers", [])]:
            if "--oss_param" in repr(container) and _move_keys_of(container):
                source = {"secretRef": {"name": ask_for_secret(job, notes)}}
                container["envFrom"] = [*container.get("envFrom", []), source]


def _move_keys_of(container: Raw) -> bool:
    referred = {name: key for key, name in _REFERENCE.findall(repr(container))}
    moved = rewrite(container, without_keys)
    for variable in container.get("env", []):
        if variable["name"] in referred and "value" in variable:
            variable["value"], moved = f"$({KEY_VARIABLES[referred[variable['name']]]})", True
    return moved


def ask_for_secret(job: KubeflowJob, notes: Notes) -> str:
    """Tell how to make the Secret, and return its name."""
    name = f"{job.name}-oss"
    where = [f"--namespace={job.metadata.namespace}"] if job.metadata.namespace else []
    create = shlex.join(["kubectl", *where, "create", "secret", "generic", name])
    lines = " and ".join(f"{variable}=..." for variable in KEY_VARIABLES.values())
    notes.add(
        "--oss_param",
        f"the job reads its keys from a Secret. Put the lines {lines} in oss.env, and run\n"
        f"  {create} --from-env-file=oss.env",
    )
    return name
