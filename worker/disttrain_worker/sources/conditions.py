"""Which rows meet a `where`, by SQL's rule for nulls; and which files may hold such rows."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError
from disttrain.job.condition import (
    ColumnName,
    Constant,
    Expression,
    Operation,
    columns_in,
    read_instant,
)
from disttrain_worker.sources import operands
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.operands import MismatchError, Value, kind_in_words

_COMPARISONS = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_UNKNOWN = pa.nulls(1, pa.bool_())[0]  # pa.scalar would import pandas
# For each kind of value: how a text in the condition is read as one, and the type that a column of
# text is cast to if it matches the pattern.
_READERS: dict[str, tuple[Callable[[str], Any], pa.DataType, str]] = {
    "a number": (Decimal, pa.decimal256(50, 20), r"[-+]?(\d{1,30}(\.\d{0,20})?|\.\d{1,20})"),
    "a date": (read_instant, pa.timestamp("us"), r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:[\d.]+)?)?"),
    "true or false": (
        lambda s: {"true": True, "false": False}[s.lower()],
        pa.bool_(),
        "(?i)true|false",
    ),
}


class Outcomes(NamedTuple):
    """For each row or file, whether a condition can be true, and can be false. Null is neither."""

    true: Mask
    false: Mask


class Evaluator:
    """Evaluates conditions on `count` rows. `columns` has the names that the conditions use."""

    def __init__(self, columns: Mapping[str, pa.Array], count: int, zone: str | None) -> None:
        self._columns, self._count, self._zone = columns, count, zone
        self._unread: list[tuple[pa.Array, Mask, str]] = []  # text that is not of the needed kind

    def rows_meeting(self, condition: Expression) -> Mask:
        """Text that cannot be converted is an error, unless other terms decide its row anyway."""
        true, false = self._outcomes(condition)
        for values, unread, problem in self._unread:
            if (unsettled := unread & ~true & ~false).any():
                value = values[int(unsettled.argmax())].as_py()
                raise DataError(f"{problem}, but it holds text such as {value[:60]!r}")
        return true

    def possible_outcomes(self, test: Expression) -> Outcomes:
        """For `may_hold`, where each row stands for a file and only some columns are known."""
        if any(column.name not in self._columns for column in columns_in(test)):
            return Outcomes(np.ones(self._count, bool), np.ones(self._count, bool))
        self._unread.clear()
        true, false = self._outcomes(test)
        unread = np.any([np.zeros_like(true), *(mask for _, mask, _ in self._unread)], axis=0)
        return Outcomes(true | unread, false | unread)

    def _outcomes(self, condition: Expression) -> Outcomes:
        truth = self._truth(condition)
        truth = pa.repeat(truth, self._count) if isinstance(truth, pa.Scalar) else truth
        return Outcomes(np.asarray(truth.fill_null(False)), ~np.asarray(truth.fill_null(True)))

    def _truth(self, expression: Expression) -> Value:
        value = self._as("true or false", self._value(expression), expression)
        if _is_empty(value):
            return _UNKNOWN
        if value.type != pa.bool_():
            raise DataError(
                f"{expression.sql} is {kind_in_words(value)}, so compare it with something"
            )
        return value

    def _value(self, expression: Expression) -> Value:
        match expression:
            case ColumnName(name):
                return operands.nan_as_null(self._columns[name])
            case Constant(value):
                return _scalar(value)
        try:
            return self._result(expression)
        except (MismatchError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            colon = "" if isinstance(error, MismatchError) else ":"
            raise DataError(f"{expression.sql}{colon} {error}") from None

    def _result(self, operation: Operation) -> Value:
        first, *others = parts = operation.operands
        match operator := operation.operator:
            case "and" | "or":
                join = pc.and_kleene if operator == "and" else pc.or_kleene
                return reduce(join, map(self._truth, parts))
            case "not":
                return pc.invert(self._truth(first))
            case "is null":
                return pc.is_null(self._value(first))
            case "in":
                return self._among(first, others)
            case "like":
                return _like(self._value(first), self._value(others[0]).as_py())
            case "+" | "-" | "*" | "/" | "%":
                left, right = (self._as("a number", self._value(part), part) for part in parts)
                is_null = pa.null() in (left.type, right.type)
                return pa.scalar(None) if is_null else operands.calculate(operator, left, right)
        return self._compared(operator, first, others[0])

    def _compared(self, operator: str, first: Expression, second: Expression) -> Value:
        left, right = self._value(first), self._value(second)
        has_constant = isinstance(left, pa.Scalar) or isinstance(right, pa.Scalar)
        if has_constant and (_is_empty(left) or _is_empty(right)):
            return _UNKNOWN
        left_kind, right_kind = kind_in_words(left), kind_in_words(right)
        left, right = self._as(right_kind, left, first), self._as(left_kind, right, second)
        return _COMPARISONS[operator](*operands.comparable(left, right, self._zone))

    def _among(self, subject: Expression, choices: list[Expression]) -> Value:
        """A long list of names or ids is looked up at once."""
        value, listed = self._value(subject), list(map(self._value, choices))
        kind = pa.int64() if pa.types.is_signed_integer(value.type) else value.type
        is_plain = all(isinstance(each, pa.Scalar) and each.type == kind for each in listed)
        if is_plain and kind in (pa.int64(), pa.string()):
            found = pc.is_in(value.cast(kind), pa.array(listed, kind))
            return pc.if_else(pc.is_null(value), _UNKNOWN, found)
        return reduce(pc.or_kleene, (self._compared("=", subject, each) for each in choices))

    def _as(self, kind: str, value: Value, source: Expression) -> Value:
        """Text is read as the kind of value that it meets. Anything else stays as it is."""
        if value.type != pa.string() or kind == "text":
            return value
        if isinstance(value, pa.Scalar):
            return _read(value.as_py(), kind)
        if kind not in _READERS:
            return value
        _, wanted, pattern = _READERS[kind]
        text = pc.utf8_trim_whitespace(value)
        readable = pc.match_substring_regex(text, f"^({pattern})$")
        unread = np.asarray(pc.and_not(pc.not_equal(text, ""), readable).fill_null(False))
        self._unread.append((value, unread, f"{source.sql} is used as {kind}"))
        return pc.if_else(readable, text, None).cast(wanted)


def may_hold(condition: Expression, outcomes_of: Callable[[Expression], Outcomes]) -> Mask:
    """Which files may hold a row that meets the condition.

    `outcomes_of` says what one test, such as `day > 3`, can come to in each file. It may know that
    from the file's partition, or from its statistics.
    """

    def outcomes(expression: Expression) -> Outcomes:
        match expression:
            case Operation("not", (operand,)):
                return Outcomes(*reversed(outcomes(operand)))
            case Operation("and" | "or" as operator, terms):
                true, false = zip(*map(outcomes, terms), strict=True)
                if operator == "and":
                    return Outcomes(np.all(true, axis=0), np.any(false, axis=0))
                return Outcomes(np.any(true, axis=0), np.all(false, axis=0))
        return outcomes_of(expression)

    return outcomes(condition).true


def _scalar(value: object) -> pa.Scalar:
    if isinstance(value, datetime) and value.tzinfo:
        return pa.scalar(value.astimezone(UTC))
    return operands.number(value) if isinstance(value, Decimal) else pa.scalar(value)


def _read(text: str, kind: str) -> pa.Scalar:
    read = time.fromisoformat if kind == "a time of day" else _READERS.get(kind, [str])[0]
    try:
        return _scalar(read(text))
    except (ValueError, ArithmeticError, KeyError):
        example = " such as '2024-01-31' or '2024-01-31 23:59:58'" * (kind == "a date")
        raise MismatchError(f"needs {kind}{example}, but is given the text {text!r}") from None


def _like(value: Value, regex: str) -> Value:
    if _is_empty(value):
        return _UNKNOWN
    if value.type != pa.string():
        raise MismatchError(f"needs text, but is given {kind_in_words(value)}")
    return pc.match_substring_regex(value, regex)


def _is_empty(value: Value) -> bool:
    """Without any value, a column has no type that could be wrong."""
    return not value.is_valid if isinstance(value, pa.Scalar) else value.null_count == len(value)
