"""`fit`, `run` and `submit`. Libraries beyond the job's schema load only when a call needs them."""

import hashlib
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from disttrain.api.arguments import Draft, JobSource, draft_of, is_frame, is_records
from disttrain.api.result import JobResult, reached_at, result_of
from disttrain.environment import CLAIMS_VARIABLE
from disttrain.errors import JobError, SpecError
from disttrain.extras import require
from disttrain.local.runner import run_job
from disttrain.locations import Location
from disttrain.pods import check_for_cluster
from disttrain.screen.display import write

if TYPE_CHECKING:
    from disttrain.api.frames import StagedFrames
    from disttrain.api.handle import JobHandle

Folder = str | os.PathLike[str]


def fit(
    train: Any,
    *,
    name: str | None = None,
    progress: bool = True,
    claims: Folder | None = None,
    **fields: Any,
) -> JobResult:
    """Train a model on this machine, as `replicas` processes.

        fit(frame, label="churned", replicas=2, validation_fraction=0.2, xgboost={"rounds": 30})

    Args:
        train: A pandas or Polars frame, an Arrow table, a list of records, a dict of columns, or a
            location or a list of them.
        name: The job's name, in messages and in the manifest.
        progress: Whether to show the job's log, its progress and its summary.
        claims: The folder in which `pvc://claim/path` is `claim/path`.
        **fields: The fields of a manifest's `spec` and `data`, in snake case. `validation` may
            be a frame too. With no task, it is `xgboost={}`; with no `output`, a new temporary
            folder, which is kept.

    Raises:
        JobError: The arguments are wrong or the job failed; see its `reason` and `message`.
    """
    draft = draft_of(None, name, {"train": train, **fields})
    if draft.field("spec", "output") is not None:
        return _run(draft, claims, progress)
    draft.set(("spec", "output"), output := tempfile.mkdtemp(prefix="disttrain-output-"))
    try:
        return _run(draft, claims, progress)
    except BaseException:
        shutil.rmtree(output, ignore_errors=True)
        raise


def run(
    job: JobSource,
    *,
    name: str | None = None,
    progress: bool = True,
    claims: Folder | None = None,
    **fields: Any,
) -> JobResult:
    """Run a job of any kind on this machine, as `disttrain run` does.

    `job` is a manifest's path, a manifest as a dict, or a `Job`. `fields` are as for `fit`, and
    are laid over the manifest. `name` renames the job, or chooses one of a file's several.
    """
    return _run(draft_of(job, name, fields), claims, progress)


def submit(
    job: JobSource | Any = None,
    *,
    name: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: Folder | None = None,
    replace: bool = False,
    progress: bool = True,
    claims: Folder | None = None,
    **fields: Any,
) -> "JobHandle":
    """Store a job on a cluster, and return at once. The handle's `wait()` gives the result.

        submit("job.yaml", namespace="ml")
        submit(frame, label="churned", output="s3://models/churn", replicas=8)

    `job`, `name` and `fields` are as for `run`, or `job` is a frame, as for `fit`. A frame travels
    by way of the output, so both this machine and the cluster must reach that. `namespace`,
    `context` and `kubeconfig` are kubectl's. A job of the same name that differs and has not
    ended is refused, unless `replace` is true. `claims` is where this machine mounts claims.
    """
    require("submit", ["kubernetes"], "submit")
    from disttrain.api.handle import JobHandle
    from disttrain.cluster.applying import apply_job
    from disttrain.cluster.client import ClusterChoice, NamespaceClient, status_of

    def say(text: str) -> None:
        if progress:
            write(text, sys.stdout)

    if is_frame(job) or is_records(job):
        job, fields = None, {"train": job, **fields}
    draft = draft_of(job, name, fields)
    with draft.terms.in_errors(), ExitStack() as undo:
        if job is None and name is None:  # the same call, made again, finds the same job
            digest = hashlib.sha256(str(draft.field("spec", "output")).encode()).hexdigest()
            draft.set(("metadata", "name"), f"fit-{digest[:8]}")
        check_for_cluster(job := draft.job())
        choice = ClusterChoice(_path("kubeconfig", kubeconfig), context, namespace)
        api, frames = NamespaceClient(choice, job.metadata.namespace), None
        output = reached_at(job.spec.output, _claims(claims))
        if draft.frames:
            if Location.parse(output).scheme == "pvc":
                raise SpecError(
                    f"a frame travels by way of the output, and this machine cannot write {output};"
                    " use a bucket, or name the folder in which the claim is mounted with claims="
                )
            frames = _frames(f"{api.namespace}/{job.metadata.name}", output, job.spec.output)
            undo.callback(frames.remove, frames.written)
            job = frames.stage(draft)
        stored = apply_job(api, job, say, replace=replace)
        undo.pop_all()
    if frames:
        frames.remove_earlier()
        if status_of(stored).ended:  # it is unchanged, and will not run
            frames.remove(frames.files)
    return JobHandle(api, job, stored, output, frames, draft.terms, progress)


def _run(draft: Draft, claims: Folder | None, progress: bool) -> JobResult:
    job, folder = draft.job(), _claims(claims) or Path()
    output, temporary = reached_at(job.spec.output, folder), []
    with ExitStack() as staged:
        if draft.frames:
            here = output
            if Location.parse(output).scheme:  # no need to send the table to a bucket and back
                temporary.append(here := staged.enter_context(tempfile.TemporaryDirectory()))
            frames = _frames(job.metadata.name, here, here)
            staged.callback(frames.remove, frames.files)
            job = frames.stage(draft)
            temporary += frames.files
        end = run_job(job, folder, progress=progress, temporary=temporary)
    if end.exit_code == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    if end.exit_code > 128:  # the ranks have stopped, so the signal may now do what it would have
        signal.raise_signal(end.exit_code - 128)
    with draft.terms.in_errors():
        result = result_of(end, output, progress=progress)
    if end.result:
        with suppress(JobError):  # read it before a later job can replace it
            _ = result.manifest
    return result


def _claims(given: Folder | None) -> Path | None:
    folder = _path("claims", given) or os.environ.get(CLAIMS_VARIABLE)
    return Path(folder).expanduser() if folder else None


def _path(argument: str, given: Folder | None) -> str | None:
    if not isinstance(given, str | os.PathLike | None):
        raise SpecError(f"{argument}: must be a path, not {type(given).__name__}")
    return os.fspath(given or "") or None


def _frames(owner: str, here: str, there: str | None) -> "StagedFrames":
    require("worker", ["pyarrow"], "a frame")
    from disttrain.api.frames import StagedFrames

    return StagedFrames(owner, here, there or here)
