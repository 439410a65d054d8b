"""Makes a model with many categories small, and changes none of its predictions.

A split lists the categories that go right. To send eight of 4,000 to the left, XGBoost lists the
other 3,992. With its two branches exchanged, it lists the eight.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import xgboost

from disttrain_worker.features.encoding import Feature, first_slots

_MANY = 64
_BY_NODE = (
    *("base_weights", "default_left", "left_children", "right_children", "loss_changes"),
    *("split_conditions", "split_indices", "split_type", "sum_hessian"),
)


def with_short_lists(booster: xgboost.Booster, features: Sequence[Feature]) -> xgboost.Booster:
    slots = first_slots(features)
    counts = {slot: len(f.categories or ()) for slot, f in zip(slots, features, strict=True)}
    if max(counts.values()) <= _MANY:
        return booster

    def shorten(node: dict[str, Any]) -> dict[str, Any]:
        # Each tree as it is parsed, so that the long lists are never all in memory.
        return _turned(node, counts) if "tree_param" in node else node

    document = json.loads(booster.save_raw("json"), object_hook=shorten)
    return xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))


def _turned(tree: dict[str, Any], counts: Mapping[int, int]) -> dict[str, Any]:
    """A right child must follow its sibling, so the two exchange their places in every array."""
    places = np.arange(len(tree["parents"]))  # of each node, and so also the node at each place
    lists = {}
    splits = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*splits, strict=True):
        lists[node] = tree["categories"][start : start + size]
        count = counts[tree["split_indices"][node]]
        if count / 2 < size < count:
            lists[node] = sorted(set(range(count)).difference(lists[node]))
            tree["default_left"][node] = int(not tree["default_left"][node])
            left, right = tree["left_children"][node], tree["right_children"][node]
            places[[left, right]] = right, left
    order = places.tolist()
    root, *parents = (tree["parents"][node] for node in order)
    nodes = sorted(order[node] for node in lists)
    sizes = [len(lists[order[node]]) for node in nodes]
    return (
        tree
        | {name: [tree[name][node] for node in order] for name in _BY_NODE}
        | {
            "parents": [root, *(order[parent] for parent in parents)],
            "categories": [code for node in nodes for code in lists[order[node]]],
            "categories_nodes": nodes,
            "categories_segments": list(accumulate(sizes, initial=0))[:-1],
            "categories_sizes": sizes,
        }
    )
