"""For absolute and quantile error, a leaf is a quantile of the residuals of all ranks' rows in it.

XGBoost would average each rank's own quantile, so we only let it choose the splits.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain_worker.boosting.documents import forest_of
from disttrain_worker.boosting.recipe import Recipe
from disttrain_worker.collectives import Reducer
from disttrain_worker.metrics.groups import group_quantiles

Columns = NDArray[np.float32]  # a row for each row of a matrix, and a column for each quantile


def gradients(
    recipe: Recipe, residuals: Columns, weights: NDArray[np.float32] | None
) -> tuple[Columns, Columns]:
    """They say only on which side of the label a prediction lies.

    For a prediction that equals its label, XGBoost's reg:quantileerror says "too high". A quantile
    that starts at the top of a capped label then sees no difference between rows, and never moves.
    So `xgboost.quantiles` gives such a row no gradient.
    """
    if recipe.params["objective"] == "reg:absoluteerror":
        grad = -np.sign(residuals)
    else:
        grad = (residuals <= 0) - np.array(recipe.levels, np.float32)
        if isinstance(recipe.params["quantile_alpha"], list):
            grad[residuals == 0] = 0
    hess = np.ones_like(grad)
    if weights is not None:
        grad *= weights[:, None]
        hess *= weights[:, None]
    return grad, hess


@dataclass(frozen=True)
class Splits:
    """A tree for each quantile, whose nodes are numbered on from one tree to the next."""

    booster: xgboost.Booster
    trees: list[dict[str, Any]]  # as in a model file

    @property
    def sizes(self) -> list[int]:
        return [len(tree["left_children"]) for tree in self.trees]

    def leaves_of(self, matrix: xgboost.DMatrix) -> NDArray[np.int32]:
        """Where each row ends in each tree."""
        found = self.booster.predict(matrix, pred_leaf=True, validate_features=False)
        leaves = found.reshape(-1, len(self.trees)).astype(np.int32)
        leaves += np.cumsum([0, *self.sizes[:-1]], dtype=np.int32)
        return leaves

    def values(
        self,
        recipe: Recipe,
        leaves: NDArray[np.int32],
        residuals: Columns,
        weights: NDArray[np.float32] | None,
        reducer: Reducer,
    ) -> NDArray[np.float32]:
        """Each leaf's quantile. All ranks call this together."""
        levels = np.repeat(recipe.levels, self.sizes)
        values = group_quantiles(residuals, leaves, weights, levels, reducer)
        if signs := recipe.params.get("monotone_constraints"):
            for tree, own in zip(self.trees, self._by_tree(values), strict=True):
                _make_monotone(tree, own, json.loads(f"[{signs.strip('()')}]"))
        return values

    def with_values(self, values: NDArray[np.float32]) -> list[str]:
        """The trees as `joined` takes them."""
        texts = []
        for tree, own in zip(self.trees, self._by_tree(values), strict=True):
            # A leaf keeps its value where another node keeps its condition.
            mixed = np.where(np.less(tree["left_children"], 0), own, tree["split_conditions"])
            texts.append(
                json.dumps(tree | {"split_conditions": mixed.tolist()}, separators=(",", ":"))
            )
        return texts

    def _by_tree(self, values: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        return np.split(values, np.cumsum(self.sizes[:-1], dtype=np.intp))


def splits_of(booster: xgboost.Booster) -> Splits:
    trees = forest_of(json.loads(booster.save_raw("json")))["trees"]
    for tree in trees:
        del tree["id"]
    return Splits(booster, trees)


def _make_monotone(tree: dict[str, Any], values: NDArray[np.float32], signs: Sequence[int]) -> None:
    """Clip the leaves, so that the two sides of a constrained split stay either side of a bound.

    XGBoost does the same as it grows the tree, but to the values that the quantiles replace.
    """
    children = zip(tree["left_children"], tree["right_children"], strict=True)
    inner = [(node, list(pair)) for node, pair in enumerate(children) if pair[0] >= 0]
    mass = np.array(tree["sum_hessian"])
    for node, pair in reversed(inner):  # children come after their parent
        values[node] = values[pair] @ mass[pair] / (mass[pair].sum() or 1)
    low, high = np.full_like(values, -np.inf), np.full_like(values, np.inf)
    for node, pair in inner:
        low[pair], high[pair], feature = low[node], high[node], tree["split_indices"][node]
        if sign := feature < len(signs) and signs[feature]:
            lower, upper = pair[::sign]
            high[lower] = low[upper] = values[pair].clip(low[node], high[node]).mean()
    values.clip(low, high, out=values)
