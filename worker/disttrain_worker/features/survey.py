"""The ranks look at their training rows and agree on what each column becomes."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from disttrain.errors import DataError
from disttrain.job import Data
from disttrain_worker.features import spark_vectors
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Feature, TimePart
from disttrain_worker.features.exact import Exact
from disttrain_worker.features.labels import Target
from disttrain_worker.features.order import nth_least
from disttrain_worker.features.profile import survey_profiles
from disttrain_worker.features.rescaling import Rescaling, survey_rescalings
from disttrain_worker.features.signature import Signature
from disttrain_worker.features.vocabulary import UnusableColumnError, categories_of, count_names
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard

log = logging.getLogger(__name__)

MAX_SPARSE_WIDTH = 1 << 24
_EXPLAINED_COLUMNS = 5
# Of a sparse column's many features, only those with values this large are candidates to rescale.
_LARGE_ENTRY = 2**14
# Spark's vectors stay sparse if they are this long, and have this many zeros for each entry.
_LONG_VECTOR, _ZEROS_AN_ENTRY = 256, 32


def survey_features(
    shard: Shard, target: Target, data: Data, gang: Communicator, *, calendar: bool = False
) -> Signature:
    """Every column that has no other role becomes a feature. All ranks call this together.

    With `calendar`, a time also gives its hour, weekday and month.
    """
    roles = (target.column, data.weight, data.group)
    if not (columns := [name for name in shard.schema.names if name not in roles]):
        raise DataError("the table has no column left to learn from")
    features, counts, unusable = [], dict[str, Counter[str]](), {}
    for column in columns:
        try:
            with arrow.blaming(column, shard):
                features.append(_survey(shard, column, column in data.categorical, counts, gang))
        except UnusableColumnError as error:
            unusable[column] = str(error)
    if unusable:
        raise DataError(f"{_reasons(list(unusable.values()))}. {leave_out(list(unusable), data)}")
    split_time = data.split and data.split.time
    features = [
        _with_parts(f, shard, gang, absolute=f.column != split_time)
        if f.kind == "instant" and (calendar or f.column == split_time)
        else f
        for f in features
    ]
    if len(features) > 1 and (sparse := [f.column for f in features if f.kind == "sparse"]):
        raise DataError(f"the sparse column {sparse[0]!r} must be the only feature column")
    if sizes := [f"{f.column} ({len(f.categories)})" for f in features if f.categories]:
        log.info("Categories: %s%s", ", ".join(sizes[:20]), ", ..." * (len(sizes) > 20))
    features = [feature.in_zone(data.time_zone) for feature in _rescaled(features, shard, gang)]
    profiles = survey_profiles(shard, features, counts, gang)
    return Signature.of(features, target, shard.schema, profiles)


def _reasons(reasons: list[str]) -> str:
    more = len(reasons) - _EXPLAINED_COLUMNS
    return ". ".join(reasons[:_EXPLAINED_COLUMNS]) + f". {more} more are unusable" * (more > 0)


def leave_out(columns: list[str], data: Data) -> str:
    """The sentence that tells how to keep these columns from being features."""
    listed = columns if data.features else [*data.ignore, *columns]
    names = yaml.safe_dump(listed, default_flow_style=True, allow_unicode=True, width=1 << 30)
    fix = "take {} out of data.features" if data.features else "set data.ignore: {}"
    return f"To leave {'them' if len(columns) > 1 else 'it'} out, {fix.format(names.strip())}"


def _survey(
    shard: Shard, column: str, declared: bool, counts: dict[str, Counter[str]], gang: Communicator
) -> Feature:
    """What the column becomes. If it holds categories, their counts are added to `counts`."""
    kind = arrow.value_type(shard.schema.field(column).type)
    batches = (batch.column(0) for batch in shard.iter_batches([column]))
    if arrow.is_text(kind) or (declared and arrow.is_number(kind) and kind != pa.bool_()):
        counts[column] = count_names(column, batches, gang)
        categories = categories_of(column, counts[column], declared=declared)
        return Feature(column=column, kind="category", categories=categories)
    if arrow.is_number(kind):
        return Feature(column=column, kind="number")
    if declared:
        raise DataError(f"column {column!r} holds {kind}, which cannot be categorical")
    if arrow.is_instant(kind):
        zone = getattr(kind, "tz", None)
        return Feature(column=column, kind="instant", origin=_median(batches, gang), zone=zone)
    if arrow.is_list(kind) and arrow.is_number(kind.value_type):
        return Feature(
            column=column,
            kind="list",
            width=_usual_length(map(pc.list_value_length, batches), gang),
        )
    if spark_vectors.is_vector(kind):
        return _vector_feature(shard, column, gang)
    if pa.types.is_map(kind) and pa.types.is_integer(kind.key_type):
        return Feature(column=column, kind="sparse", width=_sparse_width(column, batches, gang))
    raise UnusableColumnError(f"column {column!r} holds {kind}, which cannot be a feature")


def _vector_feature(shard: Shard, column: str, gang: Communicator) -> Feature:
    def batches() -> Iterator[pa.Array]:
        return (batch.column(0) for batch in shard.iter_batches([column]))

    width = _usual_length(map(spark_vectors.sizes, batches()), gang)
    if not 0 < width <= MAX_SPARSE_WIDTH:
        raise UnusableColumnError(f"column {column!r} holds vectors of the size {width:,}")
    if width <= _LONG_VECTOR:
        return Feature(column=column, kind="list", width=width)
    own = sum(len(spark_vectors.as_maps(vectors).keys) for vectors in batches())
    entries, rows = gang.sum_counts([own, shard.num_rows]).tolist()
    is_sparse = entries * _ZEROS_AN_ENTRY < rows * width
    return Feature(column=column, kind="sparse" if is_sparse else "list", width=width)


def _with_parts(feature: Feature, shard: Shard, gang: Communicator, *, absolute: bool) -> Feature:
    """The feature with calendar parts. It gets no hour if every time is midnight, as dates are."""
    batches = shard.iter_batches([feature.column])
    hours = sum(pc.sum(pc.hour(feature.in_training_zone(b[0]))).as_py() or 0 for b in batches)
    parts: list[TimePart] = ["seconds"] if absolute else []
    parts += ["hour", "weekday", "month"] if gang.sum_counts([hours])[0] else ["weekday", "month"]
    return feature.model_copy(update={"parts": parts, "width": len(parts)})


def _rescaled(features: list[Feature], shard: Shard, gang: Communicator) -> list[Feature]:
    numeric = (feature for feature in features if feature.kind != "category")
    wide = [f for f in numeric if not arrow.fits_float32(shard.schema.field(f.column).type)]
    if not wide:
        return features
    places = {f.column: _places(f, shard, gang) for f in wide}
    keys = [(f.column, place) for f in wide for place in places[f.column]]
    numbers = {key: number for number, key in enumerate(keys)}

    def columns() -> Iterator[tuple[int, Exact]]:
        row = 0
        for batch in shard.iter_batches(list(places)):
            for feature, values in zip(wide, batch.columns, strict=True):
                with arrow.blaming(feature.column, shard, row):
                    found = feature.exact_values(values, places[feature.column])
                yield from ((numbers[feature.column, at], exact) for at, exact in found.items())
            row += batch.num_rows

    changed = {feature.column: dict[int, Rescaling]() for feature in features}
    for number, rescaling in survey_rescalings(columns, gang).items():
        column, place = keys[number]
        changed[column][place] = rescaling
    if names := [column for column, rescalings in changed.items() if rescalings]:
        log.info("Rescaled, as float32 would merge their values: %s", ", ".join(names[:20]))
    return [f.model_copy(update={"rescalings": changed[f.column] or None}) for f in features]


def _places(feature: Feature, shard: Shard, gang: Communicator) -> Sequence[int]:
    """The indices, within the column, of the features that may need rescaling."""
    if feature.kind != "sparse":
        return range(feature.width)
    own, row = set[int](), 0
    for batch in shard.iter_batches([feature.column]):
        with arrow.blaming(feature.column, shard, row):
            _, indices, entries = map(np.asarray, arrow.sparse_entries(feature.unpacked(batch[0])))
        row += batch.num_rows
        with np.errstate(over="ignore"):
            rounded = (np.abs(entries) >= _LARGE_ENTRY) & (entries.astype(np.float32) != entries)
        own.update(np.unique(indices[rounded]).tolist())
    return sorted(set().union(*gang.allgather(list(own))))


def _median(batches: Iterator[pa.Array], gang: Communicator) -> int:
    """The median time on all ranks, which placeholders such as 1970-01-01 hardly move."""
    chunks = [np.asarray(arrow.microseconds(values).drop_null()) for values in batches]
    instants = np.sort(np.concatenate([np.empty(0, np.int64), *chunks]))
    total = int(gang.sum(np.array([len(instants)]))[0])
    return nth_least(instants, (total + 1) // 2, gang) if total else 0


def _usual_length(batches: Iterator[pa.Array], gang: Communicator) -> int:
    lengths: Counter[str] = count_names("", batches, gang)
    del lengths["0"]
    return int(max(sorted(lengths), key=lengths.__getitem__, default=1))


def _sparse_width(column: str, batches: Iterator[pa.Array], gang: Communicator) -> int:
    least = most = 0
    for values in batches:
        indices = np.asarray(arrow.sparse_entries(values)[1])
        least, most = int(indices.min(initial=least)), int(indices.max(initial=most))
    if least < 0 or most >= MAX_SPARSE_WIDTH:
        raise DataError(
            f"column {column!r} has the feature index {least or most:,}; indices must be from 0 to"
            f" {MAX_SPARSE_WIDTH - 1:,}"
        )
    return int(gang.max(np.array([most]))[0]) + 1
