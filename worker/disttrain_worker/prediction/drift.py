"""How far a table's columns and scores have moved from those of the training rows.

The population stability index (PSI) says how far. A G-test says whether sampling could explain it.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from disttrain.record import Record
from disttrain_worker.features.bin_names import bin_names, feature_bin_names, part_name
from disttrain_worker.features.encoding import Block
from disttrain_worker.features.histograms import Histogram, count_features, located, with_counts
from disttrain_worker.features.signature import Signature
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.distributions import score_values
from disttrain_worker.training.scorer import Scores

log = logging.getLogger(__name__)

MOVED_PSI = 0.1
LEAST_ROWS = 100  # fewer are seldom a random sample of anything
_FALSE_ALARMS = 0.001  # the chance that sampling alone passes the test anywhere in a table
_LEAST_SHARE = 1e-4  # the PSI of an empty bin would be infinite
_WITH_BINS = 10  # columns
_NAMED, _LONGEST_NAME = 5, 40  # in the note, which must fit into a rank's report
_NO_SUMMARIES = (
    "Drift was not measured: the model has no summaries of its training rows. Those of stock"
    " XGBoost, of a function and of an earlier disttrain have none."
)


class BinShares(Record):
    name: str
    training: float
    input: float


class Shift(Record):
    """Of a column or the scores. A column of several parts has that of its most changed one."""

    name: str
    part: str | None = None
    psi: float
    moved: bool
    bins: list[BinShares] | None = None  # those that hold any rows


class Drift(Record):
    format_version: Literal[1] = 1
    training_rows: int
    columns: list[Shift]  # those that moved first, and then by their PSI
    scores: Shift

    @property
    def moved(self) -> list[Shift]:
        return [column for column in self.columns if column.moved]


class DriftMeter:
    """Counts one rank's rows into the model's bins."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._trained = signature, signature.distributions
        trained = self._trained
        self._counts = np.zeros(sum(h.size for h in trained.features) if trained else 0, np.int64)
        self.score_counts = np.zeros(trained.scores["train"].size if trained else 0, np.int64)
        self.marks = ["score counts"] if trained else []  # an older rank's checkpoint has none

    def see_rows(self, inputs: pa.RecordBatch, block: Block) -> None:
        if trained := self._trained:
            features = self._signature.features
            self._counts += count_features(trained.features, features, inputs, block)

    def see_scores(self, scores: Scores) -> None:
        if trained := self._trained:
            values = score_values(self._signature.target, scores)
            self.score_counts += trained.scores["train"].count(values)

    def details(self, gang: Communicator) -> dict[str, Any]:
        """What the manifest says of drift. All ranks call this last."""
        if self._trained is None:
            return {"notes": [_NO_SUMMARIES]}
        found = with_counts(self._trained.features, gang.sum_counts(self._counts))
        scores = gang.sum_counts(self.score_counts).tolist()
        if gang.rank or not sum(scores):
            return {}
        drift = compare(self._signature, [each.counts for each in found], scores)
        note = _note(drift)
        log.info("%s", note or "No drift from the training rows was found")
        return {"drift": drift.to_dict()} | ({"notes": [note]} if note else {})


def compare(signature: Signature, counts: Sequence[list[int]], score_counts: list[int]) -> Drift:
    """`counts` are the table's, for each of the signature's histograms."""
    trained, features = signature.distributions, signature.features
    assert trained
    tests = len(trained.features) + 1
    places = located(features, [each.slot for each in trained.features])
    verdicts = [
        _verdict(each.counts, own, tests)
        for each, own in zip(trained.features, counts, strict=True)
    ]
    columns: dict[int, Shift] = {}
    for at in sorted(range(len(verdicts)), key=verdicts.__getitem__, reverse=True):
        (column, place), (moved, psi), histogram = places[at], verdicts[at], trained.features[at]
        if column not in columns:
            feature, bins = features[column], None
            if len(columns) < _WITH_BINS:
                bins = _shares(feature_bin_names(histogram, feature, place), histogram, counts[at])
            part = part_name(feature, place)
            columns[column] = Shift(name=feature.column, part=part, psi=psi, moved=moved, bins=bins)

    # A model is surer of the rows that it has learnt than of new ones, and neither is drift.
    nearest = min(trained.scores.values(), key=lambda h: _verdict(h.counts, score_counts, tests))
    moved, psi = _verdict(nearest.counts, score_counts, tests)
    moved &= "validation" in trained.scores or any(each.moved for each in columns.values())
    bins = _shares(bin_names(nearest, signature.target.classes or ()), nearest, score_counts)
    return Drift(
        training_rows=sum(trained.scores["train"].counts),
        columns=list(columns.values()),
        scores=Shift(name=_score_name(signature), psi=psi, moved=moved, bins=bins),
    )


def _verdict(trained: Sequence[int], found: Sequence[int], tests: int) -> tuple[bool, float]:
    """Whether the distribution has moved, and its PSI. `tests` is how many are looked at."""
    counts = np.array([trained, found], float)
    counts = counts[:, counts.any(axis=0)]
    rows = counts.sum(axis=1, keepdims=True)
    before, now = np.maximum(counts / rows, _LEAST_SHARE)
    psi = round(float((now - before) @ np.log(now / before)), 4)
    expected = rows * counts.sum(axis=0) / rows.sum()
    g = 2 * (counts * np.log(np.where(counts > 0, counts / expected, 1))).sum()
    # Laurent and Massart (2000): a chi-squared value passes this with a chance below exp(-rarity).
    freedom, rarity = counts.shape[1] - 1, math.log(tests / _FALSE_ALARMS)
    by_chance = freedom + 2 * math.sqrt(freedom * rarity) + 2 * rarity
    return bool(psi >= MOVED_PSI and g > by_chance and sum(found) >= LEAST_ROWS), psi


def _shares(names: Sequence[str], trained: Histogram, found: Sequence[int]) -> list[BinShares]:
    def share(count: int, counts: Sequence[int]) -> float:
        return float(f"{count / sum(counts):.4g}")

    return [
        BinShares(name=name, training=share(before, trained.counts), input=share(now, found))
        for name, before, now in zip(names, trained.counts, found, strict=True)
        if before or now
    ]


def _score_name(signature: Signature) -> str:
    classes = signature.target.classes or []
    return f"probability_{classes[1]}" if len(classes) == 2 else "prediction"


def _note(drift: Drift) -> str | None:
    moved, scores = drift.moved, drift.scores
    of_scores = f"The scores have{' not' * (not scores.moved)} moved (PSI {scores.psi:.2f})."
    if not moved:
        return f"Drift from the training rows, but in no one column. {of_scores}" * scores.moved
    names = [f"{each.name[:_LONGEST_NAME]} (PSI {each.psi:.2f})" for each in moved[:_NAMED]]
    more = f" and {len(moved) - _NAMED:,} more" * (len(moved) > _NAMED)
    return f"Drift from the training rows in {', '.join(names)}{more}. {of_scores}"
