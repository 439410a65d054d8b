"""From what a function returns to a Booster that is fit to publish."""

import hashlib
import json
from itertools import islice
from typing import Any

import numpy as np
import xgboost

from disttrain.errors import DataError, SpecError
from disttrain_worker.boosting.model_files import booster_of, export_booster, unsign
from disttrain_worker.collectives import Peers
from disttrain_worker.features.encoding import encode_batches
from disttrain_worker.functions.xgboost.lineage import LINEAGE, Lineage, lineage_of
from disttrain_worker.functions.xgboost.rank_local import rank_local_setting
from disttrain_worker.sources import Shard
from disttrain_worker.training.learner import Export


def export_returned(returned: Any, train: Shard | None, peers: Peers) -> Export:
    """On rank 0, the model's files, unless it is refused. All ranks call this together."""
    booster = _booster_in(returned, to_publish=peers.rank == 0)
    if booster is not None and peers.rank == 0:
        # A setting may have changed since the Booster met its matrix.
        setting = booster.attr(LINEAGE) and peers.world_size > 1 and rank_local_setting(booster)
        if objection := lineage_of(booster).objection or setting:
            raise SpecError(f"the function's model cannot be published: {objection}")
    _check_alike(booster, peers)
    if booster is None or peers.rank:
        return Export({}, {})
    lineage = lineage_of(booster)
    if not _is_finite(booster) or _overflows(booster, lineage, train):
        raise DataError(
            "training diverged: the function's model holds or predicts values that are not finite;"
            " look for such gradients or labels, or lower `eta` in xgboost.params"
        )
    booster.set_attr(**{LINEAGE: None})
    unsign(booster)
    # Histograms inherited from a continued model would tell of other rows and scores.
    return export_booster(booster, lineage.signature and lineage.signature.with_distributions(None))


def _booster_in(result: Any, *, to_publish: bool) -> xgboost.Booster | None:
    if result is None or isinstance(result, xgboost.Booster):
        return result
    if not hasattr(result, "get_booster"):
        if to_publish:
            raise SpecError(f"the function returned a {type(result).__name__}, not a Booster")
        return None
    classes = list(getattr(result, "classes_", []))
    if classes != list(range(len(classes))):
        raise SpecError(
            f"the returned {type(result).__name__} keeps its classes outside its Booster, where"
            " scoring cannot find them; train on to_dmatrix(), which names them from data.label"
        )
    booster = booster_of(result)
    if classes:  # as its `save_model` would, so that any objective answers in classes
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": "classifier"}))
    return booster


def _check_alike(booster: xgboost.Booster | None, peers: Peers) -> None:
    """Those ranks that return a Booster must agree, in the rounds that all of them have kept."""
    if peers.world_size == 1:
        return
    kept = peers.allgather(None if booster is None else booster.num_boosted_rounds())
    digest, shared = None, min((rounds for rounds in kept if rounds is not None), default=0)
    if booster is not None:
        bare = booster[:shared] if 0 < shared < max(filter(None, kept)) else booster.copy()
        bare.feature_names = bare.feature_types = None
        bare.set_attr(**dict.fromkeys(bare.attributes()))
        digest = hashlib.sha256(bare.save_raw("ubj")).hexdigest()
    first, *others = peers.allgather(digest)
    if first and (odd := [rank for rank, own in enumerate(others, 1) if own not in (None, first)]):
        raise DataError(
            f"ranks 0 and {odd[0]} returned different models, so rank 0's is not that of all the"
            " rows; train alike on every rank, in the function's own thread, or set replicas to 1"
        )


def _is_finite(booster: xgboost.Booster) -> bool:
    values: list[float] = []

    def collect(node: dict[str, Any]) -> None:
        if "base_score" in node:
            values.extend(json.loads(node["base_score"]))
        if "left_children" in node:  # a tree, whose leaves hold one value or a vector
            leaves = np.array(node["split_conditions"])[np.array(node["left_children"]) < 0]
            values.append(np.sum(node.get("leaf_weights", leaves)))
        values.append(np.sum(node.get("weights", 0)) + np.sum(node.get("weight_drop", 0)))

    json.loads(booster.save_raw("json"), object_hook=collect)
    return bool(np.isfinite(values).all())


def _overflows(booster: xgboost.Booster, lineage: Lineage, train: Shard | None) -> bool:
    """Finite leaves can add up to more than `exp` can take. One batch shows a diverged model."""
    if train is None or lineage.signature is None or lineage.source is None:
        return False
    blocks = islice(encode_batches(lineage.signature.features, train), 1)
    scores = (booster.inplace_predict(block, validate_features=False) for block in blocks)
    return not all(np.isfinite(each).all() for each in scores)
