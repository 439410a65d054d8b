"""An XGBoost model file as a Model, whether we wrote it or stock XGBoost did."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy.special import softmax

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain_worker.boosting.model_files import ATTRIBUTE
from disttrain_worker.features.encoding import Block, Feature
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.prediction.model import Model, Scores, UnnamedFeaturesError


def booster_model(content: bytes, location: str, unnamed: Sequence[pa.Field]) -> Model:
    try:
        if not content.lstrip().startswith(b"{"):
            raise ValueError
        booster = xgboost.Booster(model_file=bytearray(content))
    except ValueError:
        raise DataError(
            f"{location} is not an XGBoost model in UBJSON or JSON; a pickle is read only from a"
            " file named *.joblib or *.pkl"
        ) from None
    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    count = (
        2 if objective == "binary:logistic" else int(learner["learner_model_param"]["num_class"])
    )
    gives_probabilities = objective == "binary:logistic" or objective.startswith("multi:")
    if ours := booster.attr(ATTRIBUTE):
        signature = Signature.parse(ours)
    else:
        features = _stock_features(booster, location, unnamed)
        text = [(f.column, pa.string()) for f in features if f.categories]
        signature = Signature.of(features, Target(problem=Problem.REGRESSION), pa.schema(text))
    target = signature.target
    if gives_probabilities and len(target.classes or []) != count:
        problem = Problem.MULTICLASS if objective.startswith("multi:") else Problem.BINARY
        target = target.model_copy(update={"problem": problem, "classes": list(range(count))})
    elif target.classes and not gives_probabilities:  # a custom objective's raw margins
        target = Target(problem=Problem.REGRESSION)
    # As XGBoost's scikit-learn classes do with a model that they stopped early.
    best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
    missing = np.float32((booster.attr("missing") or "nan").replace("None", "nan"))
    options: dict[str, Any] = {
        "validate_features": False,
        "iteration_range": (0, int(best) + 1 if best else 0),
    }

    def score(block: Block) -> Scores:
        if isinstance(block, np.ndarray) and not np.isnan(missing):
            block = np.where(block == missing, np.float32("nan"), block)
        if learner["gradient_booster"]["name"] == "gblinear":
            return np.asarray(booster.predict(xgboost.DMatrix(block), **options))
        if objective == "multi:softmax":
            margins = booster.inplace_predict(block, predict_type="margin", **options)
            return np.asarray(softmax(margins, axis=1))
        return np.asarray(booster.inplace_predict(block, **options))

    return Model(signature.model_copy(update={"target": target}), score)


def _stock_features(
    booster: xgboost.Booster, location: str, unnamed: Sequence[pa.Field]
) -> list[Feature]:
    count = booster.num_features()
    if len(unnamed) == 1 and pa.types.is_map(unnamed[0].type):
        return [Feature(column=unnamed[0].name, kind="sparse", width=count)]
    names = booster.feature_names or [field.name for field in unnamed]
    if len(names) != count:
        raise UnnamedFeaturesError(
            f"{location} names none of its {count} features, so it needs a table with just those"
            f" columns, in order, beside the ones in `keep`; this one has {len(names)}"
        )
    stored: list[dict[str, Any]] = []
    if "c" in (booster.feature_types or []):
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    features = []
    for name, column in zip(names, stored or [{"values": []}] * count, strict=True):
        categories = _stock_categories(column, name, location) or None
        kind: Any = "category" if categories else "number"
        features.append(Feature(column=name, kind=kind, categories=categories))
    return features


def _stock_categories(column: dict[str, Any], name: str, location: str) -> list[Any]:
    values, offsets = column["values"], column.get("offsets")
    if not offsets:
        return list(values)
    if min(values, default=0) < 0:
        raise DataError(
            f"{location} has categories outside ASCII in {name!r}, whose names XGBoost does not"
            " save correctly; train the model with disttrain, or on numeric codes"
        )
    return [bytes(values[a:b]).decode() for a, b in pairwise(offsets)]
