"""Gets a study's fits made: by the whole gang together, or by each rank on its own."""

import importlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from disttrain_worker.publish.envelope import Envelope
from disttrain_worker.runtime.checkpoints import decode, encode
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.search import study as studies
from disttrain_worker.training.search.study import STAGE, Answer, Study
from disttrain_worker.training.search.trials import Assignment, FoldResult

Fitter = Callable[[Assignment], Answer]


def together(runtime: Runtime, study: Study | None, fit: Fitter) -> None:
    """All ranks call this, and call `fit` together. Only rank 0 has the study."""
    answer = None
    with _trials_silenced(runtime):
        while True:
            assignment = study.exchange(answer) if study else None
            if not (message := runtime.gang.broadcast_bytes(_packed(assignment))):
                return
            answer = fit(Assignment.model_validate_json(message))


def apart(runtime: Runtime, study: Study | None, fit: Fitter) -> None:
    """The same, but each rank takes the next fit as soon as it is free, and makes it alone."""
    gang = runtime.gang
    with _trials_silenced(runtime):
        if study is None:
            while message := gang.receive(0):
                gang.send(0, _sealed(fit(Assignment.model_validate_json(message))))
            return
        servers = [
            threading.Thread(target=study.guarded, args=[partial(_serve, study, gang, rank)])
            for rank in range(1, gang.world_size)
        ]
        for server in servers:
            server.start()
        if study.plan.draws:
            # Optuna takes a second. Loaded with the study locked, it would hold up all ranks.
            importlib.import_module("disttrain_worker.training.search.sampling")
        answer = None
        while assignment := study.exchange(answer):
            answer = fit(assignment)
        for server in servers:
            server.join()


def _serve(study: Study, gang: Communicator, rank: int) -> None:
    answer = None
    while assignment := study.exchange(answer):
        gang.send(rank, _packed(assignment))
        answer = _unsealed(gang.receive(rank))
    gang.send(rank, b"")


@contextmanager
def _trials_silenced(runtime: Runtime) -> Iterator[None]:
    """Hides the fits' own logs and progress. The study logs one line for each trial instead."""
    worker = logging.getLogger("disttrain_worker")
    level = worker.level
    studies.log.setLevel(level)
    worker.setLevel(logging.WARNING)
    try:
        with runtime.watchdog.showing_only(STAGE):
            yield
    finally:
        worker.setLevel(level)


def _packed(assignment: Assignment | None) -> bytes:
    return assignment.model_dump_json().encode() if assignment else b""


def _sealed(answer: Answer) -> bytes:
    value = [answer.trial, answer.fold, answer.result.to_dict()]
    return Envelope(value, encode(dict(answer.arrays))).seal()


def _unsealed(message: bytes) -> Answer:
    envelope = Envelope.unseal(message, "a trial's result")
    assert envelope
    trial, fold, result = envelope.value
    return Answer(trial, fold, FoldResult.model_validate(result), decode(envelope.files))
