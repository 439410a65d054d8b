"""A CSV table: each rank reads its share once into a spool, and then the gang agrees on types."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.sources.batches import arrow_reader, batch_of, matches
from disttrain_worker.sources.columns import ColumnError, Names, ReadRequest
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.source import FileSource
from disttrain_worker.sources.text import totals
from disttrain_worker.sources.text.column_stats import ColumnStats, of_all_ranks
from disttrain_worker.sources.text.header import read_layout
from disttrain_worker.sources.text.rows import QUOTE_FIX, for_arrow
from disttrain_worker.sources.text.scanning import NOT_UTF8, FileLayout, RowError, Scan
from disttrain_worker.sources.text.type_inference import decide, preset
from disttrain_worker.sources.text_file import TextFile
from disttrain_worker.storage import File


class CsvSource(FileSource):
    name = "csv"
    suffixes = (".csv", ".tsv", ".tab", ".psv")
    is_text = True
    infers_types = True

    def recognises(self, head: bytes) -> bool:
        return True

    def open(self, listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
        return _open_csv(listing, peers, request)


def _open_csv(listing: Listing, peers: Peers, request: ReadRequest) -> Shard:
    files = listing.files
    _check_names([files[index] for index in listing.own_files(peers)], peers, request)
    scan = Scan(listing, peers, request.csv.encoding)
    parser = scan.run(lambda: _CsvParser(request))
    reports = peers.allgather(parser.report())
    headers = {where: names for report in reports for where, names in report["headers"]}
    if not headers:
        raise DataError(f"{files[0].location} is empty, and so is every other file of its table")
    names = request.selection.agree(headers)
    stats = {name: ColumnStats() for name in names}
    table = Names(names)
    for name, found in of_all_ranks(parser.stats(scan), peers).items():
        stats[table.require(name)].add(found)
    converters = decide(stats, {each for r in reports for each in r["delimiters"]}, request)
    schema = pa.schema(converters[name].field(name) for name in names)

    # A stretch of digits may turn out to be part of a text column, where 007 is not 7.
    again = {name for name in parser.converted if converters[table.require(name)].is_text}
    with fail_together(peers):
        if again:
            scan.repeat(parser := _CsvParser(request, unconverted=again))
    shard = scan.shard(schema, lambda name, column: converters[name].apply(column))
    if not request.csv.allow_totals:
        roles = table.find_all(request.selection.required)
        numeric = [name for name in names if converters[name].type in (pa.int64(), pa.float64())]
        columns = sorted(numeric, key=lambda name: name not in roles)[: totals.MAX_COLUMNS]
        totals.refuse_totals(shard, columns, scan.origins, parser.captions, peers)
    return shard


def _check_names(files: list[File], peers: Peers, request: ReadRequest) -> None:
    """Refuse a misspelt name from the headers alone. `files` begin in this rank's share."""
    selection = request.selection
    wanted = [*selection.required, *selection.ignore]
    if not wanted:
        return
    lacking, first = wanted, None
    with fail_together(peers):
        for file in files:
            header = read_layout(TextFile(file, request.csv.encoding, 0), request.csv).names
            if not header:
                continue
            known = Names([*header, *selection.elsewhere], file.location)
            first = first or known
            if not (lacking := [name for name in lacking if name not in known]):
                break
    if nowhere := set(wanted).intersection(*peers.allgather(lacking)):
        with fail_together(peers):
            if first:
                first.require(min(nowhere, key=wanted.index), selection.named)


def _refuse_header(fields: dict[int, pa.Array], names: tuple[str, ...], first: int) -> None:
    """Files that were joined end to end have headers among their rows."""
    same = len(fields) > 1 and not names[0].isdigit()
    for at, column in fields.items():
        if np.any(same):
            name = pa.array([names[at] or None], pa.binary())
            same &= np.asarray(pc.is_in(column, value_set=name))
    if np.any(same):
        fix = "remove it, or if it is data, set csv.allowRepeatedHeader: true"
        raise RowError(first + int(np.argmax(same)), f"this row repeats the header; {fix}")


