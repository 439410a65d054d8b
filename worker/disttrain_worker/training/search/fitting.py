"""One fit of a built-in learner: a trial's parameters on a fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Learner, Member
from disttrain_worker.training.loop import Loop
from disttrain_worker.training.prepare import Prepared, PreparedTable
from disttrain_worker.training.scorer import Scores
from disttrain_worker.training.search.criterion import Criterion
from disttrain_worker.training.search.folds import Fold
from disttrain_worker.training.search.study import Answer
from disttrain_worker.training.search.trials import Assignment, FoldResult
from disttrain_worker.training.stages import Stages
from disttrain_worker.training.trained import conclude, reported_metrics

# Of a trial's scores on all folds, rank 0 keeps a sample of about so many rows and values at most.
_KEPT_ROWS, _KEPT_VALUES = 250_000, 1_000_000


@dataclass(frozen=True)
class FoldFitter:
    """The ranks of `runtime` call it together."""

    kind: type[Learner]
    runtime: Runtime  # for trials: it saves and publishes nothing
    folds: Sequence[Fold]
    criterion: Criterion
    keeps_all_folds: bool  # whether there is room for every fold's cache at once

    def __call__(self, assignment: Assignment) -> Answer:
        fold = self.folds[assignment.fold]
        for other in () if self.keeps_all_folds else self.folds:
            if other is not fold and other.data.cache:
                other.data.cache.clear()
        member = Member(assignment.params, assignment.trial)
        learner = self.kind.of_members(self.runtime, fold.data, [member])
        names = reported_metrics(learner, fold.data)
        try:
            result, scores = self._fit(learner, fold, assignment.bars, names)
        except DataError as error:  # from here on, all ranks raise one together
            return Answer(assignment.trial, assignment.fold, FoldResult(error=str(error)))
        arrays = {} if scores is None else self._gathered(fold.data, scores)
        return Answer(assignment.trial, assignment.fold, result, arrays)

    def _fit(
        self, learner: Learner, fold: Fold, bars: Sequence[float | None], names: list[str]
    ) -> tuple[FoldResult, Scores | None]:
        data, criterion = fold.data, self.criterion.among(learner.evaluator.reducer)
        loop, losses, missed = Loop(learner, data, Stages(self.runtime), None), [], None
        for milestone, bar in zip_longest(learner.schedule.milestones, bars):
            loop.run(until=milestone)
            if loop.is_over:
                break
            scores = data.target.restored(learner.score("validation"))
            losses.append(self._loss(criterion.measure(data, scores)[0], learner))
            if bar is not None and losses[-1] > bar:
                missed = bar
                break
        else:
            loop.run()
        # A trial that missed a bar is pruned, unless it has begun to overfit: then its best round
        # may still be under that bar.
        if missed is not None and not loop.is_past_its_best:
            return FoldResult(milestones=losses), None

        trained = conclude(loop, names)
        scores = trained.scores["validation"]
        (metrics,) = criterion.measure(data, scores, trained.metrics)
        if (loss := self._loss(metrics, learner)) > (np.inf if missed is None else missed):
            return FoldResult(milestones=losses), None
        growth = min(learner.schedule.refit_growth, 1 / fold.training_share)
        result = FoldResult(
            loss=loss,
            milestones=losses if missed is None else losses[:-1],
            metrics=metrics,
            rounds=trained.rounds,
            stops_early=bool(learner.schedule.patience),
            refit_rounds=round(trained.rounds * growth),
            corrections=trained.corrections,
        )
        return result, scores

    def _loss(self, metrics: Mapping[str, float], learner: Learner) -> float:
        if (name := self.criterion.name) not in metrics:
            raise DataError(
                f"{name} is undefined on the validation rows: they hold only one class, or"
                f" training diverged and needs a lower {learner.rate_field}"
            )
        return self.criterion.sign * metrics[name]

    def _gathered(self, data: Prepared, scores: Scores) -> dict[str, NDArray[Any]]:
        """On rank 0, the numbers of the fold's rows in order, and their scores."""
        if not isinstance(data, PreparedTable):
            return {}
        shard, gang = data.shards["validation"], self.runtime.gang
        most = min(_KEPT_ROWS, _KEPT_VALUES // int(np.prod(scores.shape[1:])))
        share = most / sum(fold.validation_rows for fold in self.folds)
        kept = (
            uniform(
                shard.sample_ids, other_seed(data.splitter.seed, Purpose.TRIAL_SCORES_SAMPLE), 0
            )
            < share
        )
        own = np.empty(kept.sum(), [("row", np.int64), ("scores", scores.dtype, scores.shape[1:])])
        own["row"], own["scores"] = shard.row_numbers[kept], scores[kept]
        if not (pieces := list(gang.gather_bytes(own.tobytes()))):
            return {}
        every = np.frombuffer(b"".join(pieces), own.dtype)
        every = every[every["row"].argsort()]
        return {"rows": every["row"].copy(), "scores": every["scores"].copy()}
