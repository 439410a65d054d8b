"""Where a search for trees looks unless the job says. docs/tuning.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from disttrain.job.search_space import SEARCHABLE
from disttrain.job.tune import NumberRange, Space
from disttrain_worker.boosting.blending import blend_of_scores
from disttrain_worker.boosting.defaults import (
    ONE_HOT,
    Defaults,
    Settings,
    default_trees,
    mean_weight,
)
from disttrain_worker.boosting.recipe import DEFAULT_ETA, Recipe
from disttrain_worker.metrics import evaluator_for
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Member, Schedule, SearchDefaults
from disttrain_worker.training.prepare import PreparedTable

# These are in `eta` times rounds, a trial's "reach", so that a small `eta` is no handicap.
_MILESTONES = (3, 6, 12, 24, 48)
_PATIENCE, _MEASURED_EVERY = 2, 0.4
_MOST_ROUNDS = 10_000
_LEAST_ETA = 1e-3
# A blend's members have the same bins and the same start, and one tree each in a round.
_SAME_IN_A_BLEND = {"max_bin", "scale_pos_weight", "num_parallel_tree"}


def tree_search(runtime: Runtime, data: PreparedTable, task: Recipe) -> SearchDefaults:
    """`task` has what the job asks for. All ranks call this together."""
    section, own_space = runtime.spec.xgboost, runtime.spec.search_space
    assert section
    weight = mean_weight(data, runtime.gang)
    usual = SearchDefaults(
        metric=task.watched[-1], evaluator=evaluator_for(task.params, runtime.gang)
    )
    if not data.finds_length:
        etas = min(1 / section.most_rounds, 0.2), min(30 / section.most_rounds, 0.8)
        if section.early_stopping_rounds:  # then the rounds are only a limit
            etas = max(etas[0], 0.03), max(etas[1], DEFAULT_ETA)
        return replace(usual, space=_space(data, etas, weight))

    first = list(map(_settings, default_trees(task, data, weight).members))
    # Smaller steps than the default's would always win a little, at a much higher cost.
    eta = max(settings["eta"] for settings in first)
    base = first[0] | ({"max_delta_step": 1} if data.target.classes else {})
    is_one_tree = task.params.get("num_parallel_tree", 1) == 1 and not task.has_quantile_leaves
    blends = is_one_tree and not own_space.keys() & _SAME_IN_A_BLEND
    return replace(
        usual,
        space=_space(data, (round(0.75 * eta, 4), min(2 * eta, 0.5)), weight),
        first=first,
        base=base if section.leaves_trees_to_us or not own_space else {},
        blend=partial(blend_of_scores, task.params) if blends else None,
    )


def searched_trees(usual: Defaults, task: Recipe, members: Sequence[Member]) -> Defaults:
    recipes = [task.with_settings(member.params, member.number) for member in members]
    patience = min(max(_rounds_to(_PATIENCE, recipes[0]), 10), 100)
    reach = usual.rounds * min(member.params["eta"] for member in usual.members)
    rounds = min(max(_rounds_to(reach, recipes[0]), usual.rounds), _MOST_ROUNDS)
    return Defaults(recipes, rounds, patience)


def trial_schedule(schedule: Schedule, recipe: Recipe, *, finds_length: bool) -> Schedule:
    """For a trial that stops early."""
    # Scoring one more tree takes half as long as growing it, and scoring several hardly longer.
    every = min(_rounds_to(_MEASURED_EVERY, recipe), 10) if finds_length else 1
    milestones = [every * max(_rounds_to(reach, recipe) // every, 1) for reach in _MILESTONES]
    return replace(schedule, measured_every=every, milestones=milestones)


def _rounds_to(reach: float, recipe: Recipe) -> int:
    return max(round(reach / max(float(recipe.params.get("eta", DEFAULT_ETA)), _LEAST_ETA)), 1)


def _settings(recipe: Recipe) -> Settings:
    searchable = {n: value for n, value in recipe.params.items() if n in SEARCHABLE["xgboost"]}
    return searchable | {"subsample": recipe.subsample}


def _space(data: PreparedTable, etas: tuple[float, float], weight: float) -> Space:
    """`lambda` and `min_child_weight` are compared with sums of weights, and so scale with them."""
    leaf, l2 = ((0.05, 20), (0.2, 50)) if data.target.classes else ((1, 100), (1, 100))
    space: Space = {
        "colsample_bynode": NumberRange(min=0.2, max=1),
        "eta": NumberRange(min=etas[0], max=etas[1], log=True),
        "lambda": NumberRange(min=l2[0] * weight, max=l2[1] * weight, log=True),
        "max_depth": NumberRange(min=2, max=10, integer=True),
        "min_child_weight": NumberRange(min=leaf[0] * weight, max=leaf[1] * weight, log=True),
        "subsample": NumberRange(min=0.5, max=1),
    }
    if any(feature.categories for feature in data.signature.features):
        space["max_cat_threshold"] = NumberRange(min=2, max=32, log=True, integer=True)
        space["max_cat_to_onehot"] = [1, ONE_HOT]
    return space
