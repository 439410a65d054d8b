"""A bucket through obstore, which signs, renews tokens, retries, pages and uploads in parts."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from typing import Any, BinaryIO

from obstore import exceptions

from disttrain.errors import AccessError, JobError
from disttrain_worker.storage import bucket, failures
from disttrain_worker.storage.bucket import PUBLIC_BUCKETS, Listed
from disttrain_worker.storage.failures import ABSENT, BAD_NAME, EXISTS, EXPIRED, RequestError

NO_IDENTITY = "NoIdentity"

_CODES = {
    "AuthenticationRequired": EXPIRED,  # all that GCS says of a token that is past its time
    "BlobAlreadyExists": EXISTS,
    "BlobArchived": "InvalidObjectState",
    "BlobNotFound": ABSENT,
    "ContainerNotFound": "NoSuchBucket",
}
_SAYS_EXPIRED = re.compile(
    r"token (is|has) expired|Lifetime validation|time frame|AADSTS700024", re.IGNORECASE
)
_COPY_PATIENCE = 600.0
_STARTED_IN = os.getpid()


def client_settings(variables: Mapping[str, str], headers: dict[str, str]) -> dict[str, Any]:
    """The arguments that all of obstore's stores take."""
    if os.getpid() != _STARTED_IN:  # its threads stay behind, so a request would wait for ever
        raise JobError(
            "GCS and Azure cannot be used in a fork of a process that has used them; "
            'start the process with multiprocessing\'s "spawn" or "forkserver"'
        )
    options = {
        "allow_http": any(value.startswith("http://") for value in variables.values()),
        "connect_timeout": timedelta(seconds=bucket.CONNECT_TIMEOUT),
        "default_headers": headers,
        "read_timeout": timedelta(seconds=bucket.READ_TIMEOUT),
        "timeout": timedelta(minutes=10),
    }
    backoff = {
        "init_backoff": timedelta(seconds=failures.FIRST_DELAY),
        "max_backoff": timedelta(seconds=failures.LONGEST_DELAY),
        "base": 3,
    }
    patience = timedelta(seconds=failures.PATIENCE)
    retries = {"backoff": backoff, "max_retries": failures.TRIES - 1, "retry_timeout": patience}
    return {"client_options": options, "retry_config": retries}


def checked_url(url: str, variable: str) -> str:
    """obstore panics at one that it cannot parse."""
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/\w+)?/?", url, re.ASCII):
        raise AccessError(f"{variable} must be a URL, such as https://host:9000")
    return url.rstrip("/")


class ObstoreBucket:
    def __init__(self, store: Any, access_hints: Mapping[str, str]) -> None:
        self._store = store
        self.access_hints = access_hints

    def head(self, name: str) -> Listed:
        try:
            with _translated():
                return _listed(self._store.head(name))
        except RequestError as error:
            if not error.absent and not error.transient:  # only a reply with a body names the cause
                self.get(name, range(1), "0")
            raise

    def listing(self, prefix: str, *, recursive: bool) -> Iterator[Listed]:
        """All pages are fetched at once: obstore has no other way to list one level."""
        folder = prefix[: prefix.rfind("/") + 1]
        with _translated():
            if recursive:
                level = {"objects": self._store.list(folder).collect(), "common_prefixes": []}
            else:
                level = self._store.list_with_delimiter(folder)
        files = [_listed(found) for found in level["objects"] if found["path"].startswith(prefix)]
        folders = [Listed(f"{name}/") for name in level["common_prefixes"]]
        yield from self._without_markers(files) if recursive else files
        yield from (found for found in folders if found.name.startswith(prefix))

    def get(self, name: str, span: range | None = None, etag: str = "") -> tuple[bytes, str]:
        options = {"range": (span.start, span.stop), "if_match": f'"{etag}"'} if span else {}
        with _translated():
            reply = self._store.get(name, options=options)
            etag = _listed(reply.meta).etag
            return reply.bytes().to_bytes(), etag

    def put(self, name: str, content: BinaryIO, size: int) -> None:
        with _translated():
            self._store.put(name, content, chunk_size=bucket.part_size(size), max_concurrency=2)

    def create(self, name: str, content: bytes) -> None:
        with _translated():
            self._store.put(name, content, mode="create")

    def copy(self, source: Listed, name: str) -> None:
        with _translated():
            self._store.copy(source.name, name)
        # Azure may answer while it still copies. Until it is done, the new blob is empty.
        deadline = time.monotonic() + _COPY_PATIENCE
        while source.size and not self.head(name).size:
            self.head(source.name)  # without its source, it never will be
            if time.monotonic() > deadline:
                raise RequestError(0, "the service did not finish a copy", retried=True)
            time.sleep(failures.FIRST_DELAY)

    def delete(self, name: str, *, with_versions: bool) -> None:
        with _translated():
            self._store.delete(name)

    def _without_markers(self, files: list[Listed]) -> Iterator[Listed]:
        """obstore lists the folder marker `a/` as an empty file `a`."""
        for file, after in pairwise([*files, Listed("")]):
            if file.size or file.name.endswith("/_SUCCESS"):
                yield file
            elif not after.name.startswith(f"{file.name}/"):
                try:
                    yield self.head(file.name)
                except RequestError as error:
                    if not error.absent:
                        raise


def _listed(found: Mapping[str, Any]) -> Listed:
    return Listed(found["path"], found["size"], found["e_tag"].strip('"'))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        raise request_error(error) from None


def request_error(error: Exception) -> RequestError:
    """obstore gives the status and the service's code only in the text of its error."""
    text, _, details = str(error).partition("\n\nDebug source:")
    if isinstance(error, ValueError | exceptions.InvalidPathError):
        return RequestError(400, BAD_NAME)
    retried = bool(re.search(r", after \d+ retries", text))
    about_token = "token request" in text.lower() or "TokenRequest" in details
    said = re.search(r"status code: (\d{3})|\(code: (\d{3})\)", text)
    status = int(said[1] or said[2]) if said else 404 * isinstance(error, FileNotFoundError)
    if not status:
        host = re.search(r"https?://([\w.:-]+)", text)
        cause = re.findall(r'message: "([\w ]+)"', details) or ["the connection failed"]
        words = f"no complete reply from {host[1] if host else 'the service'}: {cause[-1]}"
        if about_token:
            words += f"; set credentials, or name a public bucket in {PUBLIC_BUCKETS}"
        return RequestError(0, words, retried=retried)
    named = re.search(r"<Code>(\w+)</Code>", text)
    code = _CODES.get(named[1], named[1]) if named else ""
    if status in (400, 401, 403) and _SAYS_EXPIRED.search(text):
        code = EXPIRED
    elif about_token:
        code = NO_IDENTITY
    return RequestError(status, code, retried=retried)
