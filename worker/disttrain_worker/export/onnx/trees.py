"""XGBoost's trees as one TreeEnsembleRegressor, which gives each tree's value apart.

That operator tests no sets, so a split on categories becomes comparisons with the ends of the
ranges of codes in its set. They share the split's two children, which onnxruntime allows as long as
no node is reached twice through a false branch, or through one after a true branch.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.export.forest import Tree
from disttrain_worker.export.onnx.graph import ML, Tensor

_LONGEST_CHAIN = 6  # more ranges than these are halved first
_NODE_ATTRIBUTES = (
    *("nodes_treeids", "nodes_nodeids", "nodes_modes", "nodes_featureids", "nodes_values"),
    *("nodes_truenodeids", "nodes_falsenodeids", "nodes_missing_value_tracks_true"),
)
_TARGET_ATTRIBUTES = ("target_treeids", "target_nodeids", "target_ids", "target_weights")


class Ensemble:
    def __init__(self, used: Sequence[int], intercept: NDArray[np.float32]) -> None:
        """`used` are the features that the matrix has columns for."""
        self._columns = {feature: at for at, feature in enumerate(used)}
        self._nodes: list[tuple[int, int, str, int, float, int, int, int]] = []
        self._targets: list[tuple[int, int, int, float]] = []
        self._counts = [1] * len(intercept)  # the terms of each output's sum
        self._tree = self._last_node = 0
        self._leaf(0)
        self._targets += [(0, 0, output, float(start)) for output, start in enumerate(intercept)]

    @property
    def term_count(self) -> int:
        return max(self._counts)

    def terms(self, rows: Tensor) -> Tensor:
        """By row, term and output: the intercept, and then the value of each tree."""
        columns = (*zip(*self._nodes, strict=True), *zip(*self._targets, strict=True))
        attributes = dict(zip(_NODE_ATTRIBUTES + _TARGET_ATTRIBUTES, columns, strict=True))
        targets = self.term_count * len(self._counts)
        values = rows.op("TreeEnsembleRegressor", domain=ML, n_targets=targets, **attributes)
        return values.reshape(-1, self.term_count, len(self._counts))

    def add(self, tree: Tree, values: NDArray[np.float32]) -> None:
        self._tree, self._last_node = self._tree + 1, len(tree.left)
        targets = []
        for output in range(tree.output, tree.output + values.shape[1]):
            targets.append(self._counts[output] * len(self._counts) + output)
            self._counts[output] += 1
        leaves = values.tolist()
        for node in tree.nodes():
            left, right = tree.left[node], tree.right[node]
            if left < 0:
                self._leaf(node)
                weights = zip(targets, leaves[node], strict=True)
                self._targets += [(self._tree, node, target, weight) for target, weight in weights]
                continue
            column, goes_left = self._columns[tree.features[node]], tree.missing_goes_left[node]
            if node in tree.categories:
                ranges = _ranges(tree.categories[node], inside=right, outside=left)
                search = self._new_node()
                self._test(node, column, -math.inf, left if goes_left else right, search, missing=1)
                self._search(search, column, ranges, is_last=True)
            else:
                self._test(node, column, tree.thresholds[node], left, right, goes_left)

    def _search(
        self, node: int, column: int, ranges: list[tuple[float, int]], is_last: bool
    ) -> None:
        """Send a code to the child of the first range that ends above it."""
        if len(ranges) > _LONGEST_CHAIN:
            half, lower, upper = len(ranges) // 2, self._new_node(), self._new_node()
            self._test(node, column, ranges[half - 1][0], lower, upper)
            self._search(lower, column, ranges[:half], is_last=False)
            self._search(upper, column, ranges[half:], is_last)
            return
        for end, child in ranges[: -2 if is_last else None]:
            self._test(node, column, end, child, node := self._new_node())
        if is_last:
            self._test(node, column, *ranges[-2], ranges[-1][1])
        else:
            self._leaf(node)  # which no code reaches

    def _test(
        self, node: int, column: int, end: float, below: int, otherwise: int, missing: int = 0
    ) -> None:
        self._nodes.append((self._tree, node, "BRANCH_LT", column, end, below, otherwise, missing))

    def _leaf(self, node: int) -> None:
        self._nodes.append((self._tree, node, "LEAF", 0, 0.0, 0, 0, 0))

    def _new_node(self) -> int:
        self._last_node += 1
        return self._last_node


def _ranges(codes: Sequence[int], inside: int, outside: int) -> list[tuple[float, int]]:
    """Where each range of codes ends, and which child it goes to. There are at least two."""
    members = set(codes)
    starts = [(float(code), outside) for code in members if code - 1 not in members]
    ends = [(code + 1.0, inside) for code in members if code + 1 not in members]
    return [*(sorted(starts + ends) or [(-math.inf, inside)]), (math.inf, outside)]
