"""Kubeflow's run policy and restart policies, as one `runPolicy`."""

from disttrain.convert.kubeflow import KubeflowJob, Notes, Policy, Raw
from disttrain.convert.roles import Role
from disttrain.job import RunPolicy

KUEUE_LABELS = _QUEUE, _PRIORITY = ("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class")


def run_policy(job: KubeflowJob, roles: list[Role], notes: Notes) -> Raw:
    """Priority classes go into the roles' templates."""
    known = set(Policy.model_fields)
    old, new = (
        part.model_dump(include=known, exclude_none=True)
        for part in (job.spec, job.spec.run_policy)
    )
    for name in sorted(old.keys() & new.keys()):
        notes.left_out(f"spec.{name}", "spec.runPolicy has it too")
    policy = old | new
    _prioritise(job, roles, policy.pop("schedulingPolicy", {}).get("priorityClass"))
    if "cleanPodPolicy" in policy:
        policy["cleanPodPolicy"] = policy["cleanPodPolicy"].capitalize()
    if queue := job.metadata.labels.get(_QUEUE):
        policy["queue"] = queue
        if policy.pop("suspend", None):
            notes.left_out("suspend", "Kueue holds the pods back, and would never resume the job")
    restarting = [role for role in roles if role.restart_policy != "Never"]
    if not restarting:
        policy.setdefault("backoffLimit", 0)
    limit = policy.get("backoffLimit", RunPolicy().backoff_limit)
    for role in roles if limit else restarting:
        notes.add(
            f"{role.field}.restartPolicy",
            f"in place of {role.restart_policy}, a crash restarts all ranks, at most {limit} times",
        )
    return policy


def _prioritise(job: KubeflowJob, roles: list[Role], priority_class: str | None) -> None:
    for role in roles:
        if priority_class:
            role.pod.setdefault("priorityClassName", priority_class)
        if in_queue := job.metadata.labels.get(_PRIORITY):  # Kueue now reads it from the pods
            role.template.setdefault("metadata", {}).setdefault("labels", {})[_PRIORITY] = in_queue
