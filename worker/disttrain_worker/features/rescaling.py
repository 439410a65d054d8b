"""Keeps apart the values that float32 would merge, such as the days 20240115 and 20240116.

A column is rescaled only if float32 merges more of its values than chance does among ordinary
measurements. Rescaling keeps their order, which is all that a tree sees.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disttrain.record import Record
from disttrain_worker.features.exact import Exact, difference, from_plain, to_plain
from disttrain_worker.features.values import WHOLE_IN_FLOAT32
from disttrain_worker.runtime.communicator import Communicator

SAMPLE_SIZE = 1024
_PIECE = 1 << 16
# The share of a sample's values that may merge by chance. Fractions often have more digits than
# mean anything; whole numbers seldom do.
_CHANCE_AMONG_WHOLE, _CHANCE_AMONG_FRACTIONS = 1 / 256, 1 / 16
_NOISE = 1e-14  # fractions that differ by less, relatively, are one value: 0.1 + 0.2 is 0.3
# Boosting adds many small steps to a label's mean, so its spread needs room in the last bits.
_LEAST_LABEL_SPREAD = 2.0**-13  # of its size
_COMMON, _FEW_ROWS = 1 / 256, 4  # a value with such a share of the rows gets a bin of its own

# Gives this rank's values, in pieces, each with the number of its column.
Columns = Callable[[], Iterable[tuple[int, Exact]]]


class Rescaling(Record):
    """With one knot, a value becomes its distance from it.

    Values in clusters far apart need more knots. Those become 1, 2, 3 and so on, and any other
    value falls between its neighbours.
    """

    knots: list[int | float]
    beyond_float64: bool | None = None  # whether even that type would merge the values

    def apply(self, values: Exact) -> NDArray[np.float32]:
        knots = self._knots
        if len(knots) == 1:
            return difference(values, knots).astype(np.float32)
        below = np.clip(np.searchsorted(knots, values, side="right") - 1, 0, len(knots) - 2)
        with np.errstate(over="ignore"):
            way = difference(values, knots[below]) / difference(knots[1:], knots[:-1])[below]
        return np.asarray(np.clip(below + 1 + way, 0, len(knots) + 1), np.float32)

    def mark(self, name: str) -> str:
        """The name of what that column becomes."""
        if len(self.knots) > 1:
            return f"{name} (rescaled)"
        return f"{name} {'-' if self.knots[0] > 0 else '+'} {abs(self.knots[0])}"

    @cached_property
    def _knots(self) -> Exact:
        return from_plain(self.knots)


class DistinctSample:
    """A column's extremes and its values with the least hashes, whichever ranks hold the rows."""

    def __init__(self) -> None:
        self.values: Exact = np.empty(0)  # ascending
        self._greatest_hash = np.iinfo(np.uint64).max

    def add(self, values: Exact) -> None:
        values = values + 0.0  # turns -0 into 0
        if not (finite := np.isfinite(values)).all():
            values = values[finite]
        if not len(values):
            return
        candidates = values[_hashes(values) <= np.uint64(self._greatest_hash)]
        known = np.unique(np.concatenate([self.values, candidates, [values.min(), values.max()]]))
        if len(known) > SAMPLE_SIZE:
            hashes = _hashes(known)
            self._greatest_hash = int(np.partition(hashes, SAMPLE_SIZE - 1)[SAMPLE_SIZE - 1])
            kept = hashes <= np.uint64(self._greatest_hash)
            kept[[0, -1]] = True
            known = known[kept]
        self.values = known


def sample_of(values: Exact) -> DistinctSample:
    sample = DistinctSample()
    for start in range(0, len(values), _PIECE):  # the first piece rules out most of the rest
        sample.add(values[start : start + _PIECE])
    return sample


def _merge_samples(samples: Sequence[DistinctSample], gang: Communicator) -> None:
    """Rank 0's samples take in those of the other ranks."""
    message = io.BytesIO()
    for sample in samples if gang.rank else ():
        np.save(message, sample.values)
    for stream in map(io.BytesIO, filter(None, gang.gather_bytes(message.getvalue()))):
        for sample in samples:
            sample.add(np.load(stream))


def decide_together(
    samples: Sequence[DistinctSample], decide: Callable[[Exact], Any], gang: Communicator
) -> list[Any]:
    """For each sample, the JSON value that `decide` makes of all ranks' values."""
    _merge_samples(samples, gang)
    return list(gang.broadcast(None if gang.rank else [decide(s.values) for s in samples]))


