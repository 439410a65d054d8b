"""A JSON Lines table: each rank parses its share into a spool, and the gang agrees on types."""

import codecs
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import ColumnError, Names, ReadRequest
from disttrain_worker.sources.json_lines.key_order import KeyOrder
from disttrain_worker.sources.json_lines.parsing import BlockParser, parse_object
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.schemas import (
    common_schema,
    common_type,
    decode_schema,
    encode_schema,
)
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.source import FileSource
from disttrain_worker.sources.text import stored_text
from disttrain_worker.sources.text.numbers import LONG
from disttrain_worker.sources.text.rows import Dialect, row_strings
from disttrain_worker.sources.text.scanning import FileLayout, Scan
from disttrain_worker.sources.text_file import HEAD_BYTES, TextFile, check_is_text

_DIALECT = Dialect(" ", quoted=False)
_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{[ \t]*[\r\n])")


class JsonLinesSource(FileSource):
    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".json")
    is_text = True

    def recognises(self, head: bytes) -> bool:
        return bool(_OBJECT.match(head))

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        scan = Scan(listing, peers, request.csv.encoding)
        parser = scan.run(lambda: _JsonParser(request))
        order, types, keys = KeyOrder(), _Types(), set[str]()
        for report in peers.allgather(parser.report(scan)):
            order.add(report["order"], report["first"])
            types.add(decode_schema(report["types"]), report["mixed"], report["long"])
            keys.update(report["keys"])
        where = listing.files[0].location
        if not keys:
            raise DataError(f"{where} is empty: it has no object with a key")
        if respelt := order.respelt():
            problem = "the key {!r} is spelt {!r} in earlier rows; spell them alike"
            with fail_together(peers):
                if 0 <= (row := order.firsts[respelt[0]] - scan.first_row) < scan.origins.num_rows:
                    raise DataError(f"{scan.origins.locate(row)}: {problem.format(*respelt)}")
        found = pa.schema((name, types.of(name)) for name in order.arrange(keys))
        schema = common_schema({where: found}, request)
        mixed = [name for name in schema.names if types.is_mixed(name)]
        with fail_together(peers):
            if not parser.not_text.isdisjoint(mixed):
                scan.repeat(_JsonParser(request, mixed))
        shard = scan.shard(
            schema, lambda name, column: _cast(column, schema.field(name).type), exact_names=True
        )
        return _with_text_read(shard, mixed, peers, request)


class _Types:
    """For each key, the type that holds its values so far."""

    def __init__(self) -> None:
        self.types: dict[str, pa.DataType] = {}
        self.mixed: set[str] = set()
        self.long: set[str] = set()  # with numbers that a float could round

    def add(self, schema: pa.Schema, mixed: list[str], long: list[str]) -> None:
        self.mixed.update(mixed)
        self.long.update(long)
        for field in schema:
            if (known := self.types.setdefault(field.name, field.type)) != field.type:
                try:
                    self.types[field.name] = common_type(known, field.type)
                except pa.ArrowException:
                    self.mixed.add(field.name)

    def is_mixed(self, name: str) -> bool:
        return name in self.mixed or (name in self.long and self.types[name] == pa.float64())

    def of(self, name: str) -> pa.DataType:
        return pa.string() if self.is_mixed(name) else self.types.get(name, pa.null())


class _JsonParser:
    def __init__(self, request: ReadRequest, mixed: list[str] | None = None) -> None:
        selection = request.selection
        listed = Names([*(selection.columns or ()), *selection.optional])

        def wanted(key: str) -> bool:
            return key not in selection.ignore and (selection.columns is None or key in listed)

        self._blocks = BlockParser(wanted, mixed or ())
        self._types, self._order = _Types(), KeyOrder()
        self.not_text: set[str] = set()  # the keys that some block gave another type

    def layout(self, text: TextFile) -> FileLayout:
        where, head = text.file.location, text.head(HEAD_BYTES)
        if _DOCUMENT.match(head):
            raise DataError(
                f"{where} is not JSON Lines, which has one whole object on each line; write it so,"
                " as with jq -c '.[]' or pandas' to_json(orient='records', lines=True)"
            )
        if not _OBJECT.match(head):
            check_is_text(where, head)
        return FileLayout(_DIALECT, body=3 * head.startswith(codecs.BOM_UTF8))

    def parse(self, data: bytes, first: int, layout: FileLayout) -> pa.RecordBatch:
        lines = row_strings(data, _DIALECT)
        columns = self._blocks.parse(data, lines, first)

        def keys_of(row: int) -> list[str]:
            keys = parse_object(lines.view(pa.binary())[row].as_py(), first + row)
            return [key for key in keys if key in self._blocks.keys]

        self._order.see(columns, first, keys_of)
        schema = pa.schema((name, column.type) for name, column in columns.items())
        self._types.add(schema, [], [name for name in columns if _is_long(columns[name])])
        self.not_text.update(f.name for f in schema if f.type not in (pa.string(), pa.null()))
        return batch_of(schema, list(columns.values()), len(lines))

    def report(self, scan: Scan) -> dict[str, Any]:
        return {
            "first": scan.first_row,
            "order": self._order.to_json(),
            "keys": list(self._blocks.keys),
            "types": encode_schema(pa.schema(self._types.types)),
            "mixed": list(self._types.mixed | self._blocks.mixed),
            "long": list(self._types.long),
        }


def _is_long(column: pa.Array) -> bool:
    if column.type not in (pa.int64(), pa.float64()):
        return False
    sizes = np.abs(np.asarray(column), dtype=float)
    return bool(((sizes >= LONG) & (sizes < np.inf)).any())


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    is_empty = column.null_count == len(column)
    return pa.nulls(len(column), kind) if is_empty else column.cast(kind, safe=False)


def _with_text_read(shard: Shard, mixed: list[str], peers: Peers, request: ReadRequest) -> Shard:
    """JSON has no dates, so text of dates is read as in a CSV file. So are mixed values."""
    names = stored_text.text_columns(shard.schema, request)
    stats = stored_text.survey_text(shard, names, peers, request)
    request = replace(
        request, csv=request.csv.model_copy(update={"decimal": request.csv.decimal or "."})
    )
    converters = stored_text.converters_for({n: stats[n] for n in names if n in mixed}, request)
    for name, found in stats.items():
        if "date" in found and name not in mixed and name not in request.categorical:
            # One that is ambiguous stays text, for whoever needs it as a date to refuse.
            with suppress(ColumnError):
                decided = stored_text.converters_for({name: found}, request)
                converters |= decided if pa.types.is_temporal(decided[name].type) else {}
    return stored_text.converted(shard, converters, request)
