"""Decoding a rank's row groups in order, while the next ones download.

Arrow decodes all columns side by side, each from front to back. So we fetch two pieces of each
column at a time, and memory does not depend on the size of the row group, as it does with
`pre_buffer`. Arrow also holds a dictionary and two pages of every column. A row group with too many
columns for that is decoded a band of columns at a time, and put together again from scratch disk.
benchmarks/own_io.py measures what this buys.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.batches import batch_bytes, batch_of
from disttrain_worker.sources.columns import Names
from disttrain_worker.sources.parquet.footers import group_rows_of, open_reader, parse_footer
from disttrain_worker.sources.schemas import conform
from disttrain_worker.sources.shares import Span, spans
from disttrain_worker.sources.spool import Spool
from disttrain_worker.storage import File, FileStream

BAND_BYTES = 36 << 20
# A dictionary and a page fit, so the first read of a column waits for one request, not several.
_PIECE_BYTES = 2 << 20
_PAGE_BYTES = 1 << 20  # what most writers allow a page and a dictionary
_BUFFER_BYTES = 16 << 10  # without one, Arrow reads a whole chunk at once
_AHEAD_PIECES = 12  # the first pieces of one band of large columns
_LONG_TEXT_BYTES = 4096
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 32}


class _ChunkStream(FileStream):
    """A file of which Arrow will read these column chunks, given as ranges of bytes."""

    def __init__(self, file: File, tail: bytes, chunks: Iterable[tuple[int, int]]) -> None:
        super().__init__(file)
        self._tail = tail
        self.runs: list[range] = []  # each is a large chunk, or small neighbours in one request
        for start, end in sorted(chunks):
            last = self.runs[-1] if self.runs else None
            if last and last.stop == start and end - last.start <= _PIECE_BYTES:
                start = self.runs.pop().start
            self.runs.append(range(start, end, _PIECE_BYTES))
        self._starts = [run.start for run in self.runs]
        self._pieces: dict[range, tuple[int, bytes]] = {}  # each run's current one, and its start
        self._unread = {run: run.stop - run.start for run in self.runs}
        self._coming: dict[range, Iterator[bytes]] = {}

    def fetch(self, run: range, start: int) -> bytes:
        """The piece of `run` that begins at `start`."""
        return self._download(start, min(start + _PIECE_BYTES, run.stop))

    def begin(self, run: range, first_piece: bytes) -> None:
        """Take the run's first piece. From now on, each next one is fetched while one is read."""
        self._pieces[run] = run.start, first_piece
        if len(run) > 1:
            pieces = read_ahead(
                lambda at: self.fetch(run, at) if at > run.start else b"", run, depth=1
            )
            next(pieces)  # skips the first piece, and starts on the second
            self._coming[run] = pieces

    def read_range(self, start: int, end: int) -> bytes:
        parts = []
        while start < end:
            run = self.runs[bisect_right(self._starts, start) - 1]
            at, piece = self._pieces[run]
            if start == at + len(piece) < run.stop:
                at, piece = self._pieces[run] = start, next(self._coming[run])
            part = piece[start - at : end - at] if at <= start else b""
            self._unread[run] -= len(part)
            if self._unread[run] <= 0:
                self._pieces[run] = run.stop, b""  # free it: Arrow has its own copy
            # Old writers understate a chunk's size, so Arrow may read outside the pieces.
            parts.append(part or self._download(start, end))
            start += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self._pieces, self._coming = {}, {}

    def _download(self, start: int, end: int) -> bytes:
        """What lies in the tail is not fetched again."""
        tail_start = self.file.size - len(self._tail)
        known = self._tail[max(start - tail_start, 0) : max(end - tail_start, 0)]
        if start >= tail_start:
            return known
        return super().read_range(start, min(end, tail_start)) + known


@dataclass(frozen=True, eq=False)
class Band:
    """Some rows and columns of a row group."""

    stream: _ChunkStream
    metadata: pq.FileMetaData
    rows: Span
    names: list[str]  # of all its row group's bands, as the file spells them
    schema: pa.Schema  # what they are to become
    leaves: list[int]
    is_last: bool
    batch_rows: int


