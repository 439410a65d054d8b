"""A job's run on the server. Every call may be repeated, by any attempt, and adds nothing twice."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from disttrain_worker.tracking.entries import ATTEMPT_TAG, FAILURE_TAG, JOB_ID_TAG, Input, Point
from disttrain_worker.tracking.settings import ADDRESS_VARIABLE, REGISTRY_VARIABLE

THREAD_NAME = "tracking"
_MODEL_FOLDER = "model"

# Its warnings quote the address, password and all. The tracker says what went wrong.
for _handler in logging.getLogger("mlflow").handlers:
    _handler.addFilter(lambda _: threading.current_thread().name != THREAD_NAME)


def status_code(error: BaseException) -> int:
    """The HTTP status of a failed call. Like MLflow, 500 if there was no answer."""
    if isinstance(error, MlflowException):
        return int(error.get_http_status_code())
    return getattr(getattr(error, "response", None), "status_code", 500)  # from an artifact store


class MlflowServer:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._addresses = variables[ADDRESS_VARIABLE], variables.get(REGISTRY_VARIABLE)

    @cached_property
    def client(self) -> Any:
        """Made on first use, since one for a database connects at once."""
        return MlflowClient(*self._addresses)

    def check_registry(self, name: str) -> None:
        """Raises unless there is a registry, and these keys may add to a model of that name."""
        with _ignoring("RESOURCE_DOES_NOT_EXIST"):
            description = self.client.get_registered_model(name).description
            self.client.update_registered_model(name, description or "")

    def find_or_create(self, experiment_name: str, job_name: str, job_id: str) -> tuple[str, str]:
        """The ids of the experiment, and of the job's run in it."""
        client = self.client
        if (experiment := client.get_experiment_by_name(experiment_name)) is None:
            with _ignoring("RESOURCE_ALREADY_EXISTS"):  # another job has just made it
                client.create_experiment(experiment_name)
            experiment = client.get_experiment_by_name(experiment_name)
        where = experiment.experiment_id
        runs = client.search_runs([where], f"tags.`{JOB_ID_TAG}` = '{job_id}'", max_results=1)
        run = runs[0] if runs else client.create_run(where, None, {JOB_ID_TAG: job_id}, job_name)
        return where, run.info.run_id


class MlflowRun:
    def __init__(self, server: MlflowServer, run_id: str) -> None:
        self._server, self._id = server, run_id
        self._steps: dict[str, set[int]] = {}  # of each metric, those that the server has

    def resume(self, tags: Mapping[str, str]) -> None:
        """Mark it as running, and learn which points earlier attempts have logged."""
        client = self._server.client
        run = client.get_run(self._id)
        for key in run.data.metrics:
            self._steps[key] = {point.step for point in client.get_metric_history(self._id, key)}
        client.log_batch(self._id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
        if FAILURE_TAG in run.data.tags:
            client.delete_tag(self._id, FAILURE_TAG)
        client.update_run(self._id, "RUNNING")

    def log_params(self, params: Mapping[str, str]) -> None:
        client = self._server.client
        there = client.get_run(self._id).data.params
        new = [Param(key, value) for key, value in params.items() if key not in there]
        client.log_batch(self._id, params=new, synchronous=True)

    def log_points(self, points: Mapping[Point, int]) -> None:
        """Each with its time in milliseconds, so that the server knows one that is sent again."""
        new: dict[tuple[str, int], Metric] = {}
        for (key, step, value), time in points.items():
            if step not in self._steps.get(key, ()):
                new.setdefault((key, step), Metric(key, value, time, step))
        self._server.client.log_batch(self._id, metrics=list(new.values()), synchronous=True)
        for key, step in new:
            self._steps.setdefault(key, set()).add(step)

    def log_inputs(self, inputs: Iterable[Input]) -> None:
        datasets = [
            DatasetInput(Dataset(*each), [InputTag("mlflow.data.context", each.name)])
            for each in inputs
        ]
        if datasets:
            self._server.client.log_inputs(self._id, datasets)

    def log_document(self, name: str, value: Any) -> None:
        self._server.client.log_dict(self._id, value, name)

    def registered(self, name: str) -> str | None:
        """The URI of the version that was made of this run, if one was."""
        versions = self._server.client.search_model_versions(f"run_id = '{self._id}'")
        return next((f"models:/{name}/{v.version}" for v in versions if v.name == name), None)

    def register(self, name: str, folder: Path, tags: Mapping[str, str]) -> str:
        """The version comes last, so one that exists has all its files."""
        if uri := self.registered(name):
            return uri
        client = self._server.client
        client.log_artifacts(self._id, str(folder), _MODEL_FOLDER)
        with _ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_registered_model(name)
        source = f"{client.get_run(self._id).info.artifact_uri}/{_MODEL_FOLDER}"
        version = client.create_model_version(name, source, self._id, dict(tags))
        return f"models:/{name}/{version.version}"

    def end(self, status: str, attempt: int, failure: str = "") -> None:
        """Unless a later attempt has taken the run over."""
        client = self._server.client
        if int(client.get_run(self._id).data.tags.get(ATTEMPT_TAG, 0)) > attempt:
            return
        client.set_terminated(self._id, status)
        if failure:
            client.set_tag(self._id, FAILURE_TAG, failure, synchronous=True)


@contextmanager
def _ignoring(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
