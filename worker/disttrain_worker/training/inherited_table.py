"""Fits a job's table to the model that it continues. All ranks call these together."""

import logging
from dataclasses import replace

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain_worker.features.inheritance import (
    check_classes,
    check_positive_class,
    with_new_categories,
)
from disttrain_worker.features.labels import Target
from disttrain_worker.features.numbering import numbering_columns
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.survey import leave_out
from disttrain_worker.sources.columns import Names, find_column
from disttrain_worker.training.parent import Parent
from disttrain_worker.training.reading import roles_of
from disttrain_worker.training.tables import Tables

log = logging.getLogger(__name__)


def inherited_target(parent: Parent, tables: Tables, quantiles: list[float] | None) -> Target:
    """The parent's classes, quantiles, origin and threshold, for the columns that the job names."""
    assert parent.signature
    data, target = tables.data, parent.signature.target
    with parent.fitting():
        if not (data.label and find_column([data.label], str(target.column))):
            raise DataError(f"it predicts {target.column!r}, but data.label is {data.label!r}")
        if (target.problem is Problem.RANKING) != bool(data.group):
            fix = "leave out data.group" if data.group else "set data.group"
            raise DataError(f"it is a {target.in_words()}; {fix}")
        if not target.classes and data.label in data.categorical:
            raise DataError(f"it is a {target.in_words()}; take that out of data.categorical")
        if quantiles and quantiles != target.quantiles:
            has = f"the quantiles {target.quantiles}" if target.quantiles else "no quantiles"
            raise DataError(f"it predicts {has}; leave out xgboost.quantiles")
        check_positive_class(target, data)
        check_classes(target, tables.whole, data.label, tables.gang)
    return tables.in_own_roles(target)


def with_table(parent: Parent, tables: Tables, target: Target) -> tuple[Parent, Signature]:
    """The parent with what is new in the table, and the signature of the continued model."""
    assert parent.signature
    earlier, data, train = parent.signature, tables.data, tables.shards["train"]
    with parent.fitting():
        _check_present(earlier, tables)
        left_out = _left_out(parent, earlier, tables)
        features = [with_new_categories(f, train, data, tables.gang) for f in earlier.features]
        signature = earlier.model_copy(update={"features": features}).with_target(target)
        signature = signature.in_zone(data.time_zone)
        for name in data.tables:
            tables.check_changed_columns(signature, name, tables.shards[name])
    added = {
        new.column: len(new.categories or []) - len(old.categories or [])
        for old, new in zip(earlier.features, features, strict=True)
        if old != new
    }
    if added:
        log.info("New categories: %s", ", ".join(f"{c} ({n})" for c, n in list(added.items())[:20]))
    return replace(parent, new_categories=added, left_out=left_out), signature


def _check_present(earlier: Signature, tables: Tables) -> None:
    barred = {*roles_of(tables.data), *tables.unasked_columns()}
    names = Names(name for name in tables.whole.schema.names if name not in barred)
    if missing := [f.column for f in earlier.features if f.column not in names]:
        raise DataError(f"it needs the columns {missing[:10]}, which are not among the features")


def _left_out(parent: Parent, earlier: Signature, tables: Tables) -> tuple[str, ...]:
    """The columns that the parent does not know. Refuses one that its job did not leave out."""
    data, names = tables.data, tables.learnable(tables.whole).schema.names
    known = {*roles_of(data), *Names(names).find_all(f.column for f in earlier.features)}
    others = [name for name in names if name not in known]
    then = parent.setting("data")
    unused = Names(
        [
            *(then.get(role, "") for role in ("weight", "group")),
            *then.get("ignore", ()),
            *then.get("split", {}).values(),
            *parent.manifest.get("numberingColumns", ()),
            *parent.manifest.get("parent", {}).get("leftOut", ()),
        ]
    )
    new = others
    if not data.features:  # or the job has asked for each of them
        new = [] if "features" in then else [name for name in others if name not in unused]
        numbering = numbering_columns(tables.whole, new, tables.rows_left_out, tables.gang)
        new = [name for name in new if name not in numbering]
    if new:
        raise DataError(f"it does not know the columns {new[:10]}. {leave_out(new, data)}")
    if others:
        log.info("Leaving out columns that the earlier model does not use: %s", ", ".join(others))
    return tuple(others)
