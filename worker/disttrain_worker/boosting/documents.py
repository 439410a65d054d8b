"""An XGBoost model file as plain dicts and lists, read without XGBoost.

XGBoost cannot be asked what a file holds: it skips what it does not know, and crashes on some
files of its own earlier releases.
"""

import json
import struct
from typing import Any, TypeAlias

import numpy as np

Document: TypeAlias = dict[str, Any]

_NUMBERS = dict(zip(b"iUIlLdD", (struct.Struct(f">{code}") for code in "bBhiqfd"), strict=True))
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_ARRAYS = {
    np.dtype(number.format).str[1:]: (bytes([marker]), np.dtype(number.format))
    for marker, number in _NUMBERS.items()
}
_long = _NUMBERS[ord("L")].pack


def parse(content: bytes) -> Document:
    """JSON, or UBJSON, whose typed arrays become NumPy's. Raises ValueError for anything else."""
    try:
        is_binary = content[:1] == b"{" and content[1] in _NUMBERS
        document = _Ubjson(content).value() if is_binary else json.loads(content, strict=False)
    except (LookupError, TypeError, struct.error, RecursionError) as error:
        raise ValueError(error) from None
    if not isinstance(document, dict):
        raise ValueError("not an object")
    return document


def to_json(document: Document) -> bytes:
    return json.dumps(document, ensure_ascii=False, default=lambda array: array.tolist()).encode()


def to_ubjson(value: Any) -> bytes:
    """The reverse of `parse`, for a document whose only fractions are in NumPy's arrays."""
    if isinstance(value, np.ndarray):
        marker, kind = _ARRAYS[value.dtype.str[1:]]
        return b"[$%b#L%b%b" % (marker, _long(len(value)), value.astype(kind).tobytes())
    if isinstance(value, dict):
        return b"{%b}" % b"".join(_key(key) + to_ubjson(member) for key, member in value.items())
    if isinstance(value, list):
        return b"[%b]" % b"".join(map(to_ubjson, value))
    return b"S" + _key(value) if isinstance(value, str) else b"L" + _long(value)


def _key(text: str) -> bytes:
    return b"L" + _long(len(encoded := text.encode())) + encoded


def forest_of(document: Document) -> Document:
    """The part that holds the trees and the categories' names, or a linear model's weights."""
    booster = document["learner"]["gradient_booster"]
    forest: Document = booster.get("gbtree", booster)["model"]
    return forest


def output_count(learner: Document) -> int:
    """How many margins a row gets. `learner` is that part of a model or of its configuration."""
    sizes = learner["learner_model_param"]
    return max(int(sizes["num_class"]), int(sizes["num_target"]))


class _Ubjson:
    """As much of https://ubjson.org as XGBoost writes."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def value(self) -> Any:
        marker = self._content[self._at]
        self._at += 1
        if number := _NUMBERS.get(marker):
            self._at += number.size
            return number.unpack_from(self._content, self._at - number.size)[0]
        if marker == ord("{"):
            members = {}
            while not self._skip("}"):
                key = self._text()
                members[key] = self.value()
            return members
        if marker == ord("["):
            return self._array()
        return self._text() if marker == ord("S") else _CONSTANTS[marker]

    def _array(self) -> Any:
        if self._skip("$"):
            number = _NUMBERS[self._content[self._at]]
            self._at += len("d#")
            count = self._count()
            self._at += count * number.size
            start = self._at - count * number.size
            return np.frombuffer(self._content, number.format, count, start)
        if self._skip("#"):
            return [self.value() for _ in range(self._count())]
        items = []
        while not self._skip("]"):
            items.append(self.value())
        return items

    def _text(self) -> str:
        length = self._count()
        self._at += length
        return self._content[self._at - length : self._at].decode()

    def _count(self) -> int:
        count: int = self.value()
        if not 0 <= count <= len(self._content):
            raise ValueError(f"a length of {count}")
        return count

    def _skip(self, marker: str) -> bool:
        found = self._content[self._at] == ord(marker)
        self._at += found
        return found
