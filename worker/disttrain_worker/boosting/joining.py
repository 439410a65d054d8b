"""Takes Boosters apart into their trees, and joins trees into one model that XGBoost loads."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from disttrain_worker.boosting.documents import forest_of


def taken_apart(booster: xgboost.Booster, scale: float = 1) -> tuple[str, list[str]]:
    """The model without its trees, and each tree without its id. As text, they stay small.

    The leaves' values are multiplied by `scale`.
    """
    trees = []

    def take_trees(node: dict[str, Any]) -> dict[str, Any] | None:
        if "tree_param" in node:
            del node["id"]
            if scale != 1:
                scale_leaves(node, scale)
            trees.append(json.dumps(node, separators=(",", ":")))
            return None
        return node | {"trees": []} if "trees" in node else node

    outline = json.loads(booster.save_raw("json"), object_hook=take_trees)
    return json.dumps(outline), trees


def scale_leaves(tree: dict[str, Any], scale: float) -> None:
    # A leaf keeps its value where another node keeps its condition.
    values = np.array(tree["split_conditions"])
    values[np.array(tree["left_children"]) < 0] *= scale
    tree["split_conditions"] = values.tolist()


def empty_tree(features: int) -> str:
    """One leaf of value 0, as `taken_apart` would give it."""
    sizes = {"num_deleted": 0, "num_feature": features, "num_nodes": 1, "size_leaf_vector": 1}
    tree = {
        "tree_param": {name: str(size) for name, size in sizes.items()},
        **{name: [0.0] for name in ("base_weights", "loss_changes", "split_conditions")},
        **{name: [0] for name in ("default_left", "split_indices", "split_type")},
        **{name: [-1] for name in ("left_children", "right_children")},
        **{f"categories{part}": [] for part in ("", "_nodes", "_segments", "_sizes")},
        "parents": [2**31 - 1],
        "sum_hessian": [1.0],  # SHAP values divide by it
    }
    return json.dumps(tree, separators=(",", ":"))


def joined(outline: str, trees: Sequence[str], parallel: int, classes: int) -> bytearray:
    """A model file. `trees` go by round, then by class, with `parallel` trees for each."""
    document = json.loads(outline)
    booster, forest = document["learner"]["gradient_booster"], forest_of(document)
    if "weight_drop" in booster:
        booster["weight_drop"] = booster["weight_drop"][: len(trees)]
    forest |= {
        "gbtree_model_param": {"num_parallel_tree": str(parallel), "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, parallel * classes)),
        "tree_info": [index // parallel % classes for index in range(len(trees))],
    }
    numbered = ",".join(f'{{"id":{index},{tree[1:]}' for index, tree in enumerate(trees))
    return bytearray(json.dumps(document).replace('"trees": []', f'"trees": [{numbered}]').encode())
