"""`sklearn://` tables: the small data sets that ship inside scikit-learn, never a download."""

import hashlib
from collections.abc import Hashable, Iterator

import pyarrow as pa

from disttrain.errors import DataError
from disttrain.extras import require
from disttrain.locations import Location
from disttrain_worker.collectives import Peers
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins, Span, share
from disttrain_worker.sources.source import TableSource

DATA_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


class BundledSource(TableSource):
    name = "sklearn"
    default_label = "target"

    def holds(self, location: str) -> bool:
        return Location.parse(location).scheme == "sklearn"

    def pin(self, locations: list[str], query: TableQuery) -> Listing:
        if len(locations) > 1:
            problem = f"{' and '.join(locations)} cannot form one table"
            raise DataError(f"{problem}; use one sklearn:// data set")
        digest = hashlib.sha256(_load(locations[0]).serialize()).hexdigest()
        return Listing(format=self.name, locations=locations, digest=digest)

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        (location,) = listing.locations
        table = _load(location)
        start, end = share(table.num_rows, peers)
        rows = table.select(request.selection.agree({location: table.schema.names}))[start:end]
        origins = Origins([location], "row", [Span(0, start, end)])
        return Shard.of_range(
            rows.schema, lambda names: [rows.select(names)], origins, start, table.num_rows
        )

    def identities(self, listing: Listing) -> Iterator[tuple[Hashable, str]]:
        yield listing.digest, listing.locations[0]


def _load(location: str) -> pa.RecordBatch:
    parsed = Location.parse(location)
    if parsed.root not in DATA_SETS or parsed.path:
        raise DataError(f"{location} does not exist; the data sets are {', '.join(DATA_SETS)}")
    require("worker", ["sklearn"], location)
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{parsed.root}")()
    columns = [*bunch.data.T, bunch.target]
    return pa.RecordBatch.from_arrays(columns, names=[*map(str, bunch.feature_names), "target"])
