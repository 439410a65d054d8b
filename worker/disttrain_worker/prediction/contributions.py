"""A Booster's SHAP values, added up by the user's columns.

XGBoost's TreeSHAP answers for every output and every feature at once, which for many classes or a
sparse column is far more than is wanted. So it gets a Booster with only one output's trees, and
only the features that the model uses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.boosting.documents import (
    Document,
    forest_of,
    output_count,
    parse,
    to_ubjson,
)
from disttrain_worker.features.encoding import Block, Feature, first_slots, width_of
from disttrain_worker.features.signature import Signature
from disttrain_worker.training.explainer import Contributions, Explainer

_LEAST_COVER = 1e-20

# One output's contribution for each feature that the model uses, exactly or not.
_Attribution = Callable[[Block, bool], NDArray[Any]]


def booster_explainer(
    booster: xgboost.Booster,
    signature: Signature,
    *,
    rounds: int = 0,
    missing: float = np.nan,
) -> Explainer:
    """`booster` predicts without the label's origin, and with its first `rounds`; 0 is all."""
    document = parse(bytes(booster.save_raw("ubj")))
    outputs, forest = output_count(document["learner"]), forest_of(document)
    rounds = min(rounds, booster.num_boosted_rounds())
    parts: _Linear | _Trees
    if "trees" in forest:
        parts = _Trees.of(document, rounds, missing)
    else:
        parts = _Linear(np.asarray(forest["weights"], float).reshape(-1, outputs)[:-1], missing)
    columns, slots = _columns(signature.features, used := parts.used())
    starts = np.searchsorted(used, [each.start for each in slots])
    is_used = np.diff(starts, append=len(used)) > 0

    def margins(block: Block) -> NDArray[np.float32]:
        options: dict[str, Any] = {"validate_features": False, "strict_shape": True}
        if isinstance(parts, _Linear):  # a copy, since threads may not share such a Booster
            matrix = xgboost.DMatrix(block, missing=missing)
            return booster.copy().predict(matrix, output_margin=True, **options)
        options |= {"predict_type": "margin", "iteration_range": (0, rounds), "missing": missing}
        return np.asarray(booster.inplace_predict(block, **options))

    empty_row = np.full((1, len(used)), np.nan, np.float32)
    empty_margins = margins(_empty_row(signature.features, booster.num_features()))[0]

    @cache
    def attribution(output: int) -> tuple[_Attribution, float]:
        """The baseline is what the contributions leave of any row's margin."""
        attribute = parts.attribution(output, used)
        baseline = float(empty_margins[output]) - attribute(empty_row, True).sum(dtype=float)
        return attribute, baseline + (signature.target.origin or 0)

    def of_output(block: Block, output: int, exactly: bool) -> Contributions:
        attribute, baseline = attribution(output)
        found = np.zeros((block.shape[0], len(columns) + 1))
        found[:, -1] = baseline
        by_feature = attribute(block[:, used], exactly)
        sums = np.add.reduceat(by_feature, starts[is_used], axis=1, dtype=float)
        found[:, np.flatnonzero(is_used)] = sums
        return found

    nodes = np.array([len(tree["parents"]) for tree in getattr(parts, "trees", ())])
    work = float(nodes @ np.log2(nodes + 1))
    return Explainer(
        signature.target, columns, slots, outputs, margins, of_output, len(nodes), work
    )


@dataclass(frozen=True)
class _Linear:
    """A feature contributes its value times its weight: the baseline is a row of zeros."""

    weights: NDArray[np.float64]  # by feature and output
    missing: float

    def used(self) -> NDArray[np.intp]:
        return _at_least_one(np.flatnonzero(self.weights.any(axis=1)))

    def attribution(self, output: int, used: NDArray[np.intp]) -> _Attribution:
        return partial(self._products, self.weights[used, output])

    def _products(self, weights: NDArray[np.float64], block: Block, _: bool) -> NDArray[Any]:
        values = block if isinstance(block, np.ndarray) else block.toarray()
        is_missing = np.isnan(values) | (values == np.float32(self.missing))
        return np.where(is_missing, 0, values * weights)


