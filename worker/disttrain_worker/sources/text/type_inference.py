"""The type of each text column, from the stats of the whole table. An ambiguous one is refused."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources.columns import ColumnError, ReadRequest
from disttrain_worker.sources.text import dates, numbers
from disttrain_worker.sources.text.column_stats import MANY, ColumnStats
from disttrain_worker.sources.text.converters import CODES, VERBATIM, WORDS, Converter
from disttrain_worker.sources.text.traits import KINDS

_MARKS = (".", ",")
_ORDERS = ("dayFirst", "monthFirst")
_AS_TEXT = "list the column under `categorical` to read it as text, or ignore it"
_UNSETTLED = "and no other value settles it; set csv"
_UNCLEAR_MARK = f'can be a fraction or thousands, {_UNSETTLED}.decimal to "." or ","'
_UNCLEAR_ORDER = f"can be day or month first, {_UNSETTLED}.dateOrder to dayFirst or monthFirst"


def preset(name: str, request: ReadRequest) -> Converter | None:
    """The converter of a column that is text whatever it holds; None for any other."""
    if name in request.text:
        return Converter(pa.string(), VERBATIM)
    trained = request.trained(name)
    if trained is not None and kind_of(trained.type) == "word":
        return Converter(pa.string(), Converter.of(trained).spelling or WORDS)
    return None


def decide(
    stats: Mapping[str, ColumnStats], delimiters: set[str], request: ReadRequest
) -> dict[str, Converter]:
    """Each column's converter. `delimiters` are those of the table's files."""
    converters = {name: converter for name in stats if (converter := preset(name, request))}
    trained = {name: request.trained(name) for name in stats if name not in converters}
    columns = [_Column(name, stats[name], f and Converter.of(f)) for name, f in trained.items()]
    kinds = {
        column.name: "word" if column.name in request.categorical else column.kind()
        for column in columns
    }
    # A column that is ambiguous by itself is written like the others of its kind.
    proofs = [
        (spelling, column.trained_spelling)
        for column in columns
        for spelling in {"number": _MARKS, "date": _ORDERS}.get(kinds[column.name], ())
        if f"only {spelling}" in column.stats
    ]
    shown = {spelling for spelling, _ in proofs}
    changed = {spelling for spelling, before in proofs if spelling != before}
    for column in columns:
        # Columns that are written as in training are no reason to read this one otherwise.
        proven = changed if column.trained_spelling else shown
        match kinds[column.name]:
            case "number":
                converter = column.as_number(request.csv.decimal, proven, delimiters)
            case "date":
                converter = column.as_date(request.csv, proven)
            case "boolean":
                converter = Converter(pa.bool_())
            case _:
                converter = Converter(pa.string(), WORDS if "no code" in column.stats else CODES)
        converters[column.name] = converter
    return converters


def kind_of(kind: pa.DataType) -> str | None:
    """Which of KINDS the values of this type are, if any."""
    if pa.types.is_dictionary(kind):
        return kind_of(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "date"
    return {pa.bool_(): "boolean", pa.string(): "word", pa.large_string(): "word"}.get(kind)


@dataclass(frozen=True)
class _Column:
    name: str
    stats: ColumnStats
    trained: Converter | None

    @property
    def trained_spelling(self) -> str | None:
        return self.trained.spelling if self.trained else None

    def kind(self) -> str:
        """A column of mostly numbers, or dates, is one; its other values are mistakes."""
        counts = self.stats.counts
        total = sum(counts[kind] for kind in KINDS)
        kind = kind_of(self.trained.type) if self.trained else None
        if kind == "boolean" and counts["number"] == total > 0:
            kind = "number"  # 0 and 1
        if kind is None:
            if counts["boolean"] == total > 0:
                return "boolean"
            kind = next(filter(self.stats.is_mostly, ("number", "date")), None)
        if kind is None:
            self._check_units(counts["number"], total)
            return "word"
        if counts[kind] < total:
            fix = "Correct or empty the value"
            reason = f"{counts[kind]:,} of its values are. {fix}, {_AS_TEXT}"
            if self.trained:
                reason = f"its values were in training. {fix}"
            others = [other for other in KINDS if other != kind]
            raise self._error(others, f"is not a {kind}, as {reason}")
        return kind

    def as_number(self, option: str | None, proven: set[str], delimiters: set[str]) -> Converter:
        mark = self._spelling(_MARKS, option, "csv.decimal")
        if mark is None and ("unclear ." in self.stats or "unclear ," in self.stats):
            mark = self._inferred_mark(proven, delimiters)
        # Files with different delimiters may well come from different countries.
        unclear = "unclear ." if mark == "," else "unclear ,"
        if not option and unclear in self.stats and {";", ","} <= delimiters:
            raise self._error([unclear], _UNCLEAR_MARK)
        whole = "number" in self.stats and f"fraction {mark or '.'}" not in self.stats
        if self.trained and pa.types.is_floating(self.trained.type):
            whole = False
        if "long" in self.stats:
            return Converter(self._exact_type(mark or "."), mark)
        return Converter(pa.int64() if whole else pa.float64(), mark)

    def _exact_type(self, mark: str) -> pa.DataType:
        """For a column with numbers, such as hashes or serials, that floats could merge."""
        found = self.stats
        if f"not whole {mark}" not in found and "past decimal" not in found:
            if "past int64" not in found:
                return pa.int64()
            return numbers.WIDEST if "negative" in found or "past uint64" in found else pa.uint64()
        if "rounded" in found:
            raise self._error(
                ["rounded"],
                "would be rounded: only a column of whole numbers of up to 38 digits is exact. "
                f"Round the value yourself, {_AS_TEXT}",
            )
        return pa.float64()

    def as_date(self, options: CsvOptions, proven: set[str]) -> Converter:
        found, order = self.stats, self._date_order(options.date_order, proven)
        first_year = options.two_digit_years_from or self._first_year(order)
        if "zone" in found and "no zone" in found:
            raise self._mixed("zone", "no zone", "times with and without a time zone")
        timed = "time" in found or (self.trained and pa.types.is_timestamp(self.trained.type))
        unit = "ns" if "nanoseconds" in found and "far" not in found else "us"
        kind = pa.timestamp(unit, "UTC" if "zone" in found else None) if timed else pa.date32()
        return Converter(kind, order, first_year)

    def _date_order(self, option: str | None, proven: set[str]) -> str | None:
        found = self.stats
        if option == "yearFirst" and "not yearFirst" in found:
            raise self._error(["not yearFirst"], f"does not fit csv.dateOrder: {option!r}")
        if "not yearFirst" not in found:
            if (option or self.trained_spelling) == "yearFirst":
                return "yearFirst"
            # 24/01/31 is a valid day of 2031, but days vary more than years do.
            varied = found.variety("last part") >= max(MANY, 2 * found.variety("first part"))
            if not option and ("only yearFirst" in found or varied):
                fix = "set csv.dateOrder to yearFirst, dayFirst or monthFirst"
                raise self._error(["short year"], f"seems to begin with its year; {fix}")
        if "only yearFirst" in found:
            problem = f"is not a date like the others. Correct it, {_AS_TEXT}"
            raise self._error(["only yearFirst"], problem)
        order = self._spelling(_ORDERS, option, "csv.dateOrder")
        if order is None and "unclear order" in found:
            order = self._borrowed(_ORDERS, proven)
            if order is None:
                raise self._error(["unclear order"], _UNCLEAR_ORDER)
        return order

    def _first_year(self, order: str | None) -> int | None:
        """The first of the 100 years that two digits stand for. The column needs a gap there."""
        if self.trained and self.trained.first_year:
            return self.trained.first_year
        part = "first part" if order == "yearFirst" else "last part"
        years = sorted(map(int, self.stats.distinct.get(part, ())))
        if not years:
            return None
        decades = {year // 10 for year in years}
        old = any(40 <= year <= 68 for year in years)
        first = 1930 if old else dates.POSIX_YEARS
        ordered = sorted((year - first) % 100 for year in years)
        gaps = np.diff(ordered, append=ordered[0] + 100)
        # 55 is 1955 beside the 1970s, and 35 is 2035 beside the 2020s.
        anchored = 7 in decades if old else bool(self.trained) or 3 not in decades or 2 in decades
        # A lone 26 far after the 1990s may as well belong before the 1940s.
        rival = max(gaps[:-1][np.array(ordered[1:]) >= 80], default=0)
        if not anchored or (not self.trained and gaps[-1] < max(gaps.max() / 2, 2 * rival, 5)):
            raise self._error(
                ["short year"],
                "has a year of two digits, and the column's years can be of this century or the "
                "last; set csv.twoDigitYearsFrom to the earliest that they can be, such as 1925",
            )
        return first if old else None

    def _spelling(self, choices: tuple[str, str], option: str | None, field: str) -> str | None:
        """The choice that the option, or the column by itself, settles."""
        shown = [choice for choice in choices if f"only {choice}" in self.stats]
        if option and (against := [choice for choice in shown if choice != option]):
            raise self._error([f"only {against[0]}"], f"does not fit {field}: {option!r}")
        if len(shown) > 1:
            what = "decimal points and commas" if choices == _MARKS else "day and month first"
            raise self._mixed(f"only {shown[0]}", f"only {shown[1]}", what)
        return option or next(iter(shown), None)

    def _inferred_mark(self, proven: set[str], delimiters: set[str]) -> str:
        found, mark = self.stats, self._borrowed(_MARKS, proven)
        if "unclear ," not in found and ";" not in delimiters:
            # 1.234 is a fraction wherever nothing hints at thousands. A bare 998 does, as whoever
            # writes three decimals every time writes 998.000; so do whole numbers in training.
            # In a file with commas, a bare 0 or 4 is too common to be a hint: think of grades.
            hint = "bare hundreds" if delimiters == {","} else "no mark"
            whole = pa.types.is_integer(self.trained.type) if self.trained else hint in found
            if mark is None and "," not in proven and not whole:
                mark = "."
            elif mark == "," and "," in delimiters:
                mark = None
        if mark is None:
            raise self._error(["unclear .", "unclear ,"], _UNCLEAR_MARK)
        return mark

    def _borrowed(self, choices: tuple[str, str], proven: set[str]) -> str | None:
        """The choice of this table's other columns, or else of this column in training."""
        shown = [choice for choice in choices if choice in proven]
        if len(shown) == 1:
            return shown[0]
        return self.trained_spelling if self.trained_spelling in choices else None

    def _check_units(self, numbers: int, total: int) -> None:
        measured = numbers + self.stats.counts["quantity"]
        if measured * 2 >= total and (numbers or self.stats.variety("quantity") >= MANY):
            where, value = self.stats.example("quantity")
            problem = f"column {self.name!r} holds numbers with a unit, such as {value!r}"
            raise ColumnError(f"{where}: {problem}. Remove the unit, {_AS_TEXT}", self.name)

    def _error(self, traits: list[str], problem: str) -> ColumnError:
        """Blames the first value that has one of these traits."""
        where, value = self.stats.example(*traits)
        return ColumnError(f"{where}: {value!r} in column {self.name!r} {problem}", self.name)

    def _mixed(self, one: str, other: str, what: str) -> ColumnError:
        (where, value), (elsewhere, second) = map(self.stats.example, (one, other))
        both = f"{value!r} ({where}) and {second!r} ({elsewhere})"
        message = f"column {self.name!r} mixes {what}: {both}. Write them alike, {_AS_TEXT}"
        return ColumnError(message, self.name)
