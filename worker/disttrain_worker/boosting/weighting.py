"""Labels and weights for XGBoost, arranged so that no rank's share of the rows affects the model.

Rows are subsampled here, by weight, with draws that depend only on the row and the tree.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain_worker.collectives import Reducer
from disttrain_worker.features.draws import uniform
from disttrain_worker.metrics import Labels
from disttrain_worker.sources import Shard


@dataclass(frozen=True)
class Weighting:
    labels: Labels
    shard: Shard
    weights: NDArray[np.float32] | None  # of each row or, when ranking, each query
    # XGBoost scales each rank's query weights to a mean of 1. One-row queries, which have no
    # gradient, bring the mean to 1 beforehand, and keep a rank from being empty.
    padding: int = 0

    @classmethod
    def as_given(cls, shard: Shard, labels: Labels) -> Self:
        if labels.query is None or labels.weight is None:
            return cls(labels, shard, labels.weight)
        return cls(labels, shard, labels.weight[_starts(labels.query)])

    @classmethod
    def exact(cls, shard: Shard, labels: Labels, reducer: Reducer) -> Self:
        """When ranking, it scales the weights over all ranks and pads them. All ranks call it."""
        given = cls.as_given(shard, labels)
        if labels.query is None:
            return given
        weights = np.ones(len(_starts(labels.query))) * (
            1 if given.weights is None else given.weights
        )
        total, count = reducer.sum(np.array([weights.sum(), len(weights)]))
        weights *= count / (total or 1)
        padding = max(math.ceil(weights.sum()) - len(weights), 0) + 3
        return cls(labels, shard, weights.astype(np.float32), padding)

    def attach(self, matrix: xgboost.DMatrix) -> None:
        matrix.set_label(np.pad(self.labels.label, (0, self.padding)))
        if self.labels.query is not None:
            sizes = np.bincount(self.labels.query)
            matrix.set_group(np.pad(sizes, (0, self.padding), constant_values=1))
        if self.weights is not None:
            matrix.set_weight(self._balanced(self.weights))

    def subsample(self, matrix: xgboost.DMatrix, share: float, seed: int, stream: int) -> None:
        """Give weight only to a random `share` of the rows or queries."""
        units = self._sample_ids
        if self.labels.query is not None:
            units = units[_starts(self.labels.query)]
        weights = (uniform(units, seed, stream) < share).astype(np.float32)
        weights = weights if self.weights is None else weights * self.weights
        matrix.set_weight(self._balanced(weights))

    def restore(self, matrix: xgboost.DMatrix) -> None:
        """Undo a subsample. A matrix without weights counts every row once."""
        matrix.set_weight([] if self.weights is None else self._balanced(self.weights))

    @cached_property
    def _sample_ids(self) -> NDArray[np.int64]:
        return self.shard.sample_ids

    def _balanced(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        if not self.padding:
            return weights
        lacking = len(weights) + self.padding - weights.sum(dtype=float)
        padding = np.zeros(self.padding, np.float32)
        padding[:2] = math.floor(lacking), lacking % 1  # one float32 could not hold the sum
        return np.concatenate([weights, padding])


def _starts(query: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.flatnonzero(np.diff(query, prepend=-1))
