"""Runs the worker as real processes, one attempt at a time, with no supervisor in between.

They are forked from a server that has the libraries loaded, which saves a second for each rank.
"""

import json
import multiprocessing
import os
import socket
import tempfile
import time
import uuid
from pathlib import Path

from disttrain.environment import (
    HOST_VARIABLE,
    OUTCOME_VARIABLE,
    RankEnvironment,
    thread_variables,
)
from disttrain.job import JobSpec
from disttrain.reports import Ending, Outcome, Progress

os.environ.update(thread_variables(1))
_processes = multiprocessing.get_context("forkserver")
_preloaded = []


def preload(*modules):
    """Call it while tests are collected: the server starts with the first rank."""
    _preloaded.extend(modules)
    _processes.set_forkserver_preload([*_preloaded, "tests.support.warm_ranks"])


preload(
    "pytest",
    "sklearn.datasets",
    "disttrain.job.sql",
    "tests.support.ranks",
    "disttrain_worker.__main__",
    "disttrain_worker.functions.xgboost_context",
    "disttrain_worker.learners.xgboost",
    "disttrain_worker.tasks.function",
    "disttrain_worker.tasks.predict",
    "disttrain_worker.tasks.train",
    "disttrain_worker.prediction.boosters",
)


def _rank_main(variables, log, cwd):
    os.environ.update(variables)
    os.chdir(cwd)
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    from disttrain_worker.__main__ import main

    main()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


class Attempt:
    def __init__(self, spec, *, job_id=None, number=1, port=None, env=None):
        self.spec = JobSpec.model_validate(json.loads(json.dumps(spec, default=str)))
        self.job_id = job_id or uuid.uuid4().hex
        self.number = number
        self.port = port or free_port()
        self.env = env or {}
        self.processes = {}
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.join()
        self._scratch.cleanup()

    def start(self, ranks=None):
        for rank in range(self.spec.replicas) if ranks is None else ranks:
            env = RankEnvironment(
                self.spec, "test", self.job_id, self.number, rank, "127.0.0.1", self.port
            )
            variables = env.to_variables() | self.env
            variables[HOST_VARIABLE] = "127.0.0.1"
            variables[OUTCOME_VARIABLE] = str(self.folder / f"{rank}.json")
            variables["TMPDIR"] = str(self.folder)
            (self.folder / f"{rank}.log").touch()
            arguments = (variables, self.folder / f"{rank}.log", Path.cwd())
            self.processes[rank] = _processes.Process(target=_rank_main, args=arguments)
            self.processes[rank].start()
        return self

    def log(self, rank=0):
        return (self.folder / f"{rank}.log").read_text()

    def progress(self):
        lines = reversed(self.log().splitlines())
        return next(filter(None, map(Progress.from_line, lines)), Progress(stage=""))

    def wait_for_step(self, step):
        wait_until(lambda: (self.progress().step or 0) >= step or self.outcome(0), f"step {step}")
        assert self.outcome(0) is None, self.log()

    def signal(self, rank, number):
        os.kill(self.processes[rank].pid, number)

    def outcome(self, rank):
        file = self.folder / f"{rank}.json"
        return Outcome.parse(file.read_text()) if file.exists() else None

    def wait(self, ranks=None):
        ranks = sorted(self.processes) if ranks is None else ranks
        for rank in ranks:
            self.processes[rank].join(200)
            assert self.processes[rank].exitcode is not None, f"rank {rank} hangs: {self.log()}"
        return [self.outcome(rank) for rank in ranks]

    def succeed(self):
        """Rank 0's log."""
        endings = [outcome and outcome.ending for outcome in self.wait()]
        assert set(endings) == {Ending.SUCCEEDED}, "\n".join(map(self.log, self.processes))
        return self.log()


def run_job(spec, **options):
    """Run a job that must succeed; rank 0's log."""
    with Attempt(spec, **options) as attempt:
        return attempt.start().succeed()


def refusal(spec, **options):
    """Run a job that must fail for good and without a traceback; its message."""
    with Attempt(spec, **options) as attempt:
        outcomes = attempt.start().wait()
        logs = "\n".join(map(attempt.log, attempt.processes))
    assert {outcome.ending for outcome in outcomes} <= {Ending.FATAL, Ending.PEER_LOST}, logs
    assert "Traceback" not in logs
    return next(outcome.message for outcome in outcomes if outcome.ending is Ending.FATAL)


def manifest(output):
    return json.loads((Path(output) / "manifest.json").read_text())
