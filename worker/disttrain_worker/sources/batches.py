"""Helpers for Arrow batches and arrays.

Batches are kept to an even size in bytes: large ones take memory, and tiny ones are slow.
"""

import ctypes
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # by an Arrow type's unit
BATCH_BYTES = 8 << 20
_COLUMN_BYTES = 16 << 10
_WIDEST_BYTES = 128 << 20
_MAX_WAITING = 256  # a batch of one row takes far more memory than its bytes


def batch_bytes(columns: int) -> int:
    """Every step pays for each column of each batch, so a wide table's batches must stay long."""
    return min(max(columns * _COLUMN_BYTES, BATCH_BYTES), _WIDEST_BYTES)


def rebatch(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of at most about `batch_bytes`, none of them empty."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        if not batch.num_rows:
            continue
        limit = batch_bytes(batch.num_columns)
        size = batch.get_total_buffer_size()  # quick, but a slice counts as what it was cut from
        size = size if size <= limit else batch.nbytes
        if waiting and waiting_bytes + size > limit:
            yield _joined(waiting)
            waiting, waiting_bytes = [], 0
        if size > limit and batch.num_rows > 1:
            half = batch.num_rows // 2
            yield from rebatch([batch.slice(0, half)])
            yield from rebatch([batch.slice(half)])
            continue
        waiting.append(batch)
        waiting_bytes += size
        if len(waiting) == _MAX_WAITING:
            waiting = [_joined(waiting)]
        # Heavy enough not to be worth a copy. A wide table gains more from long batches.
        if waiting_bytes >= limit // (4 if limit == BATCH_BYTES else 2):
            yield _joined(waiting)
            waiting, waiting_bytes = [], 0
    if waiting:
        yield _joined(waiting)


def release_freed_memory() -> None:
    """Arrow and glibc keep what one stage has freed, though the next may be unable to use it."""
    pa.default_memory_pool().release_unused()
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def arrow_reader(data: bytes) -> pa.BufferReader:
    """Of a copy, since Arrow's threads must not hold Python's memory at exit."""
    copy = pa.BufferOutputStream()
    copy.write(data)
    return pa.BufferReader(copy.getvalue())


def matches(strings: pa.Array, pattern: str) -> Mask:
    """Which strings match as a whole; nulls do not."""
    found = pc.match_substring_regex(strings, f"^(?:{pattern})$")
    return np.asarray(found.fill_null(False))


def batch_of(schema: pa.Schema, columns: Sequence[pa.Array], rows: int) -> pa.RecordBatch:
    """A batch that knows its length even if it has no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns), schema=schema)
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])


def pack_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack_table(message: bytes | memoryview) -> pa.Table:
    return pa.ipc.open_stream(message).read_all()
