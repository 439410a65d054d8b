"""The commands that talk to a cluster: `disttrain submit` and `disttrain logs`."""

import signal
import sys
from collections.abc import Collection, Iterator
from functools import partial

from disttrain.cluster import remedies
from disttrain.cluster.applying import apply_job
from disttrain.cluster.client import ClusterChoice, NamespaceClient, status_of
from disttrain.cluster.follower import follow_job
from disttrain.cluster.logs import JobLogs
from disttrain.errors import ClusterError, SpecError
from disttrain.job import Job
from disttrain.pods import check_for_cluster
from disttrain.screen.display import write
from disttrain.screen.summary import JobEnd

_INTERRUPTED = 128 + signal.SIGINT


def submit_job(job: Job, choice: ClusterChoice, *, detach: bool, replace: bool) -> JobEnd:
    """Store the job and, unless `detach` is true, follow it to its end."""
    check_for_cluster(job)
    api, name = NamespaceClient(choice, job.metadata.namespace), job.metadata.name
    where = f"--namespace={api.namespace}"
    look, stop = (choice.command("kubectl", where, verb, "dtj", name) for verb in ("get", "delete"))
    ways_back = f"Submit it again to follow it, or stop it with\n  {stop}"
    try:
        stored = apply_job(api, job, partial(write, stream=sys.stdout), replace=replace)
    except KeyboardInterrupt:
        return JobEnd(_INTERRUPTED, f"Interrupted; see whether the job is there with\n  {look}")
    if detach and not status_of(stored).ended:
        if problem := remedies.operator_problem(api):
            write(f"warning: {problem}", sys.stderr)
        return JobEnd(0, ways_back)
    try:
        return follow_job(api, job, stored)
    except KeyboardInterrupt:
        return JobEnd(_INTERRUPTED, f"Detached; {name} goes on in the cluster. {ways_back}")


def job_logs(
    name: str, choice: ClusterChoice, *, ranks: Collection[int], tail: int | None, follow: bool
) -> Iterator[str]:
    api = NamespaceClient(choice)
    try:
        stored = api.find_job(name) if name.strip(".") else None
    except ClusterError as error:
        raise remedies.explained(error, api) from None
    if stored is None:
        look = choice.command("kubectl", "get", "dtj", "--all-namespaces")
        raise SpecError(f"namespace {api.namespace} has no job {name!r}; list them with\n  {look}")
    warn = partial(write, stream=sys.stderr)
    return JobLogs(api, stored, warn, ranks=ranks, tail=tail).lines(follow=follow)
