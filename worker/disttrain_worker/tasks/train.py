"""Training with a built-in learner: prepare, fit, export."""

from dataclasses import replace

from disttrain_worker.prediction.earlier_model import EarlierModel, beside
from disttrain_worker.prediction.effects import effects_details
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.result import TaskResult, reserve
from disttrain_worker.training import held_out
from disttrain_worker.training.distributions import survey_distributions
from disttrain_worker.training.fit import fit
from disttrain_worker.training.learner import Learner
from disttrain_worker.training.notes import notes_on
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.sample import TrainingSample


def run(kind: type[Learner], runtime: Runtime) -> TaskResult:
    section = runtime.spec.data
    holds_out = section and (
        section.has_validation or section.has_test or runtime.spec.finds_length or runtime.spec.tune
    )
    reserve(runtime, [*kind.files, *(held_out.FILES if holds_out else ())])
    prepared = kind.prepare(runtime)
    earlier = EarlierModel.score(runtime, prepared) if isinstance(prepared, PreparedTable) else None
    fitted = fit(runtime, kind, prepared)
    data, learner = fitted.data, fitted.trained.learner
    details, sample = fitted.details(), None
    if section and isinstance(data, PreparedTable):
        held_out.deliver_held_out(runtime.upload, data, fitted.trained.scores)
        is_drawn = bool(fitted.trained.scores.keys() - section.tables.keys())
        details |= held_out.split_details(data, is_drawn)
        details |= {"numberingColumns": data.numbering, "notes": notes_on(data, details)}
        sample = TrainingSample.gather(data, fitted.trained.scores["train"], runtime.gang)
        found = survey_distributions(data, fitted.trained.scores, sample, runtime.gang)
        data = replace(data, signature=data.signature.with_distributions(found))
    if data.parent:
        details |= data.parent.details(learner.unit, fitted.trained.rounds)
    comparison = earlier and earlier.measure(learner.evaluator)
    learner.deliver_predictions(data)
    runtime.collectives.close()
    if runtime.env.rank:
        return TaskResult(data.own_rows, {})
    export = learner.export(data)
    runtime.upload.add_contents(export.files)
    if sample and runtime.spec.xgboost:
        details |= effects_details(export.files["model.ubj"], sample, data.rows["train"])
    if comparison:
        details["comparison"] = beside(comparison, details["metrics"], export.files).to_dict()
    return TaskResult(data.own_rows, {"rows": data.rows, **export.details, **details})
