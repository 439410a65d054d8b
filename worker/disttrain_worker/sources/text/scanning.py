"""The one pass that the gang makes over text files, each rank over its share of the bytes.

A rank cannot know whether its first byte is inside quotes. It guesses from a few kilobytes, as
does the rank before it, which then reads up to that very byte and so finds out. After a wrong
guess, and in files that cannot be entered midway, ranks read from the top instead.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError, JobError
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.sources import text_file
from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import ColumnError, Names
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins, Span
from disttrain_worker.sources.spool import Spool
from disttrain_worker.sources.text.rows import (
    QUOTE_FIX,
    Dialect,
    TextRows,
    filled,
    find_rows,
    misquoted_row,
)
from disttrain_worker.sources.text_file import TextFile

MAX_ROW_BYTES = 16 << 20
WINDOW_BYTES = 8 << 10
NOT_UTF8 = "is not UTF-8; save the file as UTF-8, or set csv.encoding, such as cp1252 or gb18030"
_PREFIX_BYTES = 1 << 20
_WIDE_BYTES = 16 << 20


@dataclass(frozen=True)
class FileLayout:
    """How one file is written."""

    dialect: Dialect
    names: tuple[str, ...] = ()
    body: int = 0  # the bytes, and the lines, up to the end of the header
    lines: int = 0
    used: tuple[int, ...] = ()  # the positions of the columns that the job reads


class RowError(Exception):
    """A problem in a row of this rank, whose line is known once all have counted theirs."""

    def __init__(self, row: int, problem: str, column: str = "") -> None:
        self.row, self.problem, self.column = row, problem, column


class _WrongGuessError(Exception):
    """A range was thought to end between rows, and does not."""


class _EndlessRowError(Exception):
    """The next row does not end."""


class Parser(Protocol):
    def layout(self, text: TextFile) -> FileLayout: ...

    def parse(self, data: bytes, first: int, layout: FileLayout) -> pa.RecordBatch:
        """This rank's rows from `first` on, none empty. They may span files of the same layout."""


AnyParser = TypeVar("AnyParser", bound=Parser)


class Scan:
    """This rank's share of the files; and after `run`, its parsed rows and their place."""

    def __init__(self, listing: Listing, peers: Peers, encoding: str | None) -> None:
        self._files, self._spans = listing.files, listing.own_bytes(peers)
        self._peers, self._encoding = peers, encoding
        self._guess = True
        self._spool = Spool()
        self.origins = Origins([], "line")
        self.first_row = self.total_rows = 0

    def run(self, new_parser: Callable[[], AnyParser]) -> AnyParser:
        """All ranks call this together, and each gets the parser that has seen its rows."""
        parser, lines = new_parser(), Counter[int]()
        self.origins = Origins([file.location for file in self._files], "line")
        failure: Exception | None = None
        try:
            self._feed(parser, self.origins, lines)
        except (JobError, RowError, _WrongGuessError) as error:
            failure = error
        # A rank that goes on in one of these files numbers its lines from where this one stops.
        begun = [(at, lines[at]) for at, _, end in self._spans if end < self._files[at].size]
        fault = failure and [isinstance(failure, _WrongGuessError), getattr(failure, "column", "")]
        reports = self._peers.allgather([self.origins.num_rows, begun, fault])
        counts, begun_files, faults = zip(*reports, strict=True)
        # Ranks after the first that failed may have begun in mid-row: ignore their failures.
        wrong_guess, column = next(filter(None, faults), (False, ""))
        if wrong_guess:
            self._guess = False
            return self.run(new_parser)
        rank = self._peers.rank
        for file in [span.part for span in self._spans if span.start]:
            self.origins.shift(file, sum(dict(each).get(file, 0) for each in begun_files[:rank]))
        self.first_row, self.total_rows = sum(counts[:rank]), sum(counts)
        if any(faults):
            self._raise_first(failure, column)
        return parser

    def repeat(self, parser: Parser) -> None:
        """Give the same rows to another parser, without the other ranks."""
        self._feed(parser, Origins([], "line"), Counter())

    def shard(
        self,
        schema: pa.Schema,
        convert: Callable[[str, pa.Array], pa.Array],
        *,
        exact_names: bool = False,
    ) -> Shard:
        """`convert` gives a parsed column of that name its type in `schema`.

        Files may spell a name differently. With `exact_names`, a block may lack a column instead.
        """
        spool = self._spool

        def read(names: list[str]) -> Iterator[pa.RecordBatch]:
            wanted, stored, spelt = pa.schema(map(schema.field, names)), None, dict[str, str]()
            for index in range(len(spool)):
                if stored is not spool.schema(index):
                    stored = spool.schema(index)
                    present, known = set(stored.names), Names(stored.names)
                    spelt = {n: known.require(n) for n in names if n in present or not exact_names}
                batch = spool.read(index, list(spelt.values()))
                found, gaps = dict(zip(spelt, batch.columns, strict=True)), pa.nulls(len(batch))
                columns = [convert(name, found.get(name, gaps)) for name in names]
                yield batch_of(wanted, columns, batch.num_rows)

        return Shard.of_range(schema, read, self.origins, self.first_row, self.total_rows)

    def _raise_first(self, own: Exception | None, column: str) -> None:
        """All ranks raise the failure of the lowest, which is about `column` if that is given."""
        try:
            with fail_together(self._peers):
                if isinstance(own, RowError):
                    raise DataError(f"{self.origins.locate(own.row)}: {own.problem}")
                if isinstance(own, JobError):
                    raise own
        except DataError as error:
            raise (ColumnError(str(error), column) if column else error) from None

    def _feed(self, parser: Parser, origins: Origins, lines: Counter[int]) -> None:
        """Small files and wide rows are parsed many at once: each call pays for every column."""
        self._spool = spool = Spool()
        waiting: list[bytes] = []
        size, current = 0, FileLayout(Dialect(""))
        for span, text in zip(self._spans, read_ahead(self._open, self._spans), strict=True):
            layout = parser.layout(text)
            limit = max(text_file.PIECE_BYTES, min(len(layout.names) * 4096, _WIDE_BYTES))
            alike = (layout.dialect, layout.names) == (current.dialect, current.names)
            for data in self._blocks(span, text, layout, origins, lines):
                if waiting and (not alike or size + len(data) > limit):
                    spool.append(parser.parse(b"".join(waiting), spool.num_rows, current))
                    waiting, size = [], 0
                waiting.append(data)
                size, current, alike = size + len(data), layout, True
        if waiting:
            spool.append(parser.parse(b"".join(waiting), spool.num_rows, current))

    def _open(self, span: Span) -> TextFile:
        prefix = min(span.end, _PREFIX_BYTES) if span.start == 0 else 0
        return TextFile(self._files[span.part], self._encoding, max(prefix, text_file.HEAD_BYTES))

    def _blocks(
        self, span: Span, text: TextFile, layout: FileLayout, origins: Origins, lines: Counter[int]
    ) -> Iterator[bytes]:
        """The span's rows that are not empty. Notes each one's line, and counts all `lines`."""
        file, dialect = span.part, layout.dialect
        split = _rows_by_guess if self._guess and text.seekable else _rows_from_top
        # In a table of one column, `""` is how a missing value is written.
        marks = dialect.delimiter + '"' * dialect.quoted
        blank = b" \t\r\n" + (marks.encode() if len(layout.names) > 1 else b"")

        def at_line(line: int, problem: str) -> RowError:
            origins.add_numbers(file, np.array([layout.lines + lines[file] + line + 1]))
            return RowError(origins.num_rows - 1, problem)

        try:
            for rows in split(text, layout, span):
                if misquoted := misquoted_row(rows, dialect, layout.used):
                    raise at_line(rows.lines[misquoted[0]], misquoted[1])
                data, kept = filled(rows, dialect, blank)
                origins.add_numbers(file, rows.lines[kept] + layout.lines + lines[file] + 1)
                lines[file] += int(rows.lines[-1])
                if len(kept):
                    yield data
        except _EndlessRowError as error:
            raise at_line(0, str(error)) from None


