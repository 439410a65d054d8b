"""The one interface to files, wherever they are. Locations are the strings that users write."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from disttrain.errors import InputChangedError
from disttrain.record import Record


class File(Record):
    """One version of a file."""

    location: str
    size: int
    version: str  # changes whenever the content may have


class Store(Protocol):
    """Thread-safe. Retries what is transient and raises only JobErrors that name the location."""

    def stat(self, location: str) -> File | None:
        """None for a folder too."""

    def names(self, folder: str, prefix: str = "") -> Iterator[str]:
        """The names right inside `folder` that start with `prefix`; those of folders end in "/"."""

    def walk(self, folder: str, skip: Callable[[str], bool] | None = None) -> Iterator[File]:
        """Every file below `folder`, except files and folders whose own name `skip` accepts."""

    def read(self, file: File, start: int, length: int) -> bytes:
        """Exactly those bytes, up to the end, of that very version; else InputChangedError."""

    def get(self, location: str) -> bytes | None:
        """The whole of whichever version is there now, in one request."""

    def write(self, location: str, content: bytes | Path) -> None:
        """Create or replace a file, all at once or not at all."""

    def create(self, location: str, content: bytes) -> bool:
        """Write a small file unless one is there. Of several that try at once, one gets True."""

    def copy(self, source: File, location: str) -> None:
        """Like `write`, without moving the bytes through us; InputChangedError if it is gone."""

    def delete(self, location: str) -> None:
        """A file that is not there is no error."""


def join(folder: str, *names: str) -> str:
    for name in names:
        folder += name if not folder or folder.endswith("/") else f"/{name}"
    return folder


def changed(file: File) -> InputChangedError:
    return InputChangedError(f"{file.location} was changed or deleted after the job first saw it")
