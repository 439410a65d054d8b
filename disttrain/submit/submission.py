"""One `disttrain submit`, from the kubeconfig to the exit code."""

import signal
import sys
from contextlib import closing

from disttrain.errors import JobError
from disttrain.job import Job
from disttrain.pods import check_for_cluster
from disttrain.screen import open_display
from disttrain.screen.display import write
from disttrain.screen.summary import End
from disttrain.submit import remedies
from disttrain.submit.api import Api, ApiError, Raw
from disttrain.submit.code import local_code
from disttrain.submit.follower import Follower
from disttrain.submit.kubeconfig import Choice, resolve
from disttrain.submit.placing import Placer

_INTERRUPTED = 128 + signal.SIGINT


def submit_job(job: Job, choice: Choice, *, detach: bool, replace: bool) -> int:
    """Store the job, follow it unless told to detach, and return the exit code."""
    check_for_cluster(job)
    code = local_code(job)
    api = Api(*resolve(choice, job.metadata.namespace))
    if job.spec.function and not code:
        _say(f"{job.spec.function} names no file here, so the job's image or a volume must hold it")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    try:
        stored = Placer(api, job, code, _say).place(replace=replace)
    except ApiError as error:
        raise JobError(remedies.explained(error, api, choice)) from None
    except KeyboardInterrupt:
        look = _kubectl(api, choice, "get", job)
        return End(_INTERRUPTED, f"Interrupted; see whether the job is there with\n  {look}").tell()
    if not detach or stored.get("status", {}).get("completionTime"):
        return _follow(api, choice, job, stored).tell()
    if trouble := remedies.operator_trouble(api, choice):
        write(f"warning: {trouble}", sys.stderr)
    return End(0, _ways_back(api, choice, job)).tell()


def _follow(api: Api, choice: Choice, job: Job, stored: Raw) -> End:
    try:
        with closing(open_display(job.spec)) as display:
            return Follower(api, choice, job, stored, display).to_end()
    except KeyboardInterrupt:
        goes_on = f"Detached; {job.metadata.name} goes on in the cluster."
        return End(_INTERRUPTED, f"{goes_on} {_ways_back(api, choice, job)}")


def _ways_back(api: Api, choice: Choice, job: Job) -> str:
    return (
        f"Submit it again to follow it, or stop it with\n  {_kubectl(api, choice, 'delete', job)}"
    )


def _kubectl(api: Api, choice: Choice, verb: str, job: Job) -> str:
    return choice.command("kubectl", f"--namespace={api.namespace}", verb, "dtj", job.metadata.name)


def _say(text: str) -> None:
    write(text, sys.stdout)