@dataclass(frozen=True)
class _Trees:
    trees: list[Document]
    outputs: list[int]  # which one each tree adds to
    weights: Sequence[float]  # dart's
    version: list[int]
    missing: float

    @classmethod
    def of(cls, document: Document, rounds: int, missing: float) -> Self:
        forest = forest_of(document)
        trees = forest["trees"][: forest["iteration_indptr"][rounds or -1]]
        if any("leaf_weights" in tree for tree in trees):
            raise DataError(
                "XGBoost cannot explain trees whose leaves hold vectors; train the model without"
                " `multi_strategy: multi_output_tree`"
            )
        if not all(tree["sum_hessian"].any() for tree in trees if len(tree["parents"]) > 1):
            raise DataError(
                "the model cannot be explained: its trees record no cover (sum_hessian)"
            )
        weights = document["learner"]["gradient_booster"].get("weight_drop", [1] * len(trees))
        return cls(trees, forest["tree_info"], weights, document["version"], missing)

    def used(self) -> NDArray[np.intp]:
        splits = [tree["split_indices"][tree["left_children"] >= 0] for tree in self.trees]
        return _at_least_one(np.unique(np.concatenate([np.empty(0, np.intp), *splits])))

    def attribution(self, output: int, used: NDArray[np.intp]) -> _Attribution:
        own = zip(self.trees, self.weights, self.outputs, strict=False)
        trees = [_narrowed(tree, weight, used) for tree, weight, to in own if to == output]
        model = to_ubjson(_bare_model(trees, len(used), self.version))
        return partial(self._shap_values, xgboost.Booster(model_file=bytearray(model)))

    def _shap_values(self, booster: xgboost.Booster, block: Block, exactly: bool) -> NDArray[Any]:
        matrix = xgboost.DMatrix(block, missing=self.missing)
        found = booster.predict(matrix, pred_contribs=True, approx_contribs=not exactly)
        return found[:, :-1]


def _narrowed(tree: Document, weight: float, used: NDArray[np.intp]) -> Document:
    """The tree with its leaves times `weight`, for a table of only the `used` features."""
    is_leaf, values = tree["left_children"] < 0, tree["split_conditions"]
    indices = tree["split_indices"]
    is_deleted = indices == np.iinfo(np.int32).max  # XGBoost's mark, after pruning
    places = np.where(is_leaf, is_deleted * indices, np.searchsorted(used, indices))
    if weight != 1:
        values = np.where(is_leaf, values * np.float32(weight), values)
    return tree | {
        "split_indices": places.astype(np.int32),
        "split_conditions": values,
        "sum_hessian": _positive_covers(tree),
        "tree_param": tree["tree_param"] | {"num_feature": str(len(used))},
    }


def _positive_covers(tree: Document) -> NDArray[np.float32]:
    """TreeSHAP divides by them, and a node that only rows without weight have reached has none."""
    covers: NDArray[np.float32] = tree["sum_hessian"]
    if covers.min() > 0:
        return covers
    covers, downward = np.maximum(covers, _LEAST_COVER), [0]
    children = np.column_stack([tree["left_children"], tree["right_children"]])
    for node in downward:
        downward += children[node].tolist() if children[node, 0] >= 0 else []
    for node in reversed(downward):
        covers[node] = covers[children[node]].sum() if children[node, 0] >= 0 else covers[node]
    return covers


def _bare_model(trees: list[Document], features: int, version: list[int]) -> Document:
    """A model whose margin is the sum of these trees."""
    forest = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(len(trees) + 1)),
        "tree_info": [0] * len(trees),
        "trees": [tree | {"id": place} for place, tree in enumerate(trees)],
    }
    sizes = {"base_score": "[0]", "num_class": "0", "num_feature": str(features)}
    learner = {
        "attributes": {},
        "gradient_booster": {"name": "gbtree", "model": forest},
        "learner_model_param": sizes | {"boost_from_average": "0", "num_target": "1"},
        "objective": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return {"learner": learner, "version": version}


def _at_least_one(used: NDArray[np.intp]) -> NDArray[np.intp]:
    """XGBoost takes no table without columns."""
    return used if len(used) else np.zeros(1, np.intp)


def _columns(features: Sequence[Feature], used: NDArray[np.intp]) -> tuple[list[str], list[range]]:
    if features[0].kind == "sparse":
        indices = used.tolist()
        return [f"{features[0].column}[{i}]" for i in indices], [range(i, i + 1) for i in indices]
    ends = [*first_slots(features), width_of(features)]
    return [feature.column for feature in features], [range(*pair) for pair in pairwise(ends)]


def _empty_row(features: Sequence[Feature], width: int) -> Block:
    if features[0].kind != "sparse":
        return np.full((1, width), np.nan, np.float32)
    from scipy.sparse import csr_matrix

    return csr_matrix((1, width), dtype=np.float32)
