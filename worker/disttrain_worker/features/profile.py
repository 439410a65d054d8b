"""What the training rows looked like, saved with the model for the check of changed columns."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.record import Record
from disttrain_worker.collectives import Reducer
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Feature
from disttrain_worker.sources import Shard

COUNTED_INDICES = 1 << 16  # of a sparse column, from 0
_KEPT_INDICES = 64
_COMMON = 0.02  # of a column's values


class Profile(Record):
    """What one column held in training, as rounded shares of the rows."""

    filled: float  # the rows that have a value
    common: dict[str, float] | None = None  # the categories that hold many of those
    indices: dict[int, float] | None = None  # the rows that have each of some sparse indices


def survey_profiles(
    shard: Shard, features: Sequence[Feature], counts: Mapping[str, Counter[str]], reducer: Reducer
) -> dict[str, Profile]:
    """Each column's profile. All ranks call this together, with the `counts` of all categories."""
    others = [feature.column for feature in features if feature.column not in counts]
    # A sparse column is the only feature. Spark's vectors have a size, so no indices are recorded.
    is_sparse = bool(pa.types.is_map(shard.schema.field(features[0].column).type))
    filled, indices = Counter[str](), np.zeros(COUNTED_INDICES * is_sparse, np.int64)
    for batch in shard.iter_batches(others) if others else ():
        filled.update(dict(zip(batch.schema.names, map(count_filled, batch.columns), strict=True)))
        if is_sparse:
            indices += count_indices(batch.column(0))
    rows, *totals = reducer.sum(np.array([shard.num_rows, *map(filled.__getitem__, others)]))
    telling = _telling_indices(reducer.sum(indices), rows) if is_sparse else None
    profiles = {
        column: Profile(filled=_share(total, rows), indices=telling)
        for column, total in zip(others, totals, strict=True)
    }
    for column, names in counts.items():
        names = Counter({name: count for name, count in names.items() if not arrow.is_gap(name)})
        total = names.total()
        common = {n: _share(count, total) for n, count in names.items() if count >= _COMMON * total}
        profiles[column] = Profile(filled=_share(total, rows), common=dict(sorted(common.items())))
    return profiles


def count_filled(values: pa.Array) -> int:
    if arrow.is_list(values.type):
        entries = values.flatten()
        if count_filled(entries) == len(entries):
            return int(pc.greater(pc.list_value_length(values), 0).true_count)
        rows = np.repeat(np.arange(len(values)), pc.list_value_length(values).fill_null(0))
        return len(np.unique(rows[~np.asarray(entries.is_null(nan_is_null=True))]))
    if pa.types.is_map(values.type):
        return int(np.count_nonzero(np.diff(np.asarray(values.offsets))))
    if pa.types.is_floating(values.type):
        return len(values) - int(np.count_nonzero(np.isnan(np.asarray(values))))
    return int(len(values) - values.null_count)


def count_indices(values: pa.Array) -> NDArray[np.int64]:
    indices = np.asarray(arrow.sparse_entries(values)[1])
    return np.bincount(indices[indices < COUNTED_INDICES], minlength=COUNTED_INDICES)


def _telling_indices(counts: NDArray[np.int64], rows: int) -> dict[int, float]:
    """The sparse indices to record: the commonest, and those at either end.

    A table whose indices are shifted by one differs most in these.
    """
    if not (used := np.flatnonzero(counts)).size:
        return {}
    commonest = np.argsort(-counts, kind="stable")[: min(_KEPT_INDICES, len(used))]
    ends = np.clip([used[0] - 1, used[0], used[-1], used[-1] + 1], 0, COUNTED_INDICES - 1)
    return {int(index): _share(counts[index], rows) for index in np.union1d(commonest, ends)}


def _share(count: int, total: int) -> float:
    return float(f"{count / max(total, 1):.3g}")
