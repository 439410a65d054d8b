"""Files whose rows are stored in groups, as Parquet's row groups and ORC's stripes are.

The gang reads the footers between them, and then deals out the rows.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from disttrain.errors import JobError
from disttrain_worker.collectives import Peers, gather
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.schemas import common_schema, decode_schema, encode_schema
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins, Span, share, spans
from disttrain_worker.storage import File

_MOST_FOOTERS = 1000  # that are fetched only to count rows
_UNEVENNESS = 0.05  # of a rank's rows: what each end may move to fall between groups


class Footer(NamedTuple):
    schema: pa.Schema
    group_rows: list[int]


def open_grouped(
    listing: Listing,
    peers: Peers,
    request: ReadRequest,
    footers: Callable[[list[int]], Iterable[Footer]],
    batches: Callable[[list[Span], pa.Schema], Iterator[pa.RecordBatch]],
) -> Shard:
    """`footers` reads those of some files, and `batches` some rows of each in a given schema."""
    files = listing.files

    def read_footers() -> dict[str, Any]:
        # A rank will most likely get the rows of these files, so it has their footers at hand.
        indices, schemas, rows = listing.own_files(peers), dict[str, str](), []
        for index, footer in zip(indices, footers(indices), strict=True):
            schemas.setdefault(encode_schema(footer.schema), files[index].location)
            rows.append((index, footer.group_rows))
        return {"schemas": list(schemas.items()), "rows": rows}

    schemas: dict[str, str] = {}
    group_rows: list[list[int]] = [[] for _ in files]
    for report in gather(peers, read_footers):
        for index, groups in report["rows"]:
            group_rows[index] = groups
        for encoded, location in report["schemas"]:
            schemas.setdefault(encoded, location)
    known = {location: decode_schema(text) for text, location in schemas.items()}
    # Spark writes an ORC file without rows also without columns.
    schema = common_schema({at: own for at, own in known.items() if own} or known, request)
    if not listing.plan:
        mine, start, total = own_rows(group_rows, peers)
    else:
        own = listing.own_bytes(peers)
        mine = [_in_rows(span, files[span.part], group_rows[span.part]) for span in own]
        counts = peers.allgather(sum(span.end - span.start for span in mine))
        start, total = sum(counts[: peers.rank]), sum(counts)
    origins = Origins([file.location for file in files], "row", mine)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        filled = [span for span in mine if span.start < span.end]
        return batches(filled, pa.schema(map(schema.field, names)))

    return Shard.of_range(schema, read, origins, start, total)


def count_by_footers(listing: Listing, peers: Peers, footer: Callable[[File], Footer]) -> int:
    """A file that cannot be read counts as empty. So do all, if there are very many."""

    def count(index: int) -> int:
        with suppress(JobError):
            return sum(footer(listing.files[index]).group_rows)
        return 0

    if len(listing.files) > _MOST_FOOTERS:
        return 0
    return sum(peers.allgather(sum(read_ahead(count, listing.own_files(peers)))))


def own_rows(group_rows: list[list[int]], peers: Peers) -> tuple[list[Span], int, int]:
    """This rank's rows of each file, the number of its first row, and the table's rows."""
    edges = [0, *accumulate(rows for groups in group_rows for rows in groups)]
    start, end = (_snapped(row, edges, peers.world_size) for row in share(edges[-1], peers))
    return list(spans(list(map(sum, group_rows)), start, end)), start, edges[-1]


def _in_rows(span: Span, file: File, groups: list[int]) -> Span:
    """The same share of a file's rows as `span` is of its bytes."""
    return Span(span.part, *(sum(groups) * at // file.size for at in (span.start, span.end)))


def _snapped(row: int, edges: list[int], world_size: int) -> int:
    """A group that two ranks share is fetched by both, so a near edge is the better cut."""
    nearest = min(edges, key=lambda edge: abs(edge - row))
    return nearest if abs(nearest - row) <= _UNEVENNESS * edges[-1] / world_size else row
