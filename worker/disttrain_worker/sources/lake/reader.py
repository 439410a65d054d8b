"""A rank's range of a pinned snapshot. Ranks share the rows that are left after deletes."""

from collections.abc import Iterator, Sequence
from itertools import chain, tee

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers, fail_together, gather
from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import ColumnError, Names, ReadRequest
from disttrain_worker.sources.lake.columns import (
    constant,
    evolved,
    find_fields,
    lookup_of,
    without_lookups,
)
from disttrain_worker.sources.lake.deletes import DeletedRows, Positions
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.parquet.bands import Band, bands_of, decode
from disttrain_worker.sources.parquet.footers import Tails, group_rows_of, parse_footer
from disttrain_worker.sources.row_groups import own_rows
from disttrain_worker.sources.schemas import common_schema, conform, decode_schema, plain_type
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins, Span
from disttrain_worker.sources.snapshots import FileEntry
from disttrain_worker.storage import File

_NUMBERED_AT_ONCE = 1 << 20


def open_snapshots(listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
    files, entries, snapshots = listing.files, listing.entries or [], listing.snapshots or []
    tables = [decode_schema(snapshot.columns) for snapshot in snapshots]
    bare = (pa.schema((f.name, without_lookups(f.type)) for f in table) for table in tables)
    schema = common_schema(dict(zip(listing.locations, bare, strict=True)), request)

    tails, deleted_rows = Tails(files), DeletedRows(snapshots)

    def count(indices: list[int]) -> list[tuple[int, list[int]]]:
        deleted = deleted_rows.of([entries[index] for index in indices])
        return [
            (index, _live_rows(files[index], tail, positions))
            for index, tail, positions in zip(indices, tails.read(indices), deleted, strict=True)
        ]

    counted = dict(chain.from_iterable(gather(peers, lambda: count(listing.own_files(peers)))))
    live, start, total = own_rows([counted[index] for index in range(len(files))], peers)
    with fail_together(peers):
        deleted = deleted_rows.of([entries[span.part] for span in live])
    mine = list(map(_as_stored, live, deleted))
    origins = _origins(files, mine, deleted)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        columns = [_WantedColumns(table, wanted) for table in tables]
        ends = tails.read([span.part for span in mine])
        # The bands run ahead of the rows, so the next file downloads while this one is decoded.
        ahead, behind = tee(
            _FileRows(files[span.part], entries[span.part], tail, span, columns)
            for span, tail in zip(mine, ends, strict=True)
        )
        batches = decode(chain.from_iterable(rows.bands() for rows in ahead))
        for rows, positions in zip(behind, deleted, strict=True):
            yield from rows.take(batches, positions)

    return Shard.of_range(schema, read, origins, start, total)


class _WantedColumns:
    """The wanted columns as one table has them."""

    def __init__(self, table: pa.Schema, wanted: pa.Schema) -> None:
        self.wanted = wanted
        self.fields = list(map(table.field, map(Names(table.names).require, wanted.names)))
        self.lookups = list(map(lookup_of, self.fields))


class _FileRows:
    """Some rows of a data file, on their way to being rows of the table."""

    def __init__(
        self, file: File, entry: FileEntry, tail: bytes, span: Span, tables: list[_WantedColumns]
    ) -> None:
        self._file, self._entry, self._tail, self._span = file, entry, tail, span
        self._columns = tables[entry.snapshot]
        stored = list(parse_footer(file, tail).schema_arrow)
        try:
            found = find_fields(self._columns.lookups, stored)
        except LookupError as error:
            raise DataError(f"{file.location} cannot be read: {error}") from None
        self._stored = [None if at is None else stored[at] for at in found]

    def bands(self) -> Iterator[Band]:
        stored = [(f.name, plain_type(f.type)) for f in self._stored if f is not None]
        return bands_of(self._file, self._tail, self._span, pa.schema(stored))

    def take(
        self, batches: Iterator[pa.RecordBatch], deleted: Positions
    ) -> Iterator[pa.RecordBatch]:
        """This file's batches are the next ones of `batches`."""
        row = self._span.start
        while row < self._span.end:
            batch = next(batches)
            first, last = np.searchsorted(deleted, [row, row + batch.num_rows])
            kept = np.ones(batch.num_rows, bool)
            kept[deleted[first:last] - row] = False
            row += batch.num_rows
            yield self._as_in_table(batch if first == last else batch.filter(kept), int(kept.sum()))

    def _as_in_table(self, batch: pa.RecordBatch, rows: int) -> pa.RecordBatch:
        fields, arrays = self._columns.fields, []
        for field, lookup, stored in zip(fields, self._columns.lookups, self._stored, strict=True):
            if stored is None:
                value = self._entry.partition.get(field.name, lookup.default)
                arrays.append(constant(value, field.type, rows))
                continue
            try:
                arrays.append(evolved(batch[stored.name], stored.type, field.type))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, LookupError) as error:
                problem = f"column {field.name!r} ({stored.type}) is not of its table's type"
                raise ColumnError(
                    f"{self._file.location}: {problem}: {error}", field.name
                ) from None
        names = self._columns.wanted.names
        own = pa.schema(zip(names, (array.type for array in arrays), strict=True))
        return conform(
            batch_of(own, arrays, rows), names, self._columns.wanted, self._file.location
        )


def _live_rows(file: File, tail: bytes, deleted: Positions) -> list[int]:
    """How many rows each row group has left."""
    edges = np.cumsum([0, *group_rows_of(parse_footer(file, tail))])
    if len(deleted) and not 0 <= deleted[0] <= deleted[-1] < edges[-1]:
        raise DataError(f"the table deletes rows that {file.location} does not have")
    return list(np.diff(edges - np.searchsorted(deleted, edges)).tolist())


def _as_stored(live: Span, deleted: Positions) -> Span:
    """From the first to the last of these live rows, with the deleted ones between them."""
    ends = np.array([live.start, live.end - 1])
    live_before = deleted - np.arange(len(deleted))
    first, last = (ends + np.searchsorted(live_before, ends, side="right")).tolist()
    return Span(live.part, first, last + 1)


def _origins(files: list[File], mine: Sequence[Span], deleted: Sequence[Positions]) -> Origins:
    origins = Origins([file.location for file in files], "row")
    for span, positions in zip(mine, deleted, strict=True):
        for start in range(span.start, span.end, _NUMBERED_AT_ONCE):
            end = min(start + _NUMBERED_AT_ONCE, span.end)
            gone = positions[slice(*np.searchsorted(positions, [start, end]))]
            origins.add_numbers(span.part, np.delete(np.arange(start, end), gone - start) + 1)
    return origins
