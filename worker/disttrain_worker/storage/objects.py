"""A store on any cloud's buckets: folders from prefixes, and versions from ETags."""

import io
import os
import posixpath
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from disttrain.errors import AccessError, OutputError
from disttrain.locations import Location
from disttrain_worker.storage.bucket import Bucket, Listed
from disttrain_worker.storage.failures import EXISTS, EXPIRED, RequestError, retried
from disttrain_worker.storage.store import File, changed, join

_PRIVATE = "/.disttrain/"  # where an output keeps its checkpoints and pins

Reply = TypeVar("Reply")


class Key(NamedTuple):
    root: str
    name: str


class ObjectStore:
    def __init__(self, connect: Callable[[str], Bucket]) -> None:
        self._connect = connect
        self._connecting = threading.Lock()
        self._buckets: dict[tuple[int, str], Bucket] = {}

    def stat(self, location: str) -> File | None:
        found = self._unless_absent("read", location, lambda bucket, name: bucket.head(name))
        return found and File(location=location, size=found.size, version=found.etag)

    def names(self, folder: str, prefix: str = "") -> Iterator[str]:
        return (found.name for found in self._listing(folder, prefix, recursive=False))

    def walk(self, folder: str) -> Iterator[File]:
        for name, size, etag in self._listing(folder, "", recursive=True):
            if not name.endswith("/"):
                yield File(location=join(folder, name), size=size, version=etag)

    def identity(self, file: File) -> Hashable:
        # Some stores take `a//b` for `a/b`, OSS and GCS also answer as S3, and Azure has two ways
        # to name a container. The ETag settles all three.
        root, name = _key(file.location)
        return root.partition("@")[0], posixpath.normpath(name), file.version.lower()

    def full_paths(self, location: str) -> list[str]:
        return [full_key(location)]

    def read(self, file: File, start: int, length: int) -> bytes:
        span, name = range(start, min(start + length, file.size)), _key(file.location).name
        if not span:
            return b""
        with self._explained("read", file.location, source=file):
            content, etag = self._ask(file.location, lambda at: at.get(name, span, file.version))
        if etag != file.version or len(content) != len(span):
            raise changed(file)
        return content

    def get(self, location: str) -> bytes | None:
        found = self._unless_absent("read", location, lambda bucket, name: bucket.get(name))
        return found[0] if found else None

    def write(self, location: str, content: bytes | Path) -> None:
        def put(bucket: Bucket) -> None:
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
                size = stream.seek(0, io.SEEK_END)
                stream.seek(0)
                bucket.put(_key(location).name, stream, size)

        with self._explained("write", location):
            self._ask(location, put)

    def create(self, location: str, content: bytes) -> bool:
        with self._explained("write", location):
            try:
                self._ask(location, lambda bucket: bucket.create(_key(location).name, content))
            except RequestError as error:
                if error.code != EXISTS and error.status != 412:
                    raise
                return self.get(location) == content  # our own, from a try whose reply was lost
        return True

    def copy(self, source: File, location: str) -> None:
        origin, key = _key(source.location), _key(location)
        if origin.root != key.root:
            raise OutputError(f"cannot copy {source.location} to {location}, in another bucket")
        listed = Listed(origin.name, source.size, source.version)
        with self._explained("write", location, source):
            self._ask(location, lambda bucket: bucket.copy(listed, key.name))

    def delete(self, location: str) -> None:
        # Versioning is for users' files. It would also keep every checkpoint that we ever wrote.
        ours = _PRIVATE in location
        self._unless_absent(
            "delete", location, lambda at, name: at.delete(name, with_versions=ours)
        )

    def _unless_absent(
        self, verb: str, location: str, request: Callable[[Bucket, str], Reply]
    ) -> Reply | None:
        """The reply to a request about one file; None if no file is there."""
        name = _key(location).name
        if not name or name.endswith("/"):
            return None
        with self._explained(verb, location):
            try:
                return self._ask(location, lambda bucket: request(bucket, name))
            except RequestError as error:
                if not error.absent:
                    raise
        return None

    def _listing(self, folder: str, prefix: str, *, recursive: bool) -> Iterator[Listed]:
        """What lies in a folder, named from there on."""
        inside = len(_key(join(folder, "")).name)

        def begin(bucket: Bucket) -> Iterator[Listed]:
            found = bucket.listing(_key(join(folder, prefix)).name, recursive=recursive)
            return chain(list(islice(found, 1)), found)

        with self._explained("list", folder):
            for name, size, etag in self._ask(folder, begin):
                if name[inside:]:
                    yield Listed(name[inside:], size, etag)

    def _ask(self, location: str, request: Callable[[Bucket], Reply]) -> Reply:
        bucket = self._bucket(location)
        try:
            return retried(request, bucket)
        except RequestError as error:
            if error.code != EXPIRED:
                raise
        # Clients renew a token before its time is up, but a clock may be wrong or a machine asleep.
        return retried(request, self._bucket(location, stale=bucket))

    def _bucket(self, location: str, stale: Bucket | None = None) -> Bucket:
        root = _key(location).root
        slot = os.getpid(), root  # a forked process must not use its parent's connections
        with self._connecting:
            if self._buckets.get(slot) is stale:
                try:
                    self._buckets[slot] = self._connect(root)
                except AccessError as error:
                    raise unusable(location, error) from None
            return self._buckets[slot]

    @contextmanager
    def _explained(self, verb: str, location: str, source: File | None = None) -> Iterator[None]:
        """Raises our errors for the service's. `source` is a version that must still be there."""
        try:
            yield
        except RequestError as error:
            if source and (error.absent or error.status in (412, 416)):
                raise changed(source) from None
            bucket = self._buckets.get((os.getpid(), _key(location).root))
            raise error.explain(verb, location, bucket.access_hints if bucket else {}) from None
        except OSError as error:
            raise OutputError(f"cannot {verb} {location}: {error}") from None


def unusable(location: str, cause: object) -> AccessError:
    where = "in the environment, or on a cluster in the Secret of `credentials.secretName`"
    return AccessError(f"cannot use {location}: {cause} ({where})")


def full_key(location: str) -> str:
    root, name = _key(location)
    return f"{Location.parse(location).scheme}://{root}/{name}"


def _key(location: str) -> Key:
    parsed = Location.parse(location)
    return Key(parsed.root, parsed.path.lstrip("/"))
