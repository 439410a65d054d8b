"""Loads the model of any XGBoost release into ours, with nothing lost.

What other releases are known to write differently is translated. Beyond that there is one rule:
all that a file holds must still be there when our XGBoost has loaded it and saved it again.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import xgboost

from disttrain.errors import DataError
from disttrain_worker.boosting.documents import Document, forest_of, output_count, parse, to_json
from disttrain_worker.boosting.model_files import ATTRIBUTE

_OURS = tuple(map(int, xgboost.__version__.split(".")[:2]))
_READ_BY_US = ("version", "attributes", "feature_names")


def release_of(document: Document) -> tuple[int, ...]:
    return tuple(map(int, document["version"]))


def sorts_quantiles(document: Document, learner: Document) -> bool:
    """From 3.4 on, XGBoost puts quantiles that cross in order. `learner` is the loaded model's."""
    has_several = learner["objective"]["name"] == "reg:quantileerror" and output_count(learner) > 1
    return has_several and release_of(document) >= (3, 4)


def load_booster(
    content: bytes, document: Document, location: str, ignored: Collection[str]
) -> xgboost.Booster:
    """`document` is the parsed `content`, and is translated in place."""
    release = release_of(document)
    saved_by = f"{location} was saved by XGBoost {'.'.join(map(str, release))}"
    ours = f"XGBoost {xgboost.__version__}, which scores it here,"
    translated = [step(document) for step in (_scale_leaves, _list_vector_leaves, _raw_intercept)]
    content = to_json(document) if any(translated) else content
    try:
        booster = xgboost.Booster(model_file=bytearray(content))
        loaded = parse(bytes(booster.save_raw("ubj"))) if _may_hold_more(document) else document
    except ValueError as error:
        reason = re.sub(r"^\[.*?\] \S+ ", "", str(error)).partition("\n")[0]
        raise DataError(f"{saved_by}, and {ours} cannot load it: {reason}") from None
    if lost := sorted(set(_lost(document, loaded, "")).difference(ignored)):
        raise DataError(
            f"{saved_by}, and {ours} would drop or change its fields {lost}. Train it with that"
            " release, or if scores do not depend on them, list them in predict.ignoreModelFields"
            " (`ignore_model_fields` of load_model)"
        )
    return booster


def _may_hold_more(document: Document) -> bool:
    """Whether the file may have fields that our XGBoost would drop on loading it.

    A newer release's file may, and so may one of our release that disttrain did not write. Of an
    older file, XGBoost drops only training parameters.
    """
    release = release_of(document)[:2]
    return release > _OURS if ATTRIBUTE in document["learner"]["attributes"] else release >= _OURS


def _lost(saved: Any, loaded: Any, name: str) -> Iterator[str]:
    """The names of the fields that `loaded` lacks, or has another value in."""
    if saved is loaded or name in _READ_BY_US:
        return
    if isinstance(saved, dict) and isinstance(loaded, dict):
        for key, value in saved.items():
            yield from _lost(value, loaded.get(key), key)
    elif isinstance(saved, list) and saved and isinstance(saved[0], dict) and loaded:
        yield from [name] * (len(saved) != len(loaded))
        for one, other in zip(saved, loaded, strict=False):
            yield from _lost(one, other, name)
    elif not (_is_empty(saved) if loaded is None else _same(saved, loaded)):
        yield name


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict | np.ndarray) and not len(value))


def _same(saved: Any, loaded: Any) -> bool:
    if np.asarray(loaded).dtype.kind == "f":
        return np.array_equal(np.asarray(saved, "f4"), np.asarray(loaded, "f4"), equal_nan=True)
    if isinstance(saved, str) and isinstance(loaded, str) and saved != loaded:
        try:  # parameters are text, in which "5E-1" and "[0.5]" are the same number
            saved, loaded = (np.array(s.strip("[]").split(","), "f4") for s in (saved, loaded))
        except ValueError:
            return False
        return len(saved) in (1, len(loaded)) and bool(np.all(saved == loaded))
    return np.array_equal(saved, loaded)


def _scale_leaves(document: Document) -> bool:
    """From 3.3 on, dart is `gbtree` with a weight for each tree, which ours would not apply."""
    booster, forest = document["learner"]["gradient_booster"], forest_of(document)
    holder = forest if "weight_drop" in forest else booster  # 3.4 moved it
    if booster["name"] != "gbtree" or not len(holder.get("weight_drop", [])):
        return False
    for tree, weight in zip(forest["trees"], holder.pop("weight_drop"), strict=True):
        if "leaf_weights" in tree:
            tree["leaf_weights"] = np.float32(weight) * np.asarray(tree["leaf_weights"], "f4")
        else:
            values = np.asarray(tree["split_conditions"], "f4")
            is_leaf = np.asarray(tree["left_children"]) == -1
            tree["split_conditions"] = np.where(is_leaf, np.float32(weight) * values, values)
    return True


def _list_vector_leaves(document: Document) -> bool:
    """Before 3.2, a tree of several outputs had no list of its leaves, and ours would crash."""
    trees = [
        tree
        for tree in forest_of(document).get("trees", [])
        if int(tree["tree_param"]["size_leaf_vector"]) > 1 and "leaf_weights" not in tree
    ]
    for tree in trees:
        is_leaf = np.asarray(tree["left_children"]) == -1
        tree["leaf_weights"] = np.reshape(tree["base_weights"], (len(is_leaf), -1))[is_leaf].ravel()
        tree["right_children"] = np.where(is_leaf, is_leaf.cumsum() - 1, tree["right_children"])
        tree["loss_changes"] = tree["sum_hessian"] = np.zeros(len(is_leaf))
    return bool(trees)


def _raw_intercept(document: Document) -> bool:
    """Before 1.3.1, the `base_score` of `binary:logitraw` was a probability, not a margin."""
    learner = document["learner"]
    if release_of(document) >= (1, 3, 1) or learner["objective"]["name"] != "binary:logitraw":
        return False
    probability = float(learner["learner_model_param"]["base_score"])
    learner["learner_model_param"]["base_score"] = f"{np.log(probability / (1 - probability)):.8E}"
    return True
