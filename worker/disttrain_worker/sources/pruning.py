"""Which parts of a table a `where` needs, judged by their partition values alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from disttrain.job.condition import ColumnName, Constant, Expression, Operation, columns_in, walk
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.conditions import Evaluator, may_hold
from disttrain_worker.sources.partitions import Partition, partition_columns


class Pruning(NamedTuple):
    by_part: dict[str, pa.Array]  # the condition's columns that the partitions give
    stored: list[str]  # its other columns
    possible: Mask  # the parts that may hold a row that meets it

    @property
    def opened(self) -> Mask:
        """With nothing left, one part still has to tell the columns and their types."""
        return self.possible if self.possible.any() else np.arange(len(self.possible)) == 0


def prune(
    condition: Expression, partitions: list[Partition], count: int, zone: str | None
) -> Pruning:
    names = list(dict.fromkeys(column.name for column in columns_in(condition)))
    by_part = partition_columns(partitions, names, text=matched_columns(condition))
    stored = [name for name in names if name not in by_part]
    parts = Evaluator(by_part, count, zone)
    if not stored:  # all rows of a part then share its answer
        return Pruning(by_part, stored, parts.rows_meeting(condition))
    return Pruning(by_part, stored, may_hold(condition, parts.possible_outcomes))


def text_tests(condition: Expression) -> Iterator[tuple[str, str, str]]:
    """Each column that meets a text, with the operator and that text."""
    for part in walk(condition):
        if isinstance(part, Operation):
            names = [each.name for each in part.operands if isinstance(each, ColumnName)]
            values = [each.value for each in part.operands if isinstance(each, Constant)]
            yield from ((n, part.operator, v) for n in names for v in values if isinstance(v, str))


def matched_columns(condition: Expression) -> list[str]:
    """The columns of a `like`. They are read as written, even if they hold numbers or dates."""
    return [name for name, operator, _ in text_tests(condition) if operator == "like"]
