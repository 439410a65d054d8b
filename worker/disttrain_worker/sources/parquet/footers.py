"""The footers of a table's files, and opening Arrow's reader, which parses them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.storage import File, store_for

_TAIL_BYTES = 8 << 10  # most footers fit, and so does the whole of a tiny file
_KEPT_TAIL_BYTES = 16 << 20


class Tails:
    """The ends of files, fetched ahead. The first ones are kept for the passes that follow."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files
        self._kept: dict[int, bytes] = {}
        self._kept_bytes = 0

    def read(self, indices: Sequence[int]) -> Iterator[bytes]:
        tails = read_ahead(lambda at: self._kept.get(at) or read_tail(self._files[at]), indices)
        for index, tail in zip(indices, tails, strict=True):
            if index not in self._kept and self._kept_bytes + len(tail) <= _KEPT_TAIL_BYTES:
                self._kept[index] = tail
                self._kept_bytes += len(tail)
            yield tail


def read_tail(file: File) -> bytes:
    """The end of a file, its whole footer included."""
    store = store_for(file.location)
    start = max(file.size - _TAIL_BYTES, 0)
    tail = store.read(file, start, file.size - start)
    footer_start = file.size - 8 - int.from_bytes(tail[-8:-4], "little")
    if tail.endswith(b"PARE"):
        raise DataError(f"{file.location} is encrypted Parquet, which cannot be read")
    if not tail.endswith(b"PAR1") or footer_start < 0:
        raise DataError(f"{file.location} is not a Parquet file, or is cut short: it has no footer")
    if footer_start < start:
        return store.read(file, footer_start, start - footer_start) + tail
    return tail


def parse_footer(file: File, tail: bytes) -> pq.ParquetReader:
    with open_reader(file, pa.BufferReader(tail)) as reader:
        return reader


def group_rows_of(footer: pq.ParquetReader) -> list[int]:
    metadata = footer.metadata
    return [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]


@contextmanager
def open_reader(file: File, source: object, **options: object) -> Iterator[pq.ParquetReader]:
    """An error of Arrow's inside the block is blamed on the file."""
    try:
        reader = pq.ParquetReader()  # ParquetFile would index every column in Python, each time
        reader.open(
            source,
            pre_buffer=False,
            arrow_extensions_enabled=True,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow at dates such as 9999-12-31
            **options,
        )
        yield reader
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{file.location} is damaged, or cannot be read: {error}") from None
