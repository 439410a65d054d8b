"""The table of a model's columns, from one pass over the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Feature, columns_of, encode, first_slots, width_of
from disttrain_worker.features.profile import count_filled
from disttrain_worker.metrics.evaluation import rounded
from disttrain_worker.metrics.losses import Array
from disttrain_worker.metrics.records import Column
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard
from disttrain_worker.training import leaks
from disttrain_worker.training.prepare import PreparedTable


@dataclass
class _Extent:
    """Of one column's finite values. An instant counts in microseconds."""

    least: float = np.inf
    most: float = -np.inf
    gaps: int = 0

    def add(self, numbers: Array, wanted: Array | bool) -> None:
        """Takes in the `wanted` numbers."""
        # Most batches hold no gap and no new extreme, and checking that is quicker than filtering.
        if len(numbers) and not self.least <= float(numbers.min()) <= numbers.max() <= self.most:
            numbers = numbers[wanted & ~((numbers >= self.least) & (numbers <= self.most))]
            if (gaps := np.isnan(numbers)).any():
                self.gaps += int(np.count_nonzero(gaps))
                numbers = numbers[~gaps]
            if len(numbers := numbers[~np.isinf(numbers)]):
                self.least = min(self.least, float(numbers.min()))
                self.most = max(self.most, float(numbers.max()))


def describe_columns(data: PreparedTable, gang: Communicator) -> list[Column]:
    """The label, and then each feature. All ranks call this together."""
    features, target, label = data.signature.features, data.target, data.labels["train"].label
    measured = [
        feature
        for feature, slot in zip(features, first_slots(features), strict=True)
        if slot + feature.width <= leaks.MAX_FEATURES and feature.kind != "sparse"
    ]
    sampled = leaks.sampled_rows(data, width_of(measured), gang) & bool(measured)
    extents, sample = _scan(data.shards["train"], features, sampled)
    extents.append(_Extent())
    extents[-1].add(label, True)
    (*extents, of_label), rows = _merged(extents, len(label), gang)
    explains = _explains(data, measured, sample, label[sampled], gang) if measured else {}

    facts = {"type": "number", **_range(of_label)}
    if target.classes:
        facts = {"type": "category", "categories": len(target.classes)}
    columns = [{"name": target.column, "role": "label", "missing": 0} | facts]
    for feature, extent in zip(features, extents, strict=True):
        missing, share = extent.gaps / rows, explains.get(feature.column)
        if feature.gap_codes and data.signature.profiles:  # such as "" or "?" in Parquet text
            missing = max(missing, 1 - data.signature.profiles[feature.column].filled)
        columns.append(
            {
                "name": feature.column,
                "role": "feature",
                "type": feature.kind,
                "missing": rounded(missing, 6),
                "categories": None if feature.categories is None else len(feature.categories),
                "width": feature.width if feature.kind in ("list", "sparse") else None,
                "explains": share,
                "predicts_alone": (share or 0) >= leaks.PREDICTS_ALONE or None,
                **(_period(extent, feature.zone) if feature.kind == "instant" else _range(extent)),
            }
        )
    return list(map(Column.model_validate, columns))


def _scan(
    shard: Shard, features: Sequence[Feature], sampled: Array
) -> tuple[list[_Extent], list[pa.RecordBatch]]:
    """This rank's extents, and its sampled rows."""
    chosen = np.ones(shard.range_rows, bool) if shard.chosen is None else shard.chosen
    sampled_places, names = np.flatnonzero(chosen)[sampled], columns_of(features, shard.schema)
    extents, sample, end = [_Extent() for _ in features], [], 0
    # It reads the held-out rows too, as masking them is quicker than filtering every column.
    for batch in replace(shard, chosen=None).iter_batches(names):
        start, end = end, end + batch.num_rows
        wanted, columns = chosen[start:end], batch.select(names).columns
        for feature, extent, values in zip(features, extents, columns, strict=True):
            if feature.kind in ("number", "instant"):
                extent.add(_numbers(values), wanted)
            elif count_filled(values) < len(values):
                extent.gaps += int(np.count_nonzero(wanted)) - count_filled(values.filter(wanted))
        first, last = np.searchsorted(sampled_places, [start, end])
        if first < last:
            sample.append(batch.take(sampled_places[first:last] - start))
    return extents, sample


def _numbers(values: pa.Array) -> Array:
    if arrow.is_instant(values.type):
        values = arrow.microseconds(values)
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        return np.asarray(values)
    return arrow.numbers(values, np.float64, np.inf)


def _merged(extents: Sequence[_Extent], rows: int, gang: Communicator) -> tuple[list[_Extent], int]:
    """The extents and the rows of all ranks."""
    ends = gang.max(np.array([(-extent.least, extent.most) for extent in extents])).tolist()
    rows, *gaps = gang.sum_counts([rows, *(extent.gaps for extent in extents)]).tolist()
    return [_Extent(-low, high, n) for (low, high), n in zip(ends, gaps, strict=True)], rows


def _explains(
    data: PreparedTable,
    features: Sequence[Feature],
    sample: Sequence[pa.RecordBatch],
    label: Array,
    gang: Communicator,
) -> dict[str, float]:
    """By column: the most that any of its features explains."""
    block = np.empty((0, width_of(features)), np.float32)
    if sample:
        rows = pa.concat_batches(sample)
        rows = rows.select(columns_of(features, rows.schema))
        block = encode(features, rows, data.shards["train"], 0)
    widths = [feature.width for feature in features]
    is_category = np.repeat([feature.kind == "category" for feature in features], widths)
    shares = leaks.explained_shares(block, label, is_category, bool(data.target.classes), gang)
    if shares is None:
        return {}
    most = np.maximum.reduceat(shares, first_slots(features)).tolist()
    return {feature.column: share for feature, share in zip(features, most, strict=True)}


def _range(extent: _Extent) -> dict[str, Any]:
    ends = {"min": extent.least + 0.0, "max": extent.most + 0.0}  # the addition turns -0 into 0
    return ends if extent.least <= extent.most else {}


def _period(extent: _Extent, zone: str | None) -> dict[str, Any]:
    def text(microseconds: float) -> str:
        instant = np.datetime64(int(microseconds // 1e6), "s")
        if zone:
            return str(np.datetime_as_string(instant, timezone="UTC"))
        return str(instant).removesuffix("T00:00:00")

    return {end: text(value) for end, value in _range(extent).items()}
