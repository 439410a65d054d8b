"""What a table consisted of when its job began. Every rank and every attempt reads just that."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import Self

from pydantic import field_validator

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.collectives import Peers
from disttrain_worker.sources.partitions import Partition
from disttrain_worker.sources.shares import Span, share, spans
from disttrain_worker.sources.snapshots import FileEntry, Snapshot
from disttrain_worker.storage import File

FORMAT_VERSION = 1
LISTED_TWICE = "is listed twice, so its rows would count twice; name it once"


class Download(Record):
    """A MaxCompute download session: a snapshot of one table, or of one of its partitions."""

    location: str
    session: str
    rows: int
    version: str  # when the data last changed; the session, if the service would not say


class Listing(Record):
    format_version: int = FORMAT_VERSION
    format: str
    """The name of its source."""
    locations: list[str]
    files: list[File] = []
    partitions: list[Partition] = []
    """For each file or download, its partition values; empty if none has any."""
    downloads: list[Download] = []
    snapshots: list[Snapshot] | None = None
    """For each location, if they are Delta or Iceberg tables."""
    entries: list[FileEntry] | None = None
    """For each file of those."""
    digest: str | None = None
    """Of what else the rows depend on: a scikit-learn release, or a table's schema and deletes."""
    copies: dict[str, dict[str, str]] | None = None
    """For a file that several nodes hold: each copy's version, and the listed one it equals."""
    plan: list[list[Span]] | None = None
    """Each rank's bytes, when not every rank sees every file. It holds for one attempt."""

    @field_validator("format_version")
    @classmethod
    def _known(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise DataError(f"this table was listed by a newer disttrain (format {version})")
        return version

    @property
    def skipped_rows(self) -> int:
        """Those of the files that the job's `where` ruled out before they were listed."""
        return sum(snapshot.skipped_rows for snapshot in self.snapshots or [])

    def own_bytes(self, peers: Peers) -> list[Span]:
        """This rank's share of the files."""
        if self.plan:
            return self.plan[peers.rank]
        sizes = [file.size for file in self.files]
        return list(spans(sizes, *share(sum(sizes), peers)))

    def own_files(self, peers: Peers) -> list[int]:
        """The indices of the files whose first byte is this rank's. Each file has one such rank."""
        return [span.part for span in self.own_bytes(peers) if span.start == 0]

    @property
    def parts(self) -> int:
        """How many files or downloads it has."""
        return len(self.files or self.downloads)

    def only(self, wanted: Iterable[bool]) -> Self:
        """With just these of its files or downloads."""
        wanted = list(wanted)
        places = {old: new for new, old in enumerate(compress(range(len(wanted)), wanted))}
        plan = self.plan and [
            [span._replace(part=places[span.part]) for span in own if span.part in places]
            for own in self.plan
        ]
        lists = {
            name: getattr(self, name) for name in ("files", "downloads", "partitions", "entries")
        }
        kept = {name: own and list(compress(own, wanted)) for name, own in lists.items()}
        return self.model_copy(update=kept | {"plan": plan})

    def fingerprint(self) -> str:
        """Changes whenever the data may have, and not otherwise."""
        identity = [
            [[file.location, file.size, file.version] for file in self.files],
            self.partitions,
            [[table.location, table.rows, table.version] for table in self.downloads],
            self.digest,
        ]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def check_distinct(locations: Iterable[str]) -> None:
    for location, count in Counter(locations).items():
        if count > 1:
            raise DataError(f"{location} {LISTED_TWICE}")
