"""From a location to its store and its content. A client library is imported when first needed."""

import io
import os
import threading
from functools import cache, partial
from typing import Any

from disttrain.errors import DataError, SpecError
from disttrain.extras import require
from disttrain.locations import Location
from disttrain_worker.storage.bucket import PUBLIC_BUCKETS, Bucket
from disttrain_worker.storage.local import LocalStore, is_local
from disttrain_worker.storage.objects import ObjectStore, unusable
from disttrain_worker.storage.store import File, Store

_VARIABLES = {
    "abfss": ("AZURE_",),
    "az": ("AZURE_",),
    "gs": ("GOOGLE_", "GCE_"),
    "oss": ("OSS_", "ALIBABA_CLOUD_"),
    "s3": ("AWS_",),
}
_CLIENTS = {"abfss": "obstore", "az": "obstore", "gs": "obstore", "oss": "oss2", "s3": "boto3"}
_SENT_IN_HEADERS = ("_ACCESS_KEY_ID", "_TOKEN", "_REGION", "_ACCOUNT_NAME")

_LOCAL = LocalStore()
_CONNECTING = threading.Lock()


def store_for(location: str) -> Store:
    if is_local(location):
        return _LOCAL
    scheme = Location.parse(location).scheme
    if scheme not in _VARIABLES:
        raise SpecError(f"{location} is not a place for files")
    # A Secret made with `echo` ends in a line break.
    names = [name for name in os.environ if name.startswith((*_VARIABLES[scheme], PUBLIC_BUCKETS))]
    variables = frozenset((name, value) for name in names if (value := os.environ[name].strip()))
    for name, value in variables:
        if name.endswith(_SENT_IN_HEADERS) and not (value.isascii() and value.isprintable()):
            fault = f"{name} holds a line break or another character that it cannot have"
            raise unusable(location, fault)
    with _CONNECTING:
        return _object_store(scheme, variables)


def lists_folders_whole(location: str) -> bool:
    """Whether the first name in a folder costs as much as all of them."""
    return Location.parse(location).scheme in ("abfss", "az", "gs")


@cache
def _object_store(scheme: str, variables: frozenset[tuple[str, str]]) -> Store:
    require("worker", [_CLIENTS[scheme]], f"a location on {scheme}://")
    return ObjectStore(partial(_connect, scheme, dict(variables)))


def _connect(scheme: str, variables: dict[str, str], root: str) -> Bucket:
    listed = variables.get(PUBLIC_BUCKETS, "").split(",")
    public = f"{scheme}://{root}" in (bucket.strip().rstrip("/") for bucket in listed)
    if scheme == "oss":
        from disttrain_worker.storage.oss import OssBucket

        return OssBucket(root, variables, public)
    if scheme == "s3":
        from disttrain_worker.storage.s3 import S3Bucket

        return S3Bucket(root, variables, public)
    if scheme == "gs":
        from disttrain_worker.storage.gcs import gcs_bucket

        return gcs_bucket(root, variables, public)
    from disttrain_worker.storage.azure import azure_container

    return azure_container(root, variables, public)


def read_bytes(location: str) -> bytes:
    content = store_for(location).get(location)
    if content is None:
        raise DataError(f"no file found at {location}")
    return content


class FileStream(io.RawIOBase):
    """That very version of a file, for libraries to seek in. Unbuffered: a read is a request."""

    def __init__(self, file: File) -> None:
        self.name = file.location
        self.file = file
        self._position = 0

    def read_range(self, start: int, end: int) -> bytes:
        return store_for(self.name).read(self.file, start, end - start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.file.size}
        if origins[whence] + offset < 0:
            raise OSError(f"cannot seek before the start of {self.name}")
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        end = self.file.size if size is None or size < 0 else self._position + size
        content = self.read_range(self._position, min(end, self.file.size))
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)
