"""What a text column's values look like, in a form that adds up over blocks and ranks.

It holds only the traits of single values, so its sum does not depend on how the rows were split.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain_worker.collectives import Peers
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.text import numbers
from disttrain_worker.sources.text.traits import KINDS, traits_of

MANY = 12  # with this many distinct values, a column is more than a short list of categories
_PLACEHOLDERS = 3  # so many words, such as `unknown`, do not make a column one of words
_UNCLEAR = r"[-+]?[1-9]\d{0,2}[.]\d{3}"


@dataclass
class ColumnStats:
    counts: Counter[str] = field(default_factory=Counter)  # of KINDS and quantities
    # For each trait, its first row and that row's value; once `located`, also its file and line.
    first: dict[str, tuple[int, str, str]] = field(default_factory=dict)
    distinct: dict[str, set[str]] = field(default_factory=dict)  # up to MANY of what is counted

    def __contains__(self, trait: str) -> bool:
        return trait in self.first

    def example(self, *traits: str) -> tuple[str, str]:
        """The place and value of the first row that has any of these."""
        _, value, place = min(self.first[trait] for trait in traits if trait in self)
        return place, value

    def add(self, other: "ColumnStats") -> None:
        self.counts += other.counts
        for trait, example in other.first.items():
            self.first[trait] = min(example, self.first.get(trait, example))
        for kind, values in other.distinct.items():
            self.distinct[kind] = self.distinct.get(kind, set()) | values
            if kind in self.counts:
                self.distinct[kind] = set(sorted(self.distinct[kind])[:MANY])

    def variety(self, *kinds: str) -> int:
        """The number of distinct values of these kinds, exact up to MANY."""
        return sum(len(self.distinct.get(kind, ())) for kind in kinds)

    def is_all_but_placeholders(self, kind: str) -> bool:
        """Whether it has many distinct values of `kind`, and just a few others, like `unknown`."""
        others = self.variety(*(other for other in KINDS if other != kind))
        return self.variety(kind) >= MANY and others <= _PLACEHOLDERS

    def is_mostly(self, kind: str) -> bool:
        """Whether most rows or most distinct values are of `kind`: many prices may be `unknown`."""
        in_most_rows = self.counts[kind] * 2 >= sum(self.counts[each] for each in KINDS)
        return in_most_rows or self.is_all_but_placeholders(kind)

    def located(self, first_row: int, locate: Callable[[int], str]) -> "ColumnStats":
        """With each example's row in the whole table, and its file and line."""
        first = {t: (first_row + at, value, locate(at)) for t, (at, value, _) in self.first.items()}
        return replace(self, first=first)

    def to_json(self) -> list[Any]:
        return [self.counts, self.first, {kind: list(seen) for kind, seen in self.distinct.items()}]

    @classmethod
    def from_json(cls, value: list[Any]) -> "ColumnStats":
        counts, first, distinct = value
        examples = {trait: tuple(example) for trait, example in first.items()}
        return cls(Counter(counts), examples, {kind: set(seen) for kind, seen in distinct.items()})

    def take_plain(self, fields: pa.Array, first_row: int) -> pa.Array | None:
        """The fast way to `take` bare numbers that have just one reading: their values, or None."""
        values = numbers.plain_numbers(fields)
        if values is None or values.null_count == len(values):
            return None
        strings = fields.view(pa.string())
        bare = np.asarray(values.fill_null(0) if values.null_count else values)
        low, high = bare.min().item(), bare.max().item()
        long = max(-low, high) >= numbers.LONG
        traits = ["number", "no code"] + ["negative"] * (low < 0)
        if values.type == pa.int64():
            traits += ["no mark"] + ["long"] * long
            if "bare hundreds" not in self and ((abs(bare) >= 10) & (abs(bare) < 1000)).any():
                traits.append("bare hundreds")
            if long and "rounded" not in self:
                with np.errstate(invalid="ignore"):
                    rounded = np.flatnonzero(bare.astype(float).astype(np.int64) != bare)
                for row in rounded[:1].tolist():
                    self._note(["rounded"], first_row + row, strings[row])
        elif long and matches(strings, r"[-+]?\d{16}[^eE]*").any():
            return None
        else:
            if "only ." not in self:
                row = _first_fraction(strings[:32])
                if row is None and (row := _first_fraction(strings)) is None:
                    return None
                self._note(["only ."], first_row + row, strings[row])
            traits.append("fraction .")
            whole = "not whole ." not in self and (bare == np.rint(bare)).all()
            traits += ["not whole ."] * (not whole or numbers.has_exponent(fields))
        row = 0 if values[0].is_valid else int(np.asarray(values.is_valid()).argmax())
        self._note(traits, first_row + row, strings[row])
        self._count("number", len(values) - values.null_count, strings, values.is_valid())
        return values

    def take(self, strings: pa.Array, first_row: int) -> None:
        """Note the traits of any text, looking at each distinct value once."""
        encoded = strings.dictionary_encode(null_encoding="encode")
        codes, distinct = np.asarray(encoded.indices), pc.utf8_trim_whitespace(encoded.dictionary)
        counts = np.bincount(codes, minlength=len(distinct))
        for trait, mask in traits_of(distinct, self.distinct).items():
            if not mask.any():
                continue
            if trait in (*KINDS, "quantity"):
                self._count(trait, int(counts[mask].sum()), distinct, pa.array(mask))
            if trait not in self:
                row = int(mask[codes].argmax())
                self._note([trait], first_row + row, distinct[int(codes[row])])

    def _note(self, traits: list[str], row: int, value: pa.Scalar) -> None:
        for trait in traits:
            if trait not in self:
                self.first[trait] = row, value.as_py()[:80], ""

    def _count(self, kind: str, rows: int, values: pa.Array, chosen: pa.Array) -> None:
        self.counts[kind] += rows
        seen = self.distinct.setdefault(kind, set())
        for length in (4 * MANY, len(values)):  # the first few usually suffice
            if len(seen) < MANY:
                found = values[:length].filter(chosen[:length]).unique()
                seen.update(value[:80] for value in found[:MANY].to_pylist())


def of_all_ranks(own: Mapping[str, ColumnStats], peers: Peers) -> dict[str, ColumnStats]:
    """The sum of every rank's stats, which must be `located`. All ranks call this together."""

    def add_up(shares: Iterator[dict[str, list[Any]]]) -> dict[str, list[Any]]:
        totals = defaultdict[str, ColumnStats](ColumnStats)
        for share in shares:
            for name, found in share.items():
                totals[name].add(ColumnStats.from_json(found))
        return {name: total.to_json() for name, total in totals.items()}

    merged = peers.merge({name: stats.to_json() for name, stats in own.items()}, add_up)
    return {name: ColumnStats.from_json(found) for name, found in merged.items()}


def _first_fraction(bare_numbers: pa.Array) -> int | None:
    """The first row with a point that cannot separate thousands, as in 0.5."""
    pointed = matches(bare_numbers, r".*\..*") & ~matches(bare_numbers, _UNCLEAR)
    return int(pointed.argmax()) if pointed.any() else None
