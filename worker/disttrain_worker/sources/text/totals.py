"""Finding rows of totals, which spreadsheets and reports put below or above their rows.

Each rank makes one pass over its numbers and reports the few rows that could be a total, with the
running sums above each. Rank 0 then judges that short list. Small numbers add up by chance, so a
row is refused only if that is very unlikely, or if it has a caption such as `Total`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise, zip_longest
from math import comb, isclose, prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.sources.batches import matches
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.shares import Origins
from disttrain_worker.sources.text.rows import Dialect, row_strings

MAX_COLUMNS = 8
SAMPLE_ROWS = 200  # how many first rows, and how many rows with a caption, are judged
_LEAP = 1.5  # the first sum of a long section is this much larger than any value above it
_ROUNDING = 2e-3  # figures that were rounded one by one miss their sum by up to this share
_UNLIKELY = 1e-4
_CAPTION = (
    "(grand |sub|sub[- ]|sous[- ])?tota(l|ls|le|les|li|al|lt|is)|sum|suma|(zwischen|gesamt)?summe"
    "|(ins)?gesamt|(gesamt)?ergebnis|razem|celkem|összesen|yhteensä|toplam|jumlah"
    "|итого?|всего|σύνολο|المجموع|[合总總小総][计計]|汇总|[합소총]계"
)
_ALSO_NAMES = "somme|soma|summa"  # these count like a word in a longer field: SoMa is a district


def find_captions(data: bytes, dialect: Dialect, used: Iterable[pa.Array]) -> dict[int, bool]:
    """The rows with a word such as `Total`, and for each whether it fills a `used` field."""
    text = np.frombuffer(data, np.uint8)
    if not ((text > ord("E")) & (text != ord("e"))).any():  # only numbers: spare the search
        return {}
    word = f"(?i)(^|[^a-z])({_CAPTION}|{_ALSO_NAMES})[^a-z]"
    if not pc.match_substring_regex(pa.array([data]).view(pa.string()), word)[0].as_py():
        return {}
    has_word = pc.match_substring_regex(row_strings(data, dialect), word)
    found = pc.indices_nonzero(has_word)[:SAMPLE_ROWS]
    alone = np.zeros(len(found), bool)
    for fields in used:
        alone |= matches(fields.take(found).view(pa.string()), f"(?i) *({_CAPTION})[ :]*")
    return dict(zip(found.to_pylist(), alone.tolist(), strict=True))


def refuse_totals(
    shard: Shard, columns: list[str], origins: Origins, captions: Mapping[int, bool], peers: Peers
) -> None:
    """All ranks call this and raise together. `captions` are this rank's; `columns` are numeric."""
    report = _report(shard, columns, origins, captions)
    row = peers.merge(report, lambda reports: _first_total(list(_suspects(list(reports)))))
    if row is None:
        return
    with fail_together(peers):
        if 0 <= (own := row - shard.first_row) < shard.num_rows:
            raise DataError(
                f"{shard.locate(own)}: this row of totals would count as data; remove it and any "
                "like it, or if it is data, set csv.allowTotals: true"
            )


@dataclass(frozen=True)
class _Suspect:
    """A row that could be a sum. Each list has an entry for each column."""

    row: int
    ends_file: bool
    caption: bool | None  # None without one; else whether it fills a field that the job reads
    values: list[float]
    previous: list[float]  # the values of the row above
    sums: list[float]  # of all the table's rows above
    terms: list[float]  # how many of those are not 0
    largest: list[float]  # in magnitude, of those

    @property
    def leaps(self) -> int:
        """In how many columns the row far exceeds all rows above it."""
        return sum(abs(x) > _LEAP * top for x, top in zip(self.values, self.largest, strict=True))


@dataclass(frozen=True)
class _Sums:
    """The running sums where a section begins, and the chance of the totals that led up to it."""

    sums: list[float]
    terms: list[float]
    first_sum: int | None = None  # the row of the first of those totals
    # A set, so that a repeating 1, 2, 3, or a multiple of another column, counts only once.
    chances: frozenset[float] = frozenset()
    tries: int = 1  # in how many ways that many columns could have added up

    @classmethod
    def after(cls, row: _Suspect, *chain: Any) -> "_Sums":
        sums = [total + x for total, x in zip(row.sums, row.values, strict=True)]
        return cls(sums, [n + bool(x) for n, x in zip(row.terms, row.values, strict=True)], *chain)

    @property
    def chance(self) -> float:
        return prod(sorted(self.chances)) * self.tries


