"""Data that is ready to learn from. Preparing is apart from fitting, so it can serve many fits."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError, SpecError
from disttrain.job.metric_names import Problem
from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.features.labels import Target
from disttrain_worker.features.numbering import numbering_columns
from disttrain_worker.features.signature import Signature
from disttrain_worker.metrics import Labels
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard
from disttrain_worker.training.class_weights import class_weights
from disttrain_worker.training.footprint import Footprint
from disttrain_worker.training.inherited_table import inherited_target, with_table
from disttrain_worker.training.parent import Parent
from disttrain_worker.training.reading import roles_of, side_columns
from disttrain_worker.training.splits import Splitter
from disttrain_worker.training.tables import Tables, labels_of

log = logging.getLogger(__name__)

CURVE_ROWS = 20_000  # the training curve is measured on about so many rows at most
_HELD_SHARE, _MOST_HELD = 0.2, 200_000  # of the rows that a job holds out to find its length
_LEAST_TO_HOLD_OUT = 20
# Part of every new checkpoint's fingerprint. A job that resumes an older checkpoint prepares its
# table as that release did: rows held out evenly along the table, every column a feature, dates as
# seconds alone, and all stored text as categories.
_MARK = "preparation 2"


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """What the loop needs of any data, be it a table or a graph."""

    target: Target
    # Of this rank's rows, for `train` and any of `validation`, `test` and `sample`. A large table
    # has a `sample` of its training rows, on which the training curve is measured.
    labels: dict[str, Labels]
    rows: dict[str, int]  # how many all ranks have read, by table
    own_rows: dict[str, int]  # the same for this rank
    marks: list[str]  # for a checkpoint's fingerprint: what was done that the spec does not tell
    class_weights: NDArray[np.float32] | None = None
    finds_length: bool = False  # the job leaves it to us how long to train
    is_trial: bool = False  # its validation rows are ours, and a fit on all rows follows
    is_from_old_checkpoint: bool = False  # and so trains as that one began
    parent: Parent | None = None  # the model that the job continues
    # In a search: what one fit of these rows leaves for the next, such as their bins.
    cache: dict[str, Any] | None = None
    # What to beat, if not a constant: a simple rule's scores for each held-out table.
    baseline_scores: dict[str, NDArray[Any]] | None = None
    measures_train: bool = True  # False if figures of the training rows would mislead
    notes: Sequence[str] = ()  # what its user should know of how the data were prepared

    @property
    def is_searched(self) -> bool:
        """Whether it is a fold of a search, which shows no curves."""
        return self.cache is not None

    def folds(self, count: int) -> list[Self]:
        """The training rows alone, with other `validation` rows among them in each.

        A single fold validates on a fifth of them. All ranks call this together.
        """
        raise NotImplementedError

    def with_own_validation(self) -> Self:
        """Only the training and the validation rows."""
        return replace(self, labels={name: self.labels[name] for name in ("train", "validation")})

    def class_weighted(self, table: str) -> Labels:
        """The labels with the weights that training gives them. Metrics use the plain `labels`."""
        labels = self.labels[table]
        if self.class_weights is None:
            return labels
        factors = self.class_weights[labels.label.astype(np.intp)]
        return replace(labels, weight=factors if labels.weight is None else factors * labels.weight)

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, target=self.target.model_copy(update={"threshold": threshold}))


@dataclass(frozen=True, kw_only=True)
class PreparedTable(Prepared):
    signature: Signature  # how its columns become features
    shards: dict[str, Shard]  # this rank's rows, in the order of `labels`
    splitter: Splitter
    numbering: list[str]  # columns that only number the rows, and so are no features
    side_columns: list[str]  # read to choose rows or to report on them

    def with_threshold(self, threshold: float) -> Self:
        changed = super().with_threshold(threshold)
        return replace(changed, signature=self.signature.with_target(changed.target))

    def footprint(self, runtime: Runtime) -> Footprint:
        rows, classes = sum(self.own_rows.values()), len(self.target.classes or ())
        return Footprint(runtime, rows, self.shards["train"].schema, classes)

    def holding_out(self) -> Self | None:
        """The training rows alone, split to find how long to train; None if they are too few."""
        rows = int(self.splitter.gang.sum_counts([self.shards["train"].num_rows])[0])
        if rows < _LEAST_TO_HOLD_OUT:
            return None
        share = min(_HELD_SHARE, _MOST_HELD / rows)
        parts = self.splitter.hold_out(self.shards["train"], share, "validation")
        return parts and replace(self, is_trial=True).on(
            {"train": parts[0], "validation": parts[1]}
        )

    def folds(self, count: int) -> list[Self]:
        if count > 1:
            parts = self.splitter.folds(self.shards["train"], count)
            try:
                return [self.on({"train": t, "validation": v}, curve=False) for t, v in parts]
            except DataError as error:
                raise DataError(f"tune.folds: in one of {count} folds, {error}") from None
        if (trial := self.holding_out()) is None:
            raise DataError(f"tune needs {_LEAST_TO_HOLD_OUT} training rows, or validation rows")
        return [trial.with_own_validation()]

    def with_own_validation(self) -> Self:
        return self.on({name: self.shards[name] for name in ("train", "validation")}, curve=False)

    def on(self, shards: dict[str, Shard], *, curve: bool = True) -> Self:
        """The same preparation for these rows. With `curve`, a `sample` of them joins them."""
        train, rows = shards["train"], self.rows["train"]
        if curve and "validation" in shards and rows > CURVE_ROWS:
            draws = uniform(
                train.sample_ids, other_seed(self.splitter.seed, Purpose.CURVE_SAMPLE), 0
            )
            shards = shards | {"sample": train.filter(draws < CURVE_ROWS / rows)}
        labels = {name: labels_of(shard, self.target) for name, shard in shards.items()}
        if self.splitter.split and len(self.target.classes or []) == 2 and not self.parent:
            self._check_both_classes(labels["train"])
        return replace(self, shards=shards, labels=labels)

    def _check_both_classes(self, train: Labels) -> None:
        assert self.target.classes
        counts = self.splitter.gang.sum_counts(np.bincount(train.label.astype(np.intp), None, 2))
        if not counts.all():
            raise DataError(
                f"data.split.{self.splitter.kind} holds out every row of the class"
                f" {self.target.classes[int(counts.argmin())]!r}, which then cannot be learnt"
            )


def prepare_table(
    runtime: Runtime,
    problem: Problem | None = None,
    *,
    quantiles: list[float] | None = None,
    marks: Sequence[str] = (),
    as_given: bool = False,
    parent: Parent | None = None,
) -> PreparedTable:
    """All ranks call this together.

    `problem` is what the job asks for; by default the label tells. `marks` are the learner's own,
    for the fingerprint. With `as_given`, no feature is added to the columns or taken from them.
    With a `parent`, the features and the target are its own.
    """
    spec, gang = runtime.spec, runtime.gang
    if spec.parent and not parent:
        raise SpecError(f"{spec.task}.from: {spec.learner} cannot continue an earlier model")

    @functools.cache
    def has_old_checkpoint() -> bool:
        return runtime.checkpoints.exist(runtime.inputs.fingerprint(*marks))

    earlier = parent.signature if parent else None
    tables = Tables.read(runtime, earlier, keeps_text=has_old_checkpoint)
    is_old = has_old_checkpoint()
    as_given, data = as_given or is_old, tables.data
    if parent:
        target = inherited_target(parent, tables, quantiles)
    else:
        target = tables.target(Problem.REGRESSION if quantiles else problem, tables.whole)
        target = target.model_copy(update={"quantiles": quantiles})
    is_stratified = target.classes and not is_old
    splitter = Splitter(data.split, target if is_stratified else None, spec.seed, gang)
    finds_length = spec.finds_length and not is_old
    if finds_length and spec.threshold and not (spec.threshold.value or data.has_validation):
        # A threshold fits only the model that it was chosen for, so there can be no refit.
        share = _HELD_SHARE * (1 - (data.test_fraction or 0))
        tables = replace(tables, data=data.model_copy(update={"validation_fraction": share}))
    tables = tables.split(splitter)
    numbering = [] if as_given or parent else _numbering(tables)
    if parent:
        parent, signature = with_table(parent, tables, target)
    else:
        train = tables.learnable(tables.shards["train"], numbering)
        signature = tables.signature(train, target, calendar=not as_given)
    applies = {  # by mark
        "weightless": "weightless" in tables.rows,
        _MARK: not is_old,
        "own length": finds_length,
    }
    prepared = PreparedTable(
        target=signature.target,
        labels={},
        rows=tables.rows,
        own_rows=tables.own_rows,
        marks=[*marks, *signature.rescaled, *(mark for mark in applies if applies[mark])],
        finds_length=finds_length,
        is_from_old_checkpoint=is_old,
        parent=parent,
        signature=signature,
        shards={},
        splitter=splitter,
        numbering=numbering,
        side_columns=side_columns(data),
    ).on(tables.shards)
    prepared.footprint(runtime).report()
    if data.class_weight is None:
        return prepared
    weights = class_weights(data.class_weight, prepared.target, prepared.labels["train"], gang)
    return replace(prepared, class_weights=weights)


def _numbering(tables: Tables) -> list[str]:
    """The columns to leave out since they only number the rows.

    A column that the user listed stays, and so do all if there would be no feature left.
    """
    data, names = tables.data, tables.learnable(tables.whole).schema.names
    features = [name for name in names if name not in roles_of(data)]
    unlisted = [] if data.features else [name for name in features if name not in data.categorical]
    found = numbering_columns(tables.whole, unlisted, tables.rows_left_out, tables.gang)
    if len(found) in (0, len(features)):
        return []
    log.info("Leaving out columns that only number the rows: %s", ", ".join(found))
    return found
