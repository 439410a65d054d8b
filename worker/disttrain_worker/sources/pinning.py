"""The way from a table's locations to its listing, whatever the source."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.commits import committed_files
from disttrain_worker.sources.exports import is_slice, without_side_files
from disttrain_worker.sources.listing import LISTED_TWICE, Listing, check_distinct
from disttrain_worker.sources.partitions import partition_of
from disttrain_worker.sources.query import WHOLE_TABLE, TableQuery
from disttrain_worker.sources.registry import (
    source_at,
    source_by_content,
    source_by_name,
    source_of,
)
from disttrain_worker.sources.source import FileSource
from disttrain_worker.storage import File

Find = Callable[[str], list[File]]


def list_table(
    locations: Sequence[str], query: TableQuery = WHOLE_TABLE, find: Find = committed_files
) -> Listing:
    """Pin the table at `locations`. One rank does this, and hands the result to the others."""
    source, *others = dict.fromkeys(read_ahead(source_at, locations))
    if others:
        raise DataError(
            f"{' and '.join(locations)} cannot form one table; use only files, or only tables of"
            " one kind: Delta, Iceberg or MaxCompute"
        )
    return source.pin(list(locations), query) if source else _list_files(list(locations), find)


def _list_files(locations: list[str], find: Find) -> Listing:
    listed = [_with_content(at, find(at)) for at in locations]
    found = [(at, file) for at, own in zip(locations, listed, strict=True) for file in own]
    files = [file for _, file in found]
    # One location can give several files of one name, each on another node's disk.
    check_distinct(name for own in listed for name in dict.fromkeys(f.location for f in own))
    partitions = [partition_of(file.location, at) for at, file in found]
    return Listing(
        format=_source_of_files(files).name,
        locations=locations,
        files=files,
        partitions=partitions if any(partitions) else [],
    )


def _with_content(location: str, files: list[File]) -> list[File]:
    """The files that may hold rows.

    An export leaves an empty slice for a task without rows. Any other empty file is a failed write.
    """
    files = without_side_files(files) or files
    for file in (file for file in files if not file.size):
        source = source_by_name(file.location)
        if not is_slice(file.location) or (source and not source.is_text):
            raise DataError(f"{file.location} is empty (0 bytes)")
    if not any(file.size for file in files):
        raise DataError(f"{location} holds only empty files")
    return [file for file in files if file.size]


def _source_of_files(files: list[File]) -> FileSource:
    first = source_by_name(files[0].location)
    for other in files:
        if source_by_name(other.location) is not first:
            raise DataError(
                f"{files[0].location} and {other.location} are different kinds of file; "
                "pick one kind with a glob, such as *.parquet"
            )
    return first or source_by_content(files)


def refuse_overlap(tables: Mapping[str, Listing]) -> None:
    """Refuse a file or partition that these tables, keyed by field, hold twice under any names.

    Inodes mean nothing on another node, so each rank checks its own disk.
    """
    seen: dict[Hashable, tuple[str, str]] = {}
    for field, listing in tables.items():
        for identity, location in source_of(listing).identities(listing):
            if identity in seen:
                raise DataError(_twice(*seen[identity], field, location))
            seen[identity] = field, location


def _twice(first_field: str, first: str, field: str, location: str) -> str:
    what = location if location == first else f"{location}, which is the same as {first},"
    if field == first_field:
        return f"{field}: {what} {LISTED_TWICE}"
    return (
        f"{what} is in both {first_field} and {field}, so the model would be judged on rows that"
        f" it learnt from; narrow {first_field} to leave it out, or use {field}Fraction"
    )
