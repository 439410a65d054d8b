"""The requests to MaxCompute, through pyodps: its credentials, sessions and errors."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
from odps import ODPS, accounts, errors, options, types
from odps.tunnel import TableTunnel

from disttrain.errors import AccessError, DataError, JobError, UnavailableError
from disttrain_worker.sources.listing import Download
from disttrain_worker.sources.maxcompute.address import Address
from disttrain_worker.sources.maxcompute.column_types import arrow_type, same_layout
from disttrain_worker.sources.maxcompute.throttling import limit_retries
from disttrain_worker.storage.alibaba_roles import ROLE_HINTS, RoleKeys, role_keys
from disttrain_worker.storage.failures import RequestError, retried

_KEY_VARIABLES = (
    ("ODPS_ACCESS_ID", "ODPS_ACCESS_KEY"),
    ("ODPS_ACCESS_KEY_ID", "ODPS_ACCESS_KEY_SECRET"),
    ("ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"),
)
_FRUITLESS_REPLIES = 3

logging.getLogger("odps").setLevel(logging.WARNING)  # at INFO it logs STS tokens
options.local_timezone = False  # or timestamps would depend on the machine's time zone
limit_retries()


class Client:
    """pyodps behind our errors. It retries refused and broken requests by itself."""

    def __init__(self, location: str) -> None:
        if not os.environ.get("ODPS_ENDPOINT"):
            raise AccessError(f"cannot read {location}: ODPS_ENDPOINT is not set")
        with _explained(location):
            self._odps = ODPS(
                account=_account(location),
                project=Address.parse(location).project,
                endpoint=os.environ["ODPS_ENDPOINT"],
                overwrite_global=False,
            )

    def leaves(self, location: str) -> list[str]:
        """The partitions at `location`, or else itself: a session covers just one."""
        address = Address.parse(location)
        with _explained(location):
            table = self._described(address)
            keys = [] if table is None else table.table_schema.partitions
            if len(keys) <= len(address.partition):
                return [str(address)]
            found = table.iterate_partitions(_spec(address))
            leaves = [replace(address, partition=dict(p.partition_spec.items())) for p in found]
        if not leaves:
            raise DataError(f"{location} has no partitions")
        return sorted(map(str, leaves))

    def start(self, location: str) -> Download:
        address = Address.parse(location)
        with _explained(location):
            before = self._version(address)
            session = self._session(address, None)
            steady = before is not None and before == self._version(address)
        version = str(before) if steady else f"session {session.id}"
        return Download(location=location, session=session.id, rows=session.count, version=version)

    def schema(self, download: Download) -> pa.Schema | None:
        """The stored columns, or None if the session has expired.

        A column that cannot be read has the null type here. Only reading it is an error.
        """
        with _explained(download.location):
            session = self._resumed(download)
            if session is None:
                return None
            columns = session.schema.simple_columns
            return pa.schema((c.name, arrow_type(c.type) or pa.null()) for c in columns)

    def read(
        self, download: Download, start: int, end: int, columns: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Exactly these rows. pyodps takes a reply that ends early for the whole."""
        fruitless = 0
        while start < end:
            fruitless += 1
            if fruitless > _FRUITLESS_REPLIES:
                raise UnavailableError(
                    f"{download.location} has {download.rows:,} rows, "
                    f"but MaxCompute keeps ending its reply before row {start + 1:,}"
                )
            with _explained(download.location):
                session = self._resumed(download)
                if session is None:
                    raise UnavailableError(f"the download session of {download.location} expired")
                wanted = pa.schema(_field(session.schema[name], download) for name in columns)
                session.schema = types.OdpsSchema(
                    [types.Column(field.name, same_layout(field.type)) for field in wanted]
                )
                with session.open_arrow_reader(start, end - start, columns=columns) as reader:
                    for batch in reader:
                        start += batch.num_rows
                        if start > end:
                            raise UnavailableError(f"{download.location} sent too many rows")
                        if batch.num_rows:
                            fruitless = 0
                        yield _as_declared(batch, wanted, download)

    def _session(self, address: Address, identifier: str | None) -> Any:
        return TableTunnel(self._odps, project=address.project).create_download_session(
            self._table(address), partition_spec=_spec(address), download_id=identifier
        )

    def _resumed(self, download: Download) -> Any:
        try:
            session = self._session(Address.parse(download.location), download.session)
        except errors.ODPSError as error:
            if _is_refusal(error) and not _is_denial(error):
                return None
            raise
        return session if session.status == session.Status.Normal else None

    def _table(self, address: Address) -> Any:
        return self._odps.get_table(address.table, address.project, address.schema)

    def _described(self, address: Address) -> Any:
        """The table's metadata, or None: a key that may download need not be allowed to see it."""
        table = self._table(address)
        try:
            table.reload()
        except errors.ODPSError as error:
            if _is_refusal(error):
                return None
            raise
        return table

    def _version(self, address: Address) -> str | None:
        data = self._described(address)
        if data is None:
            return None
        if not address.partition:
            return f"{data.last_data_modified_time}, {data.size} bytes"
        data = data.get_partition(_spec(address))
        data.reload()
        return f"{data.last_data_modified_time.timestamp()}, {data.size} bytes"