def _report(
    shard: Shard, columns: list[str], origins: Origins, captions: Mapping[int, bool]
) -> tuple[list[Any], list[list[float]]]:
    """This rank's possible suspects; and the sums, terms and largest of all its rows."""
    head = range(min(SAMPLE_ROWS - shard.first_row, shard.num_rows))
    listed = np.array([*head, *captions, *origins.last_rows()], np.int64)
    found: list[Any] = []
    carried, start = np.zeros((3, len(columns), 1)), 0
    last = np.zeros((len(columns), 1))
    for batch in shard.iter_batches(columns):
        values = np.empty((len(columns), batch.num_rows))
        for at, column in enumerate(batch.columns):
            values[at] = column.fill_null(0) if column.null_count else column
        sizes = np.abs(values)
        if not (tops := sizes.max(axis=1, keepdims=True)).max(initial=0) < 1e100:
            values[sizes >= 1e100] = sizes[sizes >= 1e100] = 0  # infinities
            tops = sizes.max(axis=1, keepdims=True)
        sums, terms, largest = carried
        rows = listed[(listed >= start) & (listed < start + batch.num_rows)] - start
        if len(rows) or (tops > _LEAP * largest).any():
            largest_above = np.maximum.accumulate(np.hstack([largest, sizes[:, :-1]]), axis=1)
            rows = np.union1d(rows, np.flatnonzero((sizes > _LEAP * largest_above).any(axis=0)))
            own, previous = values[:, rows], np.hstack([last, values])[:, rows]
            sums_above = sums + values.cumsum(axis=1)[:, rows] - own
            terms_above = terms + (sizes > 0).cumsum(axis=1)[:, rows] - (own != 0)
            figures = np.array([own, previous, sums_above, terms_above, largest_above[:, rows]])
            for row, each in zip((start + rows).tolist(), figures.transpose(2, 0, 1), strict=True):
                file = int(origins.files_of(row, 1)[0])
                found.append([shard.first_row + row, file, captions.get(row), each.tolist()])
        sums += values.sum(axis=1, keepdims=True)
        terms += np.count_nonzero(sizes, axis=1, keepdims=True)
        np.maximum(largest, tops, out=largest)
        start, last = start + batch.num_rows, values[:, -1:]
    return found, carried[:, :, 0].tolist()


def _suspects(reports: list[Any]) -> Iterator[_Suspect]:
    """The rows that a single rank would have reported, with the figures that it would give."""
    rows: list[Any] = []
    sums, terms, largest = np.zeros_like(reports[0][1])
    for found, whole in reports:
        for *place, (values, previous, *above) in found:
            if rows and rows[-1][0] == place[0] - 1:  # perhaps the last of the rank before
                previous = rows[-1][-1][0]
            figures = sums + above[0], terms + above[1], np.maximum(largest, above[2])
            rows.append((*place, [values, previous, *(each.tolist() for each in figures)]))
        sums, terms, largest = sums + whole[0], terms + whole[1], np.maximum(largest, whole[2])
    captions = 0
    for (row, file, caption, lists), following in zip_longest(rows, rows[1:]):
        captions += caption is not None
        caption = caption if captions <= SAMPLE_ROWS else None
        suspect = _Suspect(row, not following or following[1] != file, caption, *lists)
        if row < SAMPLE_ROWS or suspect.ends_file or caption is not None or suspect.leaps:
            yield suspect


def _first_total(suspects: list[_Suspect]) -> int | None:
    samples = list(map(_Sample, zip(*(row.values for row in suspects[:SAMPLE_ROWS]), strict=True)))
    certain, likely = _sums_of_rows_above(suspects, samples)
    for number, chance in _sums_of_rows_below(suspects, samples):
        if chance < 0.5:
            (certain if chance < _UNLIKELY else likely).add(number)
    for row in suspects:
        ends = row.caption and row.ends_file and row.row >= 2
        # One large value is no proof beside a mere word, as in `total loss` or `dim sum`.
        leaps = row.caption is not None and row.leaps >= (1 if row.caption else 2)
        if ends or (leaps and row.row >= 10):
            likely.add(row.row)  # it may hold averages, or the sums of a section with no mark
    # A caption is a category, or a word in a name, unless most of its rows are sums.
    for kinds in ([True], [True, False]):
        captioned = {row.row for row in suspects if row.caption in kinds}
        if 2 * len(captioned & likely) > len(captioned):
            certain |= captioned & likely
    return min(certain, default=None)


