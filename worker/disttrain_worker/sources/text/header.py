"""A CSV file's delimiter and column names, below whatever title a person or a tool put first."""

import codecs
import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import text_file
from disttrain_worker.sources.columns import Names
from disttrain_worker.sources.exports import is_slice
from disttrain_worker.sources.text import scanning
from disttrain_worker.sources.text.numbers import MISSING, NOT_A_VALUE
from disttrain_worker.sources.text.rows import Dialect
from disttrain_worker.sources.text.scanning import FileLayout
from disttrain_worker.sources.text_file import TextFile, check_is_text

# Hive's comes first. A tie goes to the earlier one, as commas also occur inside numbers.
_DELIMITERS = "\x01\t;,|"
_SAMPLE_ROWS = 60
_ESCAPE = re.compile(r'(\\[\\"])|\\')  # any other backslash stands for itself
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_PERIOD = re.compile(r"(1[7-9]|2[01])\d\d(0[1-9]|1[0-2])?")
_NO_NAMES = {*MISSING, *NOT_A_VALUE, "inf", "Inf", "Infinity"}


class _Row(NamedTuple):
    cells: list[str]
    filled: int  # how many of them are not empty
    lines: int  # read up to the end of this row


def read_layout(text: TextFile, options: CsvOptions) -> FileLayout:
    """It has no names if the file is a slice of an export that got no rows."""
    where, stated = text.file.location, options.header_line
    skipped = (stated or 1) - 1
    head = _head(text, skipped + 8)
    if not head.strip() and len(head) < text_file.HEAD_BYTES // 2 and is_slice(where):
        return FileLayout(Dialect(","))
    if not stated or b"\0" in head:
        check_is_text(where, head)
    lines = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    if options.columns and not stated:
        skipped = _leading_comments(lines)
    rest = b"".join(lines[skipped:])
    found = [each for each in _DELIMITERS if each.encode() in rest]
    spaced = options.columns and len(options.columns) > 1 and not found
    candidates = options.delimiter or (
        " " if spaced else [d for d in _DELIMITERS if d in (*found, ",")]
    )
    samples = {each: _sample(lines[skipped:], each, options) for each in candidates}
    fits = {each: _fit(sample, options) for each, sample in samples.items()}
    delimiter = options.delimiter or _best(fits, samples, options)
    rows = samples[delimiter]
    if stated and not (rows and rows[0].filled):
        raise DataError(f"{where} has no names on line {stated}, which csv.headerLine points at")
    if not any(row.filled for row in rows):
        raise DataError(
            f"{where} is empty: it has no {'rows' if options.columns else 'header row'}"
        )
    if options.columns:
        names, header = _given_names(rows, options.columns, bool(stated), where, skipped)
        model = next((row for row in rows if row.filled and len(row.cells) == len(names)), rows[0])
    else:
        header = model = rows[0] if stated else _found_header(rows, where)
        names = header.cells
    end = skipped + (header.lines if header else 0)
    spaces = lines[skipped + model.lines - 1].count(f"{delimiter} ".encode())
    padded = delimiter != " " and spaces >= max(len(names) - 1, 1)
    body = head.startswith(codecs.BOM_UTF8) * 3 + sum(map(len, lines[:end]))
    dialect = Dialect(delimiter, options.quoted, padded, escape=options.escape)
    return FileLayout(dialect, tuple(names), body, end)


def _best(fits: dict[str, int], samples: dict[str, list[_Row]], options: CsvOptions) -> str:
    if options.columns and not any(fits.values()):  # so that the error counts the real fields
        return max(samples, key=lambda each: _width(samples[each]))
    return max(filter(fits.get, fits), key=fits.__getitem__, default=",")


def _found_header(rows: list[_Row], where: str) -> _Row:
    index = _header_index(rows)
    header = rows[index]
    if _is_data(header.cells, [row.cells for row in rows[index + 1 :] if row.filled]):
        raise DataError(
            f"{where} has no header: line {header.lines} holds values"
            f" ({', '.join(header.cells[:4])}...); name its {len(header.cells)} columns in"
            " csv.columns, or set csv.headerLine to the line that has their names"
        )
    return header


def _given_names(
    rows: list[_Row], columns: list[str], replaces: bool, where: str, skipped: int
) -> tuple[list[str], _Row | None]:
    """The names, and the header if there is one: it holds those names, or `replaces` says so."""
    given = Names(columns)
    for row in rows[:1] if replaces else rows[: _header_index(rows) + 1]:
        if row.filled == len(columns) == len(given.find_all(row.cells)) and _are_names(row.cells):
            return [given.find(cell) or "" for cell in row.cells], row
    first, *below = [row for row in rows[replaces:] if row.filled] or [_Row(columns, 0, 0)]
    skip = f"set csv.headerLine: {skipped + first.lines} to read from the next line on"
    if not _has_width(first, len(columns)):
        is_title = any(_has_width(row, len(columns)) for row in below)
        raise DataError(
            f"{where}, line {skipped + first.lines}: the row has {len(first.cells)} fields, but"
            f" csv.columns names {len(columns)}; "
            + (f"if it is a title, {skip}" if is_title else "name every column, in order")
        )
    if not replaces and _heads_numbers(first.cells, [row.cells for row in below]):
        raise DataError(
            f"{where} seems to begin with a header or a title ({', '.join(first.cells[:4])}...);"
            f" remove csv.columns, or {skip}"
        )
    return columns + [""] * (len(first.cells) - len(columns)), rows[0] if replaces else None


