"""What every kind of table provides. A new format is one such class, and a line in `registry`."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol

from disttrain_worker.collectives import Peers
from disttrain_worker.sources.columns import ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.shard import Shard
from disttrain_worker.storage import store_for


class Source(Protocol):
    """Every job imports every source, so a source imports its library only where it uses it."""

    name: str  # the `format` of its listings, which manifests keep
    default_label: str | None = None
    is_text: bool = False  # so it stores no schema, and a file of no bytes is one without rows
    infers_types: bool = False  # from text, so a column can also be read just as it is written

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        """This rank's range of the rows. All ranks call this together, and fail together."""

    def count_rows(self, listing: Listing, peers: Peers) -> int:
        """The rows that can be counted without reading them. All ranks call this together."""
        return 0

    def identities(self, listing: Listing) -> Iterator[tuple[Hashable, str]]:
        """For each part: a value that is equal for all names of that part, and its location."""
        # One path can stand for a file on each of several nodes.
        for location, file in {file.location: file for file in listing.files}.items():
            if identity := store_for(location).identity(file):
                yield identity, location


class FileSource(Source, Protocol):
    """A table that is all the files at its locations."""

    suffixes: Sequence[str]  # in lower case, before that of any compression

    def recognises(self, head: bytes) -> bool:
        """For a file whose name does not tell, from the first bytes of its content."""


class TableSource(Source, Protocol):
    """A table that says by itself what it consists of."""

    def holds(self, location: str) -> bool:
        """Whether the location is such a table."""

    def pin(self, locations: list[str], query: TableQuery) -> Listing:
        """What the tables consist of now, or as of the query if they keep earlier states."""
