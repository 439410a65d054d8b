"""What `ObjectStore` needs of a cloud's client."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple, Protocol

CONNECT_TIMEOUT = 10
READ_TIMEOUT = 60
CONNECTIONS = 32
PART_SIZE = 16 << 20
LARGEST_COPY = 1 << 30  # OSS advises parts beyond this, and S3 needs them beyond 5 GiB
PUBLIC_BUCKETS = "DISTTRAIN_PUBLIC_BUCKETS"

_MOST_PARTS = 10_000


class Listed(NamedTuple):
    """An object; or a folder, whose name ends in "/"."""

    name: str
    size: int = 0
    etag: str = ""


class Bucket(Protocol):
    """Each method fails with a RequestError. ETags are unquoted."""

    access_hints: Mapping[str, str]  # by the service's code: what is wrong with the credentials

    def head(self, name: str) -> Listed: ...

    def listing(self, prefix: str, *, recursive: bool) -> Iterator[Listed]:
        """What starts with `prefix`. If `recursive`, that is a folder's name or empty."""

    def get(self, name: str, span: range | None = None, etag: str = "") -> tuple[bytes, str]:
        """The whole object, or that `span` of the version `etag`; and the ETag that came along."""

    def put(self, name: str, content: BinaryIO, size: int) -> None: ...

    def create(self, name: str, content: bytes) -> None:
        """Fails with the code EXISTS, or with the status 412, if the object is there."""

    def copy(self, source: Listed, name: str) -> None: ...

    def delete(self, name: str, *, with_versions: bool) -> None:
        """`with_versions`: also what a bucket with versioning would keep, if the client can."""


def part_size(size: int) -> int:
    return max(PART_SIZE, size // _MOST_PARTS + 1)


def content_md5(content: bytes) -> str:
    """The header with which a service refuses a corrupted upload before anyone can see it."""
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


def keyless_hint(variables: str) -> str:
    return f"it is not open to everyone, so it needs credentials; set {variables}"
