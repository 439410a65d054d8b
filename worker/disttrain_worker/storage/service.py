"""The requests that OSS and S3 have in common. `ObjectStore` builds a store from them."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

CONNECT_TIMEOUT = 10
READ_TIMEOUT = 60
CONNECTIONS = 32


class Key(NamedTuple):
    bucket: str
    name: str


class Listed(NamedTuple):
    name: str
    size: int
    etag: str


class Page(NamedTuple):
    objects: list[Listed]
    folders: list[str]
    token: str  # empty on the last page


class Upload(NamedTuple):
    key: Key
    id: str


class Service(Protocol):
    """Each method is one try of one request, and fails with a RequestError. ETags are unquoted."""

    variables: str  # how its environment variables start

    def head(self, key: Key) -> Listed: ...

    def page(self, prefix: Key, delimiter: str, token: str) -> Page: ...

    def get(self, key: Key) -> bytes: ...

    def get_range(self, key: Key, span: range, etag: str) -> tuple[bytes, str]:
        """The bytes, and the ETag that they came with."""

    def put(self, key: Key, content: bytes, *, only_if_new: bool = False) -> None: ...

    def copy(self, source: Key, key: Key) -> None: ...

    def delete(self, key: Key) -> None: ...

    def begin_upload(self, key: Key) -> Upload: ...

    def put_part(self, upload: Upload, number: int, content: bytes) -> Any:
        """A receipt for `complete_upload`."""

    def copy_part(self, upload: Upload, number: int, source: Key, span: range) -> Any: ...

    def complete_upload(self, upload: Upload, receipts: Sequence[Any]) -> None: ...

    def abort_upload(self, upload: Upload) -> None: ...


def content_md5(content: bytes) -> str:
    """The header with which a service refuses a corrupted upload before anyone can see it."""
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
