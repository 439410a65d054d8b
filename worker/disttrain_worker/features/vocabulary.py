"""One list of categories for a column, the same on every rank."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers
from disttrain_worker.features import values as arrow

MAX_CATEGORIES = 1_000_000
# Below this many, a column that should not be categories does little harm.
FEW = 100
# Numbers, amounts of money, dates and times.
_NUMBER = re.compile(r"\s*[-+$€£¥]?\s*[.,]?\d[-+\d.,/:TZeE ]*[%$€£¥]?\s*")


class UnusableColumnError(DataError):
    """A column that can be no feature. All ranks raise it together."""


def count_names(column: str, batches: Iterable[pa.Array], peers: Peers) -> Counter[str]:
    """How often each name occurs on all ranks together."""
    local: Counter[str] = Counter()
    for values in batches:
        counts = pc.value_counts(values)
        names = arrow.names(counts.field("values")).to_pylist()
        for name, count in zip(names, counts.field("counts").to_pylist(), strict=True):
            if name is not None:
                local[name] += count
        if len(local) > MAX_CATEGORIES:
            break
    own = None if len(local) > MAX_CATEGORIES else local
    if (total := total_counts(own, MAX_CATEGORIES, peers)) is None:
        raise UnusableColumnError(
            f"column {column!r} has more than {MAX_CATEGORIES:,} distinct values, too many for"
            " categories or classes"
        )
    return total


def total_counts(own: Counter[str] | None, most_names: float, peers: Peers) -> Counter[str] | None:
    """All ranks' counts added up; None if they are of more than `most_names` names.

    A rank that has too many by itself passes None.
    """

    def add(total: dict[str, int] | None, share: dict[str, int] | None) -> dict[str, int] | None:
        if total is None or share is None:
            return None
        for name, count in share.items():
            total[name] = total.get(name, 0) + count
        return total if len(total) <= most_names else None

    total = peers.merge(own, partial(reduce, add))
    return None if total is None else Counter(total)


def categories_of(column: str, counts: Counter[str], *, declared: bool) -> list[str] | list[int]:
    if declared:
        return whole_numbers(counts) or sorted(counts)
    fix = "add it to data.categorical if these really are categories"
    if len(counts) > FEW:
        if mostly_numbers(counts):
            words = [name for name in counts if not looks_numeric(name)]
            stray = f", but also {sorted(words)[:3]}" if words else ""
            raise UnusableColumnError(
                f"column {column!r} holds numbers or dates stored as text{stray}; convert it,"
                f" or {fix}"
            )
        if len(counts) > counts.total() * (0.1 if len(counts) > 10 * FEW else 0.9):
            raise UnusableColumnError(
                f"column {column!r} looks like an id or free text, with {len(counts):,} distinct"
                f" values in {counts.total():,} rows; {fix}"
            )
    return sorted(counts)


def looks_numeric(name: str) -> bool:
    return bool(_NUMBER.fullmatch(name))


def mostly_numbers(names: Collection[str]) -> bool:
    return sum(not looks_numeric(name) for name in names) <= len(names) // 10


def whole_numbers(names: Iterable[str]) -> list[int] | None:
    """The names as sorted integers, if all of them are."""
    matches = [re.fullmatch(arrow.WHOLE_NUMBER, name, re.ASCII) for name in names]
    return sorted({int(match[1]) for match in matches if match}) if all(matches) else None
