"""What Delta and Iceberg have in common: from a table's state to the listing that pins it.

Their libraries see only a table's metadata, on one rank, and get it through our own stores. So
every store works, with the job's credentials, and the listing alone serves all later attempts.
"""

import hashlib
import json
import logging
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain.errors import AccessError, DataError
from disttrain.job.condition import columns_in
from disttrain.job.data import parse_where
from disttrain_worker.collectives import Peers
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.columns import Names, ReadRequest
from disttrain_worker.sources.lake.reader import open_snapshots
from disttrain_worker.sources.lake.statistics import ColumnBounds, possible_files
from disttrain_worker.sources.listing import Listing, check_distinct
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.schemas import encode_schema
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.snapshots import Deletes, FileEntry, Snapshot
from disttrain_worker.sources.source import TableSource
from disttrain_worker.storage import File, join, store_for

log = logging.getLogger(__name__)

_MOST_STATS = 1000  # for more files, listing the table's folder takes fewer requests
# Hadoop's and other writers' names for the stores.
_SCHEMES = {
    "s3a": "s3",
    "s3n": "s3",
    "gcs": "gs",
    "abfs": "abfss",
    "wasb": "abfss",
    "wasbs": "abfss",
}


@dataclass(frozen=True)
class DataFile:
    location: str
    rows: int | None
    partition: dict[str, str | None]
    # Each with the location of its file, unless it is inline.
    deletes: list[tuple[str | None, Deletes]] = field(default_factory=list)
    path: str | None = None  # as Iceberg's delete files spell it


@dataclass(frozen=True)
class TableState:
    """A table at one version, as its library tells it."""

    root: str
    version: int | None
    committed_at: datetime | None
    columns: pa.Schema  # with lookups
    files: list[DataFile]
    bounds: Callable[[pa.Field], ColumnBounds]
    metadata: str | None = None


class LakeSource(TableSource):
    @abstractmethod
    def load(self, location: str, query: TableQuery) -> TableState:
        """The table as of the query's version or time, or else as it is now."""

    def pin(self, locations: list[str], query: TableQuery) -> Listing:
        if len(locations) > 1 and query.as_of is not None and query.time is None:
            raise DataError(
                f"asOf: {query.as_of} is a version of one table; for several, give a time"
            )
        check_distinct(locations)
        pinned = [
            _pin(number, at, _narrowed(self.load(at, query), query))
            for number, at in enumerate(locations)
        ]
        snapshots = [snapshot for snapshot, _, _ in pinned]
        entries = [entry for _, _, own in pinned for entry in own]
        return Listing(
            format=self.name,
            locations=locations,
            files=[file for _, own, _ in pinned for file in own],
            snapshots=snapshots,
            entries=entries,
            digest=_digest(snapshots, entries),
        )

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        return open_snapshots(listing, peers, request)

    def count_rows(self, listing: Listing, peers: Peers) -> int:
        return sum(entry.rows or 0 for entry in listing.entries or [])


def names_in(folder: str, prefix: str = "") -> Iterable[str]:
    """To recognise a table. A folder that we may not list, or a glob, holds nothing."""
    with suppress(AccessError):
        yield from store_for(folder).names(folder, prefix)


def location_of(uri: str) -> str:
    """A place that a table's metadata names, as a job would write it."""
    if local := re.match(r"file:(//(localhost)?(?=/))?", uri):
        return uri[local.end() :].removeprefix("//")
    scheme, separator, rest = uri.partition("://")
    if scheme.startswith("wasb"):
        rest = rest.replace(".blob.", ".dfs.", 1)
    return _SCHEMES.get(scheme, scheme) + separator + rest if separator else uri


def _narrowed(state: TableState, query: TableQuery) -> tuple[TableState, list[DataFile]]:
    """The state with only the files that the query's condition may need, and the other files."""
    needed: Mask = np.ones(len(state.files), bool)
    if query.where and state.files:
        condition, known = parse_where(query.where), Names(state.columns.names)
        found = {column.name: known.find(column.name) for column in columns_in(condition)}
        fields = {name: state.columns.field(own) for name, own in found.items() if own}
        bounds = {n: state.bounds(f) for n, f in fields.items() if not pa.types.is_nested(f.type)}
        needed = possible_files(condition, bounds, len(state.files), query.zone)
        # One file stays, so that a faulty condition, or one that keeps nothing, is told as such.
        needed[0] |= not needed.any()
    files = sorted(compress(state.files, needed), key=lambda file: file.location)
    return replace(state, files=files), list(compress(state.files, ~needed))


def _pin(
    number: int, location: str, narrowed: tuple[TableState, list[DataFile]]
) -> tuple[Snapshot, list[File], list[FileEntry]]:
    state, skipped = narrowed
    log.info(
        "Reading %s as of %s: %d of its %d files",
        *(location, state.version, len(state.files), len(state.files) + len(skipped)),
    )
    deletes = dict.fromkeys(each for file in state.files for each in file.deletes)
    indices = {each: index for index, each in enumerate(deletes)}
    found = _find(state, [f.location for f in state.files] + [at for at, _ in deletes if at])
    snapshot = Snapshot(
        location=location,
        version=state.version,
        committed_at=state.committed_at,
        metadata=state.metadata,
        columns=encode_schema(state.columns),
        deletes=[each.model_copy(update={"file": at and found[at]}) for at, each in deletes],
        skipped_files=len(skipped),
        skipped_rows=sum(file.rows or 0 for file in skipped),
    )
    entries = [
        FileEntry(
            snapshot=number,
            rows=file.rows,
            partition=file.partition,
            deletes=[indices[each] for each in file.deletes],
            path=file.path,
        )
        for file in state.files
    ]
    return snapshot, [found[file.location] for file in state.files], entries


def _find(state: TableState, locations: list[str]) -> dict[str, File]:
    wanted, top = dict.fromkeys(locations), join(state.root, "")
    found: dict[str, File] = {}
    if sum(location.startswith(top) for location in wanted) > _MOST_STATS:
        found = {
            file.location: file for file in store_for(top).walk(top) if file.location in wanted
        }
    others = [location for location in wanted if location not in found]
    for location, file in zip(
        others, read_ahead(lambda at: store_for(at).stat(at), others), strict=True
    ):
        if file is None or not file.size:
            raise DataError(
                f"{location} is {'empty' if file else 'gone'}, but {state.root} needs it as of"
                f" {state.version}; a vacuum or an expiry deletes the files of old versions"
            )
        found[location] = file
    return found


def _digest(snapshots: list[Snapshot], entries: list[FileEntry]) -> str:
    """Of all but the files that decides the rows. Not the version: a commit may change no row."""
    identity: list[Any] = [entry.to_dict() for entry in entries]
    identity += [[own.columns, [each.to_dict() for each in own.deletes]] for own in snapshots]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
