"""What `job.dataset(...)` returns."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from disttrain_worker.features.part import Part

if TYPE_CHECKING:
    import pandas as pd


class UserDataset:
    """This rank's rows of a table. Lazy: each pass reads the source, until `materialize()`."""

    def __init__(self, name: str, part: Part) -> None:
        self.name = name
        self._part = part

    @property
    def schema(self) -> pa.Schema:
        return self._part.schema

    @property
    def num_rows(self) -> int:
        return self._part.num_rows

    def __len__(self) -> int:
        return self.num_rows

    def iter_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self._part.iter_batches(columns)

    def select(self, columns: Sequence[str]) -> Self:
        """Only these columns, in the table's order."""
        return self._with(replace(self._part, source=self._part.source.select(columns)))

    def ignore(self, columns: Sequence[str]) -> Self:
        return self._with(replace(self._part, source=self._part.source.ignore(columns)))

    def materialize(self) -> Self:
        """Read the rows once, into memory or onto scratch disk, for any number of passes."""
        return self._with(self._part.materialize())

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self.iter_batches(), self.schema)

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas()

    def _with(self, part: Part) -> Self:
        derived = copy(self)
        derived._part = part
        return derived
