"""Amazon S3 and stores that speak its protocol, with boto3's retries, paging and transfers.

obstore would need boto3 beside it to read a profile. It also cannot copy over 5 GiB, find a
bucket's region, list a key such as `a//b`, or work in a forked process.
"""

import io
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import boto3
import urllib3
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from disttrain.errors import AccessError, OutputError
from disttrain_worker.storage import bucket, failures
from disttrain_worker.storage.bucket import Listed, content_md5, keyless_hint
from disttrain_worker.storage.failures import BAD_BUCKET, EXPIRED, RequestError

_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_WRONG_TOKEN = "AWS_SESSION_TOKEN is wrong"
_ACCESS_HINTS = {
    "AuthorizationHeaderMalformed": "the region is wrong; check AWS_REGION",
    EXPIRED: "the token has expired; renew AWS_SESSION_TOKEN, or use a role",
    "InvalidAccessKeyId": "AWS_ACCESS_KEY_ID is unknown, or needs its AWS_SESSION_TOKEN",
    "InvalidToken": _WRONG_TOKEN,
    "InvalidTokenId": _WRONG_TOKEN,
    "NoRole": "STS does not grant the role; check AWS_ROLE_ARN and the role's trust policy",
    "SignatureDoesNotMatch": "the secret key does not belong to AWS_ACCESS_KEY_ID",
}
_CODES = {"ExpiredTokenException": EXPIRED, "TokenRefreshRequired": EXPIRED}
_NETWORK_ERRORS = (exceptions.BotoCoreError, ResponseParserError, urllib3.exceptions.HTTPError)
_GOOGLE = "storage.googleapis.com"

# botocore logs signatures and tokens at DEBUG.
logging.getLogger("botocore").setLevel(logging.WARNING)


