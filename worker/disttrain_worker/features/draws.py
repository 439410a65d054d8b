"""Random choices that depend on a row's number in the whole table, never on its rank."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

_HOLDOUT = -1  # rounds draw from streams 0 and up
_SEEDS = 2**31  # a job's seed is below this


class Purpose(IntEnum):
    """What a job on a table draws for. Other numbers would spoil jobs that are to be resumed."""

    VALIDATION_ROWS = 0
    TEST_ROWS = 1
    CURVE_SAMPLE = 2
    TRIAL_PARAMS = 3
    RANDOM_RANKING = 3  # it may share the number, as Optuna has a generator of its own
    TRIAL_SCORES_SAMPLE = 4
    LEAK_SAMPLE = 5
    SEGMENT_SAMPLE = 6
    TRAINING_SAMPLE = 11


def stream_seed(seed: int, stream: int) -> int:
    return int(np.random.SeedSequence([seed, stream + 1]).generate_state(1, np.uint64)[0])


def other_seed(seed: int, purpose: int) -> int:
    """A seed for draws that must not follow the job's own. Purpose 0 is the job's seed."""
    return seed + purpose * _SEEDS


def uniform(numbers: NDArray[np.int64], seed: int, stream: int) -> NDArray[np.float64]:
    """One draw from [0, 1) for each number: that position in a SplitMix64 sequence."""
    state = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(stream_seed(seed, stream))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return (state >> np.uint64(11)) * 2.0**-53


def held_out(
    numbers: NDArray[np.int64], total: int, fraction: float, seed: int
) -> NDArray[np.bool_]:
    """Which of the items numbered 0 to `total` - 1 to hold out.

    One is drawn from each of many equal stretches, so their count is exact, and a table that is
    sorted by label gives each class its share.
    """
    count = min(max(round(total * fraction), 1), total - 1)
    stretch = numbers * count // total
    first, after = -(-stretch * total // count), -(-(stretch + 1) * total // count)
    chosen = first + (uniform(stretch, seed, _HOLDOUT) * (after - first)).astype(np.int64)
    return np.asarray(numbers == chosen)
