"""What to call a histogram and its bins, in the units of the user's column."""

import calendar
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.histograms import Histogram

_MISSING_BIN, _OTHERS_BIN = "(missing)", "(all others)"
_CALENDAR_NAMES = {
    "hour": [f"{hour:02d}:00" for hour in range(24)],
    "weekday": list(calendar.day_abbr),
    "month": list(calendar.month_abbr),
}
_LONGEST_NAME = 80
_MOST_SECONDS = 1e12  # from a column's median time, so that NumPy can still write the date


def part_name(feature: Feature, place: int) -> str | None:
    """Which part of its column a feature is, unless it is the whole."""
    if feature.kind in ("list", "sparse"):
        return f"index {place}"
    part = feature.parts[place] if feature.parts else None
    return None if part == "seconds" else part


def feature_bin_names(histogram: Histogram, feature: Feature, place: int) -> list[str]:
    categories = feature.categories or _CALENDAR_NAMES.get(part_name(feature, place) or "", [])
    rescaling = (feature.rescalings or {}).get(place)

    def written(edge: float) -> str:
        if rescaling and len(knots := rescaling.knots) > 1:
            edge = float(np.interp(edge, range(1, len(knots) + 1), np.array(knots, float)))
        elif rescaling:
            edge += rescaling.knots[0]
        if feature.kind != "instant":
            return _number(edge)
        seconds = np.clip((feature.origin or 0) / 1e6 + edge, -_MOST_SECONDS, _MOST_SECONDS)
        edges = histogram.edges or [0]
        is_long = not rescaling and edges[-1] - edges[0] > 30 * 86400
        time = np.datetime_as_string(np.datetime64(int(seconds), "s"), "D" if is_long else "s")
        return str(time).replace("T", " ")

    return bin_names(histogram, categories, written)


def _number(edge: float) -> str:
    return f"{edge:,.15g}" if abs(edge) >= 10_000 else f"{edge:.15g}"


def bin_names(
    histogram: Histogram, categories: Sequence[object], written: Callable[[float], str] = _number
) -> list[str]:
    if histogram.codes is not None:
        return [
            *(str(categories[c])[:_LONGEST_NAME] for c in histogram.codes),
            _OTHERS_BIN,
            _MISSING_BIN,
        ]
    if not (edges := histogram.edges):
        return ["(any value)", _MISSING_BIN]
    spans = [(low, high - bool(histogram.whole)) for low, high in pairwise(edges)]
    inner = [written(a) if a == b else f"{written(a)} to {written(b)}" for a, b in spans]
    return [f"below {written(edges[0])}", *inner, f"from {written(edges[-1])}", _MISSING_BIN]
