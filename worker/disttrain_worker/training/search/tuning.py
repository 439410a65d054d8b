"""The search of a built-in learner, from its folds to what is to be refitted."""

import logging
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from disttrain.errors import SpecError
from disttrain.job import JobSpec
from disttrain.job.search_space import fixed_params
from disttrain_worker.features.encoding import width_of
from disttrain_worker.runtime.checkpoints import decode, encode
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Learner, Member, SearchDefaults
from disttrain_worker.training.prepare import Prepared, PreparedTable
from disttrain_worker.training.scorer import Scores
from disttrain_worker.training.search import copies, dispatch
from disttrain_worker.training.search.choosing import Choice, OutOfFold, best_blend
from disttrain_worker.training.search.criterion import Criterion
from disttrain_worker.training.search.fitting import FoldFitter
from disttrain_worker.training.search.folds import Fold, make_folds
from disttrain_worker.training.search.members import refit_apart
from disttrain_worker.training.search.plan import SearchPlan
from disttrain_worker.training.search.records import Params
from disttrain_worker.training.search.study import CONTENDERS, Study
from disttrain_worker.training.search.summary import search_details, winner_of
from disttrain_worker.training.search.trials import Trial, completed
from disttrain_worker.training.trained import Corrections, Findings

log = logging.getLogger(__name__)

# A fold with less than this share of the largest fold's training rows has no say in the length.
_LIKE_THE_LARGEST = 0.75
_BYTES_OF_A_FOLD = 8, 60  # for each value, and for each row


def tune(runtime: Runtime, kind: type[Learner], data: Prepared) -> Findings:
    """All ranks call this together. Only rank 0 gets the manifest's fields."""
    gang, defaults = runtime.gang, kind.search_defaults(runtime, data)
    criterion = Criterion.of(runtime.spec, data, defaults.metric, defaults.evaluator)
    team, whole = _team(runtime, data)
    plan, study, shares = _run_trials(runtime, team, kind, whole or data, defaults, criterion)
    told = gang.broadcast(study and [trial.model_dump(mode="json") for trial in study.trials])
    trials = list(map(Trial.model_validate, told))

    winner = winner_of(trials)
    chosen: Choice = (winner.number,)
    by_fold, held_out, scores = [result.metrics for result in winner.fitted], None, None
    if isinstance(data, PreparedTable):
        table = "validation" if "validation" in data.labels and plan.folds == 1 else "train"
        held = _out_of_fold(runtime, data, table, plan, trials, study)
        chosen, blended = _choose(held, plan, defaults, criterion)
        if len(chosen) > 1:
            by_fold = criterion.measure(held.data, blended, list(by_fold[0]), held.folds)
        if "validation" not in data.labels:
            held_out, scores = held.data, blended

    members = [_member(trials[number], shares) for number in chosen]
    states = refit_apart(kind, members, whole, team, gang) if whole and len(members) > 1 else []
    if whole:
        team.collectives.close()  # the gang's own can then take their place
    details = search_details(plan, trials, chosen, by_fold) if study else {}
    if scores is not None:
        details["refit"] = {"heldOut": int(gang.sum_counts([len(scores)])[0])}
    return Findings(
        length=max(member.rounds or 1 for member in members),
        corrections=_mean_corrections(winner),
        members=members,
        states=states,
        # A blend's members end at different rounds, so it has no one curve.
        curves={} if len(members) > 1 else None,
        details=details,
        held_out=held_out,
        scores=scores,
    )


def _team(runtime: Runtime, data: Prepared) -> tuple[Runtime, PreparedTable | None]:
    """Who makes a fit: this rank alone, with a copy of a small table, or else the whole gang."""
    has_peers = runtime.gang.world_size > 1
    if has_peers and isinstance(data, PreparedTable) and copies.is_small(data, runtime):
        alone = runtime.for_trials(alone=True)
        return alone, copies.whole_copy(data, runtime.gang, alone.gang)
    return runtime.for_trials(), None


