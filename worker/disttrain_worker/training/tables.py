"""A job's `data` section, opened: this rank's rows of each table, and the columns' roles."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from disttrain.errors import DataError, SpecError
from disttrain.job import Data
from disttrain.job.metric_names import Problem
from disttrain_worker.features import labels
from disttrain_worker.features.changed_columns import ChangedColumnCheck
from disttrain_worker.features.encoding import inputs_and_blocks, match_columns
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.survey import survey_features
from disttrain_worker.features.values import is_instant
from disttrain_worker.metrics import Labels
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard, find_column
from disttrain_worker.training.reading import is_unasked, read_tables, roles_of, side_columns
from disttrain_worker.training.splits import Splitter

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tables:
    """All ranks call its methods together."""

    data: Data  # with columns spelt as in the training table
    shards: dict[str, Shard]  # `train`, and `validation` and `test` if there are such rows
    rows: dict[str, int]  # on all ranks: those of each shard, and those left out, by reason
    gang: Communicator
    whole: Shard  # the rows of `data.train`, before any are held out

    @classmethod
    def read(
        cls,
        runtime: Runtime,
        earlier: Signature | None = None,
        *,
        lazy: bool = False,
        keeps_text: Callable[[], bool] = lambda: False,
    ) -> Self:
        """With no rows held out yet. `earlier` is that of the model that the job continues."""
        data, shards, left_out = read_tables(runtime, earlier, lazy=lazy, keeps_text=keeps_text)
        return cls(data, shards, dict(left_out), runtime.gang, shards["train"])

    @property
    def own_rows(self) -> dict[str, int]:
        return {name: shard.num_rows for name, shard in self.shards.items()}

    @property
    def rows_left_out(self) -> int:
        return sum(self.rows.get(why, 0) for why in ("filtered", "unlabelled", "weightless"))

    def split(self, splitter: Splitter) -> Self:
        """With the job's fractions held out. The test rows go first, so they are the latest."""
        data, shards, rest = self.data, dict(self.shards), 1.0
        for role, fraction in (
            ("test", data.test_fraction),
            ("validation", data.validation_fraction),
        ):
            if fraction:
                if not (parts := splitter.hold_out(shards["train"], fraction / rest, role)):
                    unit = "queries" if data.group else "rows"
                    raise DataError(f"data.{role}Fraction needs at least two {unit}")
                (shards["train"], shards[role]), rest = parts, rest - fraction
        shards = {name: shards[name] for name in ("train", "validation", "test") if name in shards}
        counts = self.gang.sum_counts([shard.num_rows for shard in shards.values()]).tolist()
        rows = Counter(dict(zip(shards, counts, strict=True))) + Counter(self.rows)
        log.info("Rows: %s", ", ".join(f"{count:,} {name}" for name, count in rows.items()))
        return replace(self, shards=shards, rows=dict(rows))

    def folds(self, train: Shard, count: int, seed: int) -> list[tuple[Shard, Shard]]:
        """For a function, whose label is stratified if it holds classes."""
        label, target = self.data.label, None
        if label and not self.data.group and labels.holds_classes(train, label, self.gang):
            target = self.target(None, train)
        return Splitter(self.data.split, target, seed, self.gang).folds(train, count)

    def unasked_columns(self) -> list[str]:
        """Those that were read only to choose rows or to report on them."""
        data, names = self.data, self.whole.schema.names
        side = {find_column(names, name) for name in side_columns(data)} - {*roles_of(data)}
        return [name for name in names if name in side and is_unasked(data, name)]

    def learnable(self, shard: Shard, others: Sequence[str] = ()) -> Shard:
        """Without `others`, and without the columns that are no features and have no role."""
        data, unused = self.data, {*self.unasked_columns(), *others}
        if split := data.split:
            # A held-out group is new, and so is a held-out time, but for its hour and the like.
            is_date = is_instant(self.whole.schema.field(split.column).type)
            stays = is_date if split.time else bool(data.features)
            if not stays and split.column not in roles_of(data):
                unused.add(split.column)
        return shard.ignore([name for name in shard.schema.names if name in unused])

    def survey(self, train: Shard, problem: Problem | None) -> Signature:
        """`problem` is what the job asks for; by default the label tells."""
        return self.signature(self.learnable(train), self.target(problem, train))

    def signature(self, train: Shard, target: Target, *, calendar: bool = False) -> Signature:
        """Every column of `train` that has no role becomes a feature."""
        data, label = self.data, target.column
        if target.problem is Problem.REGRESSION and label and not data.group:
            origin = labels.survey_origin(train, label, self.gang)
            target = target.model_copy(update={"origin": origin})
            if not data.csv.allow_totals:
                labels.refuse_sum_row(replace(self.whole, chosen=None), label, self.gang)
        if data.positive_label is not None:
            classes = labels.with_positive_last(target.classes or [], data.positive_label)
            target = target.model_copy(update={"classes": classes})
        signature = survey_features(train, target, data, self.gang, calendar=calendar)
        for name in list(data.tables)[1:]:
            self.check_changed_columns(signature, name, self.shards[name])
        return signature

    def in_own_roles(self, target: Target) -> Target:
        """An earlier model's target, with the label, weight and group that this job names."""
        data = self.data
        roles = {"column": data.label, "weight": data.weight, "group": data.group}
        return target.model_copy(update=roles)

    def encoded_like(self, signature: Signature, train: Shard) -> Signature:
        """An earlier model's encoding, just as it is, if these tables still fit it."""
        signature = signature.in_zone(self.data.time_zone)
        for name, shard in (self.shards | {"train": train}).items():
            self.check_changed_columns(signature, name, shard)
        return signature

    def check_changed_columns(self, signature: Signature, name: str, shard: Shard) -> None:
        """Refuse a table whose columns have lost the meaning that they have in `signature`."""
        data, check = self.data, ChangedColumnCheck(signature)
        for inputs, block in inputs_and_blocks(signature.features, shard):
            check.see(inputs, block)
        check.finish(
            self.gang, f"data.{name}", data.allow_unseen, "data.allowUnseen", data.categorical
        )

    def target(self, problem: Problem | None, train: Shard) -> Target:
        """The kind of problem, and the classes of `data.train`, held out or not."""
        data, column = self.data, self.data.label
        if column is None:
            raise SpecError("data.label is required: it names the column to predict")
        match_columns([column], train.schema.names)
        shard, declared = self.whole, column in data.categorical
        classes = None
        if problem is None and data.group:
            problem = Problem.RANKING
        elif problem is None and not (declared or labels.holds_classes(shard, column, self.gang)):
            problem = Problem.REGRESSION
        elif problem in (None, Problem.BINARY, Problem.MULTICLASS):
            classes = labels.survey_classes(shard, column, self.gang, as_written=declared)
            if len(classes) < 2 or (problem is Problem.BINARY and len(classes) > 2):
                need = "two classes" if problem is Problem.BINARY else "two classes or more"
                raise DataError(
                    f"the label {column!r} must hold {need}, but holds {len(classes)}:"
                    f" {classes[:6]}"
                )
            problem = problem or (Problem.BINARY if len(classes) == 2 else Problem.MULTICLASS)
        assert problem is not None
        return Target(
            problem=problem, column=column, classes=classes, weight=data.weight, group=data.group
        )


def labels_of(shard: Shard, target: Target) -> Labels:
    assert target.column is not None
    (label,) = match_columns([target.column], shard.schema.names)
    weight = target.weight and find_column(shard.schema.names, target.weight)
    weights = labels.read_weights(shard, weight) if weight else None
    query = None
    if shard.queries is not None:
        _, starts, query = np.unique(shard.sample_ids, return_index=True, return_inverse=True)
        if weights is not None and (weights != weights[starts][query]).any():
            raise DataError(f"the weight {weight!r} must be the same in all rows of a query")
    return Labels(labels.read_labels(target, shard, label), weights, query)


def open_tables(runtime: Runtime) -> Tables:
    """For a user's function: each pass reads the source. All ranks call this together."""
    tables = Tables.read(runtime, lazy=True)
    tables = tables.split(Splitter(tables.data.split, None, runtime.spec.seed, runtime.gang))
    unasked = tables.unasked_columns()
    return replace(tables, shards={n: shard.ignore(unasked) for n, shard in tables.shards.items()})
