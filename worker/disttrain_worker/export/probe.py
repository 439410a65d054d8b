"""Rows that try an export, made from the model alone, since its training data may be gone.

Each column takes every category, other spellings of them, missing and unseen values, the clocks'
changes, and values on both sides of each split. The columns are shuffled against each other.
"""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from disttrain_worker.export.forest import Forest
from disttrain_worker.export.raw_types import raw_schema
from disttrain_worker.export.zones import DAY, clock_changes
from disttrain_worker.features.encoding import Feature, first_slots
from disttrain_worker.features.rescaling import Rescaling
from disttrain_worker.features.values import FLOAT32_MAX, spelling_key
from disttrain_worker.prediction.loading import is_safetensors
from disttrain_worker.prediction.model import Model
from disttrain_worker.sources.batches import TICKS_PER_SECOND

_LEAST_ROWS = 2048
_MISSING_SHARE = 0.08
_MOST_RESPELT = 200_000  # characters, in all of a column's categories
_UNSEEN = ("never seen in training", "未见过 ü")
_ENTRIES = 64  # in a row of a sparse column, on average and at most
_FIRST_SECOND, _LAST_SECOND = -62_135_510_400, 253_402_128_000  # years 1 and 9999, in any zone
_YEAR = 366 * DAY

_Landmarks: TypeAlias = Mapping[int, Sequence[float]]  # values of features, by their places
_Number: TypeAlias = Fraction | float


def probe_rows(model: Model) -> pa.Table:
    """The same rows for the same model, in the types of `raw_schema`."""
    features, schema = model.signature.features, raw_schema(model.signature)
    landmarks, random = _landmarks(model), np.random.default_rng(0)
    if features[0].kind == "sparse":
        return pa.table([_sparse(features[0], schema[0].type, landmarks, random)], schema=schema)
    pools = [
        _pools(feature, kind, [landmarks.get(start + at, ()) for at in range(feature.width)])
        for feature, kind, start in zip(features, schema.types, first_slots(features), strict=True)
    ]
    longest = max(len(pool) for own in pools for pool in own)
    rows = max(_LEAST_ROWS, math.ceil(longest / (1 - 2 * _MISSING_SHARE)) + 2)
    columns = [
        _lists(own, rows, random) if feature.kind == "list" else _dealt(own[0], rows, random)
        for feature, own in zip(features, pools, strict=True)
    ]
    return pa.table(columns, schema=schema)


def is_respelt(feature: Feature) -> bool:
    """Whether an export must also know this column's categories in other spellings."""
    return sum(len(str(name)) for name in feature.categories or []) <= _MOST_RESPELT


def _landmarks(model: Model) -> _Landmarks:
    if not is_safetensors(model.file.content):
        return Forest.of(model).landmarks()
    from disttrain_worker.export.network import Network

    return Network.of(model).landmarks()


def _pools(feature: Feature, kind: pa.DataType, marks: list[Sequence[float]]) -> list[pa.Array]:
    """The values that the column must take; of a list, those of each element."""
    rescalings = feature.rescalings or {}
    if feature.kind == "category":
        return [_categories(feature, kind)]
    if feature.kind == "instant":
        has_seconds = "seconds" in (feature.parts or ["seconds"])
        return [_times(feature, kind, _raw(marks[0], rescalings.get(0)) if has_seconds else [])]
    kind = kind.value_type if feature.kind == "list" else kind
    return [_numbers(kind, own, rescalings.get(at)) for at, own in enumerate(marks)]


def _dealt(pool: pa.Array, rows: int, random: np.random.Generator) -> pa.Array:
    """All of the pool and some missing values, in a random order."""
    order = random.permutation(rows)
    is_missing = order >= rows * (1 - _MISSING_SHARE)
    return pool.take(pa.array(order % len(pool), mask=is_missing))


def _lists(pools: list[pa.Array], rows: int, random: np.random.Generator) -> pa.Array:
    """With missing elements, and missing lists."""
    filled, width = int(rows * (1 - _MISSING_SHARE)), len(pools)
    elements = pa.concat_arrays([_dealt(pool, filled, random) for pool in pools])
    by_row = elements.take(np.arange(len(elements)).reshape(width, filled).T.ravel())
    lists = pa.ListArray.from_arrays(np.arange(filled + 1) * width, by_row)
    order = random.permutation(rows)
    return lists.take(pa.array(order % filled, mask=order >= filled))


