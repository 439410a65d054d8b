"""What a text column's values look like, in a form that adds up over blocks and ranks.

It holds facts about single values only, so its sum does not depend on how the rows were split.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.tables.arrays import from_numpy, matches, to_numpy
from disttrain_worker.tables.text import dates, numbers

Mask = NDArray[np.bool_]

KINDS = ("number", "boolean", "date", "word")  # every value that is not missing is just one
MANY_QUANTITIES = 12
_UNCLEAR = r"-?[1-9]\d{0,2}[.]\d{3}"


@dataclass
class Evidence:
    counts: dict[str, int] = field(default_factory=dict)  # of KINDS and quantities
    first: dict[str, tuple[int, str]] = field(default_factory=dict)  # trait -> row and value
    places: dict[int, str] = field(default_factory=dict)  # row -> file and line
    quantities: set[str] = field(default_factory=set)  # a few distinct ones

    def __contains__(self, trait: str) -> bool:
        return trait in self.first

    def example(self, *traits: str) -> tuple[str, str]:
        """The place and value of the first row that has any of these."""
        row, value = min(self.first[trait] for trait in traits if trait in self)
        return self.places[row], value

    def add(self, other: "Evidence") -> None:
        for kind, count in other.counts.items():
            self.counts[kind] = self.counts.get(kind, 0) + count
        for trait, example in other.first.items():
            self.first[trait] = min(example, self.first.get(trait, example))
        self.places |= other.places
        self.quantities = set(sorted(self.quantities | other.quantities)[:MANY_QUANTITIES])

    def to_json(self, first_row: int, locate: Callable[[int], str]) -> list[Any]:
        first = [[t, first_row + row, value, locate(row)] for t, (row, value) in self.first.items()]
        return [self.counts, first, sorted(self.quantities)]

    @classmethod
    def from_json(cls, value: list[Any]) -> "Evidence":
        counts, first, quantities = value
        examples = {trait: (row, text) for trait, row, text, _ in first}
        return cls(counts, examples, {row: at for _, row, _, at in first}, set(quantities))

    def take_plain(self, fields: pa.Array, first_row: int) -> pa.Array | None:
        """The fields as numbers, if they are bare ones that can be read in just one way."""
        values = numbers.plain_numbers(fields)
        if values is None or values.null_count == len(values):
            return None
        strings = fields.view(pa.string())
        if values.type == pa.float64() and "only ." not in self:
            for sample in (strings[:32], strings):
                if (pointed := matches(sample, r".*\..*") & ~matches(sample, _UNCLEAR)).any():
                    break
            else:
                return None
            row = int(pointed.argmax())
            for trait in ("only .", "fraction ."):
                self.first.setdefault(trait, (first_row + row, strings[row].as_py()))
        if "number" not in self or (values.type == pa.float64() and "fraction ." not in self):
            row = int(to_numpy(values.is_valid()).argmax())
            for trait in ("number", "no code", *["fraction ."] * (values.type == pa.float64())):
                self.first.setdefault(trait, (first_row + row, strings[row].as_py()))
        self.counts["number"] = self.counts.get("number", 0) + len(values) - values.null_count
        return values

    def take(self, strings: pa.Array, first_row: int) -> None:
        encoded = strings.dictionary_encode(null_encoding="encode")
        codes, distinct = to_numpy(encoded.indices), pc.utf8_trim_whitespace(encoded.dictionary)
        counts = np.bincount(codes, minlength=len(distinct))
        for trait, mask in _traits(distinct).items():
            if not mask.any():
                continue
            if trait in (*KINDS, "quantity"):
                self.counts[trait] = self.counts.get(trait, 0) + int(counts[mask].sum())
            if trait not in self:
                row = int(mask[codes].argmax())
                self.first[trait] = first_row + row, distinct[int(codes[row])].as_py()[:80]
            if trait == "quantity" and len(self.quantities) < MANY_QUANTITIES:
                found = distinct.filter(from_numpy(mask)).unique()
                self.quantities.update(found[:MANY_QUANTITIES].to_pylist())


def _traits(values: pa.Array) -> dict[str, Mask]:
    present = to_numpy(values.is_valid()) & ~to_numpy(numbers.is_no_number(values))
    traits = {
        "boolean": matches(values, "(?i:true|false)"),
        "no code": present & ~matches(values, "[A-Z]{2}"),
    }
    if matches(values, r"(?s).*\d.*|.?(?i:inf).*").any():
        traits |= _number_traits(values) | _date_traits(values)
    traits["word"] = present & ~np.any([traits[kind] for kind in KINDS if kind in traits], axis=0)
    if "number" in traits:
        traits["quantity"] = traits["word"] & matches(values, numbers.QUANTITY)
    return traits


def _number_traits(values: pa.Array) -> dict[str, Mask]:
    valid = {mark: matches(values, pattern) for mark, pattern in numbers.PATTERNS.items()}
    either = valid["."] & valid[","]
    traits = {"number": valid["."] | valid[","]}
    for mark, mask in valid.items():
        if not mask.any():
            continue
        traits[f"only {mark}"] = mask & ~either
        traits[f"unclear {mark}"] = either & matches(values, f".*[{mark}].*")
        traits[f"fraction {mark}"] = mask
        candidates = values.filter(from_numpy(mask))
        with suppress(pa.ArrowInvalid):
            numbers.to_numbers(candidates[:32], mark, pa.int64())  # failing is slow: fail early
            numbers.to_numbers(candidates, mark, pa.int64())
            del traits[f"fraction {mark}"]
    return traits


def _date_traits(values: pa.Array) -> dict[str, Mask]:
    shaped = matches(values, dates.PATTERN)
    if not shaped.any():
        return {}
    moments = dates.Moments.of(values.filter(from_numpy(shaped)))
    day, month = moments.day_first != dates.INVALID, moments.month_first != dates.INVALID
    traits = {}
    for trait, mask in {
        "date": day | month,
        "only dayFirst": day & ~month,
        "only monthFirst": month & ~day,
        "unclear order": day & month & (moments.day_first != moments.month_first),
        "time": moments.has("hour"),
        "zone": moments.has("zone"),
        "no zone": moments.has("hour") & ~moments.has("zone"),
    }.items():
        traits[trait] = shaped.copy()
        traits[trait][shaped] = mask
    return traits