def _field(column: Any, download: Download) -> pa.Field:
    if (kind := arrow_type(column.type)) is None:
        raise DataError(
            f"{download.location}: column {column.name!r} is of the type {column.type.name}, whose"
            " values cannot be read reliably; list it under data.ignore, or CAST it in a copy of"
            " the table to a type such as DECIMAL(38,18), DOUBLE, STRING or an ARRAY of those"
        )
    return pa.field(column.name, kind)


def _as_declared(batch: pa.RecordBatch, schema: pa.Schema, download: Download) -> pa.RecordBatch:
    columns = []
    for field in schema:
        try:
            columns.append(batch[field.name].view(field.type))
            columns[-1].validate(full=True)  # a STRING may hold any bytes
        except pa.ArrowInvalid as error:
            raise DataError(
                f"{download.location}: column {field.name!r} does not hold valid {field.type}"
                f" values ({error}); convert it, or list it under data.ignore"
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _account(location: str) -> Any:
    for names in _KEY_VARIABLES:
        key, secret = (os.environ.get(name, "").strip() for name in names)
        if key and secret:
            token = os.environ.get("ALIBABA_CLOUD_SECURITY_TOKEN", "").strip()
            if token and names == _KEY_VARIABLES[-1]:
                return accounts.StsAccount(key, secret, token)
            return accounts.CloudAccount(key, secret)
    if account := accounts.from_environments():
        return account
    variables = {name: value for name, value in os.environ.items() if name.startswith("ALIBABA_")}
    if keys := _role_keys(frozenset(variables.items())):
        try:
            retried(keys.get_credentials)
        except RequestError as error:
            raise error.explain("read", location, ROLE_HINTS) from None
        return accounts.CredentialProviderAccount(keys)
    raise AccessError(f"cannot read {location}: set {' and '.join(_KEY_VARIABLES[-1])}")


@cache
def _role_keys(variables: frozenset[tuple[str, str]]) -> RoleKeys | None:
    return role_keys({name: value.strip() for name, value in variables if value.strip()})


def _spec(address: Address) -> str | None:
    return ",".join(f"{name}={value}" for name, value in address.partition.items()) or None


def _is_refusal(error: Exception) -> bool:
    status = getattr(error, "status_code", None) or 0
    return 400 <= status < 500 and status not in (408, 429)


def _is_denial(error: Exception) -> bool:
    return getattr(error, "status_code", None) in (401, 403)


@contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except (JobError, MemoryError):
        raise
    except Exception as error:  # pyodps lets those of requests, urllib3, protobuf and Arrow through
        kind: type[JobError] = UnavailableError
        if _is_denial(error):
            kind = AccessError
        elif _is_refusal(error) or isinstance(error, TypeError):
            kind = DataError
        # Only the first line: a refused signature is followed by the text that was signed.
        detail = str(error.args[0] if error.args else "").partition("\n")[0][:300]
        code = getattr(error, "code", None) or type(error).__name__
        raise kind(f"cannot read {location}: {code}: {detail}") from None
