"""DGL's arrays, each in several NumPy, Parquet or headless CSV files, read a range at a time."""

import io
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.collectives import fail_together, gather
from disttrain_worker.graph.loading.vectors import NUMBER, read_columns
from disttrain_worker.graph.sharding.routes import Ranges, Route
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Listing, open_shard
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.shares import share, spans
from disttrain_worker.storage import File, FileStream, store_for

Array = NDArray[Any]
_PIECE_BYTES = 8 << 20


class ArrayFiles(Record):
    format: Literal["csv", "numpy", "parquet"]
    delimiter: str = " "
    files: list[File]

    def __str__(self) -> str:
        return self.files[0].location + (" and the files after it" if self.files[1:] else "")


def existing(location: str) -> File:
    if (file := store_for(location).stat(location)) is None:
        raise DataError(f"no file found at {location}")
    return file


def read_array(source: ArrayFiles, ranges: Ranges) -> Array:
    """This rank's range of the rows, as a matrix. All ranks call this together."""
    gang = ranges.gang
    if source.format == "parquet":
        pieces = [_parquet(gang, source)]
    elif source.format == "numpy":
        pieces = _numpy(gang, source.files)
    else:
        with fail_together(gang):
            pieces = list(_csv(gang, source))
    forms = gang.allgather([[piece.dtype.str, piece.shape[1]] for piece in pieces])
    kinds, widths = zip(*[form for own in forms for form in own] or [["i8", 1]], strict=True)
    if len(set(widths)) > 1:
        raise DataError(f"{source}: rows are ragged, with {min(widths)} and {max(widths)} values")
    rows = np.concatenate([np.empty((0, widths[0]), np.result_type(*kinds)), *pieces])
    del pieces
    held = Ranges.of_counts(gang, len(rows))
    if held.total != ranges.total:
        raise DataError(f"{source}: there are {held.total:,} rows, not {ranges.total:,}")
    overlaps = np.diff(np.clip(ranges.bounds, held.first, held.first + held.count))
    return np.asarray(Route(gang, overlaps).send(rows))


def _parquet(gang: Communicator, source: ArrayFiles) -> Array:
    files = source.files
    listing = Listing(format="parquet", locations=[file.location for file in files], files=files)
    shard = open_shard(listing, gang)
    kinds = [getattr(kind, "value_type", kind) for kind in shard.schema.types]
    for name, kind in zip(shard.schema.names, kinds, strict=True):
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            raise DataError(f"{source}: column {name!r} holds {kind}, not integers or floats")
    dtype = np.result_type(*(kind.to_pandas_dtype() for kind in kinds))
    return read_columns(gang, shard, [], shard.schema.names, dtype.name, {})[1]


def _numpy(gang: Communicator, files: list[File]) -> list[Array]:
    own = files[slice(*share(len(files), gang))]
    headers = [h for found in gather(gang, lambda: list(map(_header, own))) for h in found]
    sizes = [shape[0] for shape, *_ in headers]
    if not any(sizes):
        shape, _, kind, _ = headers[0]
        return [np.empty((0, prod(shape[1:])), kind)]
    mine = spans(sizes, *share(sum(sizes), gang))
    with fail_together(gang):
        return [_rows(files[n], start, end, *headers[n]) for n, start, end in mine]


def _header(file: File) -> tuple[Sequence[int], bool, str, int]:
    stream, npy = io.BufferedReader(FileStream(file)), np.lib.format
    try:
        first = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except ValueError as error:
        raise DataError(f"{file.location} is not a NumPy array: {error}") from None
    if dtype.kind not in "biuf" or not shape:
        raise DataError(f"{file.location} holds {dtype} of shape {shape}, not rows of numbers")
    if stream.tell() + prod(shape) * dtype.itemsize > file.size:
        raise DataError(f"{file.location} is cut short")
    return shape, by_column, dtype.str, stream.tell()


def _rows(
    file: File, start: int, end: int, shape: list[int], by_column: bool, kind: str, offset: int
) -> Array:
    dtype, width, store = np.dtype(kind), prod(shape[1:]), store_for(file.location)

    def values(first: int, count: int) -> Array:
        content = store.read(file, offset + first * dtype.itemsize, count * dtype.itemsize)
        return np.frombuffer(content, dtype)

    if not by_column:
        return values(start * width, (end - start) * width).reshape(end - start, width)
    columns = np.arange(width).reshape(shape[1:], order="F").ravel().tolist()
    return np.stack([values(n * shape[0] + start, end - start) for n in columns], axis=1)


def _csv(gang: Communicator, source: ArrayFiles) -> Iterator[Array]:
    """The lines that start within this rank's share of the bytes."""
    sizes = [file.size for file in source.files]
    for number, start, end in spans(sizes, *share(sum(sizes), gang)):
        stream = io.BufferedReader(FileStream(source.files[number]), 1 << 16)
        if start:
            stream.seek(start - 1)
            stream.readline()
        while (left := end - stream.tell()) > 0:
            text = stream.read(min(left, _PIECE_BYTES) - 1) + stream.readline()
            if b" \n" in text or b" \r" in text:
                text = b"\n".join(map(bytes.rstrip, text.splitlines()))
            if text.strip():
                yield _parsed(text.rstrip() + b"\n", source.delimiter, stream.name)


def _parsed(text: bytes, delimiter: str, location: str) -> Array:
    reading = csv.ReadOptions(autogenerate_column_names=True, block_size=len(text) + 1)
    try:
        parsing = csv.ParseOptions(delimiter=delimiter)
        converting = csv.ConvertOptions(null_values=[])  # so that nan is a number
        table = csv.read_csv(pa.BufferReader(text), reading, parsing, converting)
    except ValueError as error:
        raise DataError(f"{location}: {error}") from None
    columns = [column.combine_chunks() for column in table.columns]
    for column in columns:
        if column.type not in (pa.int64(), pa.float64(), pa.bool_()):
            cells = column if pa.types.is_binary(column.type) else column.cast(pa.string())
            shown = cells[int(matches(cells, NUMBER).argmin())].as_py()[:80]
            raise DataError(
                f"{location} holds {shown!r}; it must hold only numbers, split by {delimiter!r},"
                " with no header"
            )
    return np.stack(list(map(np.asarray, columns)), axis=1)
