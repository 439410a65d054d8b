"""An XGBoost model file as a Model, whether we wrote it or stock XGBoost did."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy.special import softmax

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain_worker.boosting.model_files import ATTRIBUTE, stored_categories
from disttrain_worker.features.encoding import Block, Feature
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.prediction.model import Model, Scores, UnnamedFeaturesError


def booster_model(content: bytes, location: str, unnamed: Sequence[pa.Field] | None) -> Model:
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
    if ours := booster.attr(ATTRIBUTE):
        signature = Signature.parse(ours)
    else:
        features = _stock_features(booster, location, unnamed)
        text = [(f.column, pa.string()) for f in features if f.categories]
        signature = Signature.of(features, Target(problem=Problem.REGRESSION), pa.schema(text))
    target = _as_trained(signature.target, learner)
    gain = learner["objective"].get("lambdarank_param", {}).get("ndcg_exp_gain")
    score = _scorer(booster, learner, len(target.classes or []))
    return Model(signature.model_copy(update={"target": target}), score, gain != "0")


def _as_trained(target: Target, learner: dict[str, Any]) -> Target:
    """The objective has the last word, since a function may choose it in its code."""
    objective, known = learner["objective"]["name"], len(target.classes or [])
    if objective == "binary:logistic":
        problem, count = Problem.BINARY, 2
    elif objective.startswith("multi:"):
        problem, count = Problem.MULTICLASS, int(learner["learner_model_param"]["num_class"])
    else:  # with classes, these are a custom objective's raw margins
        return Target(problem=Problem.REGRESSION) if known else target
    if 0 < known <= count:  # classes beyond those of the label had no rows
        return target
    return target.model_copy(update={"problem": problem, "classes": list(range(count))})


def _scorer(
    booster: xgboost.Booster, learner: dict[str, Any], classes: int
) -> Callable[[Block], Scores]:
    # As XGBoost's scikit-learn classes do with a model that they stopped early.
    best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
    missing = np.float32((booster.attr("missing") or "nan").replace("None", "nan"))
    spare = 0 < classes < int(learner["learner_model_param"]["num_class"])
    margin = spare or learner["objective"]["name"] == "multi:softmax"
    options: dict[str, Any] = {
        "validate_features": False,
        "iteration_range": (0, int(best) + 1 if best else 0),
    }

    def score(block: Block) -> Scores:
        if isinstance(block, np.ndarray) and not np.isnan(missing):
            block = np.where(block == missing, np.float32("nan"), block)
        if learner["gradient_booster"]["name"] == "gblinear":
            scores = booster.predict(xgboost.DMatrix(block), output_margin=margin, **options)
        else:
            kind = "margin" if margin else "value"
            scores = booster.inplace_predict(block, predict_type=kind, **options)
        return np.asarray(softmax(scores[:, :classes], axis=1) if margin else scores)

    return score


def _stock_features(
    booster: xgboost.Booster, location: str, unnamed: Sequence[pa.Field] | None
) -> list[Feature]:
    count = booster.num_features()
    if unnamed is None:
        unnamed = [pa.field(str(position), pa.float32()) for position in range(count)]
    if len(unnamed) == 1 and pa.types.is_map(unnamed[0].type):
        return [Feature(column=unnamed[0].name, kind="sparse", width=count)]
    names = booster.feature_names or [field.name for field in unnamed]
    if len(names) != count:
        raise UnnamedFeaturesError(
            f"{location} names none of its {count} features, so it needs a table with just those"
            f" columns, in order, beside the ones in `keep`; this one has {len(names)}"
        )
    stored = stored_categories(booster) or [{"values": []}] * count
    features = []
    for name, column in zip(names, stored, strict=True):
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