def _rows_by_guess(text: TextFile, layout: FileLayout, span: Span) -> Iterator[TextRows]:
    start, end = (_next_row(text, layout, offset) for offset in (span.start, span.end))
    if start > end:
        raise _WrongGuessError
    yield from _whole_rows(text.stored(start, end), layout.dialect, ends_file=end >= text.file.size)


def _rows_from_top(text: TextFile, layout: FileLayout, span: Span) -> Iterator[TextRows]:
    """A compressed or recoded file is cut in the same proportions as its stored bytes."""
    start, end, position = span.start, span.end, layout.body
    if start == 0 and end == text.file.size:
        end = sys.maxsize  # whatever its length
    elif not text.seekable:
        length = sum(map(len, text.content()))
        start, end = (offset * length // text.file.size for offset in (start, end))
    for rows in _whole_rows(text.content(position), layout.dialect):
        yield rows.between(start - position, end - position)
        position += int(rows.edges[-1])
        if position >= end:
            return


def _next_row(text: TextFile, layout: FileLayout, offset: int) -> int:
    """Where a row next begins, if the text is outside quotes a little before `offset`."""
    if offset <= layout.body or offset >= text.file.size:
        return max(offset, layout.body)
    origin = max(offset - WINDOW_BYTES, layout.body)
    window, length = b"", offset - origin + WINDOW_BYTES
    while origin + len(window) < text.file.size:
        if len(window) > MAX_ROW_BYTES:
            raise _WrongGuessError
        window += text.read(origin + len(window), origin + length)
        edges = find_rows(window, layout.dialect).edges + origin
        if edges[-1] >= offset:
            return int(edges[edges >= offset][0])
        length *= 2
    return text.file.size


def _whole_rows(
    pieces: Iterable[bytes], dialect: Dialect, *, ends_file: bool = True
) -> Iterator[TextRows]:
    rest = b""
    for piece in pieces:
        rows = find_rows(rest + piece, dialect)
        rest = rows.data[rows.edges[-1] :]
        yield rows
        if len(rest) > MAX_ROW_BYTES:
            raise _EndlessRowError(
                f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB; "
                f"is a quote never closed? {QUOTE_FIX}"
            )
    # The file's last row needs no line break, and `find_rows` waits for an LF after a last CR.
    last = find_rows(rest + b"\n", dialect)
    if rest and not ends_file and not (len(last) and rest.endswith(b"\r")):
        raise _WrongGuessError
    if not len(last):
        raise _EndlessRowError(f"a quote is never closed, or the file is cut short. {QUOTE_FIX}")
    if rest:
        yield last
