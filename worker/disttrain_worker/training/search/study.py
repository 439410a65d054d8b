"""A search as rank 0 keeps it: it hands out fits, takes their results, and saves them."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from numpy.typing import NDArray

from disttrain.errors import UnavailableError
from disttrain.reports import Progress
from disttrain_worker.publish.envelope import Envelope
from disttrain_worker.runtime.checkpoints import decode, encode
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.search.plan import SearchPlan
from disttrain_worker.training.search.trials import (
    Assignment,
    FoldResult,
    Trial,
    completed,
    is_hopeless,
    next_assignment,
)

log = logging.getLogger(__name__)

STAGE = "tuning"
CONTENDERS = 8  # the best trials, whose scores are kept


@dataclass(frozen=True)
class Answer:
    """To an assignment. `arrays` has the fold's `rows` and their `scores`, if they are wanted."""

    trial: int
    fold: int
    result: FoldResult
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)


class UserModules(Protocol):
    """The modules that a user's function imports. Once they are edited, saved trials are void."""

    def helpers(self) -> dict[str, str]: ...

    def has_helpers(self, recorded: Mapping[str, str]) -> bool: ...


class Study:
    """The trials so far, and the scores of the best. Several threads may use it."""

    def __init__(
        self, runtime: Runtime, plan: SearchPlan, marks: list[str], code: UserModules | None = None
    ) -> None:
        """`marks` are what the trials depend on, beside the spec, the inputs and the plan."""
        assert runtime.output and runtime.spec.tune
        self.trials: list[Trial] = []
        self.arrays: dict[str, NDArray[Any]] = {}  # by `rows_name` and `scores_name`
        self._runtime, self._output, self.plan, self._code = runtime, runtime.output, plan, code
        tune = runtime.spec.tune.model_copy(update={"trials": 1})
        self._fingerprint = runtime.inputs.fingerprint_of(
            runtime.spec.model_copy(update={"tune": tune}), repr(replace(plan, trials=1)), *marks
        )
        self._helpers: dict[str, str] = {}
        self._busy: set[tuple[int, int]] = set()
        self._failure: BaseException | None = None
        self._changed = threading.Condition()
        self._load()
        self._report()

    def exchange(self, answer: Answer | None) -> Assignment | None:
        """Take the result of a fit, and wait for the next one to make. None ends the search."""
        with self._changed:
            if answer:
                self._record(answer)
                self._changed.notify_all()
            while not self._failure:
                if assignment := self._next():
                    self._busy.add((assignment.trial, assignment.fold))
                    return assignment
                if not self._busy:
                    return None
                self._changed.wait()
            raise self._failure

    def guarded(self, work: Callable[[], None]) -> None:
        """For another thread: if `work` fails, so does each `exchange` from then on."""
        try:
            work()
        except BaseException as failure:
            with self._changed:
                self._failure = self._failure or failure
                self._changed.notify_all()

    def _next(self) -> Assignment | None:
        while not (assignment := next_assignment(self.trials, self._busy)):
            trial = self.plan.trial_after(self.trials)
            if trial is None or is_hopeless(self.trials):
                return None
            self.trials.append(trial)
        return assignment

    def _record(self, answer: Answer) -> None:
        self._busy.remove((answer.trial, answer.fold))
        trial = self.trials[answer.trial].with_result(answer.fold, answer.result)
        self.trials[answer.trial] = trial
        if answer.arrays:
            self.arrays[rows_name(answer.fold)] = answer.arrays["rows"]
            self.arrays[scores_name(answer.trial, answer.fold)] = answer.arrays["scores"]
        self._drop_outdone_scores()
        self._save()
        if trial.state != "running":
            log.info("Trial %d of %d: %s", trial.number + 1, self.plan.trials, self._told(trial))
            self._report()
        if trial.state == "complete" and (tracker := self._runtime.tracker):
            tracker.log_trial(trial.number + 1, self.plan.metric, self.plan.sign * trial.loss)

    def _drop_outdone_scores(self) -> None:
        wanted = {trial.number for trial in completed(self.trials)[:CONTENDERS]}
        for trial in self.trials[len(self.plan.first) :]:
            if trial.state != "running" and trial.number not in wanted:
                for fold in range(self.plan.folds):
                    self.arrays.pop(scores_name(trial.number, fold), None)

    def _told(self, trial: Trial) -> str:
        if trial.state == "complete":
            return f"{self.plan.metric} {self.plan.sign * trial.loss:.5g}"
        return f"failed: {trial.error}" if trial.error else "pruned"

    def _report(self) -> None:
        plan, best = self.plan, completed(self.trials)[:1]
        ended = sum(trial.state != "running" for trial in self.trials)
        metrics = {f"best-{plan.metric}": plan.sign * trial.loss for trial in best}
        progress = Progress(stage=STAGE, step=ended, total=plan.trials, metrics=metrics)
        self._runtime.watchdog.report(progress)

    def _save(self) -> None:
        self._helpers |= self._code.helpers() if self._code else {}
        saved = {
            "fingerprint": self._fingerprint,
            "helpers": self._helpers,
            "trials": [trial.model_dump(mode="json") for trial in self.trials],
        }
        try:
            self._output.save_search(Envelope(saved, encode(self.arrays)))
        except UnavailableError as error:
            log.warning("The trials are not saved this time: %s", error)

    def _load(self) -> None:
        envelope = self._output.load_search()
        if envelope is None or (saved := envelope.value)["fingerprint"] != self._fingerprint:
            return
        # A longer search has dropped scores that a shorter one needs.
        if len(saved["trials"]) > self.plan.trials:
            return
        if self._code and not self._code.has_helpers(saved["helpers"]):
            return
        trials = list(map(Trial.model_validate, saved["trials"]))
        has_failures = any(trial.error for trial in trials)
        if has_failures and not completed(trials):  # their cause may have been mended since
            return
        self.trials, self.arrays, self._helpers = trials, decode(envelope.files), saved["helpers"]
        self._runtime.checkpoints.resumed = True
        ended = sum(trial.state != "running" for trial in self.trials)
        log.info("Going on from %d earlier trials", ended)


def rows_name(fold: int) -> str:
    return f"rows-{fold}"


def scores_name(trial: int, fold: int) -> str:
    return f"scores-{trial}-{fold}"
