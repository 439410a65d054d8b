"""The type of each text column, from the evidence of the whole table. Nothing is guessed."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.tables.request import Request
from disttrain_worker.tables.text.evidence import KINDS, MANY, Evidence
from disttrain_worker.tables.text.readings import CODES, VERBATIM, WORDS, Reading

_MARKS = (".", ",")
_ORDERS = ("dayFirst", "monthFirst")
_PLACEHOLDERS = 3
_AS_TEXT = "list the column under `categorical` to read it as text, or ignore it"


def preset(name: str, request: Request) -> Reading | None:
    """The reading of a column that needs no evidence."""
    if request.is_text(name):
        return Reading(pa.string(), VERBATIM)
    trained = request.trained(name)
    if trained is not None and _kind_of(trained.type) == "word":
        return Reading(pa.string(), Reading.of(trained).spelling or WORDS)
    return None


def decide(
    evidence: Mapping[str, Evidence], delimiters: set[str], request: Request
) -> dict[str, Reading]:
    trained = {name: request.trained(name) for name in evidence}
    columns = [
        _Column(name, evidence[name], None if field is None else Reading.of(field))
        for name, field in trained.items()
        if preset(name, request) is None
    ]
    kinds = {
        column.name: "word" if request.is_categorical(column.name) else column.kind()
        for column in columns
    }
    # A column that is ambiguous by itself is written like the others of its kind.
    proofs = [
        (spelling, column.trained_spelling)
        for column in columns
        for spelling in {"number": _MARKS, "date": _ORDERS}.get(kinds[column.name], ())
        if f"only {spelling}" in column.evidence
    ]
    shown = {spelling for spelling, _ in proofs}
    changed = {spelling for spelling, before in proofs if spelling != before}
    readings = {name: reading for name in evidence if (reading := preset(name, request))}
    for column in columns:
        # Columns that are written as in training are no reason to read this one otherwise.
        proven = changed if column.trained_spelling else shown
        match kinds[column.name]:
            case "number":
                reading = column.as_number(request.csv.decimal, proven, delimiters)
            case "date":
                reading = column.as_date(request.csv.date_order, proven)
            case "boolean":
                reading = Reading(pa.bool_())
            case _:
                reading = Reading(pa.string(), WORDS if "no code" in column.evidence else CODES)
        readings[column.name] = reading
    return readings


def _kind_of(kind: pa.DataType) -> str | None:
    if pa.types.is_dictionary(kind):
        return _kind_of(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "date"
    return {pa.bool_(): "boolean", pa.string(): "word", pa.large_string(): "word"}.get(kind)


@dataclass(frozen=True)
class _Column:
    name: str
    evidence: Evidence
    trained: Reading | None

    @property
    def trained_spelling(self) -> str | None:
        return self.trained.spelling if self.trained else None

    def kind(self) -> str:
        """A column of mostly numbers, or dates, is one; its other values are mistakes."""
        counts = {kind: self.evidence.counts.get(kind, 0) for kind in KINDS}
        total = sum(counts.values())
        kind = _kind_of(self.trained.type) if self.trained else None
        if kind == "boolean" and counts["number"] == total > 0:
            kind = "number"  # 0 and 1
        if kind is None:
            if counts["boolean"] == total > 0:
                return "boolean"
            kind = next((kind for kind in ("number", "date") if self._is_mostly(kind, total)), None)
        if kind is None:
            self._check_units(counts["number"], total)
            return "word"
        if counts[kind] < total:
            where, value = self.evidence.example(*(other for other in KINDS if other != kind))
            held = (
                "its values were in training"
                if self.trained
                else f"{counts[kind]:,} of its values are"
            )
            raise DataError(
                f"{where}: {value!r} in column {self.name!r} is not a {kind}, "
                f"as {held}. Correct or empty the value" + ("" if self.trained else f", {_AS_TEXT}")
            )
        return kind

    def as_number(self, option: str | None, proven: set[str], delimiters: set[str]) -> Reading:
        mark = self._spelling(_MARKS, option, "csv.decimal")
        if mark is None and ("unclear ." in self.evidence or "unclear ," in self.evidence):
            mark = self._inferred_mark(proven, delimiters)
        # Files with different delimiters may well come from different countries.
        unclear = "unclear ." if mark == "," else "unclear ,"
        if not option and unclear in self.evidence and {";", ","} <= delimiters:
            raise self._unclear([unclear], "a fraction or thousands", 'decimal to "." or ","')
        whole = "number" in self.evidence and f"fraction {mark or '.'}" not in self.evidence
        if self.trained and pa.types.is_floating(self.trained.type):
            whole = False
        return Reading(pa.int64() if whole else pa.float64(), mark)

    def as_date(self, option: str | None, proven: set[str]) -> Reading:
        # Years on both sides of 70 are the 1960s and 1970s, not the 2060s and 2070s.
        old = "unclear century" in self.evidence and "seventies" in self.evidence
        old |= bool(self.trained and self.trained.old)
        self._check_years(option, old)
        order = self._spelling(_ORDERS, option, "csv.dateOrder")
        if order is None and "unclear order" in self.evidence:
            order = self._borrowed(_ORDERS, proven)
            if order is None:
                raise self._unclear(
                    ["unclear order"], "day or month first", "dateOrder to dayFirst or monthFirst"
                )
        if "zone" in self.evidence and "no zone" in self.evidence:
            raise self._mixed("zone", "no zone", "times with and without a time zone")
        timed = "time" in self.evidence or (
            self.trained and pa.types.is_timestamp(self.trained.type)
        )
        zone = "UTC" if "zone" in self.evidence else None
        return Reading(pa.timestamp("us", zone) if timed else pa.date32(), order, old)

    def _check_years(self, option: str | None, old: bool) -> None:
        """24/01/31 is a valid day of 2031, but days vary more than years do."""
        found = self.evidence
        first, last = found.variety("first part"), found.variety("last part")
        if "unclear century" in found and not old:
            trait, problem = "unclear century", "can be of this century or the last"
        elif not option and "year last" not in found and last >= max(MANY, 2 * first):
            trait, problem = "date", "seems to begin with its year (if not, set csv.dateOrder)"
        else:
            return
        where, value = found.example(trait)
        raise DataError(
            f"{where}: {value!r} in column {self.name!r} {problem}; write years with four digits"
        )

    def _is_mostly(self, kind: str, total: int) -> bool:
        """By rows, or by distinct values: `unknown` may fill most of a column of prices."""
        others = self.evidence.variety(*(other for other in KINDS if other != kind))
        varied = self.evidence.variety(kind) >= MANY and others <= _PLACEHOLDERS
        return varied or self.evidence.counts.get(kind, 0) * 2 >= total

    def _spelling(self, choices: tuple[str, str], option: str | None, field: str) -> str | None:
        """The choice that the option, or the column by itself, settles."""
        shown = [choice for choice in choices if f"only {choice}" in self.evidence]
        if option and (against := [choice for choice in shown if choice != option]):
            where, value = self.evidence.example(f"only {against[0]}")
            raise DataError(
                f"{where}: {value!r} in column {self.name!r} does not fit {field}: {option!r}"
            )
        if len(shown) > 1:
            what = "decimal points and commas" if choices == _MARKS else "day and month first"
            raise self._mixed(f"only {shown[0]}", f"only {shown[1]}", what)
        return option or next(iter(shown), None)

    def _inferred_mark(self, proven: set[str], delimiters: set[str]) -> str:
        mark = self._borrowed(_MARKS, proven)
        if "unclear ," not in self.evidence and ";" not in delimiters:
            # 1.234 is a fraction wherever nothing hints at a country of decimal commas.
            if mark is None and "," not in proven:
                mark = "."
            elif mark == "," and "," in delimiters:
                mark = None
        if mark is None:
            raise self._unclear(
                ["unclear .", "unclear ,"], "a fraction or thousands", 'decimal to "." or ","'
            )
        return mark

    def _borrowed(self, choices: tuple[str, str], proven: set[str]) -> str | None:
        """The choice of this table's other columns, or else of this column in training."""
        shown = [choice for choice in choices if choice in proven]
        if len(shown) == 1:
            return shown[0]
        return self.trained_spelling if self.trained_spelling in choices else None

    def _check_units(self, numbers: int, total: int) -> None:
        measured = numbers + self.evidence.counts.get("quantity", 0)
        if measured * 2 >= total and (numbers or self.evidence.variety("quantity") >= MANY):
            where, value = self.evidence.example("quantity")
            raise DataError(
                f"{where}: column {self.name!r} holds numbers with a unit, such as {value!r}. "
                f"Remove the unit, {_AS_TEXT}"
            )

    def _unclear(self, traits: list[str], readings: str, fix: str) -> DataError:
        where, value = self.evidence.example(*traits)
        return DataError(
            f"{where}: {value!r} in column {self.name!r} can be {readings}, "
            f"and no other value settles it; set csv.{fix}"
        )

    def _mixed(self, one: str, other: str, what: str) -> DataError:
        (where, value), (elsewhere, second) = map(self.evidence.example, (one, other))
        return DataError(
            f"column {self.name!r} mixes {what}: {value!r} ({where}) and {second!r} "
            f"({elsewhere}). Write them alike, {_AS_TEXT}"
        )
