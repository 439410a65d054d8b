"""For `qualityGate.noWorse`: the model that is in the output, scored on this job's held-out rows.

It reads the table again, as a `predict` job would, since it may need other columns than the job.
"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError, GateError, SpecError
from disttrain.job.gate import GateComparison, final_metrics, gated_table
from disttrain.job.metric_names import CLASS_METRICS, QUANTILE_METRICS, Problem, parse_metric
from disttrain_worker.collectives import fail_together
from disttrain_worker.features.encoding import encode_batches
from disttrain_worker.features.labels import Target
from disttrain_worker.features.values import names
from disttrain_worker.libraries import import_xgboost_alone
from disttrain_worker.metrics import Evaluator, Labels
from disttrain_worker.metrics.quantiles import median
from disttrain_worker.prediction.loading import ModelFile, is_safetensors, read_model
from disttrain_worker.publish import read_manifest
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard, find_column
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.scorer import Scorer, Scores

log = logging.getLogger(__name__)

_OF_PREDICTED_CLASS = ("accuracy", "error", "merror", *CLASS_METRICS)


@dataclass(frozen=True)
class EarlierModel:
    sha256: str
    table: str
    metric: str
    labels: Labels  # of this rank's rows
    scores: Scores  # as the new model would give them

    @classmethod
    def score(cls, runtime: Runtime, data: PreparedTable) -> Self | None:
        """None if the job asks for no comparison, or has no model to compare with.

        All ranks call this together, before they train.
        """
        gate, location = runtime.spec.quality_gate, str(runtime.spec.output)
        if not (gate and gate.no_worse):
            return None
        final_metrics([], data.target.problem, gate, data.target.quantiles)  # refuses an unfit one
        table = gated_table(data.labels)
        try:
            if (content := _read(location, runtime.gang)) is None:
                log.info("The output has no model yet that this one must equal")
                return None
            log.info("Scoring the earlier model on the %s rows", table)
            model = _open(content, location)
            codes = class_codes(model, data.target)
            _check_levels(model.signature.target, data.target, gate.metric)
            scores = _score_rows(runtime, model, data, table)
        except (DataError, SpecError) as error:
            raise GateError(
                f"qualityGate.noWorse: the model in {location} cannot be scored on the {table}"
                f" rows: {error}. To replace it all the same, run once without noWorse"
            ) from None
        scores = in_new_terms(model, scores, codes, data.target, gate.metric)
        return cls(
            hashlib.sha256(content).hexdigest(), table, gate.metric, data.labels[table], scores
        )

    def measure(self, evaluator: Evaluator) -> GateComparison:
        """All ranks call this together, with the evaluator that measures the new model."""
        evaluator = replace(evaluator, threshold=None)  # its own is in its scores
        value = evaluator([self.metric], self.labels, self.scores).get(self.metric)
        return GateComparison(
            table=self.table, metric=self.metric, earlier=value, earlier_sha256=self.sha256
        )


def beside(
    earlier: GateComparison, metrics: Mapping[str, Mapping[str, float]], files: Mapping[str, bytes]
) -> GateComparison:
    """With the figure of the new model, whose `metrics` and `files` these are."""
    new = metrics[earlier.table].get(earlier.metric)
    # Training and a model's file may round a score differently, and so break a tie.
    is_same = earlier.earlier_sha256 in (hashlib.sha256(f).hexdigest() for f in files.values())
    return earlier.model_copy(update={"new": new} | ({"earlier": new} if is_same else {}))


def class_codes(model: Scorer, target: Target) -> NDArray[np.int64] | None:
    """For each of its classes, the index among the job's; a class that is gone gets a later one.

    Refuses a model that predicts something else.
    """
    earlier, classes = model.signature.target, target.classes
    is_other_label = earlier.column and not find_column([str(target.column)], earlier.column)
    if is_other_label or (
        target.problem is not Problem.RANKING and bool(earlier.classes) != bool(classes)
    ):
        raise DataError(f"it is a {earlier.in_words()}, and this job is a {target.in_words()}")
    if not (classes and earlier.classes):
        if model.no_scores().ndim > 1 and not earlier.quantiles:
            raise DataError("it gives several values for each row")
        return None
    known = [target.code_of(name) for name in names(pa.array(earlier.classes)).to_pylist()]
    if len(set(known) - {None}) < 2:
        raise DataError(f"its classes are {earlier.classes[:6]}, and this job's {classes[:6]}")
    spare = iter(range(len(classes), len(classes) + len(known)))
    return np.array([next(spare) if code is None else code for code in known])


def _check_levels(earlier: Target, target: Target, metric: str) -> None:
    if parse_metric(metric).kind in QUANTILE_METRICS and earlier.quantiles != target.quantiles:
        raise DataError(
            f"it predicts {earlier.quantiles or 'no'} quantiles, and this job"
            f" {target.quantiles or 'none'}, so their {metric} cannot be compared"
        )


def in_new_terms(
    model: Scorer, scores: Scores, codes: NDArray[np.int64] | None, target: Target, metric: str
) -> Scores:
    """Its scores in the job's order of classes. One that it never saw has the probability 0."""
    if (levels := model.signature.target.quantiles) and levels != target.quantiles:
        return median(scores, levels)
    if codes is None or target.classes is None:
        return scores
    parsed = parse_metric(metric)
    table = np.zeros((len(scores), max(len(target.classes), codes.max() + 1)))
    if parsed.kind in _OF_PREDICTED_CLASS and parsed.argument is None:
        # Certain of what it predicts, so that its own threshold counts, and not the job's.
        table[np.arange(len(scores)), model.columns(scores, codes)["prediction"]] = 1
    elif scores.ndim == 1:
        table[:, codes] = np.column_stack([1 - scores.astype(float), scores])
    else:
        table[:, codes] = scores
    return table[:, 1] if target.problem is Problem.BINARY else table


