"""Batches kept for reading again: in memory while small, otherwise in an anonymous file.

Each column of a batch is an Arrow IPC message of its own, so reading one column costs the same
however wide the table is, unlike in an IPC file. Reading, not mapping, keeps resident memory flat.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain_worker.sources.batches import batch_of
from disttrain_worker.storage.scratch import scratch_errors

MEMORY_BYTES = 8 << 20


@dataclass(frozen=True)
class _Spilled:
    schema: pa.Schema
    columns: dict[str, tuple[int, pa.Schema]]  # each one's position, and a schema of it alone
    num_rows: int
    offsets: NDArray[np.int64]  # where each column starts, and the last one ends


class Spool:
    """Its batches may differ in schema. Once filled, any number of readers may share it."""

    def __init__(self) -> None:
        self.num_rows = 0
        self._held: list[pa.RecordBatch] = []
        self._bytes = 0
        self._spilled: list[_Spilled] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._held) + len(self._spilled)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self.read(index) for index in range(len(self)))

    def append(self, batch: pa.RecordBatch) -> None:
        self.num_rows += batch.num_rows
        self._held.append(batch)
        self._bytes += batch.get_total_buffer_size()
        if self._bytes > MEMORY_BYTES:  # it stays so: the batches are all held, or all spilled
            with scratch_errors("the table"):
                while self._held:
                    self._spill(self._held.pop(0))

    def schema(self, index: int) -> pa.Schema:
        return (self._held or self._spilled)[index].schema

    def read(self, index: int, names: Sequence[str] | None = None) -> pa.RecordBatch:
        if self._file is None:
            return self._held[index] if names is None else self._held[index].select(names)
        spilled = self._spilled[index]
        fields, columns = [], []
        for name in spilled.columns if names is None else names:
            position, alone = spilled.columns[name]
            start, end = spilled.offsets[position : position + 2].tolist()
            message = pa.py_buffer(os.pread(self._file.fileno(), end - start, start))
            fields.append(alone.field(0))
            columns.append(pa.ipc.read_record_batch(message, alone).column(0))
        return batch_of(pa.schema(fields), columns, spilled.num_rows)

    def _spill(self, batch: pa.RecordBatch) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offsets = [self._file.tell()]
        for position in range(batch.num_columns):
            message = memoryview(batch.select([position]).serialize())
            offsets.append(offsets[-1] + len(message))
            while message:
                message = message[self._file.write(message) :]
        schema = batch.schema
        if self._spilled and schema.equals((last := self._spilled[-1]).schema):
            schema, columns = last.schema, last.columns  # a wide table's are heavy: keep one
        else:
            columns = {field.name: (at, pa.schema([field])) for at, field in enumerate(schema)}
        self._spilled.append(_Spilled(schema, columns, batch.num_rows, np.array(offsets)))
