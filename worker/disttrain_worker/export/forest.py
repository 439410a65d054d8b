"""What a booster's file says about scoring: its trees or weights, its intercept and objective."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.boosting.documents import Document, forest_of, output_count, parse
from disttrain_worker.boosting.origin import remove_origin
from disttrain_worker.prediction.boosters import Estimator
from disttrain_worker.prediction.model import Model
from disttrain_worker.prediction.releases import sorts_quantiles


@dataclass(frozen=True)
class Tree:
    """Each list has an entry for each node, and the root is first."""

    left: list[int]  # -1 at a leaf
    right: list[int]
    features: list[int]
    thresholds: list[float]  # a value below goes left
    missing_goes_left: list[int]
    categories: dict[int, list[int]]  # by node, the codes that go right
    values: NDArray[np.float32]  # of the leaves, with a column for each output of the tree
    output: int  # the first of those outputs

    @classmethod
    def of(cls, tree: Document, output: int) -> Self:
        left, right, features, default_left, nodes, starts, sizes, codes = (
            np.asarray(tree.get(name, []), int).tolist()
            for name in (
                *("left_children", "right_children", "split_indices", "default_left"),
                *("categories_nodes", "categories_segments", "categories_sizes", "categories"),
            )
        )
        thresholds = np.asarray(tree["split_conditions"], np.float32)
        values = thresholds[:, None]
        if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:
            leaves = np.asarray(tree["leaf_weights"], np.float32).reshape(-1, width)
            values = leaves[np.where(np.less(left, 0), right, 0)]
        sets = {n: codes[at : at + size] for n, at, size in zip(nodes, starts, sizes, strict=True)}
        return cls(left, right, features, thresholds.tolist(), default_left, sets, values, output)

    def nodes(self) -> list[int]:
        """Those that a row can reach, each before its children. Pruning leaves others behind."""
        found = [0]
        for node in found:
            if self.left[node] >= 0:
                found += (self.left[node], self.right[node])
        return found


@dataclass(frozen=True)
class Forest:
    objective: str
    base_score: NDArray[np.float32]  # for each output, before the objective's link
    trees: list[Tree]  # in the order in which XGBoost adds them up
    tree_weights: NDArray[np.float32] | None  # of dart
    linear: NDArray[np.float32] | None  # gblinear's row for each feature, and then its bias
    missing: float  # a value that stands for a missing one, beside NaN
    sorts_outputs: bool  # as XGBoost does with quantiles, from 3.4 on

    @classmethod
    def of(cls, model: Model) -> Self:
        stored, booster = parse(model.file.content), model.file.open(unnamed=None).native()
        if model.signature.target.origin is not None:
            remove_origin(booster)
        document, estimator = parse(bytes(booster.save_raw("ubj"))), Estimator.of(stored)
        learner, forest = document["learner"], forest_of(document)
        shape, objective = learner["learner_model_param"], learner["objective"]["name"]
        outputs = output_count(learner)
        trees = list(zip(forest.get("trees", []), forest.get("tree_info", []), strict=True))
        if 0 < estimator.rounds < booster.num_boosted_rounds():
            trees = trees[: forest["iteration_indptr"][estimator.rounds]]
        weights, linear = learner["gradient_booster"].get("weight_drop"), forest.get("weights")
        return cls(
            objective,
            np.broadcast_to(np.array(json.loads(shape["base_score"]), np.float32), outputs),
            [Tree.of(tree, int(output)) for tree, output in trees],
            None if weights is None else np.asarray(weights, np.float32)[: len(trees)],
            None if linear is None else np.asarray(linear, np.float32).reshape(-1, outputs),
            estimator.missing,
            sorts_quantiles(stored, learner),
        )

    def landmarks(self) -> dict[int, list[float]]:
        """By feature, a value on either side of each of its splits."""
        thresholds, codes = defaultdict(set), defaultdict(set)
        for tree in self.trees:
            for node in tree.nodes():
                if node in tree.categories:
                    codes[tree.features[node]].update(tree.categories[node])
                elif tree.left[node] >= 0:
                    thresholds[tree.features[node]].add(tree.thresholds[node])
        found = {at: [*map(float, range(max(used, default=0) + 2))] for at, used in codes.items()}
        for feature, values in thresholds.items():
            above = np.array(sorted(values), np.float32)
            with np.errstate(over="ignore"):
                below = np.nextafter(above, -np.inf)
            found[feature] = [*above.tolist(), *below.tolist(), -np.inf, np.inf]
        if self.linear is not None:
            found = {int(at): [-1.0, 2.5] for at in np.flatnonzero(self.linear[:-1].any(axis=1))}
        marker = [] if np.isnan(self.missing) else [self.missing]
        return {feature: values + marker for feature, values in found.items()}