def _run_trials(
    runtime: Runtime,
    team: Runtime,
    kind: type[Learner],
    data: Prepared,
    defaults: SearchDefaults,
    criterion: Criterion,
) -> tuple[SearchPlan, Study | None, list[float]]:
    """`data` is the team's. Also gives each fold's share of the training rows."""
    folds = make_folds(data, runtime.spec, criterion.metric, team.gang)
    plan = _plan(runtime.spec, defaults, criterion, len(folds))
    log.info("Trials: %d. Folds: %d. Metric: %s", plan.trials, plan.folds, plan.metric)
    study = Study(runtime, plan, data.marks) if runtime.output else None
    run = dispatch.together if team.gang is runtime.gang else dispatch.apart
    run(runtime, study, FoldFitter(kind, team, folds, criterion, _has_room_for(folds, team)))
    return plan, study, [fold.training_share for fold in folds]


def _plan(spec: JobSpec, defaults: SearchDefaults, criterion: Criterion, folds: int) -> SearchPlan:
    assert spec.tune and spec.trainer
    fixed = fixed_params(spec.trainer)

    def free(params: Params) -> Params:
        return {name: value for name, value in params.items() if name not in fixed}

    space = spec.search_space
    first: list[Params] = []
    if not spec.tune.searches:
        first = [{}]
    elif not space:
        space, first = free(defaults.space), list(map(free, defaults.first))
        if not space:
            raise SpecError("tune has nothing to search; name parameters in tune.space")
    return SearchPlan(
        trials=spec.tune.trials,
        folds=folds,
        metric=criterion.name,
        sign=criterion.sign,
        space=space,
        seed=spec.seed,
        prunes=spec.tune.prune,
        first=first,
        base=free(defaults.base),
    )


def _has_room_for(folds: Sequence[Fold], team: Runtime) -> bool:
    """For the encoded rows of all folds at once. All ranks of the team call this together."""
    data, (value_bytes, row_bytes) = folds[0].data, _BYTES_OF_A_FOLD
    if not isinstance(data, PreparedTable):
        return False
    rows = len(folds) * sum(shard.num_rows for shard in data.shards.values())
    needed = rows * (width_of(data.signature.features) * value_bytes + row_bytes)
    return all(team.gang.allgather(needed < team.memory / 3))


def _out_of_fold(
    runtime: Runtime,
    data: PreparedTable,
    table: str,
    plan: SearchPlan,
    trials: Sequence[Trial],
    study: Study | None,
) -> OutOfFold:
    files = runtime.gang.broadcast_files(encode(study.arrays) if study else {})
    return OutOfFold.of(data, table, decode(files), _contenders(plan, trials), plan.folds)


def _contenders(plan: SearchPlan, trials: Sequence[Trial]) -> list[int]:
    """The best trials, the winner first, and our own first ones."""
    best = [trial.number for trial in completed(trials)]
    return [n for place, n in enumerate(best) if place < CONTENDERS or n < len(plan.first)]


def _choose(
    held: OutOfFold, plan: SearchPlan, defaults: SearchDefaults, criterion: Criterion
) -> tuple[Choice, Scores]:
    contenders, blend = list(held.scores), defaults.blend

    def scores_of(members: Choice) -> Scores:
        each = [held.scores[number] for number in members]
        return blend(each) if blend and len(each) > 1 else each[0]

    def losses(members: Choice) -> list[float]:
        by_fold = criterion.measure(held.data, scores_of(members), parts=held.folds)
        return [plan.sign * fold.get(plan.metric, plan.sign * np.inf) for fold in by_fold]

    chosen: Choice = (contenders[0],)
    if blend:
        ours = tuple(number for number in range(len(plan.first)) if number in contenders)
        chosen = best_blend([chosen, *filter(None, [ours])], contenders, losses)
    return tuple(sorted(chosen)), scores_of(chosen)


def _mean_corrections(trial: Trial) -> Corrections:
    by_fold = [result.corrections for result in trial.fitted]
    offsets = [each.quantile_offsets for each in by_fold if each.quantile_offsets]
    return Corrections(
        shrinkage=fmean(each.shrinkage for each in by_fold),
        quantile_offsets=np.mean(offsets, axis=0).tolist() if offsets else None,
    )


def _member(trial: Trial, shares: Sequence[float]) -> Member:
    lengths = [
        result.refit_rounds or 1
        for result, share in zip(trial.fitted, shares, strict=True)
        if share >= _LIKE_THE_LARGEST * max(shares)
    ]
    return Member(trial.params, trial.number, round(fmean(lengths)))