def _read(location: str, gang: Communicator) -> bytes | None:
    with fail_together(gang):
        content = read_model(location)[0] if not gang.rank and read_manifest(location) else b""
    return bytes(gang.broadcast_bytes(content)) or None


def _open(content: bytes, location: str) -> Scorer:
    if not is_safetensors(content):
        import_xgboost_alone()
    return ModelFile(content, location).open()


def _score_rows(runtime: Runtime, model: Scorer, data: PreparedTable, table: str) -> Scores:
    section, gang = runtime.spec.data, runtime.gang
    assert section
    model = replace(model, signature=model.signature.in_zone(section.time_zone))
    features, rows = model.signature.features, data.shards[table]
    source = runtime.inputs.chosen[table if table in section.tables else "train"].open(
        gang,
        csv=section.csv.model_copy(update={"allow_totals": True}),  # the job has checked them
        columns=[feature.column for feature in features],
        text=[feature.column for feature in features if feature.kind == "category"],
        like=model.signature.table_schema,
    )
    if rows.queries is None:
        return _score_own(model, source, rows.row_numbers, gang)
    # Rows have moved to the rank of their query, so each rank asks those that read them.
    ends = np.maximum.accumulate(gang.allgather(int(source.row_numbers.max(initial=-1))))
    readers = np.searchsorted(ends, rows.row_numbers)
    order, sent = readers.argsort(), np.bincount(readers, minlength=gang.world_size)
    received = gang.all_to_all_counts(sent)
    asked = gang.all_to_all(rows.row_numbers[order], sent, received)
    answers = _score_own(model, source, asked, gang).astype(np.float64)
    return gang.all_to_all(answers, received, sent)[order.argsort()]


def _score_own(
    model: Scorer, source: Shard, numbers: NDArray[np.int64], gang: Communicator
) -> Scores:
    """The rows with these numbers, in this order."""
    wanted = source.filter(np.isin(source.row_numbers, numbers))
    with fail_together(gang):
        blocks = encode_batches(model.signature.features, wanted)
        scores = np.concatenate([model.no_scores(), *map(model.for_tables(), blocks)])
    return scores[np.searchsorted(wanted.row_numbers, numbers)]