def _sums_of_rows_below(
    suspects: list[_Suspect], samples: list["_Sample"]
) -> Iterator[tuple[int, float]]:
    """The first or captioned rows that add up a section below them, and how easily by chance.

    Such a section ends before the next caption, or with its file, or with the table.
    """
    for index, row in enumerate(suspects[:-1]):
        if row.row and row.caption is None:
            continue
        below, start = suspects[index + 1 :], _Sums.after(row)
        captioned = islice((other for other in below if other.caption is not None), 1)
        last_rows = next(other for other in below if other.ends_file), below[-1]
        ends: list[_Suspect | _Sums] = [*captioned, *map(_Sums.after, last_rows)]
        for end in ends:
            moved = replace(row, sums=end.sums, terms=end.terms, previous=below[0].values)
            if match := _as_sum(moved, start, samples):
                _, chances, tries = match
                yield row.row, prod(sorted(chances)) * tries


def _sums_of_rows_above(
    suspects: list[_Suspect], samples: list["_Sample"]
) -> tuple[set[int], set[int]]:
    """The rows that add up beyond chance, and those that add up at all.

    A section begins with the table or a file, or after a row that has a caption or adds up.
    """
    certain, likely = set[int](), set[int]()
    files = sum(row.ends_file for row in suspects)
    table = file = _Sums([0] * len(samples), [0] * len(samples))
    recent: list[_Sums] = []
    for before, row in pairwise(suspects):
        file = _Sums.after(before) if before.ends_file else file
        chains = []
        for section in (table, file, *recent):
            if not (match := _as_sum(row, section, samples)):
                continue
            columns, chances, tries = match
            first = section.first_sum or (row.row if columns else None)
            chain = _Sums.after(row, first, section.chances | chances, section.tries * tries)
            chains.append(chain)
            if prod(sorted(chances)) * tries < 0.5:
                likely.add(row.row)
            if _is_beyond_chance(row, section, columns, chain.chance * files):
                certain.add(first or row.row)
        best = min(chains, key=lambda chain: chain.chance, default=None)
        if best and best.chance <= 1:
            recent = [best, *recent[:3]]
        elif row.caption is not None:
            recent = [_Sums.after(row), *recent[:3]]
    return certain, likely


def _as_sum(
    row: _Suspect, section: _Sums, samples: list["_Sample"]
) -> tuple[list[int], set[float], int] | None:
    """If the row holds the section's sum: the columns that show it, their chances, and `tries`."""
    misses = (abs(a - b - x) for a, b, x in zip(row.sums, section.sums, row.values, strict=True))
    summed = {at: miss for at, miss in enumerate(misses) if miss < _ROUNDING * abs(row.values[at])}
    # A sum of one term shows nothing. Nor does 1, 2, 4, 8, where each value is near the sum so far.
    columns = [
        at
        for at in summed
        if row.terms[at] - section.terms[at] > 1
        and not isclose(row.values[at], 2 * row.previous[at], rel_tol=_ROUNDING)
    ]
    chances = {samples[at].chance(row.values[at], summed[at]) for at in columns}
    return (columns, chances, comb(sum(map(bool, row.values)), len(summed))) if summed else None


def _is_beyond_chance(row: _Suspect, section: _Sums, columns: list[int], chance: float) -> bool:
    """Whether it is surely a total. It is the more so, the more it exceeds the rows above it."""
    heights = {at: max(abs(row.values[at]) / row.largest[at], 1) for at in columns}
    height = max(heights.values(), default=1)
    if row.ends_file and height > _LEAP:
        if any(heights[at] > 2 and row.terms[at] - section.terms[at] >= 10 for at in columns):
            return True
        height = prod(sorted(set(heights.values()))) * row.row
    return bool(columns) and chance / height < _UNLIKELY


class _Sample:
    """A column's first values, which tell how easily a row hits a given number."""

    def __init__(self, values: tuple[float, ...]) -> None:
        self._counts, self._size = Counter(values), len(values)
        gaps = np.sort(np.diff(np.unique([0, *values])))
        self._step = float(gaps[len(gaps) // 4]) if len(gaps) else 1.0

    def chance(self, value: float, miss: float) -> float:
        recurs = max(self._counts[value] - 1, 0) / self._size
        return float(f"{min(max(self._step, miss) / abs(value) + recurs, 1):.3g}")
