"""Where the rows of a text end, found without parsing them.

A line break ends a row unless it is inside quotes. Only runs of an odd number of quotes matter:
one that follows a delimiter or a line break opens or closes a value, and any other either closes
one or is a stray (5'11"), so that what follows it is outside quotes in both cases.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = False  # a space follows each delimiter
    comment: bytes | None = None  # what begins a line that is no row


@dataclass(frozen=True)
class Rows:
    """Whole rows: `data[edges[i]:edges[i + 1]]` is a row, and `lines[i]` lines precede it."""

    data: bytes
    edges: Offsets
    lines: Offsets

    def __len__(self) -> int:
        return len(self.edges) - 1

    def between(self, start: int, end: int) -> "Rows":
        """The rows that begin in this range of `data`."""
        first, last = np.searchsorted(self.edges[:-1], [start, end])
        lines = self.lines[first : last + 1]
        return Rows(self.data, self.edges[first : last + 1], lines - lines[0])


def find_rows(data: bytes, dialect: Dialect) -> Rows:
    """The complete rows of `data`, which begins with a row."""
    text = np.frombuffer(data, np.uint8)
    is_break = text == _LF
    if b"\r" in data:
        is_break[:-1] |= (text[:-1] == _CR) & ~is_break[1:]
    breaks = np.flatnonzero(is_break)
    lines = np.arange(len(breaks))
    if dialect.quoted and b'"' in data:
        starts, _, inside = _quotes(text, dialect)
        lines = np.flatnonzero(~inside[np.searchsorted(starts, breaks)])
    return Rows(data, np.append(0, breaks[lines] + 1), np.append(0, lines + 1))


def filled(rows: Rows, dialect: Dialect, blank: bytes) -> tuple[bytes, Offsets]:
    """The text, and the indices, of the rows that hold more than `blank` or a comment."""
    text = np.frombuffer(rows.data, np.uint8)
    starts, ends = rows.edges[:-1], rows.edges[1:]
    is_blank = np.zeros(256, bool)
    is_blank[list(blank)] = True
    suspects = np.arange(len(rows))
    if not dialect.comment or dialect.comment not in rows.data:
        for depth in range(4):  # spares Python a look at nearly every row
            at = np.minimum(starts[suspects] + depth, ends[suspects] - 1)
            suspects = suspects[is_blank[text[at]]]
    nothing = (b"", dialect.comment)
    empty = [r for r in suspects if rows.data[starts[r] : ends[r]].lstrip(blank)[:1] in nothing]
    data = _unpadded(rows.data, dialect) if dialect.padded and b' "' in rows.data else rows.data
    kept = zip([rows.edges[0], *ends[empty]], [*starts[empty], rows.edges[-1]], strict=True)
    return b"".join(data[start:end] for start, end in kept), np.delete(np.arange(len(rows)), empty)


def swallowing_row(rows: Rows, dialect: Dialect) -> int | None:
    """A row whose quote was never meant to open a value, and has run on into later rows."""
    if rows.lines[-1] == len(rows):
        return None
    text = np.frombuffer(rows.data, np.uint8)[: rows.edges[-1]]
    starts, ends, inside = _quotes(text, dialect)
    opens, closes = starts[inside[1:] & ~inside[:-1]], ends[inside[:-1] & ~inside[1:]]
    loose = ~np.isin(text[closes], [ord(dialect.delimiter), _LF, _CR, _SPACE])
    for start, end in zip(opens[loose], closes[loose], strict=True):
        value = rows.data[start:end]
        if start >= rows.edges[0] and (b"\n" in value or b"\r" in value):
            return int(np.searchsorted(rows.edges, start, side="right")) - 1
    return None


def _quotes(text: Bytes, dialect: Dialect) -> tuple[Offsets, Offsets, NDArray[np.bool_]]:
    """The runs of quotes, and whether the text before each, and after the last, is quoted."""
    quotes = np.flatnonzero(text == _QUOTE)
    first = np.diff(quotes, prepend=-2) != 1
    starts, ends = quotes[first], quotes[np.roll(first, -1)] + 1
    odd = (ends - starts) & 1 == 1
    before = np.where(starts > 0, text[starts - 1], _LF)
    leads = (before == ord(dialect.delimiter)) | (before == _LF) | (before == _CR)
    if dialect.padded:
        leads |= _after_padding(text, starts, dialect)
    toggles = np.cumsum(odd & leads)
    since_reset = toggles - np.maximum.accumulate(np.where(odd & ~leads, toggles, 0))
    return starts, ends, np.append(False, since_reset & 1 == 1)


def _after_padding(text: Bytes, starts: Offsets, dialect: Dialect) -> NDArray[np.bool_]:
    spaced: NDArray[np.bool_] = (starts > 1) & (text[starts - 1] == _SPACE)
    return spaced & np.equal(text[np.maximum(starts - 2, 0)], ord(dialect.delimiter))


def _unpadded(data: bytes, dialect: Dialect) -> bytes:
    """Arrow sees a quote only right after the delimiter, so the space moves inside the quotes."""
    text = np.frombuffer(data, np.uint8).copy()
    starts, _, inside = _quotes(text, dialect)
    opening = starts[_after_padding(text, starts, dialect) & ~inside[:-1]]
    text[opening - 1], text[opening] = _QUOTE, _SPACE
    return text.tobytes()
