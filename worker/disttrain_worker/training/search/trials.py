"""A search's trials, and every decision that follows from them."""

from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest
from statistics import fmean

from disttrain.record import Record
from disttrain_worker.training.search.records import Params, TrialState
from disttrain_worker.training.trained import Corrections

_FEWEST_IN_FLIGHT, _MOST_IN_FLIGHT, _SHARE_IN_FLIGHT = 4, 32, 0.4
_FEWEST_TO_COMPARE = 2
_ONE_IN = 3  # of the trials that reach a milestone go on
_FAILURES_TO_GIVE_UP = 10


class FoldResult(Record):
    """One fit of a trial. A loss is the deciding metric, negated if higher is better."""

    loss: float | None = None  # None if it was pruned or has failed
    error: str | None = None
    milestones: list[float] = []  # the loss at each that it reached
    metrics: dict[str, float] = {}
    rounds: int | None = None  # that it kept
    stops_early: bool = False  # on the very rows that it is measured on
    refit_rounds: int | None = None  # that a fit on all training rows should take
    corrections: Corrections = Corrections()


class Assignment(Record):
    """A fit that a rank, or the whole gang, is to make."""

    trial: int
    fold: int
    params: Params
    bars: list[float | None]  # for each milestone, the loss above which it is pruned


class Trial(Record):
    number: int  # from 0
    params: Params
    milestone_bars: list[float | None] = []
    fold_bar: float | None = None  # a first fold with a higher loss ends the trial
    repeats: int | None = None  # the earlier trial with the same parameters
    results: list[FoldResult | None]  # by fold

    @property
    def state(self) -> TrialState:
        if self.repeats is not None:
            return "repeated"
        if self.folds_to_fit:
            return "running"
        if self.error:
            return "failed"
        is_whole = all(result and result.loss is not None for result in self.results)
        return "complete" if is_whole else "pruned"

    @property
    def fitted(self) -> list[FoldResult]:
        return [result for result in self.results if result]

    @property
    def error(self) -> str | None:
        """That of its first fold that has failed."""
        return next((result.error for result in self.fitted if result.error), None)

    @property
    def folds_to_fit(self) -> list[int]:
        """Those that can start now. A trial that may be pruned waits for its first fold."""
        first = self.results[0]
        if self.repeats is not None:
            return []
        if self.fold_bar is not None or any(bar is not None for bar in self.milestone_bars):
            if first is None:
                return [0]
            if first.loss is None or (self.fold_bar is not None and first.loss > self.fold_bar):
                return []
        return [fold for fold, result in enumerate(self.results) if result is None]

    @property
    def loss(self) -> float:
        """The mean over the folds that were fitted to their end."""
        return fmean(result.loss for result in self.fitted if result.loss is not None)

    def assignment(self, fold: int) -> Assignment:
        bars = [] if fold else self.milestone_bars
        return Assignment(trial=self.number, fold=fold, params=self.params, bars=bars)

    def with_result(self, fold: int, result: FoldResult) -> "Trial":
        results = [*self.results[:fold], result, *self.results[fold + 1 :]]
        return self.model_copy(update={"results": results})


def trials_seen_by(number: int) -> int:
    """How many of the first trials this one learns from. The later ones may run beside it."""
    in_flight = min(max(int(number * _SHARE_IN_FLIGHT), _FEWEST_IN_FLIGHT), _MOST_IN_FLIGHT)
    return max(number + 1 - in_flight, 0)


def next_assignment(trials: Iterable[Trial], busy: Container[tuple[int, int]]) -> Assignment | None:
    """`busy` has the trial and the fold of each fit that is under way."""
    for trial in trials:
        for fold in trial.folds_to_fit:
            if (trial.number, fold) not in busy:
                return trial.assignment(fold)
    return None


def bars_from(seen: Sequence[Trial]) -> tuple[list[float | None], float | None]:
    """To go on, a trial must be among the best third of those that got as far on the first fold.

    Gives a bar for each milestone, and one for the fold's end.
    """
    firsts = [first for trial in seen if (first := trial.results[0]) and not first.error]
    by_milestone = zip_longest(*(first.milestones for first in firsts))
    # A fit that ended before a milestone counts there with its final loss.
    bars = [
        _bar(first.loss if loss is None else loss for first, loss in zip(firsts, at, strict=True))
        for at in by_milestone
    ]
    return bars, _bar(first.loss for first in firsts)


def _bar(losses: Iterable[float | None]) -> float | None:
    known = [loss for loss in losses if loss is not None]
    return sorted(known)[len(known) // _ONE_IN] if len(known) >= _FEWEST_TO_COMPARE else None


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The best first: complete ones, then pruned ones by how far they got, then failed ones."""

    def standing(trial: Trial) -> tuple[float, ...]:
        first = trial.fitted[0]
        if trial.state == "failed":
            return (3,)
        if first.loss is None:
            return (2, -len(first.milestones), first.milestones[-1])
        return (trial.state == "pruned", trial.loss)

    return sorted((t for t in trials if t.state not in ("running", "repeated")), key=standing)


def completed(trials: Iterable[Trial]) -> list[Trial]:
    """The best first."""
    return ranked(trial for trial in trials if trial.state == "complete")


def is_hopeless(trials: Sequence[Trial]) -> bool:
    """Whether to start no further trial, as none of the first ones has completed yet.

    So many failures would point to the job, and not to its parameters.
    """
    return len(trials) >= _FAILURES_TO_GIVE_UP and not completed(trials)
