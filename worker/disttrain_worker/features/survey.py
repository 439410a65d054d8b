"""The ranks look at their training rows and agree on what each column becomes."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.part import Part
from disttrain_worker.features.vocabulary import categories_of, count_names
from disttrain_worker.gang.star import Gang

log = logging.getLogger(__name__)

MAX_SPARSE_WIDTH = 1 << 24


def survey_features(
    part: Part, columns: Sequence[str], categorical: Collection[str], gang: Gang
) -> list[Feature]:
    if not columns:
        raise DataError("the table has no column left to learn from")
    features = []
    for column in columns:
        with arrow.blaming(column, part):
            features.append(_survey(part, column, column in categorical, gang))
    if len(features) > 1 and (sparse := [f.column for f in features if f.kind == "sparse"]):
        raise DataError(f"the sparse column {sparse[0]!r} must be the only feature column")
    if sizes := [f"{f.column} ({len(f.categories)})" for f in features if f.categories]:
        log.info("Categories: %s%s", ", ".join(sizes[:20]), ", ..." * (len(sizes) > 20))
    return features


def _survey(part: Part, column: str, declared: bool, gang: Gang) -> Feature:
    kind = arrow.value_type(part.schema.field(column).type)
    batches = (batch.column(0) for batch in part.iter_batches([column]))
    if arrow.is_text(kind) or (declared and arrow.is_number(kind) and kind != pa.bool_()):
        categories = categories_of(column, count_names(column, batches, gang), declared=declared)
        return Feature(column=column, kind="category", categories=categories)
    if arrow.is_number(kind):
        return Feature(column=column, kind="number")
    if declared:
        raise DataError(f"column {column!r} holds {kind}, which cannot be categorical")
    if arrow.is_instant(kind):
        zone = getattr(kind, "tz", None)
        return Feature(column=column, kind="instant", origin=_median(batches, gang), zone=zone)
    if arrow.is_list(kind) and arrow.is_number(kind.value_type):
        return Feature(column=column, kind="list", width=_usual_length(batches, gang))
    if pa.types.is_map(kind) and pa.types.is_integer(kind.key_type):
        return Feature(column=column, kind="sparse", width=_sparse_width(column, batches, gang))
    raise DataError(
        f"column {column!r} holds {kind}, which cannot be a feature; add it to data.ignore"
    )


def _median(batches: Iterator[pa.Array], gang: Gang) -> int:
    """Unlike the least instant, it is not drawn away by placeholders such as 1970-01-01."""
    chunks = [np.asarray(arrow.microseconds(values).drop_null()) for values in batches]
    instants = np.sort(np.concatenate([np.empty(0, np.int64), *chunks]))
    total = int(gang.sum(np.array([len(instants)]))[0])
    low, high = (-(2**62), 2**62) if total else (0, 0)
    while low < high:
        middle = (low + high) // 2
        if 2 * gang.sum(np.searchsorted(instants, [middle], side="right"))[0] >= total:
            high = middle
        else:
            low = middle + 1
    return low


def _usual_length(batches: Iterator[pa.Array], gang: Gang) -> int:
    lengths: Counter[str] = count_names("", map(pc.list_value_length, batches), gang)
    del lengths["0"]
    return int(max(sorted(lengths), key=lengths.__getitem__, default=1))


def _sparse_width(column: str, batches: Iterator[pa.Array], gang: Gang) -> int:
    least = most = 0
    for values in batches:
        first, after = values.offsets[0].as_py(), values.offsets[-1].as_py()
        indices = np.asarray(values.keys[first:after])
        least, most = int(indices.min(initial=least)), int(indices.max(initial=most))
    if least < 0 or most >= MAX_SPARSE_WIDTH:
        raise DataError(
            f"column {column!r} has the feature index {least or most:,}; indices must be from 0 to"
            f" {MAX_SPARSE_WIDTH - 1:,}"
        )
    return int(gang.max(np.array([most]))[0]) + 1
