"""Pinning a MaxCompute table, and reading a rank's range of it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import pyarrow as pa

from disttrain.errors import DataError, InputChangedError, UnavailableError
from disttrain.job.data import parse_where
from disttrain_worker.collectives import Peers, gather
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import Names, ReadRequest
from disttrain_worker.sources.listing import Download, check_distinct
from disttrain_worker.sources.maxcompute.address import Address
from disttrain_worker.sources.maxcompute.client import Client
from disttrain_worker.sources.maxcompute.streams import in_streams
from disttrain_worker.sources.maxcompute.throttling import SESSIONS_IN_5_MINUTES
from disttrain_worker.sources.partitions import Partition
from disttrain_worker.sources.pruning import prune
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.schemas import common_schema, conform, decode_schema, encode_schema
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins, Span, share, spans

log = logging.getLogger(__name__)


def start_downloads(
    locations: list[str], query: TableQuery
) -> tuple[list[Download], list[Partition]]:
    """A session for each partition, with the partition values that its location leaves open."""
    leaves = [(leaf, at) for at in locations for leaf in Client(at).leaves(at)]
    check_distinct(leaf for leaf, _ in leaves)
    partitions = [_open_values(leaf, at) for leaf, at in leaves]
    needed = [leaf for leaf, _ in compress(leaves, _needed(partitions, query))]
    if len(needed) > SESSIONS_IN_5_MINUTES:
        log.warning(
            "Opening %d partitions, of which MaxCompute allows %d a table in 5 minutes; a `where`"
            " on the partition columns leaves the others unopened",
            len(needed),
            SESSIONS_IN_5_MINUTES,
        )
    started = dict(zip(needed, read_ahead(lambda at: Client(at).start(at), needed), strict=True))
    # The others stay in the listing, since all the values of a partition column decide its type.
    return [
        started.get(leaf) or Download(location=leaf, session="", rows=0, version="not opened")
        for leaf, _ in leaves
    ], partitions


def _open_values(leaf: str, location: str) -> Partition:
    named = {name.lower() for name in Address.parse(location).partition}
    values = Address.parse(leaf).partition
    return {name: value for name, value in values.items() if name.lower() not in named}


def _needed(partitions: list[Partition], query: TableQuery) -> list[bool]:
    """Only its session counts a partition's rows, so all get one while the quota allows."""
    if query.where and len(partitions) > SESSIONS_IN_5_MINUTES:
        with suppress(DataError):  # a faulty condition is reported when rows are chosen
            pruning = prune(parse_where(query.where), partitions, len(partitions), query.zone)
            return list(pruning.opened)
    return [True] * len(partitions)


def open_maxcompute(pinned: list[Download], peers: Peers, request: ReadRequest) -> Shard:
    live = gather(peers, lambda: [] if peers.rank else list(read_ahead(_live, pinned)))[0]
    downloads = [Download.model_validate(download) for download, _ in live]
    schemas = [decode_schema(schema) for _, schema in live]
    locations = [download.location for download in downloads]
    schema = common_schema(dict(zip(locations, schemas, strict=True)), request)
    sizes = [download.rows for download in downloads]
    start, end = share(sum(sizes), peers)
    mine = list(spans(sizes, start, end))
    origins = Origins(locations, "row", mine)

    def read_span(wanted: pa.Schema, span: Span) -> Iterator[pa.RecordBatch]:
        part, first, last = span
        own = list(map(Names(schemas[part].names).require, wanted.names))
        stored = sorted(own, key=schemas[part].get_field_index)
        for batch in Client(locations[part]).read(downloads[part], first, last, stored):
            yield conform(batch, own, wanted, locations[part])

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        if not names:  # to the service, no columns means all of them
            return (batch_of(wanted, [], last - first) for _, first, last in mine)
        return in_streams(partial(read_span, wanted), mine)

    return Shard.of_range(schema, read, origins, start, sum(sizes))


def _live(download: Download) -> list[Any]:
    """Sessions last a day. An expired one is replaced, provided that the data is the same."""
    client = Client(download.location)
    schema = client.schema(download)
    if schema is None:
        pinned, download = download, client.start(download.location)
        if (download.version, download.rows) != (pinned.version, pinned.rows):
            raise InputChangedError(
                f"the download session of {download.location} expired, and the table may have "
                "changed since the job began; run the job anew"
            )
        if (schema := client.schema(download)) is None:
            raise UnavailableError(f"a new download session of {download.location} is not usable")
    return [download.to_dict(), encode_schema(schema)]
