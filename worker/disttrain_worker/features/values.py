"""Arrow values as numbers or names. One column at a time, with nothing agreed between ranks."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Context, Decimal
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.sources.batches import TICKS_PER_SECOND
from disttrain_worker.sources.text.numbers import MISSING, NOT_A_VALUE

WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})(?:\.0+)?$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ZONE = r"(Z|:\d\d[+-][\d:]+)$"
FLOAT32_MAX = float(np.finfo(np.float32).max)
WHOLE_IN_FLOAT32 = 2**24  # it holds every whole number up to this one


class Located(Protocol):
    def locate(self, row: int) -> str: ...


class BadValueError(Exception):
    """A value that cannot be used, with its row in the batch. `blaming` adds the file's row."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@contextmanager
def blaming(column: str, table: Located, first_row: int = 0) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        where = table.locate(first_row + error.row)
        raise DataError(f"column {column!r} {error} ({where})") from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(f"column {column!r} does not hold the expected values: {error}") from None


def refuse_any(bad: NDArray[np.bool_], problem: str) -> None:
    """Raise `BadValueError` for the first row with a true value in `bad`."""
    if bad.any():
        raise BadValueError(int(bad.reshape(len(bad), -1).any(axis=1).argmax()), problem)


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in (*tests, types.is_time, types.is_duration, types.is_null))


def fits_float32(kind: pa.DataType) -> bool:
    """Whether float32 holds every value of that type, or of such a list or map, exactly."""
    kind = kind.item_type if pa.types.is_map(kind) else getattr(kind, "value_type", kind)
    small = pa.types.is_integer(kind) and kind.bit_width <= 16
    return small or kind in (pa.float32(), pa.float16(), pa.bool_(), pa.null())


def numbers(
    values: pa.Array, kind: type[np.floating] = np.float32, infinity: float | None = None
) -> NDArray[Any]:
    """NaN where a value is missing; seconds for times of day and durations.

    An infinite value is refused, or else becomes `infinity` with its sign.
    """
    if pa.types.is_null(values.type):
        return np.full(len(values), np.nan, kind)
    if pa.types.is_integer(values.type) and not values.null_count:
        return np.asarray(values).astype(kind)
    if not pa.types.is_floating(values.type):
        values = _castable(decoded(values))
    wanted = pa.from_numpy_dtype(kind)
    floats = np.asarray(values if values.type == wanted else values.cast(wanted, safe=False))
    beyond = np.isinf(floats) if kind is np.float32 else np.abs(floats) > FLOAT32_MAX
    if not beyond.any():
        return floats
    infinite = np.isinf(np.asarray(values.cast(pa.float64(), safe=False)))
    refuse_any(beyond & ~infinite, "holds a number beyond float32")
    if infinity is None:
        raise BadValueError(int(infinite.argmax()), "holds an infinite number")
    return np.where(infinite, np.copysign(kind(infinity), floats), floats)


def sparse_entries(values: pa.Array) -> tuple[NDArray[np.int32], pa.Array, pa.Array]:
    """Where each row's entries start and the last row's end; their indices; their values."""
    if not pa.types.is_map(values.type):
        raise pa.ArrowTypeError("it is not sparse, as LibSVM data is")
    offsets = np.asarray(values.offsets)
    first, count = int(offsets[0]), int(offsets[-1] - offsets[0])
    return offsets - first, values.keys.slice(first, count), values.items.slice(first, count)


def _castable(values: pa.Array) -> pa.Array:
    if is_instant(values.type):
        raise pa.ArrowTypeError("it holds dates, not numbers")
    if pa.types.is_time(values.type) or pa.types.is_duration(values.type):
        ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        values = pc.divide(ticks.cast(pa.float64(), safe=False), TICKS_PER_SECOND[values.type.unit])
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast is not correctly rounded
    if is_text(values.type):
        values = pc.utf8_trim_whitespace(values.cast(pa.string()))
        row = pc.index(pc.match_substring_regex(values, _NUMBER), False).as_py()
        if row >= 0:
            raise BadValueError(row, f"holds {values[row].as_py()!r}, where a number is needed")
        values = values.cast(pa.float64())
    return values


def timestamps(values: pa.Array) -> pa.Array:
    """Dates, timestamps or ISO text, to the microsecond, and with a zone if they name one."""
    values = decoded(values)
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.timestamp("us"))
    if pa.types.is_timestamp(kind := values.type):
        return values if kind.unit == "us" else values.cast(pa.timestamp("us", kind.tz), safe=False)
    if is_number(kind):
        raise pa.ArrowTypeError("it holds numbers, not dates")
    zoned = is_text(values.type) and pc.any(pc.match_substring_regex(values, _ZONE)).as_py()
    return values.cast(pa.timestamp("us", "UTC" if zoned else None))


def microseconds(values: pa.Array) -> pa.Array:
    return timestamps(values).cast(pa.int64())


def names(values: pa.Array) -> pa.Array:
    """Values as text, so that 7, 7.0 and "7" are one name."""
    values = decoded(values)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**62))
        integers = pc.if_else(whole, values, None).cast(pa.int64(), safe=False)
        return pc.coalesce(integers.cast(pa.string()), values.cast(pa.string()))
    return values if pa.types.is_string(values.type) else values.cast(pa.string())


def is_gap(category: str) -> bool:
    """Whether the text stands for a missing value, as an empty text or `?` does in a CSV file."""
    return category.strip() in MISSING


def look_missing(trimmed: pa.Array) -> pa.Array:
    """Which of these names are null, a gap, or a word such as `NA`.

    Such a word may be a category too, so ask only about names that training has not seen.
    """
    return pc.is_in(trimmed, value_set=pa.array([None, *MISSING, *NOT_A_VALUE], pa.string()))


def spelling_key(name: str) -> str:
    """What stays of a name on its way through CSV, Parquet and pandas: ` 01.50` is `1.5`."""
    name = unicodedata.normalize("NFC", name.strip())
    if len(name) < 40 and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", name, re.ASCII):
        return f"{Decimal(name).normalize(Context(prec=40)):f}"
    return name.lower() if name.lower() in ("true", "false") else name


def distinct(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The names that occur, and each row's index among them."""
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    return names(values.dictionary), values.indices