def _sparse(
    feature: Feature, kind: pa.DataType, landmarks: _Landmarks, random: np.random.Generator
) -> pa.Array:
    """Each value of each index that the model uses is in some row. So is an unseen index."""
    indices, rescalings = sorted({0, *landmarks, feature.width}), feature.rescalings or {}
    pools = [_numbers(kind.item_type, landmarks.get(i, ()), rescalings.get(i)) for i in indices]
    rows = max(_LEAST_ROWS, 2 * max(map(len, pools)), sum(map(len, pools)) // _ENTRIES)
    usual = min(rows // 2, rows * _ENTRIES // len(indices))
    counts = [max(len(pool), usual) for pool in pools]
    taken = [pool.take(np.arange(n) % len(pool)) for pool, n in zip(pools, counts, strict=True)]
    # Row 0 stays empty.
    row_of = np.concatenate([1 + random.choice(rows - 1, n, replace=False) for n in counts])
    order = row_of.argsort(kind="stable")
    offsets = np.searchsorted(row_of[order], np.arange(rows + 1)).astype(np.int32)
    keys = np.repeat(np.array(indices, np.int32), counts)[order]
    return pa.MapArray.from_arrays(offsets, keys, pa.concat_arrays(taken).take(order))


def _categories(feature: Feature, kind: pa.DataType) -> pa.Array:
    names: list[Any] = feature.categories or []
    if kind == pa.int64():
        return pa.array([*names, names[0] - 1, max(names) + 1], kind)
    if kind == pa.float64():
        return pa.array([*map(float, names), math.pi], kind)
    respelt = (other for name in names for other in _spellings(name)) if is_respelt(feature) else ()
    return pa.array(list(dict.fromkeys([*names, *respelt, *_UNSEEN, ""])), kind)


def _spellings(name: str) -> Iterable[str]:
    """What the name may become on its way to a server, and a near miss."""
    key = spelling_key(name)
    yield from (key, f" {key}\t", key.lower(), key.upper(), unicodedata.normalize("NFD", key))
    yield f"{key}0" if "." in key else f"{key}.0"


def _raw(marks: Sequence[float], rescaling: Rescaling | None) -> list[_Number]:
    """The values in the column that become these values of its feature."""
    finite = [mark for mark in marks if abs(mark) <= FLOAT32_MAX]
    if rescaling is None:
        return [*finite]
    knots = list(map(Fraction, rescaling.knots))
    if len(knots) == 1:
        return [knots[0], *(knots[0] + Fraction(mark) for mark in finite)]

    def between_knots(mark: float) -> Fraction:
        below = min(max(math.floor(mark) - 1, 0), len(knots) - 2)
        return knots[below] + (Fraction(mark) - below - 1) * (knots[below + 1] - knots[below])

    return [*knots, *map(between_knots, [-1, len(knots) + 2, *finite])]


def _numbers(kind: pa.DataType, marks: Sequence[float], rescaling: Rescaling | None) -> pa.Array:
    values = [*_raw(marks, rescaling), 0.0, 1.0]
    if pa.types.is_boolean(kind):
        return pa.array([False, True])
    if pa.types.is_floating(kind):
        finite = np.clip(np.array(values, float), -FLOAT32_MAX, FLOAT32_MAX)
        return pa.array([*finite, *filter(math.isinf, marks)], kind)
    if pa.types.is_decimal(kind):
        most = 10 ** min(kind.precision, 38) - 1
        ticks = _ticks(values, Fraction(10) ** kind.scale, -most, most)
        return pa.array([Decimal(f"{tick}e{-kind.scale}") for tick in ticks], kind)
    if pa.types.is_time(kind):
        per_second = TICKS_PER_SECOND[kind.unit]
        return pa.array(_ticks(values, per_second, 0, DAY * per_second - 1), kind)
    limits = np.iinfo(np.uint64 if kind == pa.uint64() else np.int64)
    per_unit = TICKS_PER_SECOND[kind.unit] if pa.types.is_duration(kind) else 1
    return pa.array(_ticks(values, per_unit, limits.min + 1, limits.max), kind)


def _times(feature: Feature, kind: pa.DataType, since_origin: list[_Number]) -> pa.Array:
    """Beside the splits: every hour, weekday and month, the clocks' changes, and far times."""
    origin = Fraction(feature.origin or 0, 10**6)
    seconds = [origin + Fraction(since) for since in since_origin]
    midnight = origin - origin % DAY
    seconds += [midnight + step * (DAY + 3600) for step in range(-200, 200)]
    seconds += [Fraction(-1, 4), Fraction(_FIRST_SECOND), Fraction(_LAST_SECOND)]
    if feature.zone and feature.parts:
        changes = clock_changes(feature.zone)[0]
        near = changes[np.abs(changes - float(origin)) < 5 * _YEAR].tolist()
        seconds += [Fraction(change + step) for change in near for step in (-1, 0)]
    if pa.types.is_date(kind):
        days = _ticks(seconds, Fraction(1, DAY), _FIRST_SECOND // DAY, _LAST_SECOND // DAY)
        return pa.array(days, kind)
    per_second = TICKS_PER_SECOND[kind.unit]
    most = 9 * 10**18  # a little less than 64 bits hold, to leave room for a zone's offset
    first, last = max(_FIRST_SECOND * per_second, -most), min(_LAST_SECOND * per_second, most)
    return pa.array(_ticks(seconds, per_second, first, last), kind)


def _ticks(values: Sequence[_Number], per_unit: Fraction | int, least: int, most: int) -> list[int]:
    """The nearest whole numbers of ticks below and above each value."""
    exact = [Fraction(value) * per_unit for value in values]
    near = {*map(math.floor, exact), *map(math.ceil, exact)}
    return sorted({min(max(tick, least), most) for tick in near})
