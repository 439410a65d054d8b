"""Dates and times in ISO 8601 become the numbers that `Feature` makes of them."""

from collections.abc import Callable

import numpy as np

from disttrain_worker.export.onnx.graph import Tensor, bisect
from disttrain_worker.export.onnx.numbers import GAP
from disttrain_worker.export.zones import CYCLE, DAY, LAST, clock_changes
from disttrain_worker.features.encoding import Feature, TimePart

_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
_ZONE = r"(Z|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_CYCLE_DAYS = CYCLE // DAY
# Days are counted from 1 March of the year -400. So none is negative, and a leap day ends its year.
_DAYS_BEFORE_1970 = 719_468 + _CYCLE_DAYS
_WEEKDAY_OF_DAY_0 = 2


def instant_parts(text: Tensor, feature: Feature) -> list[Tensor]:
    """Each of the feature's parts in float64, with NaN where the time is missing."""
    is_time = text.matches(f"{_DATE}([T ]{_CLOCK}{_ZONE}?)?")
    has_zone = text.matches(f".*[T ].*{_ZONE}")
    before_space, after_space = _split(text.replace(~is_time, "1970-01-01"), " ", 2)
    date, after_t = _split(before_space, "T", 2)
    clock, offset = _without_zone(after_space + after_t)
    year, month, day = (field.cast(np.int64) for field in _split(date, "-", 3))
    days = _days(year, month, day)
    of_day, nanoseconds = _read_clock(clock)
    seconds = (days - _DAYS_BEFORE_1970) * DAY + of_day - offset

    column = f"column {feature.column!r}"
    is_wrong = ~(is_time | text.matches(GAP)) | ~_month(days).equals(month)
    seconds = seconds.refusing(is_wrong, f"{column} holds text that is no date in ISO 8601")
    has, had = ("no", "one") if feature.zone else ("a", "none")
    seconds = seconds.refusing(
        is_time & (~has_zone if feature.zone else has_zone),
        f"{column} has times with {has} zone, but had {had} in training",
    )

    def since_origin() -> Tensor:
        microseconds = seconds * 10**6 + nanoseconds / 1000 - (feature.origin or 0)
        return (microseconds.cast(np.float64) + (nanoseconds % 1000).cast(np.float64) / 1000) / 1e6

    local = _local(seconds, feature.zone if feature.parts else None) + _DAYS_BEFORE_1970 * DAY
    parts: dict[TimePart, Callable[[], Tensor]] = {
        "seconds": since_origin,
        "hour": lambda: local % DAY / 3600,
        "weekday": lambda: (local / DAY + _WEEKDAY_OF_DAY_0) % 7,
        "month": lambda: _month(local / DAY),
    }
    wanted = feature.parts or ["seconds"]
    return [parts[part]().cast(np.float64).replace(~is_time, np.nan) for part in wanted]


def seconds_of_day(text: Tensor, column: str) -> Tensor:
    is_time = text.matches(_CLOCK)
    seconds, nanoseconds = _read_clock(text.replace(~is_time, ""))
    values = ((seconds * 10**9 + nanoseconds).cast(np.float64) / 1e9).replace(~is_time, np.nan)
    problem = f"column {column!r} holds text that is no time of day"
    return values.refusing(~(is_time | text.matches(GAP)), problem)


def _split(text: Tensor, separator: str, count: int) -> list[Tensor]:
    """The first fields of each text. Those that it lacks are empty."""
    padded = text + separator * count
    fields = padded.op("StringSplit", results=2, delimiter=separator)
    table = fields.first(count, axis=1).reshape(-1, count)  # with no rows it has no columns
    return [table.take(at, axis=1) for at in range(count)]


def _whole(digits: Tensor, lead: str = "0") -> Tensor:
    return (digits.like(lead) + digits).cast(np.int64)


def _without_zone(text: Tensor) -> tuple[Tensor, Tensor]:
    """The clock's text, and the seconds by which it is ahead of UTC."""
    rest, east = _split(_split(text, "Z", 1)[0], "+", 2)
    clock, west = _split(rest, "-", 2)
    hours, minutes = _split(east + west, ":", 2)
    written = _whole(digits := hours + minutes)
    written = written.replace(digits.matches(r"\d\d"), written * 100)
    offset = written / 100 * 3600 + written % 100 * 60
    return clock, offset.replace(east.equals(""), offset * -1)


def _read_clock(text: Tensor) -> tuple[Tensor, Tensor]:
    """The whole seconds since midnight, and the nanoseconds beyond them."""
    whole, fraction = _split(text, ".", 2)
    hours, minutes, seconds = map(_whole, _split(whole, ":", 3))
    numerator = _whole(fraction)
    denominator = _whole(fraction, lead="1") - numerator
    return hours * 3600 + minutes * 60 + seconds, numerator * 10**9 / denominator


def _days(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    years = year + 400 - (month < 3).cast(np.int64)
    before_month = ((month + 9) % 12 * 153 + 2) / 5
    return years * 365 + years / 4 - years / 100 + years / 400 + before_month + day - 1


def _month(days: Tensor) -> Tensor:
    day = days % _CYCLE_DAYS
    year = (day - day / 1460 + day / 36_524 - day / (_CYCLE_DAYS - 1)) / 365
    day_of_year = day - (year * 365 + year / 4 - year / 100)
    return ((day_of_year * 5 + 2) / 153 + 2) % 12 + 1


def _local(seconds: Tensor, zone: str | None) -> Tensor:
    """What the zone's clocks show."""
    if zone is None:
        return seconds
    starts, offsets = clock_changes(zone)
    listed = seconds.replace(seconds >= LAST, (seconds - LAST) % CYCLE + (LAST - CYCLE))
    period = bisect(seconds.graph, len(starts), lambda at: listed >= at.look_up(starts, np.int64))
    return seconds + period.look_up(offsets, np.int64)
