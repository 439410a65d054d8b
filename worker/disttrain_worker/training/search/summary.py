"""From the trials to the winner, and to what the manifest says of them."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from disttrain.errors import DataError
from disttrain_worker.metrics.evaluation import rounded
from disttrain_worker.metrics.records import Metrics
from disttrain_worker.training.search.plan import SearchPlan
from disttrain_worker.training.search.records import SearchDetails, TrialEntry, TrialFold
from disttrain_worker.training.search.trials import Trial, completed, ranked


def winner_of(trials: Sequence[Trial]) -> Trial:
    if best := completed(trials):
        return best[0]
    error = next(trial.error for trial in trials if trial.error)
    raise DataError(error if len(trials) == 1 else f"no trial succeeded; the first failed: {error}")


def search_details(
    plan: SearchPlan, trials: Sequence[Trial], chosen: Sequence[int], by_fold: Sequence[Metrics]
) -> dict[str, Any]:
    """`by_fold` has the metrics of the `chosen` trial, or blend of trials."""
    means, spreads = mean_and_spread(by_fold)
    details = SearchDetails(
        trials=len(trials),
        folds=plan.folds,
        metric=plan.metric,
        value=means[plan.metric],
        spread=spreads.get(plan.metric),
        chosen=[number + 1 for number in chosen],
        metrics=means,
        spreads=spreads,
        stops_early=any(result.stops_early for result in trials[chosen[0]].fitted),
        space=plan.space,
        leaderboard=[trial.number + 1 for trial in ranked(trials)],
    )
    entries = [_entry(trial, trials, plan).to_dict() for trial in trials]
    return {"search": details.to_dict(), "trials": entries}


def mean_and_spread(by_fold: Sequence[Mapping[str, float]]) -> tuple[Metrics, Metrics]:
    """Of each metric that every fold has. One fold has no spread."""
    names = [name for name in by_fold[0] if all(name in fold for fold in by_fold)]
    values = {name: [fold[name] for fold in by_fold] for name in names}
    means = {name: rounded(fmean(each)) for name, each in values.items()}
    return means, {name: rounded(stdev(each)) for name, each in values.items() if len(each) > 1}


def _entry(trial: Trial, trials: Sequence[Trial], plan: SearchPlan) -> TrialEntry:
    own = trial if trial.repeats is None else trials[trial.repeats]
    ended = [result for result in own.fitted if result.loss is not None]
    fields: dict[str, Any] = {
        "folds": [TrialFold(metrics=result.metrics, rounds=result.rounds) for result in ended],
        "error": own.error,
        "repeats": None if trial.repeats is None else trial.repeats + 1,
    }
    if own.state == "complete":
        means, spread = mean_and_spread([result.metrics for result in ended])
        fields |= {"value": means[plan.metric], "metrics": means, "spread": spread}
    elif own.state == "pruned":
        fields["pruned_at"] = plan.sign * (own.loss if ended else own.fitted[0].milestones[-1])
    return TrialEntry(number=trial.number + 1, state=trial.state, params=trial.params, **fields)
