"""Regression on labels such as 1,700,000,042, which are learnt as distances from an origin."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from numpy.typing import ArrayLike

from disttrain.errors import DataError
from disttrain_worker.features.labels import Target

# Their loss depends on the label less the prediction alone, so the origin makes no difference.
OF_DISTANCES = (
    "reg:squarederror",
    "reg:absoluteerror",
    "reg:pseudohubererror",
    "reg:quantileerror",
)
_TRAINED_START = "disttrain_base_score"


def check_origin(params: Mapping[str, Any], target: Target) -> None:
    if target.origin is not None and params.get("objective") not in OF_DISTANCES:
        raise DataError(
            f"the label {target.column!r} varies too little around {target.origin:,.10g} for"
            " XGBoost's float32, and can be learnt as a distance from there only if"
            f" xgboost.params.objective is one of {', '.join(OF_DISTANCES)}"
        )


def params_from_origin(params: Mapping[str, Any], target: Target) -> dict[str, Any]:
    """The parameters to override when labels are learnt less their origin: `base_score`."""
    check_origin(params, target)
    if target.origin is None or "base_score" not in params:
        return {}
    return {"base_score": params["base_score"] - target.origin}


def add_origin(booster: xgboost.Booster, origin: float) -> None:
    """Add the origin to `base_score`, so that stock XGBoost predicts the label itself."""
    booster.set_attr(**{_TRAINED_START: add_to_start(booster, origin)})


def add_to_start(booster: xgboost.Booster, amounts: ArrayLike) -> str:
    """Raise `base_score` by one amount, or by one for each output. Returns what it was."""
    start: str = json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"]
    booster.set_param("base_score", json.dumps(np.add(json.loads(start), amounts).tolist()))
    return start


def remove_origin(booster: xgboost.Booster) -> None:
    """Undo `add_origin`. We add the origin to predictions ourselves, in float64."""
    booster.set_param("base_score", booster.attr(_TRAINED_START))
    booster.set_attr(**{_TRAINED_START: None})
