"""The sources that there are, and which of them a listing, a location or a file belongs to."""

from disttrain.errors import DataError
from disttrain_worker.sources.bundled import BundledSource
from disttrain_worker.sources.json_lines.source import JsonLinesSource
from disttrain_worker.sources.lake.delta import DeltaSource
from disttrain_worker.sources.lake.iceberg import IcebergSource
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.maxcompute.source import MaxComputeSource
from disttrain_worker.sources.orc.source import OrcSource
from disttrain_worker.sources.parquet.source import ParquetSource
from disttrain_worker.sources.source import FileSource, Source, TableSource
from disttrain_worker.sources.text.delimited import CsvSource
from disttrain_worker.sources.text.libsvm import LibsvmSource
from disttrain_worker.sources.text_file import HEAD_BYTES, TextFile, codec_of
from disttrain_worker.storage import File

# They are asked in this order. CSV takes any content, so it comes last.
FILE_SOURCES: tuple[FileSource, ...] = (
    ParquetSource(),
    OrcSource(),
    JsonLinesSource(),
    LibsvmSource(),
    CsvSource(),
)

TABLE_SOURCES: tuple[TableSource, ...] = (
    BundledSource(),
    MaxComputeSource(),
    DeltaSource(),
    IcebergSource(),
)


def source_of(listing: Listing) -> Source:
    for source in (*FILE_SOURCES, *TABLE_SOURCES):
        if source.name == listing.format:
            return source
    raise DataError(f"this table was listed by a newer disttrain, as {listing.format}")


def source_at(location: str) -> TableSource | None:
    """None for a location of plain files."""
    return next((source for source in TABLE_SOURCES if source.holds(location)), None)


def source_by_name(location: str) -> FileSource | None:
    name = location[: location.rfind(".")] if codec_of(location) else location
    suffix = name[name.rfind(".") :].lower()
    return next((source for source in FILE_SOURCES if suffix in source.suffixes), None)


def source_by_content(files: list[File]) -> FileSource:
    """By the first file with any content: a compressed slice has bytes even if it is empty."""
    heads = (TextFile(file, None, HEAD_BYTES).head(HEAD_BYTES) for file in files)
    head = next(filter(None, heads), b"")
    return next(source for source in FILE_SOURCES if source.recognises(head))


def is_named_as_text(location: str) -> bool:
    source = source_by_name(location)
    return source is not None and source.is_text
