"""The training loop. It owns resuming, early stopping, progress and saving, for every learner."""

import logging
import math
import threading
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace

from disttrain.errors import DataError, JobError
from disttrain.reports import Progress, as_weighted
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.training.history import CLASS_WEIGHTED, History
from disttrain_worker.training.learner import Learner
from disttrain_worker.training.prepare import CURVE_ROWS, Prepared
from disttrain_worker.training.stages import Stages

log = logging.getLogger(__name__)

_BEST = "best/"
_CURVE_SPACING = 1.2  # the training curve is measured whenever the rounds have grown by so much


class Loop:
    def __init__(
        self, learner: Learner, data: Prepared, stages: Stages, length: int | None
    ) -> None:
        """With a `length`, it trains for just so many rounds. All ranks make it together."""
        self.table = "validation" if "validation" in data.labels else "train"  # the measured one
        self.history = History()
        self.learner, self.data = learner, data
        self._runtime, self._schedule = learner.runtime, learner.schedule
        self._stages, self._stage = stages, "refitting" if length else "training"
        if length or self.table == "train":
            rounds = length or learner.schedule.rounds
            self._schedule = replace(learner.schedule, rounds=rounds, patience=None)
        rule = learner.runtime.spec.threshold  # a given or inherited one holds for early stopping
        threshold = rule.value if rule else data.target.threshold
        learner.evaluator = replace(learner.evaluator, threshold=threshold)
        self._step = 0  # done in the current round
        self._best: State = {}
        self._shown: dict[str, float] = {}
        self._saving = threading.Lock()
        # A refit is not tracked: its rounds have the same numbers as those of its trial.
        self._tracker = None if length else learner.runtime.tracker
        if state := stages.begin(learner.marks):
            self._resume(learner.upgraded(state))

    @property
    def is_over(self) -> bool:
        return self.history.is_over(self._schedule.rounds, self._schedule.patience)

    @property
    def is_past_its_best(self) -> bool:
        return bool(self._schedule.patience) and self.history.best_round < self.history.done

    def run(self, until: float = math.inf) -> None:
        """Train with the other ranks to the end, or until that many rounds are done."""
        self._show_metrics()
        # A library's all-reduce may sleep on although its peers have gone; a thread then saves.
        with self._runtime.watchdog.protecting(rescue=self._save_last):
            try:
                while not self.is_over and self.history.done < until:
                    self._train_round()
                    self._end_round()
            except BaseException as error:
                if not (isinstance(error, JobError) and error.permanent):
                    self._save_last()
                raise
        if self.data.is_trial and self._runtime.output:
            self._stages.keep(self._state())

    def end_with(self, state: State) -> None:
        """In place of `run`, for a model that has been trained elsewhere."""
        self.learner.restore(state)
        self.history = History(done=self._schedule.rounds)

    def keep_best(self) -> int:
        """Returns the round whose model the learner is left with."""
        learner, history = self.learner, self.history
        if not self.is_past_its_best:
            return history.done
        log.info("Keeping %s %d, the best of %d", learner.unit, history.best_round, history.done)
        learner.rewind(history.best_round, self._best)
        return history.best_round

    def _train_round(self) -> None:
        for _ in self.learner.train(self.history.done, self._step):
            self._step += 1
            self._report()
            self._runtime.watchdog.check()
            if self._runtime.checkpoints.is_due():
                self._save()

    def _end_round(self) -> None:
        history, watched = self.history, self._schedule.metrics
        metrics = self._measure() if self._is_to_measure() else None
        beside = self._training_curve()
        history.record([*watched, *sorted((metrics or {}).keys() - {*watched})], metrics)
        self._step = 0
        if beside is not None:
            history.train_rounds.append(history.done)
            history.train_metrics.append(beside)
        if self._tracker:
            self._tracker.log_round(history.done, self.table, metrics or {})
            self._tracker.log_round(history.done, "train", beside or {})
        if self._schedule.patience and history.best_round == history.done:
            self._best = deepcopy(self.learner.snapshot())
        self._show_metrics()

    def _is_to_measure(self) -> bool:
        if self.data.is_searched and not self._schedule.patience:
            return False
        if self.table == "validation":
            return (self.history.done + 1) % self._schedule.measured_every == 0
        rounds, times = self._schedule.rounds, self._schedule.train_measurements
        return bool(times) and (self.history.done + 1) % -(-rounds // times) == 0

    def _measure(self) -> dict[str, float]:
        learner, data, watched = self.learner, self.data, self._schedule.metrics
        scores = data.target.restored(learner.score(self.table))
        metrics = learner.evaluator(watched, data.labels[self.table], scores)
        if self._schedule.patience and watched[-1] not in metrics:
            raise DataError(
                f"early stopping cannot follow {watched[-1]}, which is undefined on the"
                " validation rows; they may hold only one class"
            )
        if data.finds_length and data.class_weights is not None and self.table == "validation":
            # The plain loss would go on falling as the model unlearns the weights by overfitting.
            weighted = learner.evaluator(watched[-1:], data.class_weighted(self.table), scores)
            metrics |= {CLASS_WEIGHTED + name: value for name, value in weighted.items()}
        return metrics

    def _training_curve(self) -> dict[str, float] | None:
        """The training rows' metrics, to set beside the validation rows'. Most rounds have none."""
        data, last = self.data, max(self.history.train_rounds, default=0)
        table = "sample" if "sample" in data.labels else "train"
        is_small = table == "sample" or data.rows["train"] <= CURVE_ROWS
        is_wanted = self.table == "validation" and data.measures_train and not data.is_searched
        if not (is_wanted and is_small) or self.history.done + 1 < last * _CURVE_SPACING:
            return None
        scores = data.target.restored(self.learner.score(table))
        return self.learner.evaluator(self._schedule.metrics, data.labels[table], scores)

    def _show_metrics(self) -> None:
        latest, prefix = self.history.latest, "train-" * (self.table == "train")
        if self.data.labels[self.table].weight is not None:
            latest = as_weighted(latest)
        self._shown = {prefix + name: value for name, value in latest.items()}
        self._report()

    def _report(self) -> None:
        steps = self._schedule.steps
        done, total = self.history.done * steps + self._step, self._schedule.rounds * steps
        progress = Progress(stage=self._stage, step=done, total=total, metrics=self._shown)
        self._runtime.watchdog.report(progress)

    def _state(self) -> State:
        best = {_BEST + name: value for name, value in self._best.items()}
        return self.learner.state() | best | {"history": asdict(self.history), "step": self._step}

    def _save(self) -> None:
        with self._saving:
            self._stages.save(self._state)

    def _save_last(self) -> None:
        if self.history.done or self._step:
            with suppress(Exception):  # the error that stopped the training is the one to tell
                self._save()

    def _resume(self, state: State) -> None:
        self.history, self._step = History(**state.pop("history")), state.pop("step", 0)
        best = [name for name in state if name.startswith(_BEST)]
        self._best = {name.removeprefix(_BEST): state.pop(name) for name in best}
        self.learner.restore(state)
        unit, done = self.learner.unit, self.history.done
        if self._tracker:  # the last attempt may have saved rounds that it had not logged yet
            self._tracker.log_curves(self.history.curves(unit, self.table))
        if self._schedule.steps == 1:
            log.info("Resuming after %s %d", unit, done + self._step)
        else:
            log.info("Resuming after step %d of %s %d", self._step, unit, done + 1)
