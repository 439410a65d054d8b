"""Decoding a rank's row groups in order, while the next ones download."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from disttrain.errors import DataError
from disttrain_worker.storage import File
from disttrain_worker.tables.arrays import batch_of
from disttrain_worker.tables.batches import BATCH_BYTES
from disttrain_worker.tables.columns import Names
from disttrain_worker.tables.parquet.chunks import Chunks
from disttrain_worker.tables.parquet.footers import decoding, open_reader, parse_footer
from disttrain_worker.tables.schemas import conform
from disttrain_worker.tables.shares import Span, spans

_AHEAD_BYTES = 16 << 20
_AHEAD_GROUPS = 16
_LONG_TEXT_BYTES = 4096
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 32}


@dataclass(frozen=True)
class Group:
    """Some rows and columns of a row group, whose download has begun."""

    file: File
    metadata: pq.FileMetaData
    rows: Span
    names: list[str]
    leaves: list[int]
    chunks: Chunks
    batch_rows: int


def groups_of(
    file: File, tail: bytes, rows: Span, schema: pa.Schema, pool: Executor
) -> Iterator[Group]:
    footer = parse_footer(file, tail)
    metadata = footer.metadata
    names = list(map(Names(footer.schema_arrow.names, file.location).require, schema.names))
    wanted = set(names)
    # By position: a name with a dot in it could also be the path of a nested column.
    leaves = [leaf for leaf, path in enumerate(footer.reader.column_paths) if path[0] in wanted]
    sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    for span in spans(sizes, rows.start, rows.end):
        columns = list(map(metadata.row_group(span.part).column, leaves))
        chunks = Chunks(file, tail, list(map(_byte_range, columns)), pool)
        decoded_bytes = sum(map(_decoded_bytes, columns)) + 1
        batch_rows = min(sizes[span.part] * (BATCH_BYTES // 2) // decoded_bytes + 1, 1 << 16)
        yield Group(file, metadata, span, names, leaves, chunks, batch_rows)


def decode(groups: Iterable[Group], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    started: deque[Group] = deque()
    for group in groups:
        started.append(group)
        while len(started) > 1 and (
            len(started) > _AHEAD_GROUPS
            or sum(waiting.chunks.fetched_bytes for waiting in started) > _AHEAD_BYTES
        ):
            yield from _batches(started.popleft(), schema)
    while started:
        yield from _batches(started.popleft(), schema)


def _batches(group: Group, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    index, start, end = group.rows
    if not group.leaves:
        yield batch_of(schema, [], end - start)
        return
    row = 0
    with decoding(group.file):
        source = open_reader(
            group.chunks, metadata=group.metadata, buffer_size=group.chunks.piece_bytes // 4
        )
        for batch in source.reader.iter_batches(
            group.batch_rows, [index], group.leaves, use_threads=False
        ):
            if row + batch.num_rows > start:
                mine = batch[max(start - row, 0) : end - row]
                yield conform(mine, group.names, schema, group.file.location)
            row += batch.num_rows
            if row >= end:
                return
    raise DataError(f"{group.file.location} is damaged: it holds fewer rows than its footer says")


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
