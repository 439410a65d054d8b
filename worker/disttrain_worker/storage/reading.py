"""Reading a file whole, or as a stream that libraries can seek in."""

import io
from typing import Any

from disttrain.errors import DataError
from disttrain_worker.storage.schemes import store_for
from disttrain_worker.storage.store import File


def read_bytes(location: str) -> bytes:
    content = store_for(location).get(location)
    if content is None:
        raise DataError(f"no file found at {location}")
    return content


def open_file(file: File) -> io.RawIOBase:
    """That very version, unbuffered: each read is one request, and is short only at the end."""
    return _Stream(file)


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.name = file.location
        self._file = file
        self._store = store_for(file.location)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size}
        if origins[whence] + offset < 0:
            raise OSError(f"cannot seek before the start of {self.name}")
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        length = self._file.size if size is None or size < 0 else size
        content = self._store.read(self._file, self._position, length)
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)
