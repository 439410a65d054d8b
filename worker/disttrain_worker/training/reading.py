"""Reads the tables of a job's `data` section, and leaves out the rows that it does not want."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job import Data
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.features.labels import is_labelled, read_weights
from disttrain_worker.features.queries import whole_queries
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.values import is_text
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Listing, Shard, find_column, source_of
from disttrain_worker.sources.choosing import ChosenRows, RowChooser
from disttrain_worker.sources.partitions import partition_names
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.text.stored_text import with_inferred_types
from disttrain_worker.training.footprint import check_room


def read_tables(
    runtime: Runtime, earlier: Signature | None, *, lazy: bool, keeps_text: Callable[[], bool]
) -> tuple[Data, dict[str, Shard], Counter[str]]:
    """The section with columns as the table spells them, the shards, and the rows left out.

    All ranks call this together. Unless `lazy`, each reads its rows now, and keeps those that have
    a label and a weight above 0. The others would shape bins, scales and classes. Text files are
    read as they were for the `earlier` model. `keeps_text` is asked once the inputs are pinned:
    whether numbers and dates that are stored as text are to stay so.
    """
    data, gang = runtime.spec.data, runtime.gang
    assert data
    query = TableQuery(data.as_of, data.where, data.time_zone)
    queries = dict.fromkeys(data.tables, query.for_another_table()) | {"train": query}
    # The names are the pin's key, and a stored pin names `validation` always and `test` if given.
    listings = runtime.inputs.tables(
        queries, **{"train": data.train, "validation": None} | data.tables
    )
    usual_label = earlier.target.column if earlier else source_of(listings["train"]).default_label
    data = data.model_copy(update={"label": data.label or usual_label})
    chosen = _choose_rows(runtime, data, listings)
    train = _open_train(data, chosen["train"], earlier, gang)
    data = _as_spelt(data, train.schema.names)
    if not lazy:
        check_room(runtime, data, train)
    if not (lazy or earlier or keeps_text()):  # an earlier model has settled its columns' types
        train = _with_text_read(train.materialize(), listings["train"], data, gang)
    shards, left_out = {}, Counter(filtered=sum(rows.filtered for rows in chosen.values()))
    for name, locations in data.tables.items():
        shard = train if name == "train" else _open_like(train, data, chosen[name], gang)
        table = f"data.{name} ({', '.join(locations)})"
        if not shard.total_rows:
            raise DataError(f"data.{name} has no rows: {', '.join(locations)}")
        shard = shard if lazy else shard.materialize()
        if data.label and not lazy:
            (label,) = match_columns([data.label], shard.schema.names)
            problem = f"no row of {table} has a value in the label {label!r}"
            shard, count = _keep(shard, is_labelled(shard, label), gang, problem)
            left_out["unlabelled"] += count
        if weight := data.weight and not lazy and find_column(shard.schema.names, data.weight):
            problem = f"every {'training' if name == 'train' else name} row has a weight of 0"
            shard, count = _keep(shard, read_weights(shard, weight) > 0, gang, problem)
            left_out.update({"weightless": count, name: count})  # they count as the table's too
        if data.group:
            (group,) = match_columns([data.group], shard.schema.names)
            shard = whole_queries(shard, group, gang)
        shards[name] = shard
    return data, shards, +left_out


def roles_of(data: Data) -> list[str]:
    return [name for name in (data.label, data.weight, data.group) if name]


def side_columns(data: Data) -> list[str]:
    """Those that are read to split rows or to report on them, be they features or not."""
    return [*data.segments, *([data.split.column] if data.split else [])]


def is_unasked(data: Data, column: str) -> bool:
    """Whether `data.ignore` or `data.features` leaves that column out."""
    is_unlisted = data.features and not find_column(data.features, column)
    return bool(find_column(data.ignore, column) or is_unlisted)


def _choose_rows(
    runtime: Runtime, data: Data, listings: dict[str, Listing]
) -> dict[str, ChosenRows]:
    chooser = RowChooser(
        "data.where", data.where, runtime.gang, data.csv, data.time_zone, data.categorical
    )
    chosen = runtime.inputs.chosen
    for name, locations in data.tables.items():
        like = None if name == "train" else chosen["train"].tested
        chosen[name] = chooser.choose(listings[name], like)
        if chosen[name].keeps_none:
            raise DataError(
                f"no row of data.{name} ({', '.join(locations)}) meets data.where: {data.where}"
            )
    return chosen


def _open_train(
    data: Data, rows: ChosenRows, earlier: Signature | None, gang: Communicator
) -> Shard:
    side = side_columns(data)
    categories = [f.column for f in earlier.features if f.kind == "category"] if earlier else []
    needed = [*roles_of(data), *side]
    return rows.open(
        gang,
        csv=data.csv,
        columns=data.features and [*data.features, *needed],
        required=[*needed, *(name for name in data.categorical if not data.features)],
        ignore=[name for name in data.ignore if find_column(side, name) is None],
        categorical=[*data.categorical, *filter(None, [data.group])],
        like=earlier.table_schema if earlier else None,
        text=[name for name in categories if not find_column(data.categorical, name)],
    )


def _with_text_read(train: Shard, listing: Listing, data: Data, gang: Communicator) -> Shard:
    """Numbers and dates that are stored as text, in the columns that a model learns from."""
    unused = [name for name in data.segments if is_unasked(data, name)]
    others = filter(None, [data.weight, data.group, data.split.group if data.split else None])
    return with_inferred_types(
        train,
        gang,
        data.csv,
        label=data.label,
        categorical=data.categorical,
        untouched=[*unused, *others],
        partitions=partition_names(listing.partitions),
    )


def _open_like(train: Shard, data: Data, rows: ChosenRows, gang: Communicator) -> Shard:
    optional = [data.weight] if data.weight else []
    return rows.open(
        gang,
        csv=data.csv,
        columns=[name for name in train.schema.names if name not in optional],
        optional=optional,
        like=train.schema,
        # As written, since `NA` may be a category; the vocabulary forgives other spellings.
        text=[f.name for f in train.schema if is_text(f.type) and f.name not in roles_of(data)],
    )


def _keep(
    shard: Shard, wanted: NDArray[np.bool_], gang: Communicator, if_none: str
) -> tuple[Shard, int]:
    """The wanted rows, and how many all ranks have dropped.

    The rows are numbered anew, so that they are sampled as if the table had no others.
    """
    own = int(np.count_nonzero(wanted))
    kept, others = gang.sum_counts([own, len(wanted) - own]).tolist()
    if not kept:
        raise DataError(if_none)
    if not others:
        return shard, 0
    shard = shard.filter(wanted)
    chosen = np.ones(shard.range_rows, bool) if shard.chosen is None else shard.chosen
    return replace(shard, renumbered=gang.sum_counts_before([own]) + chosen.cumsum() - 1), others


def _as_spelt(data: Data, names: list[str]) -> Data:
    def spelt(field: str, wanted: str) -> str:
        if (found := find_column(names, wanted)) is None:
            shown = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
            raise DataError(
                f"data.{field}: {data.train[0]} has no column {wanted!r}; it has {shown}"
            )
        return found

    update: dict[str, Any] = {
        field: spelt(field, wanted)
        for field in ("label", "weight", "group")
        if (wanted := getattr(data, field))
    }
    if len(set(update.values())) < len(update):
        raise DataError(f"data.{' and data.'.join(update)} must name different columns")
    used = [name for name in data.categorical if name not in data.ignore]
    if data.features:
        used = [name for name in used if find_column(names, name)]
    update["categorical"] = [spelt("categorical", name) for name in used]
    update["segments"] = [spelt("segments", name) for name in data.segments]
    if data.split:
        ((way, column),) = data.split.to_dict().items()
        update["split"] = data.split.model_copy(update={way: spelt(f"split.{way}", column)})
    return data.model_copy(update=update)
