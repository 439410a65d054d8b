"""The `predict` task: every input row scored once, in order, in bounded memory."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from disttrain.errors import SpecError
from disttrain.job import PredictTask
from disttrain_worker.features.changed_columns import ChangedColumnCheck
from disttrain_worker.features.encoding import encode, match_columns
from disttrain_worker.libraries import import_xgboost_alone
from disttrain_worker.prediction.drift import DriftMeter
from disttrain_worker.prediction.evaluation import InputMetrics
from disttrain_worker.prediction.kept import KeptColumns
from disttrain_worker.prediction.ledger import Ledger
from disttrain_worker.prediction.loading import ModelFile, is_safetensors, read_model
from disttrain_worker.prediction.reasons import Reasons
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.result import TaskResult, reserve
from disttrain_worker.runtime.upload import PART_ROWS, PREDICTIONS, parts_in
from disttrain_worker.sources import ColumnError, Shard, find_column, source_of
from disttrain_worker.sources.choosing import ChosenRows, RowChooser
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.training.scorer import Scorer, UnnamedFeaturesError


def run(runtime: Runtime) -> TaskResult:
    task, gang = runtime.spec.predict, runtime.gang
    assert task
    reserve(runtime, [parts_in(PREDICTIONS)])
    content = gang.broadcast_bytes(b"" if gang.rank else read_model(task.model)[0])
    if not is_safetensors(content):
        import_xgboost_alone()
    query = TableQuery(task.as_of, task.where, task.time_zone)
    listing = runtime.inputs.tables({"input": query}, input=task.input)["input"]
    chooser = RowChooser("predict.where", task.where, gang, task.csv, task.time_zone)
    choose = partial(chooser.choose, listing)
    model, reasons, rows, shard, label_problem = _open(runtime, task, content, choose)
    model = replace(model, signature=model.signature.in_zone(task.time_zone))
    keep = list(dict.fromkeys(match_columns(task.keep, shard.schema.names)))
    answer = [
        *pa.table(model.columns(model.no_scores())).schema,
        *(reasons.fields if reasons else ()),
    ]
    if taken := [field.name for field in answer if field.name in keep]:
        raise SpecError(f"predict.keep: the predictions have a column {taken[0]!r} of their own")

    kept = KeptColumns(keep, shard, rows, task.csv, gang)
    digest, signature = hashlib.sha256(content).hexdigest(), model.signature
    metrics = InputMetrics(model, shard, label_problem)
    check, drift = ChangedColumnCheck(signature), DriftMeter(signature)
    ledger = Ledger(runtime, digest, *kept.reread, *drift.marks)
    scoring = _Scoring(model, reasons, metrics, check, drift)
    ledger.deliver(
        scoring.predictions(shard, kept, ledger.rows[gang.rank]),
        pa.schema([*kept.schema, *answer]),
        shard.total_rows,
        drift.score_counts,
        reasons.part_rows if reasons else PART_ROWS,
    )
    unseen = check.finish(gang, "the input", task.allow_unseen, "predict.allowUnseen")
    labelled, summary = metrics.summary(gang)
    left_out = {"filtered": rows.filtered} if rows.filtered else {}
    details = {
        "model": {"location": task.model, "sha256": digest},
        "classes": model.signature.target.classes,
        "rows": {"input": shard.total_rows}
        | left_out
        | ({"labelled": labelled} if summary else {}),
        "unseenCategories": unseen,
        "metrics": {},
    }
    return TaskResult({"input": shard.num_rows}, details | summary | drift.details(gang))


class _Opened(NamedTuple):
    model: Scorer
    reasons: Reasons | None
    rows: ChosenRows
    shard: Shard
    label_problem: str | None = None  # why the shard lacks the label that the input may have


def _open(
    runtime: Runtime,
    task: PredictTask,
    content: bytes,
    choose: Callable[[pa.Schema | None], ChosenRows],
) -> _Opened:
    """The model says which columns to read, unless it names none: then the input names them."""
    file = ModelFile(content, task.model, task.category_codes, task.ignore_model_fields)
    try:
        model = file.open()
    except UnnamedFeaturesError:
        rows = choose(None)
        shard = rows.open(runtime.gang, csv=task.csv, text=task.keep)
        label = source_of(rows.listing).default_label
        others = [*match_columns(task.keep, shard.schema.names), label]
        unnamed = [field for field in shard.schema if field.name not in others]
        model = file.open(unnamed)
        return _Opened(model, Reasons(model, task.reasons) if task.reasons else None, rows, shard)
    model.for_tables()  # refuses a GNN before its features are looked for in the input
    reasons = Reasons(model, task.reasons) if task.reasons else None
    signature, target = model.signature, model.signature.target
    features = [feature.column for feature in signature.features]
    rows = choose(signature.table_schema)

    def open_with(roles: list[str]) -> Shard:
        return rows.open(
            runtime.gang,
            csv=task.csv,
            columns=[*features, *task.keep],
            optional=roles,
            text=[
                *(name for name in task.keep if find_column(features + roles, name) is None),
                *(f.column for f in signature.features if f.kind == "category"),
            ],
            like=signature.table_schema,
        )

    roles = [name for name in (target.column, target.weight, target.group) if name]
    try:
        return _Opened(model, reasons, rows, open_with(roles))
    except ColumnError as error:
        # Scores need no label, weight or group, so a fault in those costs only the metrics.
        if find_column(roles, error.column) is None:
            raise
        problem = str(error)
    shard = open_with([])  # by now the first reading's scratch file is gone
    return _Opened(model, reasons, rows, shard, problem)


@dataclass(frozen=True)
class _Scoring:
    model: Scorer
    reasons: Reasons | None
    metrics: InputMetrics
    check: ChangedColumnCheck
    drift: DriftMeter

    def predictions(self, shard: Shard, kept: KeptColumns, done: int) -> Iterator[pa.RecordBatch]:
        """The rows after the first `done`, which still count for the metrics, checks and drift."""
        model, reasons, features = self.model, self.reasons, self.model.signature.features
        columns = match_columns([feature.column for feature in features], shard.schema.names)
        end = 0
        for batch, copied in kept.beside(shard.iter_batches()):
            start, end = end, end + batch.num_rows
            inputs = batch.select(columns)
            block = encode(features, inputs, shard, start)
            self.check.see(inputs, block)
            self.drift.see_rows(inputs, block)
            if end <= done and not self.metrics.has_labels:
                continue
            scores = model.for_tables()(block)
            self.metrics.see(batch, scores, start)
            step = reasons.piece_rows if reasons else batch.num_rows
            for first in range(max(done - start, 0), batch.num_rows, step):
                piece = slice(first, first + step)
                self.drift.see_scores(scores[piece])  # the ledger has those of the rows done
                found = {name: values[piece] for name, values in copied.items()}
                found |= model.columns(scores[piece])
                found |= reasons.columns(inputs[piece], block[piece]) if reasons else {}
                yield pa.record_batch(found)
