"""The `csv` section: how a text file is written."""

import io
from collections import Counter
from typing import Literal

from pydantic import Field, field_validator

from disttrain.job.fields import Column, Section


class CsvOptions(Section):
    """Settles what a text file leaves ambiguous. Most files need none of it."""

    columns: list[Column] | None = Field(None, min_length=1)
    """The names of all columns, in order, for a file that has no header."""
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    """The character between fields. Detected by default."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Detected by default."""
    encoding: str | None = None
    """The text encoding, such as `cp1252` or `gb18030`. UTF-8 by default."""
    date_order: Literal["dayFirst", "monthFirst", "yearFirst"] | None = None
    """How to read a date such as 01/02/2024 or 01/02/03. Detected by default."""
    two_digit_years_from: int | None = Field(None, ge=1000, le=9900)
    """The earliest year that two digits stand for: with 1925, `25` is 1925 and `24` is 2024."""
    header_line: int | None = Field(None, ge=1, le=10_000)
    """The header's line, from 1; detected by default. With `columns`, this line and all above it
    are skipped."""
    escape: Literal['"', "\\"] | None = None
    """What precedes a quote in a value: another quote by default, or a backslash as in Spark."""
    quoted: bool = True
    """Whether quotes enclose values. If false, a quote is a character like any other."""
    allow_totals: bool = False
    """Reads a row as data although it looks like a total of the rows above it."""
    allow_repeated_header: bool = False
    """Reads a row as data although it holds the column names."""

    @field_validator("columns")
    @classmethod
    def _distinct(cls, columns: list[str] | None) -> list[str] | None:
        for name, count in Counter(columns).items():
            if count > 1:
                raise ValueError(f"{name!r} is given twice")
        return columns

    @field_validator("delimiter")
    @classmethod
    def _usable(cls, delimiter: str | None) -> str | None:
        if delimiter and (not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise ValueError("it must be an ASCII character other than a quote or a line break")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding") from None
        return encoding