class _CsvParser:
    """Keeps the selected fields: bare numbers as numbers, and all else as it was written."""

    def __init__(self, request: ReadRequest, unconverted: set[str] | None = None) -> None:
        self._request = request
        self._unconverted = unconverted or set()
        self._headers: dict[tuple[str, ...], str] = {}  # the first file that has each
        self._positions: dict[tuple[str, ...], tuple[dict[str, int], list[int]]] = {}
        self._delimiters: set[str] = set()
        self._stats: defaultdict[str, ColumnStats] = defaultdict(ColumnStats)
        self.captions: dict[int, bool] = {}  # what `totals.find_captions` has found
        self.converted: set[str] = set()  # the columns that some block has kept as numbers

    def layout(self, text: TextFile) -> FileLayout:
        layout = read_layout(text, self._request.csv)
        if not layout.names:
            return layout
        self._delimiters.add(layout.dialect.delimiter)
        if layout.names not in self._headers:
            self._headers[layout.names] = text.file.location
            self._positions[layout.names] = self._choose(layout, text.file.location)
        return replace(layout, used=tuple(self._positions[layout.names][0].values()))

    def parse(self, data: bytes, first: int, layout: FileLayout) -> pa.RecordBatch:
        chosen, nameless = self._positions[layout.names]
        fields = _split_fields(data, layout, {0, *chosen.values(), *nameless}, first)
        if (kept := self._request.kept) is not None:
            wanted = kept[first : first + len(fields[0])].copy()
            wanted.resize(len(fields[0]))  # a wrong guess at the range's end reads past the mask
            fields = {at: pc.if_else(wanted, column, None) for at, column in fields.items()}
        if not self._request.csv.allow_totals and len(self.captions) < totals.SAMPLE_ROWS:
            found = totals.find_captions(data, layout.dialect, map(fields.get, chosen.values()))
            self.captions |= {first + row: alone for row, alone in found.items()}
        if not self._request.csv.allow_repeated_header:
            _refuse_header(fields, layout.names, first)
        for position in nameless:
            if (used := matches(fields[position], r"(?s).*\S.*")).any():
                raise RowError(
                    first + int(used.argmax()),
                    f"column {position + 1} holds a value but has no name in the header; "
                    "name it, or list the columns to use under `features`",
                )
        columns = [self._take(name, fields[at], first) for name, at in chosen.items()]
        schema = pa.schema(zip(chosen, (column.type for column in columns), strict=True))
        return batch_of(schema, columns, len(fields[0]))

    def report(self) -> dict[str, Any]:
        return {
            "headers": [[at, list(filter(None, names))] for names, at in self._headers.items()],
            "delimiters": sorted(self._delimiters),
        }

    def stats(self, scan: Scan) -> dict[str, ColumnStats]:
        return {
            name: stats.located(scan.first_row, scan.origins.locate)
            for name, stats in self._stats.items()
        }

    def _choose(self, layout: FileLayout, where: str) -> tuple[dict[str, int], list[int]]:
        """The selected columns' positions, and those of nameless ones, which must be empty.

        A nameless first column is the index that pandas and R write, and is no part of the data.
        """
        selection = self._request.selection
        names = selection.pick(list(filter(None, layout.names)), where)
        for name in names:
            if "\ufffd" in name:
                raise ColumnError(f"{where}: the column name {name!r} {NOT_UTF8}", name)
        positions = {name: position for position, name in enumerate(layout.names)}
        nameless = [at for at, name in enumerate(layout.names) if at and not name]
        return {name: positions[name] for name in names}, nameless * (selection.columns is None)

    def _take(self, name: str, fields: pa.Array, first: int) -> pa.Array:
        if preset(name, self._request):
            return _as_strings(fields, name, first)
        stats = self._stats[name]
        numeric = name not in self._unconverted and stats.counts.keys() <= {"number"}
        numeric &= name not in self._request.categorical
        if numeric and (values := stats.take_plain(fields, first)) is not None:
            self.converted.add(name)
            return values
        strings = _as_strings(fields, name, first)
        stats.take(strings, first)
        return strings


def _split_fields(
    data: bytes, layout: FileLayout, positions: set[int], first: int
) -> dict[int, pa.Array]:
    """The fields at `positions`, cut by Arrow's parser and left binary. An empty one is null."""
    dialect = layout.dialect
    escaped = dialect.quoted and dialect.escape == "\\" and b"\\" in data
    data = for_arrow(data, dialect) if escaped else data
    wanted = [str(position) for position in positions]
    try:
        table = csv.read_csv(
            arrow_reader(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=[str(position) for position in range(len(layout.names))],
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quoted and '"',
                escape_char=escaped and "\\",
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.binary()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        ragged = re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.{0,60})", str(error))
        if ragged is None:
            raise RowError(first, f"the rows from here on are not valid CSV: {error}") from None
        row, expected, found, start = ragged.groups()
        layout_fix = "If the header was misread, set csv.delimiter, csv.headerLine or csv.columns"
        raise RowError(
            first + int(row) - 1,
            f"the row has {found} fields where the header has {expected}: {start!r}. A value "
            f"that holds {dialect.delimiter!r} needs quotes, and an empty one its place. "
            + (QUOTE_FIX if '"' in str(error) else layout_fix),
        ) from None
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    if dialect.padded:
        columns = list(map(_without_padding, columns))
    return dict(zip(positions, columns, strict=True))


def _as_strings(fields: pa.Array, name: str, first: int) -> pa.Array:
    try:
        return fields.cast(pa.string())
    except pa.ArrowInvalid:
        for row, value in enumerate(fields.to_pylist()):
            if value and (shown := value.decode(errors="replace")).encode() != value:
                problem = f"{shown[:80]!r} in column {name!r} {NOT_UTF8}"
                raise RowError(first + row, problem, name) from None
        raise


def _without_padding(fields: pa.Array) -> pa.Array:
    trimmed = pc.ascii_ltrim(fields.view(pa.string()), " ").view(pa.binary())
    return pc.if_else(matches(trimmed, ""), None, trimmed)
