"""Which data files may hold rows that meet a `where`, by what the log says of their columns."""

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain.job.condition import (
    ColumnName,
    Constant,
    Expression,
    Operation,
    Operator,
    columns_in,
)
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.conditions import Evaluator, Outcomes, may_hold

_MIRRORED: dict[str, Operator] = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class ColumnBounds(NamedTuple):
    """One column, with an element for each file. What the log does not say is null, or true."""

    low: pa.Array  # no value is smaller; it need not occur
    high: pa.Array
    has_nulls: Mask
    has_values: Mask
    is_constant: Mask  # `low` is a partition value, which every row has


def possible_files(
    condition: Expression, bounds: Mapping[str, ColumnBounds], count: int, zone: str | None
) -> Mask:
    """`bounds` has any of the condition's columns, under the names that it gives them."""
    return may_hold(condition, _BoundsEvaluator(bounds, count, zone).possible_outcomes)


class _BoundsEvaluator:
    """Bounds are compared by the code that compares rows, so the two cannot disagree."""

    def __init__(self, bounds: Mapping[str, ColumnBounds], count: int, zone: str | None) -> None:
        self._bounds = bounds
        self._lows = Evaluator({name: own.low for name, own in bounds.items()}, count, zone)
        self._highs = Evaluator({name: own.high for name, own in bounds.items()}, count, zone)
        self._unknown = Outcomes(np.ones(count, bool), np.ones(count, bool))

    def possible_outcomes(self, test: Expression) -> Outcomes:
        names = [column.name for column in columns_in(test)]
        with suppress(DataError):  # the rows that are read will bring it up
            if all(name in self._bounds for name in names):
                constant = (self._bounds[name].is_constant for name in names)
                is_exact = reduce(np.logical_and, constant, self._unknown.true)
                exact, rough = self._lows.possible_outcomes(test), self._by_bounds(test)
                return Outcomes(*np.where(is_exact, exact, rough))
        return self._unknown

    def _by_bounds(self, test: Expression) -> Outcomes:
        match test:
            case ColumnName(name) if self._bounds[name].low.type == pa.bool_():
                return self._compared("=", test, Constant(True, "true"))
            case Operation("is null", (ColumnName(name),)):
                own = self._bounds[name]
                may_be_nan = pa.types.is_floating(own.low.type)  # which counts as null
                return Outcomes(own.has_nulls | may_be_nan, own.has_values)
            case Operation("in", (ColumnName() as column, *choices)):
                true, false = zip(*(self._compared("=", column, c) for c in choices), strict=True)
                return Outcomes(np.any(true, axis=0), np.all(false, axis=0))
            case Operation(operator, (ColumnName() as column, other)) if operator in _MIRRORED:
                return self._compared(operator, column, other)
            case Operation(operator, (other, ColumnName() as column)) if operator in _MIRRORED:
                return self._compared(_MIRRORED[operator], column, other)
        return self._unknown

    def _compared(self, operator: Operator, column: ColumnName, other: Expression) -> Outcomes:
        own = self._bounds[column.name]
        # Text that meets a number is read as one, but its bounds are those of text: '10' < '9'.
        is_text = isinstance(other, Constant) and isinstance(other.value, str)
        if columns_in(other) or (own.low.type == pa.string() and not is_text):
            return self._unknown

        def possibly(ends: Evaluator, operator: Operator) -> Mask:
            false = ends.possible_outcomes(Operation(operator, (column, other), column.sql)).false
            return own.has_values & ~false

        below, above = possibly(self._lows, "<"), possibly(self._highs, ">")
        at_most, at_least = possibly(self._lows, "<="), possibly(self._highs, ">=")
        outcomes = {
            "<": (below, at_least),
            "<=": (at_most, above),
            ">": (above, at_most),
            ">=": (at_least, below),
            "=": (at_most & at_least, below | above),
            "!=": (below | above, at_most & at_least),
        }
        return Outcomes(*outcomes[operator])
