"""Scores that are several quantiles of the label: a column for each level, in ascending order."""

from collections.abc import Sequence

import numpy as np

from disttrain_worker.metrics.losses import LOSSES, Array


def median(scores: Array, levels: Sequence[float]) -> Array:
    """The one value that stands for a row's quantiles.

    Without the level 0.5, it is interpolated between the nearest on either side, or is the nearest.
    """
    place = median_place(levels)
    below, part = scores[:, int(place)], place % 1
    return below + part * (scores[:, int(place) + 1] - below) if part else below


def median_place(levels: Sequence[float]) -> float:
    """The median's index among the levels, with a fraction if it lies between two."""
    return float(np.interp(0.5, levels, range(len(levels))))


def interval_terms(kind: str, label: Array, scores: Array, levels: Sequence[float]) -> Array:
    """Each row's part in `quantile`, `coverage` or `width`."""
    low, high = scores[:, 0], scores[:, -1]
    if kind == "coverage":
        return np.asarray((low <= label) & (label <= high), float)
    if kind == "width":
        return np.asarray(high - low)
    losses = (LOSSES["quantile"](label, own, at) for own, at in zip(scores.T, levels, strict=True))
    return np.asarray(sum(losses) / len(levels))
