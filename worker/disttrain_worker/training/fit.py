"""From prepared data to a measured model: run any trials, fit, and evaluate."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from disttrain.errors import DataError
from disttrain.job.threshold import Threshold
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.metrics.records import Evaluation
from disttrain_worker.metrics.thresholds import choose_threshold
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Learner
from disttrain_worker.training.loop import Loop
from disttrain_worker.training.notes import notes_on_figures, notes_on_search
from disttrain_worker.training.prepare import Prepared, PreparedTable
from disttrain_worker.training.review import Reviewer
from disttrain_worker.training.search.tuning import tune
from disttrain_worker.training.segments import check_segments
from disttrain_worker.training.stages import Stages
from disttrain_worker.training.trained import (
    LEADING_FIRST,
    Findings,
    Trained,
    conclude,
    reported_metrics,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    trained: Trained
    data: Prepared  # with the rows of every table that has scores, and with the threshold
    evaluation: Evaluation
    trials: dict[str, Any]  # for the manifest: what the fits before the last have found

    def details(self) -> dict[str, Any]:
        """What the manifest says of it."""
        trained = self.trained
        details = {f"{trained.learner.unit}s": trained.rounds, "history": trained.curves}
        details |= self.trials | trained.corrections.model_dump(exclude_defaults=True)
        details |= self.evaluation.to_dict()
        notes = [*self.data.notes, *notes_on_figures(self.evaluation, trained.learner.runtime.spec)]
        notes += notes_on_search(details) if "search" in details else []
        return details | ({"notes": notes} if notes else {})


def fit(runtime: Runtime, kind: type[Learner], data: Prepared) -> Fit:
    """All ranks call this together, and get the same figures."""
    spec, stages = runtime.spec, Stages(runtime)
    segments = spec.data.segments if spec.data else []
    if isinstance(data, PreparedTable):
        segments = match_columns(segments, data.shards["train"].schema.names)
        check_segments(segments, data.shards["train"].schema)
    if spec.threshold:
        _check_threshold(spec.threshold, data, runtime)
    found = tune(runtime, kind, data) if spec.tune else _find_length(runtime, kind, data, stages)
    if found:
        trained, trial = _refit(runtime, kind, data, stages, found), found.held_out
    else:
        trained, trial = _train(kind(runtime, data), data, stages), None
    if trial and isinstance(data, PreparedTable):
        data = replace(
            data,
            labels=data.labels | {"validation": trial.labels["validation"]},
            shards=data.shards | {"validation": trial.shards["validation"]},
        )
    if spec.threshold:
        data = data.with_threshold(spec.threshold.value or _chosen(spec.threshold, data, trained))
    reviewer = Reviewer(
        trained.learner.evaluator, trained.metrics, data, runtime.gang, segments, trial
    )
    return Fit(trained, data, reviewer.review(trained.scores), found.details if found else {})


def _check_threshold(rule: Threshold, data: Prepared, runtime: Runtime) -> None:
    """Before training, so that no work is lost."""
    classes = data.target.classes or []
    if len(classes) != 2:
        has = f"has {len(classes):,}" if classes else f"is for {data.target.problem}"
        raise DataError(f"threshold needs a label of two classes, but this one {has}")
    if rule.value:
        return
    fix = "hold out more, or set threshold.value"
    if "validation" not in data.labels:
        raise DataError(f"threshold is chosen on validation rows, but there are none; {fix}")
    own = np.bincount(data.labels["validation"].label.astype(np.intp), minlength=2)
    if not (counts := runtime.gang.sum_counts(own)).all():
        raise DataError(
            "threshold is chosen on validation rows, but none of them is of the class"
            f" {classes[int(counts.argmin())]!r}; {fix}"
        )


def _chosen(rule: Threshold, data: Prepared, trained: Trained) -> float:
    reducer = trained.learner.evaluator.reducer
    found = choose_threshold(rule, data.labels["validation"], trained.scores["validation"], reducer)
    log.info("Threshold: %.6g, chosen on the validation rows", found)
    return found


def _find_length(
    runtime: Runtime, kind: type[Learner], data: Prepared, stages: Stages
) -> Findings | None:
    """Holds training rows out for a trial, if the job gives no length and no validation rows."""
    wants_trial = data.finds_length and "validation" not in data.labels
    if not (wants_trial and isinstance(data, PreparedTable) and (trial := data.holding_out())):
        return None
    held = int(runtime.gang.sum_counts([len(trial.labels["validation"].label)])[0])
    log.info("Holding out %s training rows to find how long to train", f"{held:,}")
    first = _train(kind(runtime, trial), trial, stages)
    return Findings(
        length=round(first.rounds * first.learner.schedule.refit_growth),
        corrections=first.corrections,
        details={"refit": {"heldOut": held, "best": first.rounds}},
        held_out=trial,
        scores=first.scores["validation"],
        curves=first.curves,
    )


def _refit(
    runtime: Runtime, kind: type[Learner], data: Prepared, stages: Stages, found: Findings
) -> Trained:
    log.info("Refitting on all training rows, up to %s %d", kind.unit, found.length)
    learner = kind.of_members(runtime, data, found.members)
    learner.marks += map(repr, found.members)
    final = _train(learner, data, stages, found)
    scores = final.scores | ({} if found.scores is None else {"validation": found.scores})
    in_order = {table: scores[table] for table in LEADING_FIRST if table in scores}
    curves = final.curves if found.curves is None else found.curves
    return replace(final, curves=curves, scores=in_order)


def _train(
    learner: Learner, data: Prepared, stages: Stages, found: Findings | None = None
) -> Trained:
    metrics = reported_metrics(learner, data)
    loop = Loop(learner, data, stages, found.length if found else None)
    if found and found.states:
        loop.end_with(learner.blended(found.states))
    else:
        loop.run()
    return conclude(loop, metrics, found.corrections if found else None)