def bands_of(file: File, tail: bytes, rows: Span, schema: pa.Schema) -> Iterator[Band]:
    footer = parse_footer(file, tail)
    metadata = footer.metadata
    names = list(map(Names(footer.schema_arrow.names, file.location).require, schema.names))
    wanted = set(names)
    # By position: a name with a dot in it could also be the path of a nested column.
    owners = {leaf: path[0] for leaf, path in enumerate(footer.column_paths) if path[0] in wanted}
    sizes = group_rows_of(footer)
    for span in spans(sizes, rows.start, rows.end):
        columns = dict(zip(owners, map(metadata.row_group(span.part).column, owners), strict=True))
        decoded_bytes = sum(map(_decoded_bytes, columns.values())) + 1
        fitting = sizes[span.part] * (batch_bytes(len(names)) // 2) // decoded_bytes + 1
        bands, batch_rows = _divided(owners, columns), min(fitting, 1 << 16)
        for leaves in bands:
            # Without columns, one empty range gives the band its turn in the read-ahead.
            chunks = [_byte_range(columns[at]) for at in leaves] or [(0, 0)]
            stream = _ChunkStream(file, tail, chunks)
            yield Band(
                stream, metadata, span, names, schema, leaves, leaves is bands[-1], batch_rows
            )


def decode(bands: Iterable[Band]) -> Iterator[pa.RecordBatch]:
    """Batches with all columns. A row group's earlier bands wait in a spool for its last one."""
    earlier, starts = Spool(), list[int]()
    for band in _fetched(bands):
        if not band.is_last:
            starts.append(len(earlier))
            types = dict(zip(band.names, band.schema.types, strict=True))
            for batch in _batches(band):
                own = batch.schema.names  # conformed now, since a spool keeps no dictionaries
                plain = pa.schema((name, types[name]) for name in own)
                earlier.append(conform(batch, own, plain, band.stream.name))
            continue
        for number, batch in enumerate(_batches(band)):
            pieces = [*(earlier.read(start + number) for start in starts), batch]
            yield conform(_side_by_side(pieces), band.names, band.schema, band.stream.name)
        earlier, starts = Spool(), []


def _divided(
    owners: Mapping[int, str], columns: Mapping[int, pq.ColumnChunkMetaData]
) -> list[list[int]]:
    """The leaves of each band. Those of a nested column stay together."""
    bands: list[list[int]] = [[]]
    held = 0
    for leaf, column in columns.items():
        need = 3 * min(column.total_uncompressed_size, _PAGE_BYTES)
        if held + need > BAND_BYTES and bands[-1] and owners[leaf] != owners[bands[-1][-1]]:
            bands.append([])
            held = 0
        bands[-1].append(leaf)
        held += need
    return bands


def _fetched(bands: Iterable[Band]) -> Iterator[Band]:
    """Each band with the first piece of each of its columns, while those of the next download."""

    def fetch(wanted: tuple[Band, range]) -> tuple[Band, range, bytes]:
        band, run = wanted
        return band, run, band.stream.fetch(run, run.start)

    runs = ((band, run) for band in bands for run in band.stream.runs)
    for band, pieces in groupby(read_ahead(fetch, runs, _AHEAD_PIECES), lambda got: got[0]):
        with band.stream:
            for _, run, piece in pieces:
                band.stream.begin(run, piece)
            yield band


def _batches(band: Band) -> Iterator[pa.RecordBatch]:
    index, start, end = band.rows
    if not band.leaves:
        yield batch_of(pa.schema([]), [], end - start)
        return
    row, stream, file = 0, band.stream, band.stream.file
    with open_reader(file, stream, metadata=band.metadata, buffer_size=_BUFFER_BYTES) as reader:
        for batch in reader.iter_batches(band.batch_rows, [index], band.leaves, use_threads=False):
            if row + batch.num_rows > start:
                yield batch[max(start - row, 0) : end - row]
            row += batch.num_rows
            if row >= end:
                return
    raise DataError(f"{stream.name} is damaged: it holds fewer rows than its footer says")


def _side_by_side(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(pieces) == 1:
        return pieces[0]
    names = [name for piece in pieces for name in piece.schema.names]
    return pa.record_batch([column for piece in pieces for column in piece.columns], names)


def _byte_range(column: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(column.data_page_offset, column.dictionary_page_offset or column.data_page_offset)
    return start, start + column.total_compressed_size


def _decoded_bytes(column: pq.ColumnChunkMetaData) -> int:
    """An estimate: a run of zeros or a repeated word takes next to no room in the file."""
    each = _VALUE_BYTES.get(column.physical_type, 8)
    if column.physical_type == "BYTE_ARRAY" and (known := column.statistics):
        ends = (known.min_raw, known.max_raw) if known.has_min_max else ()
        # Writers leave out a minimum or maximum that is very long.
        each = max([each, *map(len, ends)]) if ends or not known.num_values else _LONG_TEXT_BYTES
    return int(max(column.total_uncompressed_size, column.num_values * each))
