"""The traits of text values: the facts about a single value from which a column's type follows.

`0,5` has the trait "only ," since its comma must be a decimal mark, `1,234` has "unclear ,", and
`Yes` has "no code" since it is not two capitals, as country codes are.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain_worker.sources.batches import Mask, matches
from disttrain_worker.sources.text import dates, numbers

KINDS = ("number", "boolean", "date", "word")  # a value that is not missing has just one of these


def traits_of(values: pa.Array, seen: dict[str, set[str]]) -> dict[str, Mask]:
    """For each trait, which values have it. `seen` gains the parts that may be two-digit years."""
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
