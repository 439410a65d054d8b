"""The end of one fit: keep its best round, correct it on the validation rows, and score it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from disttrain.errors import DataError
from disttrain.job.gate import final_metrics
from disttrain.record import Record
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.training.learner import Learner, Member
from disttrain_worker.training.loop import Loop
from disttrain_worker.training.prepare import Prepared, PreparedTable
from disttrain_worker.training.quantile_offsets import quantile_offsets
from disttrain_worker.training.scorer import Scores
from disttrain_worker.training.shrinkage import Shrinkage, best_factor

log = logging.getLogger(__name__)

LEADING_FIRST = ("test", "validation", "train")


class Corrections(Record):
    """What validation rows ask of a trained model. A refit takes its trial's."""

    shrinkage: float = 1  # below 1, it is drawn toward a constant
    quantile_offsets: list[float] | None = None


@dataclass(frozen=True)
class Trained:
    learner: Learner  # with the model that was kept
    rounds: int  # that this model has been through
    corrections: Corrections
    curves: dict[str, Any]
    metrics: list[str]  # the names of those to report
    scores: dict[str, Scores]  # of this rank's rows, the leading table first


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What trials have found, for the fit on all training rows that follows."""

    length: int
    corrections: Corrections
    members: Sequence[Member] = ()  # if a search has chosen parameters
    states: Sequence[State] = ()  # of those members, if they have been refitted already
    details: dict[str, Any]  # for the manifest
    # For a table without validation rows: those that the trials held out, which stand for them.
    held_out: PreparedTable | None = None
    scores: Scores | None = None
    curves: dict[str, Any] | None = None  # to show in place of the refit's own


def reported_metrics(learner: Learner, data: Prepared) -> list[str]:
    """Ask before training, as the job's gate may be refused."""
    schedule, target, spec = learner.schedule, data.target, learner.runtime.spec
    tuned = [spec.tune.metric] if spec.tune and spec.tune.metric else []
    leading = [*tuned, *(schedule.headline or reversed(schedule.metrics))]
    return final_metrics(leading, target.problem, spec.quality_gate, target.quantiles)


def conclude(loop: Loop, metrics: list[str], corrections: Corrections | None = None) -> Trained:
    """All ranks call this together."""
    learner, data, rounds = loop.learner, loop.data, loop.keep_best()
    corrections = corrections or _corrections(learner, data)
    if (factor := corrections.shrinkage) < 1:
        log.info("Keeping %.0f%% of the model's distance from a constant", 100 * factor)
        learner.shrink(Shrinkage.toward_mean(factor, data, learner.evaluator))
    if corrections.quantile_offsets:
        learner.shift(np.array(corrections.quantile_offsets, np.float32))
    wanted = ["validation"] if data.is_trial else LEADING_FIRST
    measured = [t for t in wanted if t in data.labels and (t != "train" or data.measures_train)]
    scores = learner.final_scores(measured)
    is_finite = all(np.isfinite(values).all() for values in scores.values())
    if not all(learner.runtime.gang.allgather(is_finite)):
        raise DataError(
            f"training diverged: some predictions are not finite; lower {learner.rate_field}"
        )
    restored = {table: data.target.restored(values) for table, values in scores.items()}
    curves = loop.history.curves(learner.unit, loop.table)
    return Trained(learner, rounds, corrections, curves, metrics, restored)


def _corrections(learner: Learner, data: Prepared) -> Corrections:
    if not (data.finds_length and "validation" in data.labels):
        return Corrections()
    if learner.can_shrink:
        factor = best_factor(learner.score("validation"), data, learner.evaluator)
        return Corrections(shrinkage=factor)
    if data.target.quantiles:
        offsets = quantile_offsets(learner.score("validation"), data, learner.evaluator.reducer)
        return Corrections(quantile_offsets=offsets.tolist())
    return Corrections()
