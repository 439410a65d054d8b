"""Keeps a job's run up to date from rank 0, without ever holding up the training.

Only the first contact with the server can fail a job. After it, points wait in memory for a thread
that sends them, and the final figures and the model go out once the result is published.
"""

import logging
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from disttrain.environment import RankEnvironment
from disttrain.errors import JobError, TrackingError
from disttrain.reports import Ending, Outcome, TrackedRun
from disttrain_worker.publish import Output
from disttrain_worker.tracking import entries
from disttrain_worker.tracking.calls import Caller, UnreachableError, in_background
from disttrain_worker.tracking.entries import Point
from disttrain_worker.tracking.mlflow_run import MlflowRun, MlflowServer
from disttrain_worker.tracking.settings import TIMEOUT_VARIABLE, run_url, scrubbed

log = logging.getLogger(__name__)

T = TypeVar("T")

SEND_SECONDS = 2.0
_MOST_POINTS = 5000  # at a time, so that the backlog of a long outage is not taken for a new one
_WATCHED_TIMEOUTS = 5  # half of what a gang may spend idle
_SLOWEST_UPLOAD = 1 << 20  # bytes a second
_PIN = "tracking"


class Tracker:
    def __init__(self, env: RankEnvironment) -> None:
        assert env.spec.tracking
        self.link: TrackedRun
        self._env, self._options = env, env.spec.tracking.mlflow
        self._variables = dict(os.environ)  # a user's function may point MLflow elsewhere later
        self._timeout = float(self._variables[TIMEOUT_VARIABLE])
        self._server, self._caller = MlflowServer(self._variables), Caller(self._variables)
        self._run: MlflowRun | None = None
        self._waiting: dict[Point, int] = {}  # with the time of each, in milliseconds
        self._reports: Counter[str] = Counter()
        self._adding, self._sending = threading.Lock(), threading.Lock()
        self._is_described = False
        self._ended = threading.Event()

    def start(self, output: Output) -> None:
        """Raises for a wrong address or key, unless an earlier attempt has reached the server."""
        if known := (output.published() or {}).get("tracking") or output.pinned(_PIN):
            self.link = TrackedRun.model_validate(known)
            self._run = MlflowRun(self._server, self.link.run_id)
        else:
            seconds = self._while_watched(self._timeout * 2)
            self._caller(self._open, retry_seconds=self._timeout / 6, wait_seconds=seconds)
            output.pin(_PIN, self.link.to_dict)
        log.info("Tracking in MLflow: %s", self.link.url or f"run {self.link.run_id}")
        if self.link.complete:
            self._ended.set()
        in_background(self._keep_sending)

    def log_round(self, step: int, table: str, metrics: Mapping[str, float]) -> None:
        self._add(entries.round_points(step, table, metrics))

    def log_curves(self, history: Mapping[str, Any]) -> None:
        self._add(entries.curve_points(history))

    def log_trial(self, number: int, metric: str, value: float) -> None:
        self._add(entries.trial_points(number, metric, value))

    def log_report(self, step: int, metrics: Mapping[str, float]) -> None:
        """A function may report every batch, so the longer it goes on, the fewer are logged."""
        self._reports.update(metrics.keys())
        due = {name: v for name, v in metrics.items() if entries.is_due(self._reports[name])}
        self.log_round(step, "reported", due)

    def finish(
        self, manifest: Mapping[str, Any], export: Callable[[Path], None] | None
    ) -> TrackedRun:
        """Log the result, and register the model that `export` writes. It never raises."""
        if self.link.complete:
            return self.link
        steps = self._result_steps(manifest, self._timeout * 2)
        if self._options.register_as:
            steps["the model"] = lambda: self._register(export)
        problem = self._conclude(steps, "FINISHED", "", self._timeout * 2)
        return self.link.model_copy(update={"complete": not problem, "problem": problem})

    def refuse(self, manifest: Mapping[str, Any], error: JobError) -> None:
        """Log the figures of a model that the quality gate has kept back."""
        seconds, failure = self._while_watched(self._timeout), f"{error.reason}: {error}"
        self._conclude(self._result_steps(manifest, seconds), "FAILED", failure, seconds)

    def abort(self, outcome: Outcome) -> None:
        """From any thread, as the rank exits early. The next attempt takes the run up again."""
        if self._run is None or self._ended.is_set():
            return
        self._ended.set()
        run, status = self._run, "KILLED" if outcome.ending is Ending.TERMINATED else "FAILED"
        failure = f"{outcome.reason or outcome.ending}: {outcome.message}".removesuffix(": ")

        def end() -> None:
            with self._sending:
                run.end(status, self._env.attempt, self._as_tag(failure))
            if self._is_described:
                self._send()

        with suppress(JobError):
            self._caller(end, retry_seconds=0, wait_seconds=self._timeout / 3)

    def _open(self) -> None:
        env, options = self._env, self._options
        if options.register_as:
            self._server.check_registry(options.register_as)
        experiment = (
            options.experiment or self._variables.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        )
        experiment_id, run_id = self._server.find_or_create(experiment, env.job_name, env.job_id)
        self.link = TrackedRun(run_id=run_id, url=run_url(self._variables, experiment_id, run_id))
        self._run = MlflowRun(self._server, run_id)
        self._send()

    def _add(self, points: Iterable[Point]) -> None:
        now = time.time_ns() // 1_000_000
        with self._adding:
            for point in points:
                self._waiting.setdefault(point, now)

    def _keep_sending(self) -> None:
        is_down = False
        while not self._ended.wait(SEND_SECONDS * (5 if is_down else 1)):
            try:
                self._send()
                is_down = False
            except Exception as error:
                if not is_down:
                    log.warning(
                        "%s; the job goes on, and will log later", self._caller.explained(error)
                    )
                is_down = True

    def _send(self) -> None:
        assert self._run
        with self._sending:
            if not self._is_described:
                self._run.resume(entries.tags_of(self._env))
                self._run.log_params(entries.first_params(self._env.spec))
                self._run.log_document("spec.json", entries.spec_of(self._env.spec))
                self._is_described = True
            with self._adding:
                points = dict(islice(self._waiting.items(), _MOST_POINTS))
            self._run.log_points(points)
            with self._adding:
                for point in points:
                    del self._waiting[point]

    def _result_steps(
        self, manifest: Mapping[str, Any], seconds: float
    ) -> dict[str, Callable[[], None]]:
        assert self._run
        run, spec = self._run, self._env.spec
        self._ended.set()

        def log_metrics() -> None:
            if not self._reports:  # a function's history repeats what it did not report again
                self.log_curves(manifest.get("history", {}))
            self._add(entries.final_points(manifest))
            self._call(self._send, seconds)
            while self._waiting:
                self._call(self._send, seconds)

        def log_details() -> None:
            run.log_params(entries.final_params(spec, manifest))
            run.log_inputs(entries.inputs_of(manifest))
            shown = entries.without_secrets(manifest)
            run.log_document("manifest.json", shown)
            if "trials" in shown:
                run.log_document("trials.json", shown["trials"])

        return {
            "the metrics": log_metrics,
            "the parameters and inputs": lambda: self._call(log_details, seconds),
        }

    def _register(self, export: Callable[[Path], None] | None) -> None:
        assert self._run and self._options.register_as
        run, name, seconds = self._run, self._options.register_as, self._timeout * 2
        if export is None:
            raise TrackingError("the function returned no model")
        if not (uri := self._call(lambda: run.registered(name), seconds)):
            with tempfile.TemporaryDirectory() as scratch:
                export(folder := Path(scratch, "model"))
                seconds += sum(file.stat().st_size for file in folder.rglob("*")) / _SLOWEST_UPLOAD
                tags = {entries.JOB_ID_TAG: self._env.job_id}
                uri = self._call(lambda: run.register(name, folder, tags), seconds)
        self.link = self.link.model_copy(update={"model_uri": uri})
        log.info("Registered as %s", uri)

    def _conclude(
        self, steps: Mapping[str, Callable[[], None]], status: str, failure: str, seconds: float
    ) -> str | None:
        """Take each step that can be taken, end the run, and say what was missed."""
        assert self._run
        missed: dict[str, Exception] = {}
        outage = None  # after one, the other steps would only wait as long again
        for name, step in steps.items():
            if outage:
                missed[name] = outage
                continue
            try:
                step()
            except Exception as error:
                missed[name] = error
                outage = error if isinstance(error, UnreachableError) else None
        try:  # briefly even after an outage, which may be only the artifact store's
            end = partial(self._run.end, status, self._env.attempt, self._as_tag(failure))
            self._call(end, seconds / 6 if outage else seconds)
        except JobError as error:
            missed["the run's end"] = outage or error
        if not missed:
            return None
        causes = "; ".join(dict.fromkeys(map(str, missed.values())))
        log.warning("%s", problem := f"Not logged: {', '.join(missed)}. {causes}")
        return problem

    def _call(self, function: Callable[[], T], seconds: float) -> T:
        return self._caller(function, retry_seconds=seconds / 2, wait_seconds=seconds)

    def _while_watched(self, seconds: float) -> float:
        return min(seconds, _WATCHED_TIMEOUTS * self._env.spec.run_policy.stall_timeout_seconds)

    def _as_tag(self, text: str) -> str:
        return entries.clipped(scrubbed(text, self._variables))
