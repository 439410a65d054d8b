"""What a search is to try, and the trial that comes next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from disttrain.job.tune import Space
from disttrain_worker.features.draws import Purpose, other_seed, stream_seed
from disttrain_worker.training.search.records import Params
from disttrain_worker.training.search.trials import (
    Trial,
    bars_from,
    ranked,
    trials_seen_by,
)


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    trials: int
    folds: int
    metric: str
    sign: int  # the metric times this is a loss
    space: Space
    seed: int
    prunes: bool
    first: Sequence[Params] = ()  # of the first trials, which are not drawn
    base: Params = field(default_factory=dict)  # what a drawn trial has beside its draws

    @property
    def draws(self) -> bool:
        return self.trials > len(self.first)

    def trial_after(self, earlier: Sequence[Trial]) -> Trial | None:
        """None if there is none, or if it waits for one that is still running."""
        number = len(earlier)
        seen = earlier[: trials_seen_by(number)]
        if number == self.trials or any(trial.state == "running" for trial in seen):
            return None
        if number < len(self.first):
            return Trial(number=number, params=self.first[number], results=[None] * self.folds)

        from disttrain_worker.training.search.sampling import draw  # only rank 0 loads Optuna

        seed = stream_seed(other_seed(self.seed, Purpose.TRIAL_PARAMS), number)
        taken = [trial.params for trial in earlier]
        params = self.base | draw(self.space, ranked(seen), taken, seed)
        milestone_bars, fold_bar = bars_from(seen if self.prunes else ())
        return Trial(
            number=number,
            params=params,
            milestone_bars=milestone_bars,
            fold_bar=fold_bar,
            repeats=taken.index(params) if params in taken else None,
            results=[None] * self.folds,
        )
