"""The order of a table's columns, where rows leave out the keys that have no value, as Spark's do.

Two kinds of row tell it, whichever ranks hold them: the first of the fullest rows, and the first
row that has a value in each column.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain_worker.sources.columns import Names


@dataclass
class KeyOrder:
    fullest: tuple[int, int] = (0, 0)  # its number of values, negated, and its row
    firsts: dict[str, int] = field(default_factory=dict)
    keys: dict[int, list[str]] = field(default_factory=dict)  # of those rows

    def see(
        self, columns: Mapping[str, pa.Array], first: int, keys_of: Callable[[int], list[str]]
    ) -> None:
        """Take in a block that begins at this rank's row `first`. `keys_of` parses a row of it."""
        filled, telling = np.zeros(1, np.int32), set()
        for name, column in columns.items():
            if column.null_count < len(column):
                valid = np.asarray(column.is_valid())
                filled = filled + valid
                if name not in self.firsts:
                    self.firsts[name] = first + int(valid.argmax())
                    telling.add(self.firsts[name])
        if (fullest := (-int(np.max(filled)), first + int(np.argmax(filled)))) < self.fullest:
            self.fullest = fullest
            telling.add(fullest[1])
        self.keys |= {row: keys_of(row - first) for row in telling}

    def to_json(self) -> list[Any]:
        return [self.fullest, self.firsts, list(self.keys.items())]

    def add(self, other: list[Any], first_row: int) -> None:
        """Take in the `to_json` of the next rank, whose rows begin at `first_row`."""
        (count, row), firsts, keys = other
        self.fullest = min(self.fullest, (count, first_row + row))
        self.firsts = {name: first_row + row for name, row in firsts.items()} | self.firsts
        self.keys |= {first_row + row: own for row, own in keys}

    def arrange(self, names: Iterable[str]) -> list[str]:
        """A key that the fullest row lacks follows the key before it in its own first row."""
        order, *others = map(list, self._telling() or [[]])
        known = set(order)
        for keys in others:
            for at, key in enumerate(keys):
                if key not in known:
                    order.insert(at and order.index(keys[at - 1]) + 1, key)
                    known.add(key)
        return order + sorted(set(names) - known)

    def respelt(self) -> tuple[str, str] | None:
        """A key and its earlier spelling: `Age` and `age` would be two columns, each half empty."""
        for names in Names(self.firsts).alike():
            if not any(set(names) <= set(keys) for keys in self._telling()):
                earlier, later = sorted(names, key=lambda name: (self.firsts[name], name))[:2]
                return later, earlier
        return None

    def _telling(self) -> list[list[str]]:
        rows = [self.fullest[1], *sorted(set(self.firsts.values()))] if self.firsts else []
        return [self.keys[row] for row in rows]
