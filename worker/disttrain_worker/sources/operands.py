"""The values in a `where`: how two of different types are compared, and their arithmetic.

Whole numbers and decimals stay exact. A constant beside a float column takes that column's type,
so that `score = 0.1` finds a float32 0.1.
"""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from disttrain_worker.sources.batches import TICKS_PER_SECOND

Value: TypeAlias = "pa.Array | pa.Scalar"  # a scalar if it comes from constants alone

_EXACT_DIGITS = 38


class MismatchError(Exception):
    """The end of a message, such as "needs numbers". The caller puts the faulty SQL before it."""


def kind_in_words(value: Value) -> str:
    """Such as "a number" or "text". Values of one kind can be compared."""
    types, kind = pa.types, value.type
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "a number"
    if types.is_date(kind) or types.is_timestamp(kind):
        return "a date"
    if types.is_time(kind):
        return "a time of day"
    return {pa.string(): "text", pa.bool_(): "true or false"}.get(kind, str(kind))


def number(value: Decimal) -> pa.Scalar:
    if (
        not -_EXACT_DIGITS <= value.adjusted() < _EXACT_DIGITS
        or len(str(value)) > _EXACT_DIGITS + 1
    ):
        return pa.scalar(float(value))
    if value != int(value):
        return pa.scalar(value)
    return pa.scalar(int(value)) if -(2**63) <= value < 2**63 else pa.scalar(Decimal(int(value)))


def nan_as_null(value: Value) -> Value:
    if not pa.types.is_floating(value.type):
        return value
    value = value.cast(pa.float32()) if value.type == pa.float16() else value
    return pc.if_else(pc.is_nan(value), None, value)


def comparable(left: Value, right: Value, zone: str | None) -> tuple[Value, Value]:
    """Both in a form that Arrow compares without loss. `zone` is that of times that name none."""
    kinds = {kind_in_words(left), kind_in_words(right)}
    if kinds <= {"a number", "true or false"}:
        return _alike(left, right)
    if kinds == {"a date"}:
        left, right = _timestamps(left), _timestamps(right)
        left, right = _zoned_like(left, right, zone), _zoned_like(right, left, zone)
        finest = max(TICKS_PER_SECOND[left.type.unit], TICKS_PER_SECOND[right.type.unit])
        return _alike(_ticks(left, finest), _ticks(right, finest))
    if kinds == {"a time of day"}:
        return left.cast(pa.time64("ns")), right.cast(pa.time64("ns"))
    if kinds == {"text"}:
        return left, right
    quotes = "; write a date in quotes, as '2024-01-31'" * (kinds == {"a date", "a number"})
    raise MismatchError(f"compares {kind_in_words(left)} with {kind_in_words(right)}{quotes}")


def calculate(operator: str, left: Value, right: Value) -> Value:
    """`/` keeps the fraction. Dividing by 0 gives null."""
    for value in (left, right):
        if kind_in_words(value) not in ("a number", "true or false"):
            raise MismatchError(f"needs numbers, but is given {kind_in_words(value)}")
    left, right = _alike(left, right)
    if operator == "/" and not pa.types.is_floating(left.type):
        left, right = _floats(left, pa.float64()), _floats(right, pa.float64())
    if operator in "/%":
        right = pc.if_else(pc.equal(right, pa.scalar(0).cast(pa.int8())), None, right)
    with suppress(pa.ArrowInvalid):
        return nan_as_null(_ARITHMETIC[operator](left, right))
    try:  # past 64 bits
        return _ARITHMETIC[operator](_decimals(left), _decimals(right))
    except pa.ArrowInvalid:
        raise MismatchError("may have more digits than can be calculated exactly") from None


def _remainder(left: Value, right: Value) -> Value:
    """With the sign of `left`, as in SQL."""
    times = pc.divide_checked(left, right)
    if pa.types.is_decimal(kind := times.type):
        times = times.cast(pa.decimal256(kind.precision - kind.scale + 1), safe=False)
    elif pa.types.is_floating(kind):
        times = pc.trunc(times)
    return pc.subtract_checked(left, pc.multiply_checked(times, right))


_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "/": pc.divide,
    "%": _remainder,
}


def _alike(left: Value, right: Value) -> tuple[Value, Value]:
    """Two floats of one type, two int64, or two decimals."""
    left, right = (v.cast(pa.int8()) if v.type == pa.bool_() else v for v in (left, right))
    if any(pa.types.is_floating(value.type) for value in (left, right)):
        is_single = pa.float32() in (left.type, right.type) and all(
            map(_fits_single, (left, right))
        )
        kind = pa.float32() if is_single else pa.float64()
        return _floats(left, kind), _floats(right, kind)
    if all(pa.types.is_integer(v.type) and v.type != pa.uint64() for v in (left, right)):
        return left.cast(pa.int64()), right.cast(pa.int64())
    return _decimals(left), _decimals(right)


def _fits_single(value: Value) -> bool:
    if not isinstance(value, pa.Scalar):
        return bool(value.type == pa.float32())
    return not value.as_py() or 1e-45 < abs(value.as_py()) < 3.4e38


def _floats(value: Value, kind: pa.DataType) -> Value:
    if pa.types.is_decimal(value.type):
        value = value.cast(pa.string())  # Arrow's direct cast is not correctly rounded
    return value.cast(kind, safe=False)


def _decimals(value: Value) -> Value:
    kind = value.type
    digits = (kind.precision, kind.scale) if pa.types.is_decimal(kind) else (20, 0)
    return value.cast(pa.decimal256(*digits))


def _timestamps(value: Value) -> Value:
    return value.cast(pa.timestamp("s")) if pa.types.is_date(value.type) else value


def _zoned_like(times: Value, other: Value, zone: str | None) -> Value:
    """A constant that names no zone is read on the clock of the column beside it."""
    if times.type.tz or not other.type.tz:
        return times
    if not (zone or isinstance(times, pa.Scalar)):
        raise MismatchError(
            "compares times that have a zone with times that have none; set timeZone to the zone"
            " of those that name none"
        )
    return pc.assume_timezone(
        times, zone or other.type.tz, ambiguous="earliest", nonexistent="latest"
    )


def _ticks(times: Value, per_second: int) -> Value:
    """As numbers, since the year 9999 is beyond a timestamp in nanoseconds."""
    factor = pa.scalar(per_second // TICKS_PER_SECOND[times.type.unit])
    return calculate("*", times.cast(pa.int64()), factor)
