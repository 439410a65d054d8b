"""Refuses a table in which a column has lost the meaning that it had in training.

A model takes a gap or an unknown category for a missing value. So a column that was emptied,
recoded or renumbered would give plausible scores that are wrong.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.collectives import Peers
from disttrain_worker.features import values as arrow
from disttrain_worker.features.encoding import Block, Feature, first_slots
from disttrain_worker.features.profile import COUNTED_INDICES, Profile, count_filled, count_indices
from disttrain_worker.features.recoding import MANY_ROWS, SHORT_LIST, Unseen, is_recoded
from disttrain_worker.features.signature import Signature
from disttrain_worker.sources import find_column

log = logging.getLogger(__name__)

_EMPTIED = 1 / 20  # of the values that training's share would give
_KEPT_NAMES = 16
_SHOWN_NAMES = 4


class ChangedColumnCheck:
    def __init__(self, signature: Signature) -> None:
        self._features, self._profiles = signature.features, signature.profiles or {}
        self._rows = 0
        self._tallies: dict[int, _ColumnTally] = {}  # by the column's position

    def see(self, batch: pa.RecordBatch, block: Block, *, is_whole_table: bool = False) -> None:
        """`batch` has a column for each feature, and `block` is what they became."""
        self._rows += batch.num_rows
        # A few rows can show only unseen categories, which became NaN, or shifted sparse indices.
        few = is_whole_table and batch.num_rows < MANY_ROWS and isinstance(block, np.ndarray)
        nans = np.isnan(block).sum(axis=0).tolist() if few else None
        slots = first_slots(self._features)
        for at, (feature, slot) in enumerate(zip(self._features, slots, strict=True)):
            if nans and not (feature.categories and nans[slot] > batch.column(at).null_count):
                continue
            if feature.categories:
                self._tally(at).see_categories(batch.column(at), block[:, slot])
            elif feature.column in self._profiles:
                self._tally(at).see_numbers(batch.column(at))

    def finish(
        self, peers: Peers, table: str, allowed: Sequence[str], field: str, ids: Sequence[str] = ()
    ) -> dict[str, int]:
        """How many values of each column are unseen categories. All ranks call this last.

        `allowed` are the columns that may have changed, and `field` is where users list them.
        Those in `ids` may hold any new categories, if training had many.
        """
        own = [[at, *tally.to_json()] for at, tally in self._tallies.items()]
        rows, unseen, self._tallies = 0, {}, {}
        for count, tallies in peers.allgather([self._rows, own]):
            rows += count
            for at, *found in tallies:
                self._tally(at).add(*found)
        for at, tally in sorted(self._tallies.items()):
            column = self._features[at].column
            where = f"column {column!r} of {table}"
            problem = tally.problem(where, rows, is_id=column in ids)
            if problem and not find_column(allowed, column):
                raise DataError(f"{problem}, or list the column in {field} to score it as it is")
            if tally.unseen:
                unseen[column] = tally.unseen
            if tally.unseen and peers.rank == 0:
                most = 2 * tally.unseen >= tally.filled >= MANY_ROWS
                level = logging.WARNING if most else logging.INFO
                log.log(level, "%s. They count as missing", tally.describe_unseen(where))
        return unseen

    def _tally(self, at: int) -> "_ColumnTally":
        if at not in self._tallies:
            feature = self._features[at]
            self._tallies[at] = _ColumnTally(feature, self._profiles.get(feature.column))
        return self._tallies[at]


class _ColumnTally:
    """What one column has held so far, on one rank or on all."""

    def __init__(self, feature: Feature, profile: Profile | None) -> None:
        self.filled = self.unseen = 0
        self._names: list[str] = []  # the unseen ones that sort first
        self._counts = Counter[int]()  # of its common categories by code, or of its sparse indices
        self._feature, self._profile = feature, profile or Profile(filled=0)
        codes = ((feature.code_of(n), share) for n, share in (self._profile.common or {}).items())
        self._common = {code: share for code, share in codes if code is not None}  # in training

    def see_numbers(self, values: pa.Array) -> None:
        self.filled += count_filled(values)
        if trained := self._profile.indices:
            values = self._feature.unpacked(values)
            counts = count_indices(values)
            near = {index + shift for index in trained for shift in (-1, 0, 1)}
            self._counts.update({i: counts.item(i) for i in near if 0 <= i < COUNTED_INDICES})

    def see_categories(self, values: pa.Array, codes: NDArray[np.float32]) -> None:
        lost, feature = np.isnan(codes), self._feature
        counts = np.bincount(codes[~lost].astype(np.intp), minlength=len(feature.categories or []))
        missing = int(np.count_nonzero(lost))
        self.filled += len(codes) - missing - sum(map(counts.item, feature.gap_codes))
        self._counts.update({code: counts.item(code) for code in self._common})
        if missing > values.null_count:
            names = pc.utf8_trim_whitespace(arrow.names(values.filter(lost)))
            names = names.filter(pc.invert(arrow.look_missing(names)))
            self.add(len(names), [], len(names), names.unique().sort()[:_KEPT_NAMES].to_pylist())

    def to_json(self) -> list[Any]:
        """The arguments of `add`."""
        return [self.filled, list(self._counts.items()), self.unseen, self._names]

    def add(self, filled: int, counts: list[Any], unseen: int, names: list[str]) -> None:
        self.filled += filled
        self._counts.update(dict(counts))
        self.unseen += unseen
        self._names = sorted({*self._names, *names})[:_KEPT_NAMES]

    def problem(self, where: str, rows: int, *, is_id: bool) -> str | None:
        """How the column has lost its meaning, if it has, and what the user can do."""
        profile, expected = self._profile, rows * self._profile.filled
        if expected >= MANY_ROWS and self.filled <= expected * _EMPTIED:
            return (
                f"{where} is empty in {rows - self.filled:,} of {rows:,} rows, but had a value in"
                f" {profile.filled:.0%} of the training rows. Fill it"
            )
        if profile.indices and (shift := _index_shift(profile.indices, self._counts, rows)):
            ours, theirs = (0, 1) if shift > 0 else (1, 0)
            return (
                f"the indices in {where} count from {theirs}, but from {ours} in training."
                " Number them as in training"
            )
        if not self.unseen or (is_id and len(self._feature.categories or []) > SHORT_LIST):
            return None
        categories = [str(name) for name in self._feature.categories or []]
        vanished = [share for code, share in self._common.items() if not self._counts[code]]
        if is_recoded(Unseen(self.unseen, self.filled, self._names), categories, vanished):
            found = self.describe_unseen(where)
            return f"{found}; training had {_listed(categories)}. Write them as in training"
        return None

    def describe_unseen(self, where: str) -> str:
        return (
            f"{self.unseen:,} of the {self.filled:,} values in {where} are no category of the"
            f" training rows, such as {_listed(self._names)}"
        )


def _index_shift(trained: dict[int, float], counts: Counter[int], rows: int) -> int:
    """1 or -1 if the table's sparse indices are those of training plus that; otherwise 0."""
    if counts[0] and trained.get(0) == 0:
        return -1
    if rows < MANY_ROWS:
        return 0

    def misfit(shift: int) -> float:
        return sum((share - counts[i + shift] / rows) ** 2 for i, share in trained.items())

    # Sampling alone adds at most 1 / (4 * rows) for each index.
    best, chance = min((-1, 1), key=misfit), 10 / rows
    return best if misfit(0) > 2 * misfit(best) + chance else 0


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:_SHOWN_NAMES])
