"""One rank's rows of a table: what training, prediction and users' functions read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain_worker.sources.batches import rebatch, release_freed_memory
from disttrain_worker.sources.columns import Names
from disttrain_worker.sources.shares import Origins
from disttrain_worker.sources.spool import Spool

Read = Callable[[list[str]], Iterable[pa.RecordBatch]]


@dataclass(frozen=True, eq=False)
class Shard:
    """A range of a table's rows, or some rows of it. Each pass streams them in bounded memory.

    Text is always `pa.string()`, never a dictionary array. No method involves other ranks.
    """

    schema: pa.Schema = field(repr=False)
    range_rows: int  # the rows in the range, whether they are chosen or not
    first_row: int  # the number, in the whole table, of the range's first row
    total_rows: int
    _read: Read = field(repr=False)
    _locate: Callable[[int], str] = field(repr=False)
    # Each row's file and line, while the range is still just as its source gave it.
    origins: Origins | None = field(default=None, repr=False)
    chosen: NDArray[np.bool_] | None = None  # for each row of the range; None chooses all
    # When ranking: for each row of the range, its query's number among all ranks' queries.
    queries: NDArray[np.int64] | None = None
    # For each row of the range, its number in the table, once rows have moved or are gone.
    moved_from: NDArray[np.int64] | None = None
    # For each row of the range, its number among all ranks' kept rows, once some are left out.
    renumbered: NDArray[np.int64] | None = None
    _materialized: bool = False

    @classmethod
    def of_range(
        cls, schema: pa.Schema, read: Read, origins: Origins, first_row: int, total_rows: int
    ) -> Self:
        """The rows that `origins` lists. On each pass, `read` gives the named columns of them."""
        return cls(schema, origins.num_rows, first_row, total_rows, read, origins.locate, origins)

    @classmethod
    def from_batches(
        cls,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        *,
        first_row: int = 0,
        total_rows: int | None = None,
        locate: Callable[[int], str] | None = None,
    ) -> Self:
        """Keep `batches`: in memory while small, otherwise on the scratch disk."""
        schema = pa.schema(
            column.with_type(column.type.value_type)
            if pa.types.is_dictionary(column.type)
            else column
            for column in schema
        )
        spool = Spool()
        for batch in rebatch(b if b.schema == schema else b.cast(schema) for b in batches):
            spool.append(batch)
        release_freed_memory()
        return cls(
            schema,
            spool.num_rows,
            first_row,
            spool.num_rows if total_rows is None else total_rows,
            lambda names: (spool.read(index, names) for index in range(len(spool))),
            locate or (lambda row: f"row {first_row + row + 1}"),
            _materialized=True,
        )

    @property
    def num_rows(self) -> int:
        return self.range_rows if self.chosen is None else int(self.chosen.sum())

    @property
    def row_numbers(self) -> NDArray[np.int64]:
        """Each row's number in the whole table, from 0."""
        return self._of_chosen(self.moved_from)

    @property
    def sample_ids(self) -> NDArray[np.int64]:
        """For each row, the number of what is sampled as a whole: the row itself, or its query."""
        return self._of_chosen(self.renumbered if self.queries is None else self.queries)

    def iter_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches of bounded size; columns keep the table's order."""
        batches = rebatch(
            self._read(self.schema.names if columns is None else self._found(columns))
        )
        return batches if self.chosen is None else _filtered(batches, self.chosen)

    def column(self, name: str) -> pa.Array:
        chunks = [batch.column(0) for batch in self.iter_batches([name])]
        return pa.chunked_array(chunks, self.schema.field(name).type).combine_chunks()

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self.iter_batches(), self.schema)

    def select(self, names: Sequence[str]) -> Self:
        """Only these columns, in the table's order."""
        return replace(self, schema=pa.schema(map(self.schema.field, self._found(names))))

    def ignore(self, names: Sequence[str]) -> Self:
        """All but these columns."""
        ignored = set(self._found(names))
        return self.select([name for name in self.schema.names if name not in ignored])

    def filter(self, kept: NDArray[np.bool_]) -> Self:
        """Only the rows for which `kept` is true."""
        chosen = np.ones(self.range_rows, bool) if self.chosen is None else self.chosen.copy()
        chosen[np.flatnonzero(chosen)[~kept]] = False
        return self if kept.all() else replace(self, chosen=chosen)

    def compacted(self, first_row: int, total_rows: int) -> Self:
        """The chosen rows as a whole range of a shorter table. They keep their `row_numbers`."""
        rows = self.num_rows
        return type(self)(
            self.schema,
            rows,
            first_row,
            total_rows,
            self.iter_batches if rows else lambda _: (),
            self.locate,
            moved_from=self.row_numbers,
        )

    def locate(self, row: int) -> str:
        """Where the user finds this shard's row number `row`, such as `a.csv, line 7`."""
        return self._locate(int(row if self.chosen is None else np.flatnonzero(self.chosen)[row]))

    def materialize(self) -> Self:
        """Read the source once, for any number of later passes."""
        if self._materialized:
            return self
        kept = self.from_batches(self.schema, self._read(self.schema.names))
        return replace(self, schema=kept.schema, _read=kept._read, _materialized=True)

    def _of_chosen(self, numbers: NDArray[np.int64] | None) -> NDArray[np.int64]:
        numbers = self.first_row + np.arange(self.range_rows) if numbers is None else numbers
        return numbers if self.chosen is None else numbers[self.chosen]

    @cached_property
    def _names(self) -> Names:
        return Names(self.schema.names)

    def _found(self, wanted: Sequence[str]) -> list[str]:
        names = [wanted] if isinstance(wanted, str) else wanted
        return sorted(set(map(self._names.require, names)), key=self.schema.get_field_index)


def _filtered(
    batches: Iterable[pa.RecordBatch], chosen: NDArray[np.bool_]
) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        kept = batch.filter(chosen[start : start + batch.num_rows])
        start += batch.num_rows
        if kept.num_rows:
            yield kept