class S3Bucket:
    def __init__(self, name: str, variables: Mapping[str, str], public: bool) -> None:
        if ("AWS_ACCESS_KEY_ID" in variables) != ("AWS_SECRET_ACCESS_KEY" in variables):
            raise AccessError(f"set both {_KEYS}")
        endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
        if endpoint and "://" not in endpoint:
            endpoint = f"https://{endpoint}"
        try:
            session = boto3.Session(
                aws_access_key_id=variables.get("AWS_ACCESS_KEY_ID"),
                aws_secret_access_key=variables.get("AWS_SECRET_ACCESS_KEY"),
                aws_session_token=variables.get("AWS_SESSION_TOKEN"),
                region_name=variables.get("AWS_REGION"),
            )
            public = public or session.get_credentials() is None
            self._s3 = session.client("s3", endpoint_url=endpoint, config=_config(public))
        except exceptions.CredentialRetrievalError:  # the pod's agent may still be starting
            raise RequestError(0, "the provider of the AWS role did not answer") from None
        except exceptions.BotoCoreError as error:
            raise AccessError(f"the AWS settings are not usable ({type(error).__name__})") from None
        except ValueError:
            raise AccessError("AWS_ENDPOINT_URL must be a URL, such as https://host:9000") from None
        for upload in ("PutObject", "UploadPart"):
            self._s3.meta.events.register(f"before-parameter-build.s3.{upload}", _add_md5)
        self._name = name
        self._host = urlsplit(self._s3.meta.endpoint_url).netloc.rpartition("@")[2]
        self.access_hints: Mapping[str, str] = _ACCESS_HINTS
        if public:
            self.access_hints = _ACCESS_HINTS | {"AccessDenied": keyless_hint(_KEYS)}

    def head(self, name: str) -> Listed:
        try:
            reply = self._call("head_object", name)
        except RequestError as error:
            if not error.absent and not error.transient:  # only a reply with a body names the cause
                self._call("get_object", name, Range="bytes=0-0")
            raise
        return Listed(name, reply["ContentLength"], _etag(reply))

    def listing(self, prefix: str, *, recursive: bool) -> Iterator[Listed]:
        query = {"Bucket": self._name, "Prefix": prefix} | ({} if recursive else {"Delimiter": "/"})
        with self._translated():
            for page in self._s3.get_paginator("list_objects_v2").paginate(**query):
                for found in page.get("Contents", ()):
                    yield Listed(found["Key"], found["Size"], _etag(found))
                yield from (Listed(found["Prefix"]) for found in page.get("CommonPrefixes", ()))

    def get(self, name: str, span: range | None = None, etag: str = "") -> tuple[bytes, str]:
        # Some stores send the whole object's checksum with a range, so only a whole one is checked.
        options = {"ChecksumMode": "ENABLED"}
        if span:
            options = {"Range": f"bytes={span[0]}-{span[-1]}", "IfMatch": f'"{etag}"'}
        reply = self._call("get_object", name, **options)
        try:
            return reply["Body"].read(), _etag(reply)
        except _NETWORK_ERRORS as error:
            raise RequestError.from_network(error, self._host) from None

    def put(self, name: str, content: BinaryIO, size: int) -> None:
        with self._translated():
            self._s3.upload_fileobj(content, self._name, name, Config=_parts(bucket.PART_SIZE))

    def create(self, name: str, content: bytes) -> None:
        if self._host.partition(":")[0] == _GOOGLE:
            raise OutputError(
                f"cannot write to s3://{self._name}: Google's S3 API would let two jobs write to"
                f" one output; name it as gs://{self._name}"
            )
        self._call("put_object", name, Body=io.BytesIO(content), IfNoneMatch="*")

    def copy(self, source: Listed, name: str) -> None:
        origin = {"Bucket": self._name, "Key": source.name}
        if source.size <= bucket.LARGEST_COPY:
            self._call("copy_object", name, CopySource=origin)
            return
        with self._translated():
            self._s3.copy(origin, self._name, name, Config=_parts(bucket.LARGEST_COPY))

    def delete(self, name: str, *, with_versions: bool) -> None:
        reply = self._call("delete_object", name)
        if with_versions and reply.get("DeleteMarker"):
            with suppress(RequestError), self._translated():  # it takes two more permissions
                kept = self._s3.list_object_versions(Bucket=self._name, Prefix=name)
                for version in kept.get("Versions", ()):
                    if version["Key"] == name and not version["IsLatest"]:
                        self._call("delete_object", name, VersionId=version["VersionId"])
                if not kept["IsTruncated"]:
                    self._call("delete_object", name, VersionId=reply["VersionId"])

    def _call(self, operation: str, name: str, **arguments: Any) -> Any:
        with self._translated():
            return getattr(self._s3, operation)(Bucket=self._name, Key=name, **arguments)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise _refusal(error) from None
        except exceptions.ParamValidationError as error:
            code = BAD_BUCKET if "Invalid bucket name" in str(error) else "InvalidRequest"
            raise RequestError(400, code) from None
        except _NETWORK_ERRORS as error:
            raise RequestError.from_network(error, self._host, retried=True) from None


def _config(unsigned: bool) -> Config:
    return Config(
        connect_timeout=bucket.CONNECT_TIMEOUT,
        read_timeout=bucket.READ_TIMEOUT,
        max_pool_connections=bucket.CONNECTIONS,
        retries={"mode": "standard", "total_max_attempts": failures.TRIES},
        request_checksum_calculation="when_required",  # we send Content-MD5, which all stores know
        response_checksum_validation="when_required",
        signature_version=UNSIGNED if unsigned else None,
    )


def _parts(above: int) -> TransferConfig:
    """One part at a time, so that an upload holds no more than that in memory."""
    return TransferConfig(above + 1, multipart_chunksize=bucket.PART_SIZE, use_threads=False)


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    params["ContentMD5"] = content_md5(params["Body"].read())
    params["Body"].seek(0)


def _refusal(error: Any) -> RequestError:
    about = error.response.get("ResponseMetadata", {})
    status, code = about.get("HTTPStatusCode", 500), error.response.get("Error", {}).get("Code", "")
    code = "" if code == str(status) else _CODES.get(code, code)
    if error.operation_name.startswith("AssumeRole") and status in (400, 403) and code != EXPIRED:
        code = "NoRole"
    return RequestError(status, code, retried=about.get("MaxAttemptsReached", False))


def _etag(reply: Mapping[str, Any]) -> str:
    return str(reply["ETag"]).strip('"')
