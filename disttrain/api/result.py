"""What a call gives back when its job has ended: a result, or an error."""

import os
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from disttrain.api.terms import PythonTerms
from disttrain.errors import JobError, OutputError, error_for
from disttrain.locations import Location
from disttrain.reports import Result, TrackedRun
from disttrain.screen.display import write
from disttrain.screen.summary import JobEnd

if TYPE_CHECKING:
    from disttrain_worker.prediction import Model


class JobResult:
    """What a job that succeeded has produced."""

    def __init__(self, end: JobEnd, output: str) -> None:
        self._end, self._reported = end, end.result or Result(output=output)
        self.output = output
        """The job's output: an absolute path or a location. Empty for a `command` without one."""

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The metrics by table and name, such as `metrics["validation"]["auc"]`."""
        if self._reported.rows and not self._reported.metrics:  # too many for a rank's report
            with suppress(JobError):
                return dict(self.manifest.get("metrics", {}))
        return self._reported.metrics

    @property
    def rows(self) -> dict[str, int]:
        """The rows read, by table, such as `rows["train"]`."""
        return self._reported.rows

    @property
    def tracking(self) -> TrackedRun | None:
        """With `tracking`, the MLflow run's `url` and `run_id`, and the `model_uri` registered."""
        return self._reported.tracking

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The output's `manifest.json`, which holds all that is known of the run."""
        return self._read_manifest()

    @cached_property
    def model(self) -> "Model":
        """The trained model. It is loaded on first use, from `output`."""
        from disttrain_worker.prediction import load_model

        self._read_manifest()  # a later job's model must not pass for this one's
        return load_model(self.output)

    def __repr__(self) -> str:
        return self._end.text

    def _read_manifest(self) -> dict[str, Any]:
        from disttrain_worker.publish import read_manifest
        from disttrain_worker.storage import check_claim

        with PythonTerms().in_errors():
            check_claim(self.output)
        manifest = read_manifest(self.output) if self.output else None
        if manifest is None or manifest["jobId"] != self._end.job_id:
            raise OutputError(
                f"{self.output or 'the output'} holds no result of this job: it published none,"
                " or a later job has replaced it"
            )
        return manifest


def result_of(end: JobEnd, output: str, *, progress: bool) -> JobResult:
    """Raises the job's error, if it failed."""
    if end.exit_code:
        raise error_for(end.reason, end.message, end.text)
    if progress:
        write(end.text, sys.stdout)
    return JobResult(end, output)


def reached_at(location: str | None, claims: Path | None) -> str:
    """Where this machine has a location, whatever the working directory may become."""
    place = Location.parse(location or "")
    if place.scheme == "pvc" and claims:
        return str(claims.absolute() / place.root / place.path.lstrip("/"))
    if location and not place.scheme:
        return str(Path(os.path.expanduser(location)).absolute())  # noqa: PTH111 (as ranks do)
    return location or ""
