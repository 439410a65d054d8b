"""MaxCompute tables as a source. Kept apart from pyodps, which is slow to import."""

from collections.abc import Hashable, Iterator

from disttrain.extras import require
from disttrain.locations import Location
from disttrain_worker.collectives import Peers
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.maxcompute.address import Address
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.source import TableSource


class MaxComputeSource(TableSource):
    name = "odps"

    def holds(self, location: str) -> bool:
        return Location.parse(location).scheme == "odps"

    def pin(self, locations: list[str], query: TableQuery) -> Listing:
        require("worker", ["odps"], "a MaxCompute table")
        from disttrain_worker.sources.maxcompute.reader import start_downloads

        downloads, partitions = start_downloads(locations, query)
        return Listing(
            format=self.name,
            locations=locations,
            downloads=downloads,
            partitions=partitions if any(partitions) else [],
        )

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        from disttrain_worker.sources.maxcompute.reader import open_maxcompute

        return open_maxcompute(listing.downloads, peers, request)

    def count_rows(self, listing: Listing, peers: Peers) -> int:
        return sum(download.rows for download in listing.downloads)

    def identities(self, listing: Listing) -> Iterator[tuple[Hashable, str]]:
        """MaxCompute ignores the case of names, the order of keys, and quotes around values."""
        for download in listing.downloads:
            address = Address.parse(download.location)
            table = f"{address.project}.{address.schema or 'default'}.{address.table}".lower()
            pairs = address.partition.items()
            partition = frozenset(
                (key.strip().lower(), value.strip(" '\"")) for key, value in pairs
            )
            yield (table, partition), download.location
