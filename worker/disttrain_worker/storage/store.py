"""The one interface to files, wherever they are. Locations are the strings that users write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from disttrain.record import Record


class File(Record):
    """One version of a file."""

    location: str
    size: int
    version: str  # changes whenever the content may have


class Store(Protocol):
    """Thread-safe. Retries what is transient and raises only JobErrors that name the location."""

    def stat(self, location: str) -> File | None: ...

    def walk(self, folder: str) -> Iterator[File]:
        """Every file below `folder`."""

    def read(self, file: File, start: int, length: int) -> bytes:
        """Exactly those bytes, up to the end, of that very version; else InputChangedError."""

    def write(self, location: str, content: bytes | Path) -> None:
        """Create or replace a file, all at once or not at all."""

    def delete(self, location: str) -> None: ...
