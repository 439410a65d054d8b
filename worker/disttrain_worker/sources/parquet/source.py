"""Parquet files as a source."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from disttrain_worker.collectives import Peers
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.parquet.bands import bands_of, decode
from disttrain_worker.sources.parquet.footers import Tails, group_rows_of, parse_footer, read_tail
from disttrain_worker.sources.row_groups import Footer, count_by_footers, open_grouped
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Span
from disttrain_worker.sources.source import FileSource
from disttrain_worker.storage import File


class ParquetSource(FileSource):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        files, tails = listing.files, Tails(listing.files)

        def footers(indices: list[int]) -> Iterator[Footer]:
            return map(_footer, (files[index] for index in indices), tails.read(indices))

        def batches(rows: list[Span], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
            ends = tails.read([span.part for span in rows])
            bands = (
                bands_of(files[span.part], tail, span, schema)
                for span, tail in zip(rows, ends, strict=True)
            )
            return decode(chain.from_iterable(bands))

        return open_grouped(listing, peers, request, footers, batches)

    def count_rows(self, listing: Listing, peers: Peers) -> int:
        return count_by_footers(listing, peers, lambda file: _footer(file, read_tail(file)))


def _footer(file: File, tail: bytes) -> Footer:
    footer = parse_footer(file, tail)
    return Footer(footer.schema_arrow, group_rows_of(footer))