def survey_rescalings(columns: Columns, gang: Communicator) -> dict[int, Rescaling]:
    """The columns that need rescaling, by number. All ranks call this together."""
    rounded: set[int] = set()
    for number, values in columns():
        if number not in rounded and _is_rounded(values):
            rounded.add(number)
    if not (suspects := sorted(set().union(*gang.allgather(list(rounded))))):
        return {}
    samples = {number: DistinctSample() for number in suspects}
    frequent = {number: set[int | float]() for number in suspects}
    for number, values in columns():
        if number in samples:
            samples[number].add(values)
            frequent[number].update(_frequent_large(values))
    common = _common_and_merging(frequent, columns, gang)
    _merge_samples(list(samples.values()), gang)
    found = []
    for number, sample in () if gang.rank else samples.items():
        if rescaling := rescaling_for(sample.values, common.get(number, [])):
            found.append((number, rescaling.to_dict()))
    return {number: Rescaling.model_validate(each) for number, each in gang.broadcast(found)}


def rescaling_for(sample: Exact, common: Sequence[int | float] = ()) -> Rescaling | None:
    """None if float32 suffices for the ascending `sample`, and no `common` values merge in it."""
    if not (common or merges(sample)):
        return None
    sample = _without_noise(np.union1d(sample, from_plain(common)))
    # A shift must keep the values apart from either end, since a network centres the column again.
    shifts = all(_merged(difference(sample, end)) == 0 for end in sample[[0, -1]])
    return Rescaling(
        knots=to_plain(sample[[len(sample) // 2]] if shifts else sample),
        beyond_float64=_merged(sample, np.float64) > 0 or None,
    )


def _is_rounded(values: Exact) -> bool:
    with np.errstate(all="ignore"):
        return bool(((values != values.real.astype(np.float32)) & ~np.isnan(values)).any())


def _frequent_large(values: Exact) -> list[int | float]:
    """Candidates for a column's common large values, from one piece of it.

    A value that is common in the whole column is common in at least one piece.
    """
    large, counts = np.unique(values[np.abs(values) >= WHOLE_IN_FLOAT32], return_counts=True)
    return to_plain(large[counts >= _COMMON * len(values)])


def _common_and_merging(
    frequent: dict[int, set[int | float]], columns: Columns, gang: Communicator
) -> dict[int, list[int | float]]:
    """Codes such as 99999998 and 99999999 in many rows each, which a sample would likely miss."""
    for share in gang.allgather([(n, list(values)) for n, values in frequent.items() if values]):
        for number, values in share:
            frequent[number].update(values)
    candidates = {n: pairs for n, values in frequent.items() if (pairs := _merging(sorted(values)))}
    if not candidates:
        return {}
    counts = {number: np.zeros(len(values) + 1, np.int64) for number, values in candidates.items()}
    for number, piece in columns():
        if number in candidates:
            wanted, piece = from_plain(candidates[number]), np.sort(piece)
            found = np.searchsorted(piece, wanted, "right") - np.searchsorted(piece, wanted)
            counts[number] += np.append(found, len(piece))
    common = {}
    for number, values in candidates.items():
        *totals, rows = gang.sum(counts[number])
        least = max(_COMMON * rows, _FEW_ROWS)
        common[number] = _merging([v for v, n in zip(values, totals, strict=True) if n >= least])
    return common


def _merging(values: list[int | float]) -> list[int | float]:
    """The values that float32 cannot tell from another of them."""
    rounded = Counter(np.float32(value) for value in values)
    return [value for value in values if rounded[np.float32(value)] > 1]


def label_origin(sample: Exact) -> float | None:
    """What to take off a regression's labels before learning them; None if float32 suffices."""
    sample = _without_noise(sample)
    if len(sample) < 2:
        return None
    low, middle, high = sample[np.arange(1, 4) * len(sample) // 4]
    narrow = difference(high, low) < abs(middle) * _LEAST_LABEL_SPREAD
    mended = merges(sample) and not merges(difference(sample, middle))
    return float(middle.real) if narrow or mended else None


def merges(sample: Exact, kind: type[np.floating] = np.float32) -> bool:
    """Whether that type merges more of these values than chance explains."""
    sample = _without_noise(sample)
    chance = _CHANCE_AMONG_FRACTIONS if (sample.real % 1).any() else _CHANCE_AMONG_WHOLE
    return _merged(sample, kind) > chance * len(sample)


def _merged(sample: Exact, kind: type[np.floating] = np.float32) -> int:
    with np.errstate(over="ignore"):
        return len(sample) - len(np.unique(sample.real.astype(kind)))


def _without_noise(sample: Exact) -> Exact:
    if not (sample.real % 1).any():
        return sample
    steps = difference(sample[1:], sample[:-1])
    return sample.compress(np.append(True, steps > np.abs(sample.real[1:]) * _NOISE))


def _hashes(values: Exact) -> NDArray[np.uint64]:
    state = np.ascontiguousarray(values.real).view(np.uint64).copy()
    if np.iscomplexobj(values):
        state += values.imag.astype(np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        state ^= state >> np.uint64(31)
        state *= np.uint64(factor)
    return state
