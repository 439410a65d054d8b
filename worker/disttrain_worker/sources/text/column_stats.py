"""What a text column's values look like, in a form that adds up over blocks and ranks.

It holds facts about single values only, so its sum does not depend on how the rows were split.
A trait is such a fact: `0,5` has "only ," since its comma must be a decimal mark, `1,234` has
"unclear ,", and `Yes` has "no code" since it is not two capitals, as country codes are.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.collectives import Peers
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.text import dates, numbers

Mask = NDArray[np.bool_]

KINDS = ("number", "boolean", "date", "word")  # every value that is not missing is just one
MANY = 12  # with this many distinct values, a column is more than a short list of categories
PLACEHOLDERS = 3  # so many words, such as `unknown`, do not make a column one of words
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

    def is_mostly(self, kind: str) -> bool:
        """Whether most rows or most distinct values are of `kind`: many prices may be `unknown`."""
        others = self.variety(*(other for other in KINDS if other != kind))
        varied = self.variety(kind) >= MANY and others <= PLACEHOLDERS
        return varied or self.counts[kind] * 2 >= sum(self.counts[each] for each in KINDS)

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
        for trait, mask in _traits(distinct, self.distinct).items():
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
    """From each rank's, which are `located`. All ranks call this together."""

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


def _traits(values: pa.Array, seen: dict[str, set[str]]) -> dict[str, Mask]:
    present = np.asarray(values.is_valid()) & ~np.asarray(numbers.is_no_number(values))
    traits = {
        "boolean": matches(values, "(?i:true|false)"),
        "no code": present & ~matches(values, "[A-Z]{2}"),
    }
    if matches(values, r"(?s).*\d.*|.?(?i:inf).*").any():
        traits |= _number_traits(values) | _date_traits(values, seen)
    traits["word"] = present & ~np.any([traits[kind] for kind in KINDS if kind in traits], axis=0)
    if "number" in traits:
        traits["quantity"] = traits["word"] & matches(values, numbers.QUANTITY)
    return traits


def _number_traits(values: pa.Array) -> dict[str, Mask]:
    valid = {mark: matches(values, pattern) for mark, pattern in numbers.PATTERNS.items()}
    either = valid["."] & valid[","]
    traits = {"number": valid["."] | valid[","]}
    if not traits["number"].any():
        return traits
    traits["no mark"] = either & ~matches(values, ".*[.,].*")
    traits["bare hundreds"] = traits["no mark"] & matches(values, r"\D*0*[1-9]\d\d?\D*")
    traits["leading zero"] = traits["number"] & matches(values, r"0\d.*")
    traits["negative"] = traits["number"] & matches(values, "[-−(].*[1-9].*|.*[1-9].*-")
    for mark, mask in valid.items():
        if not mask.any():
            continue
        traits[f"only {mark}"] = mask & ~either
        traits[f"unclear {mark}"] = either & matches(values, f".*[{mark}].*")
        traits[f"fraction {mark}"] = mask
        candidates = values.filter(mask)
        with suppress(pa.ArrowInvalid):
            numbers.to_numbers(candidates[:32], mark, pa.int64())  # failing is slow: fail early
            numbers.to_numbers(candidates, mark, pa.int64())
            del traits[f"fraction {mark}"]
        if f"fraction {mark}" in traits:
            traits[f"not whole {mark}"] = mask & matches(values, rf".*([{mark}]\d*[1-9]|[eEfF]).*")
        lengthy = mask & (np.asarray(pc.binary_length(values).fill_null(0)) >= 16)
        if mark == ",":
            lengthy &= ~either  # measured already
        if lengthy.any():
            lengthy &= ~matches(values, rf".*[eE].*|\D*\d{{0,15}}[{mark}].*")
            for trait, found in _size_traits(values.filter(lengthy), mark).items():
                traits.setdefault(trait, np.zeros(len(values), bool))[lengthy] |= found
    return traits


def _size_traits(values: pa.Array, mark: str) -> dict[str, Mask]:
    """Which types hold these numbers, which are written out in full."""
    plain = numbers.to_numbers(values, mark, pa.string())
    floats = np.asarray(plain.cast(pa.float64()))
    long, wide = np.abs(floats) >= numbers.LONG, pa.decimal256(76, 0)
    whole = matches(plain, r"[-+]?\d{1,60}(\.0{0,16})?")
    exact = pc.if_else(whole, plain, "0").cast(wide)
    kept = pc.equal(exact, pa.array(np.where(whole, floats, 0)).cast(wide))
    traits = {"long": long, "rounded": long & ~(whole & np.asarray(kept))}
    for trait, limit in {"past int64": 2**63, "past uint64": 2**64, "past decimal": 10**38}.items():
        low, high = (pa.scalar(end, wide) for end in (-limit + (limit > 2**64), limit))
        traits[trait] = np.asarray(pc.or_(pc.less(exact, low), pc.greater_equal(exact, high)))
    traits["past decimal"] = traits["past decimal"] | (long & ~whole)
    return traits


def _date_traits(values: pa.Array, seen: dict[str, set[str]]) -> dict[str, Mask]:
    """Adds to `seen` the first and last parts of days that have no year of four digits."""
    shaped = matches(values, dates.PATTERN)
    if not shaped.any():
        return {}
    moments = dates.Moments.of(values.filter(shaped))
    days = moments.days()
    day, month, year = (days[order] != dates.INVALID for order in dates.ORDERS)
    valid = day | month | year
    for part, position in {"first part": 0, "last part": -1}.items():
        found = np.unique(moments.two_digits(position)[valid])
        seen.setdefault(part, set()).update(map(str, found[found >= 0]))
    traits = {}
    for trait, mask in {
        "date": valid,
        "only dayFirst": day & ~month,
        "only monthFirst": month & ~day,
        "only yearFirst": year & ~day & ~month,
        "not yearFirst": valid & ~year,
        "unclear order": day & month & (days["dayFirst"] != days["monthFirst"]),
        "short year": valid & (moments.two_digits(-1) >= 0),
        "time": moments.has("hour"),
        "nanoseconds": matches(moments.parts.field("fraction"), r"\d{6}0{0,2}[1-9].*"),
        "far": valid & (np.abs(np.max(list(days.values()), axis=0)) > dates.NANOSECOND_DAYS),
        "zone": moments.has("zone"),
        "no zone": moments.has("hour") & ~moments.has("zone"),
    }.items():
        traits[trait] = shaped.copy()
        traits[trait][shaped] = mask
    return traits
