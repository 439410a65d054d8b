"""Gradient-boosted trees. A round depends only on the trees before it, so any one can resume."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain.errors import MemoryLimitError
from disttrain.job.tasks import USUAL_ROUNDS
from disttrain.job.xgboost_params import OBJECTIVES, checked_params
from disttrain.memory import quantity, rounded_up
from disttrain.reports import Progress
from disttrain_worker.boosting import collective
from disttrain_worker.boosting.blending import Predictor, blend, blended_scores
from disttrain_worker.boosting.category_splits import with_short_lists
from disttrain_worker.boosting.defaults import REFIT_GROWTH, default_trees, mean_weight
from disttrain_worker.boosting.devices import device_params
from disttrain_worker.boosting.ensembles import ensemble_class
from disttrain_worker.boosting.matrices import Binning
from disttrain_worker.boosting.model_files import FILES, export_booster
from disttrain_worker.boosting.origin import add_to_start, params_from_origin
from disttrain_worker.boosting.parent_trees import ParentTrees, raise_margins
from disttrain_worker.boosting.recipe import (
    Recipe,
    check_labels,
    loss_of,
    make_recipe,
    starting_score,
)
from disttrain_worker.boosting.search_defaults import searched_trees, tree_search, trial_schedule
from disttrain_worker.boosting.weighting import Weighting
from disttrain_worker.features.values import blaming
from disttrain_worker.metrics import evaluator_for
from disttrain_worker.prediction.parent import open_parent
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources.batches import release_freed_memory
from disttrain_worker.training.learner import Export, Learner, Member, Schedule, SearchDefaults
from disttrain_worker.training.prepare import PreparedTable, prepare_table
from disttrain_worker.training.scorer import Scores

log = logging.getLogger(__name__)

_TRAIN_MEASUREMENTS = 20  # without validation rows, metrics serve only to show progress


class XGBoostLearner(Learner):
    files, unit, rate_field = FILES, "round", "`eta`"

    @classmethod
    def prepare(cls, runtime: Runtime) -> PreparedTable:
        task = runtime.spec.xgboost
        assert task
        device_params(runtime.gpus, task.params.get("device"))  # a missing GPU shows at once
        return prepare_table(
            runtime,
            OBJECTIVES.get(task.params.get("objective", "")),
            quantiles=task.levels,
            marks=[xgboost.__version__],
            # Constraints may count features by position, and a date's hour would escape its own.
            as_given=any(name.endswith("_constraints") for name in task.params),
            parent=open_parent(runtime, "XGBoost"),
        )

    @classmethod
    def search_defaults(cls, runtime: Runtime, data: PreparedTable) -> SearchDefaults:
        return tree_search(runtime, data, _recipe_for(runtime, data, {}))

    @classmethod
    def of_members(cls, runtime: Runtime, data: PreparedTable, members: Sequence[Member]) -> Self:
        tune = runtime.spec.tune
        return cls(runtime, data, members if tune and tune.searches else ())

    def __init__(
        self, runtime: Runtime, data: PreparedTable, members: Sequence[Member] = ()
    ) -> None:
        super().__init__(runtime, data)
        task, target = runtime.spec.xgboost, data.target
        assert task
        self._parent = data.parent and ParentTrees(data.parent, data.signature, runtime.spec)
        tuned = members[0].params if len(members) == 1 else {}
        recipe = _recipe_for(runtime, data, self._parent.params() if self._parent else tuned)
        log.info("Task: %s, with %s", target.in_words(), recipe.params["objective"])
        collective.join(runtime)
        labels = data.class_weighted("train")
        learnt = replace(labels, label=target.learnt(labels.label))
        recipe.params.update(starting_score(recipe.params, learnt, runtime.gang))
        self._data, self._recipe = data, recipe
        self.evaluator = evaluator_for(recipe.params, runtime.gang)
        self.marks += recipe.checkpoint_marks
        self._members, self._lengths = [recipe], [member.rounds for member in members]
        self.schedule = Schedule(
            task.most_rounds,
            recipe.watched,
            task.early_stopping_rounds,
            train_measurements=_TRAIN_MEASUREMENTS,
        )
        if data.finds_length:
            self._choose_trees(members)
        if self._parent:
            self._members = self._parent.members(recipe, self._members)
            self.schedule = replace(self.schedule, steps=len(self._members))
        if members and data.is_searched and self.schedule.patience:
            self.schedule = trial_schedule(self.schedule, recipe, finds_length=data.finds_length)
        self._weighting = Weighting.exact(data.shards["train"], learnt, runtime.gang)
        self._matrices = self._cached_or_binned()
        self._kept_rounds: int | None = None
        self._offsets: NDArray[np.float32] | None = None
        self.restore({})

    def _choose_trees(self, members: Sequence[Member]) -> None:
        """For a job that leaves its length to us: our default trees, or those of a search.

        Early stopping then follows the objective's loss, whatever metrics the job watches.
        """
        recipe, loss = self._recipe, loss_of(self._recipe.params)
        chosen = default_trees(recipe, self._data, mean_weight(self._data, self.runtime.gang))
        if members:
            chosen = searched_trees(chosen, recipe, members)
        self._members = chosen.members
        self.marks.append(repr(chosen))
        unguided = 1 if self._parent else USUAL_ROUNDS  # with too few rows to hold any out
        self.schedule = replace(
            self.schedule,
            rounds=chosen.rounds if "validation" in self._data.labels else unguided,
            metrics=[*(name for name in recipe.watched if name != loss), loss],
            patience=chosen.patience,
            steps=len(chosen.members),
            headline=recipe.watched[::-1],
            refit_growth=REFIT_GROWTH,
        )

    def _cached_or_binned(self) -> dict[str, xgboost.DMatrix]:
        """The trials of a search share a fold's matrices."""
        cache, max_bin = self._data.cache, self._members[0].max_bin
        if cache is None:
            return self._binned(max_bin)
        if cache.get("max_bin") != max_bin:
            cache.clear()
            cache |= {"matrices": self._binned(max_bin), "max_bin": max_bin}
        matrices: dict[str, xgboost.DMatrix] = dict(cache["matrices"])
        self._weighting.restore(matrices["train"])
        for matrix in matrices.values():  # as a trial that was cut short may have left them
            matrix.set_base_margin([])
        return matrices

    def _binned(self, max_bin: int) -> dict[str, xgboost.DMatrix]:
        runtime, shards, params = self.runtime, self._data.shards, self._members[0].params
        runtime.watchdog.report(Progress(stage="binning"))
        features, gang = self._data.signature.features, runtime.gang
        binning = Binning.survey(features, shards["train"], max_bin, gang, runtime.memory)
        rows = sum(shard.num_rows for shard in shards.values())
        in_memory = binning.fits_in_memory(rows, gang, self._recipe.output_bytes)
        whole = binning.memory_for(rows, self._recipe.output_bytes)
        if not self._data.is_searched:
            self._data.footprint(runtime).report(in_memory=whole)
        if not in_memory and params.get("device") == "cuda":
            raise MemoryLimitError(
                "XGBoost on a GPU needs its rows in memory; add replicas, or set"
                f" resources.limits.memory to {quantity(rounded_up(whole))}"
            )
        train = binning.matrix(
            shards["train"], in_memory=in_memory, padding=self._weighting.padding
        )
        self._weighting.attach(train)
        matrices = {"train": train}
        for name in list(shards)[1:]:
            held = matrices[name] = binning.matrix(shards[name], in_memory=in_memory)
            # XGBoost never reads these labels, but reg:quantileerror refuses a matrix with none.
            held.set_label(np.zeros(held.num_row(), np.float32))
        if self._parent:
            self._parent.give_margins(matrices, shards)
        release_freed_memory()
        return matrices

    def train(self, round_: int, first_step: int) -> Iterator[None]:
        for ensemble, length in [*zip_longest(self._ensembles, self._lengths)][first_step:]:
            if length is None or round_ < length:
                if len(self._ensembles) > 1:  # they share the matrix, and each samples it by weight
                    self._weighting.restore(self._matrices["train"])
                ensemble.add_round(round_)
            yield

    def score(self, table: str) -> Scores:
        boosters = self._kept() if self._kept_rounds else [e.scorer for e in self._ensembles]
        return self._scores(boosters, self._matrices[table], table)

    def final_scores(self, tables: Sequence[str]) -> dict[str, Scores]:
        """Frees each matrix once it is scored, so the last metrics add nothing to peak memory."""
        self._boosters = self._kept()
        del self._ensembles
        if self._offsets is not None:
            for booster in self._boosters:
                add_to_start(booster, self._offsets)
            if self._parent:
                raise_margins(self._matrices, self._offsets)
        scores = {n: self._scores(self._boosters, self._matrices.pop(n), n) for n in tables}
        for booster in self._boosters:
            booster.reset()
        return scores

    def _kept(self) -> list[xgboost.Booster]:
        """Each member's Booster, cut at the best round if training went past it."""
        boosters = [ensemble.finish() for ensemble in self._ensembles]
        return [b[: self._kept_rounds] if self._kept_rounds else b for b in boosters]

    def shift(self, offsets: NDArray[np.float32]) -> None:
        self._offsets = offsets

    def _scores(self, boosters: Sequence[Predictor], matrix: xgboost.DMatrix, table: str) -> Scores:
        columns = self._recipe.params.get("num_class") or len(self._data.target.quantiles or ())
        scores = blended_scores(boosters, matrix, self._recipe.params)
        rows = len(self._data.labels[table].label)  # without the padding
        return np.reshape(scores, (-1, columns) if columns else -1)[:rows]

    def state(self) -> State:
        return {
            _saved_as(place): bytes(ensemble.booster().save_raw("ubj"))
            for place, ensemble in enumerate(self._ensembles)
        }

    def restore(self, state: State) -> None:
        matrices = list(self._matrices.values())
        self._ensembles = [
            ensemble_class(recipe)(
                recipe,
                self._weighting,
                matrices,
                self.runtime.gang,
                state.get(_saved_as(place)),
            )
            for place, recipe in enumerate(self._members)
        ]

    def blended(self, states: Sequence[State]) -> State:
        return {_saved_as(place): state[_saved_as(0)] for place, state in enumerate(states)}

    def snapshot(self) -> State:
        return {}  # the best round's trees are the first of the last round's

    def rewind(self, round_: int, snapshot: State) -> None:
        self._kept_rounds = round_

    def export(self, data: PreparedTable) -> Export:
        boosters = self._boosters
        if data.finds_length:  # a job with a length of its own gets XGBoost's trees as they are
            boosters = [with_short_lists(each, data.signature.features) for each in boosters]
        booster = blend(boosters, self._recipe.params)
        booster = self._parent.followed_by(booster) if self._parent else booster
        export = export_booster(booster, data.signature)
        members = list(map(_described, self._members))
        if len(members) > 1 and self._lengths:
            members = [m | {"rounds": n} for m, n in zip(members, self._lengths, strict=True)]
        shared = {k: v for k, v in members[0].items() if all(m.get(k) == v for m in members)}
        shared.pop("rounds", None)
        details = {**export.details, "params": shared | {"seed": self._recipe.seed}}
        if len(members) > 1:
            details["blend"] = [{k: m[k] for k in m if k not in (*shared, "seed")} for m in members]
        return Export(export.files, details)


def _recipe_for(runtime: Runtime, data: PreparedTable, others: Mapping[str, Any]) -> Recipe:
    """Of the job's parameters, and a trial's or a parent's."""
    assert runtime.spec.xgboost
    params, target = checked_params(runtime.spec.xgboost.params) | dict(others), data.target
    params |= device_params(runtime.gpus, params.get("device"))
    recipe = make_recipe(params, target, data.signature.features, runtime.spec.seed)
    for name, labels in data.labels.items():
        with blaming(str(target.column), data.shards[name]):
            check_labels(recipe.params, labels.label)
    recipe.params.update(params_from_origin(recipe.params, target))
    return recipe


def _described(recipe: Recipe) -> dict[str, Any]:
    return recipe.params | {"subsample": recipe.subsample, "seed": recipe.seed}


def _saved_as(place: int) -> str:
    return f"model-{place}.ubj" if place else "model.ubj"