def _leading_comments(lines: list[bytes]) -> int:
    """How many lines such as `# Nodes: 7115` or Excel's `sep=;` come first. `#7` may be a value."""
    return next((at for at, line in enumerate(lines) if not re.match(rb"#\s|sep=.\s", line)), 0)


def _has_width(row: _Row, width: int) -> bool:
    """Some tools end every row with a delimiter."""
    return len(row.cells) == width or row.cells[width:] == [""]


def _head(text: TextFile, lines: int) -> bytes:
    """Enough whole lines to tell a title from a header, even if they are very wide."""
    length = text_file.HEAD_BYTES
    while len(head := text.head(length)) == length:
        whole = head[: max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1]
        if len(whole.splitlines()) >= lines or (whole and length >= scanning.MAX_ROW_BYTES):
            return whole
        if length >= scanning.MAX_ROW_BYTES:
            raise DataError(f"{text.file.location} is not a table: its first line does not end")
        length *= 2
    return head


def _sample(lines: list[bytes], delimiter: str, options: CsvOptions) -> list[_Row]:
    """csv.Sniffer is not used: a title or decimal commas mislead it."""
    decoded = (line.decode(errors="replace") for line in lines)
    if escape := "\\" if options.quoted and options.escape == "\\" else None:
        decoded = (_ESCAPE.sub(lambda found: found[1] or r"\\", line) for line in decoded)
    reader = csv.reader(
        decoded,
        delimiter=delimiter,
        skipinitialspace=True,
        escapechar=escape,
        quoting=csv.QUOTE_MINIMAL if options.quoted else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    with suppress(csv.Error):  # a value too long for this module; the rows before it will do
        for row in islice(reader, _SAMPLE_ROWS):
            cells = [cell.strip() for cell in row]
            rows.append(_Row(cells, sum(map(bool, cells)), reader.line_num))
    return rows


def _width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if row.filled)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(rows: list[_Row], options: CsvOptions) -> int:
    """How many rows a delimiter cuts into as many fields as the header, if it cuts that at all."""
    if not any(row.filled for row in rows):
        return 0
    if options.columns:
        return sum(_has_width(row, len(options.columns)) for row in rows if row.filled)
    index = 0 if options.header_line else _header_index(rows)
    width = len(rows[index].cells)
    return sum(len(row.cells) == width > 1 for row in rows[index:] if row.filled)


def _header_index(rows: list[_Row]) -> int:
    """The first row of names as wide as the table, if only a title is above; else the first."""
    first = next(index for index, row in enumerate(rows) if row.filled)
    width = _width(rows)
    used = len({at for row in rows for at, cell in enumerate(row.cells[:width]) if cell})
    for index, row in enumerate(rows):
        if len(row.cells) != width or row.filled <= used // 2:
            continue
        if not (_are_names(row.cells) or _are_periods(row.cells)):
            continue
        gap = max((at for at in range(index) if not rows[at].filled), default=0)
        sparse = all(_is_title(above, used) for above in rows[gap:index])
        set_apart = all(above.filled < row.filled and not _is_index(above) for above in rows[:gap])
        if sparse and set_apart:
            return index
        if not sparse:
            break
    return first


def _is_title(row: _Row, columns: int) -> bool:
    comment = row.filled < columns and "".join(row.cells).startswith("#")
    return comment or (row.filled <= columns // 2 and not _is_index(row))


def _is_index(row: _Row) -> bool:
    """pandas leaves the name of its index empty, which makes a header of two look like a title."""
    return len(row.cells) == 2 and not row.cells[0] and bool(row.cells[1])


def _are_names(cells: list[str]) -> bool:
    return not any(map(_NUMBER.fullmatch, cells))


def _are_periods(cells: list[str]) -> bool:
    """Whether the numbers among these are years or months in order, or steps such as ages."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    values = [float(number.replace(",", ".")) for number in numbers]
    steps = {round(after - before, 6) for before, after in pairwise(values)}
    if all(map(_PERIOD.fullmatch, numbers)):
        return all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return len(values) > 3 and len(steps) == 1 and min(steps) > 0


def _heads_numbers(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the row is all words, and one of them stands above a column of numbers."""
    columns = zip(cells, *(row for row in below if len(row) == len(cells)), strict=True)
    return _are_names(cells) and any(
        re.fullmatch(r"[^\W\d].*", top)
        and top not in _NO_NAMES
        and any(rest)
        and all(map(_NUMBER.fullmatch, filter(None, rest)))
        for top, *rest in columns
    )


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Columns may well be named 1, 2 and 10, so numbers alone do not make a row data."""
    below = [row for row in below if len(row) == len(cells) and row != cells]
    numbers, recurs = [], []
    for at, cell in enumerate(cells):
        column = [row[at] for row in below if row[at]]
        if _NUMBER.fullmatch(cell):
            numbers.append(cell)
        elif cell and column:
            if cell not in column and all(map(_NUMBER.fullmatch, column)):
                return False
            recurs.append(cell in column)
    if len(cells) > 1 and sum(recurs) * 2 > len(recurs):
        return True
    if all(number.isdigit() for number in numbers):
        return len(set(numbers)) < len(numbers)
    values = [float(number.replace(",", ".")) for number in numbers]
    return values != sorted(set(values))  # a spectrum's columns are named by wavelength
