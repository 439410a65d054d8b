"""The best threshold for all ranks' rows together, found without gathering them.

A bucket of scores is split only while a cut inside it could match the best cut between buckets:
at most, such a cut keeps all of the bucket's positive rows and none of its negative ones.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.job.threshold import Threshold
from disttrain_worker.collectives import Reducer
from disttrain_worker.metrics.buckets import MAX_PIECES, Buckets, Tally, unsortable
from disttrain_worker.metrics.classes import positive_scores
from disttrain_worker.metrics.curves import Floats, from_top, tally_scores
from disttrain_worker.metrics.evaluation import Labels
from disttrain_worker.metrics.losses import Array

# How good each cut is, from the positive and the negative weight above it, the lowest cut first.
# More of the first and less of the second never make it worse.
Merit = Callable[[Floats, Floats], Floats]

_SAME = 1 - 1e-13  # figures this close are equal but for rounding
_BELOW_ALL = -1e-9  # a threshold that even a probability of 0 is above


def choose_threshold(rule: Threshold, labels: Labels, scores: Array, reducer: Reducer) -> float:
    """Midway between two neighbouring scores. The rows must hold both classes."""
    scores = labels.plain(scores)
    tally, _ = tally_scores(positive_scores(scores), labels.label > 0, labels.weight, reducer)
    if rule.precision:
        buckets, cut = _for_precision(tally, rule.precision)
    elif rule.recall:
        buckets, cut = _for_recall(tally, rule.recall)
    else:
        buckets, merits = _search(tally, lambda hits, misses: hits / (hits + misses + hits[0]))
        cut = int(np.argmax(merits >= merits.max() * _SAME))
    above = unsortable(buckets.low, scores.itemsize)[cut]
    below = unsortable(buckets.high, scores.itemsize)[cut - 1] if cut else 0
    return (float(above) + float(below)) / 2 or _BELOW_ALL


def _for_precision(tally: Tally, least: float) -> tuple[Buckets, int]:
    """Of the cuts with the best recall, the highest, which has the best precision."""

    def precision(hits: Floats, misses: Floats) -> Floats:
        return np.divide(hits, hits + misses, out=np.zeros(len(hits)), where=hits > 0)

    buckets, found = _search(tally, lambda h, m: h * (precision(h, m) >= least * _SAME))
    if not found.any():
        best = np.floor(_search(tally, precision)[1].max() * 1e4) / 1e4
        raise DataError(
            f"threshold.precision: no threshold reaches a precision of {least:g} on the validation"
            f" rows, where the best is {best:g}; ask for less, or use threshold: {{maximize: f1}}"
        )
    return buckets, int(np.flatnonzero(found == found.max())[-1])


def _for_recall(tally: Tally, least: float) -> tuple[Buckets, int]:
    def cut_of(buckets: Buckets) -> int:
        hits, _ = from_top(buckets)
        return int(np.flatnonzero(hits >= hits[0] * least * _SAME)[-1])

    buckets = tally.split(lambda b: np.where(np.arange(len(b.low)) == cut_of(b), MAX_PIECES, 1))
    return buckets, cut_of(buckets)


def _search(tally: Tally, merit: Merit) -> tuple[Buckets, Floats]:
    """Buckets that have the best cut below one of them, and the merit of the cut below each."""

    def pieces_for(buckets: Buckets) -> NDArray[np.int64]:
        hits, misses = from_top(buckets)
        at_most = merit(hits, np.append(misses[1:], 0))
        may_win = (at_most > 0) & (at_most >= merit(hits, misses).max() * _SAME)
        return np.where(may_win & buckets.mass.all(axis=1), MAX_PIECES, 1)

    buckets = tally.split(pieces_for)
    return buckets, merit(*from_top(buckets))
