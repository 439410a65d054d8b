"""A file's text as UTF-8, however it is compressed or encoded."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.read_ahead import read_ahead
from disttrain_worker.storage import File, store_for

_CODECS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
}
_FOREIGN = {
    rb"PK\x03\x04": "an Excel workbook or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"\x1f\x8b": "compressed with gzip, but its name does not end in .gz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard, but its name does not end in .zst",
    rb"PAR1[\x00-\x1f]": "a Parquet file under another name",
    rb"ARROW1\0": "an Arrow file",
    rb"ORC[\x00-\x1f]": "an ORC file under another name",
    rb"Obj\x01": "an Avro file",
    rb'\s*(\[\s*)?\{\s*"': "JSON, but its name does not end in .jsonl",
    rb"(?i)\s*<(!doctype|html|\?xml)": "HTML or XML",
    rb"version https://git-lfs": "a Git LFS pointer, not the data itself",
    rb"(?s)[^\n]*\0": "not a text file",
}
PIECE_BYTES = 4 << 20
HEAD_BYTES = 32 << 10


def codec_of(location: str) -> str | None:
    return _CODECS.get(location[location.rfind(".") :].lower())


def check_is_text(location: str, head: bytes) -> None:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataError(f"{location} is not UTF-8; save it as UTF-8, or set csv.encoding: utf-16")
    for start, kind in _FOREIGN.items():
        if re.match(start, head):
            known = "Parquet, ORC, CSV, TSV, JSON Lines or LibSVM"
            raise DataError(f"{location} is {kind}; a table must be {known}")


class TextFile:
    """Reads its first `prefix_bytes` when made, so that many small files can be read ahead."""

    def __init__(self, file: File, encoding: str | None, prefix_bytes: int) -> None:
        self.file = file
        self._codec = codec_of(file.location)
        utf8 = codecs.lookup(encoding or "utf-8").name in ("utf-8", "utf-8-sig")
        self._encoding = "utf-8" if utf8 else encoding
        self.seekable = utf8 and self._codec is None
        self._prefix = store_for(file.location).read(file, 0, prefix_bytes)

    def read(self, start: int, end: int) -> bytes:
        """These bytes as they are stored, neither decompressed nor decoded."""
        known = self._prefix[start:end]
        start, end = start + len(known), min(end, self.file.size)
        if start >= end:
            return known
        return known + store_for(self.file.location).read(self.file, start, end - start)

    def stored(self, start: int, end: int) -> Iterator[bytes]:
        """Like `read`, in pieces that are fetched ahead."""
        if known := self._prefix[start:end]:
            yield known
        starts = range(start + len(known), end, PIECE_BYTES)
        yield from read_ahead(lambda at: self.read(at, min(at + PIECE_BYTES, end)), starts, depth=3)

    def head(self, length: int) -> bytes:
        """The first `length` bytes of the content."""
        return self.read(0, length) if self.seekable else next(self.content(0, length), b"")

    def content(self, start: int = 0, piece_bytes: int | None = None) -> Iterator[bytes]:
        """The text as UTF-8, from its byte `start` on."""
        where, raw = self.file.location, io.BufferedReader(_Joined(self.stored(0, self.file.size)))
        try:
            xz = self._codec == "xz"  # the one codec that Arrow lacks
            with lzma.open(raw) if xz else pa.input_stream(raw, self._codec) as plain:
                text = pa.transcoding_input_stream(pa.input_stream(plain), self._encoding, "utf-8")
                text.read(start)
                while piece := text.read(piece_bytes or PIECE_BYTES):
                    yield piece
        except UnicodeError as error:
            problem = f"is not {self._encoding}, as csv.encoding says"
            raise DataError(f"{where} {problem}: {error}") from None
        except (OSError, EOFError, lzma.LZMAError) as error:
            problem = f"is cut short, damaged, or not {self._codec}"
            raise DataError(f"{where} {problem}: {error}") from None


class _Joined(io.RawIOBase):
    """Pieces as a stream, so that a decompressor gains from the read-ahead."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        length = min(len(buffer), len(rest))
        buffer[:length], self._rest = rest[:length], rest[length:]
        return length
