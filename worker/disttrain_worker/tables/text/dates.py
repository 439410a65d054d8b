"""Dates and times in their usual spellings. Days are few and go to strptime; times are many."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.tables.arrays import matches

_DAY = "|".join(
    [
        r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
        r"\d\d?[-/.]\d\d?[-/.]\d{4}",
        r"\d\d?/\d\d?/\d\d",
        r"\d\d\.\d\d\.\d\d|\d\d-\d\d-\d\d",
        r"\d\d?\.?[-/ ]?[A-Za-z]{3,9}\.?,?[-/ ]?(?:\d{4}|\d\d)",
        r"[A-Za-z]{3,9}\.? \d\d?,? \d{4}",
    ]
)
PATTERN = (
    rf"(?P<day>{_DAY})(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])[Mm])?"
    r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
# A year of two digits is 19xx from 69 on, and from 30 on in an old column, such as of birthdays.
_BEFORE_SHORT_YEAR = r"\d\d?(\D.*\D|[A-Za-z]+)"
UNCLEAR_CENTURY = rf"{_BEFORE_SHORT_YEAR}([45]\d|6[0-8])"
SEVENTIES = rf"{_BEFORE_SHORT_YEAR}7\d"
MAYBE_YEAR_FIRST = r"\d\d[-/.](0?[1-9]|1[0-2])[-/.]([0-2]\d|3[01])"
INVALID = np.iinfo(np.int32).min
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Moments:
    """Strings that match PATTERN, taken apart."""

    parts: pa.StructArray
    day_first: NDArray[np.int64]  # days since 1970 under that order, or INVALID
    month_first: NDArray[np.int64]

    @classmethod
    def of(cls, strings: pa.Array, *, old: bool = False) -> "Moments":
        parts = pc.extract_regex(strings, f"^(?:{PATTERN})$")
        days = parts.field("day").dictionary_encode()
        readings = np.array([_days(day, old) for day in days.dictionary.to_pylist()], np.int64)
        return cls(parts, *readings.reshape(-1, 2)[np.asarray(days.indices)].T)

    def has(self, part: str) -> NDArray[np.bool_]:
        return np.asarray(pc.binary_length(self.parts.field(part))) > 0

    def to_array(self, order: str | None, kind: pa.DataType) -> pa.Array:
        days = self.month_first if order == "monthFirst" else self.day_first
        if kind == pa.date32():
            return pa.array(days.astype(np.int32), kind)
        hour = self._number("hour")
        afternoon = matches(self.parts.field("half"), "[Pp]")
        hour = np.where(self.has("half"), hour % 12 + 12 * afternoon, hour)
        east = np.where(matches(self.parts.field("sign"), "-"), -1, 1)
        offset = east * (self._number("hours") * 60 + self._number("minutes"))
        minutes = (days * 24 + hour) * 60 + self._number("minute") - offset
        micros = np.asarray(pc.ascii_rpad(self.parts.field("fraction"), 6, "0").cast(pa.int64()))
        return pa.array((minutes * 60 + self._number("second")) * 10**6 + micros, kind)

    def _number(self, part: str) -> NDArray[np.int64]:
        return np.asarray(pc.ascii_lpad(self.parts.field(part), 1, "0").cast(pa.int64()))


@lru_cache(maxsize=1 << 16)
def _days(day: str, old: bool) -> tuple[int, int]:
    """Read day first and month first. They differ only for the likes of 01/02/2024."""
    first, second, third = re.findall(r"\d+|[A-Za-z]+", day)
    if old and len(first) < 4 and len(third) == 2 and int(third) >= 30:
        third = f"19{third}"
    year = "%Y" if len(third) == 4 else "%y"
    if first.isalpha() or second.isalpha():
        number, name = (second, first) if first.isalpha() else (first, second)
        name = "sep" if name.lower() == "sept" else name
        days = _parsed(f"{number} {name} {third}", f"%d {'%b' if len(name) == 3 else '%B'} {year}")
        return days, days
    spaced = f"{first} {second} {third}"
    if len(first) == 4:
        return (days := _parsed(spaced, "%Y %m %d")), days
    days = _parsed(spaced, f"%d %m {year}")
    if "." in day:  # nobody writes the month first with points
        return days, days
    return days, _parsed(spaced, f"%m %d {year}")


def _parsed(text: str, form: str) -> int:
    with suppress(ValueError):
        return (datetime.strptime(text, form) - _EPOCH).days
    return INVALID
