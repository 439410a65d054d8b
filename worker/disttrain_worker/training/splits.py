"""Which rows are held out. The choice never depends on how the rows are shared among ranks."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job.data import Split
from disttrain_worker.features import values as arrow
from disttrain_worker.features.draws import Purpose, held_out, other_seed
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.features.labels import Target, read_labels
from disttrain_worker.features.order import nth_least
from disttrain_worker.metrics.buckets import sortable
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.text.numbers import MISSING

Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class Splitter:
    """All ranks call its methods together. When ranking, a query's rows stay on one side."""

    split: Split | None  # with its column spelt as in the table
    strata: Target | None  # a random split gives each of its classes the same share
    seed: int
    gang: Communicator

    @property
    def kind(self) -> str:
        if self.split:
            return "time" if self.split.time else "group"
        return "stratified" if self.strata else "random"

    def hold_out(self, shard: Shard, fraction: float, role: str) -> tuple[Shard, Shard] | None:
        """The other rows, and that share of them; None if there is only one row or query."""
        if self.split:
            held = self._last(split_keys(shard, self.split, self.seed), fraction)
        else:
            places = self._places(shard)
            total = int(self.gang.max(places.max(initial=-1, keepdims=True))[0]) + 1
            if total < 2:
                return None
            purpose = Purpose.TEST_ROWS if role == "test" else Purpose.VALIDATION_ROWS
            held = held_out(places, total, fraction, other_seed(self.seed, purpose))
        return shard.filter(~held), shard.filter(held)

    def folds(self, shard: Shard, count: int) -> list[tuple[Shard, Shard]]:
        """The rows to train on and to validate on, in each of `count` folds.

        By time, the rows make one more block than that. Each but the earliest is validated on
        once, the latest first, with only the blocks before it to train on.
        """
        is_forward, rest = self.kind == "time", shard
        folds: list[tuple[Shard, Shard]] = []
        for left in range(count + is_forward, 1, -1):
            try:
                parts = self.hold_out(rest, 1 / left, "validation")
            except DataError:
                if not folds:
                    raise
                parts = None
            if parts is None:
                unit = f"values of {self.split.column!r}" if self.split else "rows or queries"
                raise DataError(f"tune.folds: there are too few {unit} for {count} folds")
            rest, held = parts
            folds.append((rest if is_forward else without(shard, held), held))
        return folds if is_forward else [*folds, (without(shard, rest), rest)]

    def _places(self, shard: Shard) -> NDArray[np.int64]:
        """Each row's place, from 0 and without gaps, if all were lined up class by class."""
        if shard.queries is not None:
            queries = shard.sample_ids
            present = np.zeros(self.gang.max(queries.max(initial=0, keepdims=True))[0] + 1, bool)
            present[queries] = True
            return np.asarray(np.cumsum(self.gang.max(present))[queries] - 1)
        classes = np.zeros(shard.num_rows, np.uint16)
        if self.strata:
            classes[:] = read_labels(self.strata, shard, str(self.strata.column))
        own = np.bincount(classes, minlength=len((self.strata and self.strata.classes) or [0]))
        totals, before = self.gang.sum_counts(own), self.gang.sum_counts_before(own)
        shifts = (np.cumsum(totals) - totals) + before - (np.cumsum(own) - own)
        places = np.empty(len(classes), np.int64)
        places[classes.argsort(kind="stable")] = np.arange(len(classes)) + shifts.repeat(own)
        return places

    def _last(self, keys: Keys, fraction: float) -> Mask:
        """The rows with the highest keys. Equal keys stay together, so the share is the nearest."""
        assert self.split
        total = int(self.gang.sum_counts([len(keys)])[0])
        wanted = max(round(total * fraction), 1)
        edge = np.uint64(nth_least(np.sort(keys), total - wanted + 1, self.gang))
        masks = (keys >= edge, keys > edge)
        counts = self.gang.sum_counts([np.count_nonzero(mask) for mask in masks]).tolist()
        if not (possible := [at for at, count in enumerate(counts) if 0 < count < total]):
            raise DataError(
                f"data.split.{self.kind}: the rows that are left to split all have the same"
                f" {self.split.column!r}, so none can be held out"
            )
        return masks[min(possible, key=lambda at: abs(counts[at] - wanted))]


def without(shard: Shard, part: Shard) -> Shard:
    return shard.filter(~np.isin(shard.row_numbers, part.row_numbers))


def split_keys(shard: Shard, split: Split, seed: int) -> Keys:
    """For each row, a number that orders its time, or that stands for its group at random."""
    values = shard.column(*match_columns([split.column], shard.schema.names))
    with arrow.blaming(split.column, shard):
        empty = np.asarray(values.is_null(nan_is_null=True))
        if arrow.is_text(values.type):
            empty = empty | np.asarray(
                pc.is_in(pc.utf8_trim_whitespace(values), pa.array([*MISSING]))
            )
        arrow.refuse_any(
            empty,
            "decides the split, but is empty; fill it, or leave such rows out with data.where",
        )
        keys = _time_keys(values) if split.time else _group_keys(values, seed)
    if shard.queries is None or not len(keys):
        return keys
    _, starts, query = np.unique(shard.sample_ids, return_index=True, return_inverse=True)
    if split.group:
        with arrow.blaming(split.group, shard):
            problem = "decides the split, and so must be the same in all rows of a query"
            arrow.refuse_any(keys != keys[starts][query], problem)
    return np.asarray(np.maximum.reduceat(keys, starts)[query])


def _time_keys(values: pa.Array) -> Keys:
    if not arrow.is_number(values.type):
        try:
            values = arrow.microseconds(values)
        except pa.ArrowInvalid as error:
            need = "data.split.time needs numbers, dates, or text such as 2024-05-31"
            raise pa.ArrowInvalid(f"{need}. {error}") from None
    if pa.types.is_signed_integer(values.type):
        return np.asarray(values, np.int64).view(np.uint64) ^ np.uint64(1 << 63)
    return sortable(arrow.numbers(values, np.float64))


def _group_keys(values: pa.Array, seed: int) -> Keys:
    names, indices = arrow.distinct(values)
    digests = b"".join(
        hashlib.blake2b(f"{seed} {arrow.spelling_key(name)}".encode(), digest_size=8).digest()
        for name in names.to_pylist()
    )
    return np.asarray(np.frombuffer(digests, "<u8")[np.asarray(indices)])
