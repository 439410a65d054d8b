"""Opens an XGBoost model file, whether we wrote it or stock XGBoost did."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xgboost
from scipy.special import softmax

from disttrain.errors import DataError
from disttrain.job.metric_names import Problem
from disttrain_worker.boosting.documents import Document, forest_of, output_count, parse
from disttrain_worker.boosting.model_files import ATTRIBUTE
from disttrain_worker.boosting.origin import remove_origin
from disttrain_worker.features.encoding import Block, Feature
from disttrain_worker.features.labels import Classes, Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.prediction.contributions import booster_explainer
from disttrain_worker.prediction.releases import load_booster, release_of, sorts_quantiles
from disttrain_worker.prediction.stock import check_codes, coded_features, stock_features
from disttrain_worker.training.scorer import Score, Scorer, Scores

_FEW_ROWS = 16  # XGBoost scores so few sooner than it wakes its other threads


@dataclass(frozen=True)
class Estimator:
    """What one of XGBoost's scikit-learn classes adds to its Booster. A bare one adds nothing."""

    missing: float
    rounds: int  # up to the best one; 0 is all
    is_classifier: bool
    classes: Classes | None  # unless they are 0, 1, ...

    @classmethod
    def of(cls, document: Document) -> Self:
        attributes = document["learner"]["attributes"]
        settings = json.loads(attributes.get("scikit_learn", "{}"))
        missing = str(settings.get("missing", attributes.get("missing"))).replace("None", "nan")
        rounds = int(attributes.get("best_iteration", -1)) + 1
        if release_of(document) < (1, 6):  # such a file takes each tree of a forest for a round
            rounds = int((settings | attributes).get("best_ntree_limit") or rounds)
        stops = "scikit_learn" in attributes and "trees" in forest_of(document)
        classes = settings.get("_le", {}).get("classes_", [])
        return cls(
            float(missing),
            rounds if stops else 0,
            settings.get("_estimator_type") == "classifier" or "n_classes_" in settings,
            None if classes == list(range(len(classes))) else classes,
        )


def open_booster(
    content: bytes,
    location: str,
    category_codes: bool,
    ignored_fields: Sequence[str],
    unnamed: Sequence[pa.Field] | None,
) -> Scorer:
    try:
        document = parse(content)
        booster = load_booster(content, document, location, ignored_fields)
        estimator = Estimator.of(document)
        ours = document["learner"]["attributes"].get(ATTRIBUTE)
        features = [] if ours else stock_features(document, location, unnamed)
        coded = {} if ours else coded_features(document, features)
    except (ValueError, LookupError, TypeError):
        raise DataError(
            f"{location} is not an XGBoost model in UBJSON or JSON; a pickle is read only from a"
            " file named *.joblib or *.pkl"
        ) from None
    if coded and not category_codes:
        raise DataError(
            f"{location} knows the categories of {list(coded.values())[:10]} only by their"
            " codes 0, 1, ..., as pandas' `cat.codes` gave them in training. Put those codes in"
            " the table, and set predict.categoryCodes (`category_codes` of load_model) to true"
        )
    signature = Signature.parse(ours) if ours else _stock_signature(features, estimator.classes)
    learner = json.loads(booster.save_config())["learner"]
    outputs, in_order = output_count(learner), sorts_quantiles(document, learner)
    target = _as_trained(signature.target, learner["objective"]["name"], outputs, estimator)
    if target.origin is not None:
        remove_origin(booster)

    predict = _predictor(booster, learner, estimator, len(target.classes or []))

    def score(block: Block) -> Scores:
        check_codes(coded, block, estimator.missing)
        scores = predict(block).reshape(-1, outputs) if target.quantiles else predict(block)
        return target.restored(np.sort(scores) if in_order else scores)

    signature = signature.model_copy(update={"target": target})
    gain = learner["objective"].get("lambdarank_param", {}).get("ndcg_exp_gain")
    return Scorer(
        "XGBoost",
        signature,
        lambda: load_booster(content, parse(content), location, ignored_fields),
        score,
        lambda: _importances(booster, learner, estimator.rounds, signature.features),
        exponential_gain=gain != "0",
        outputs=outputs,
        explainer=lambda: booster_explainer(
            booster, signature, rounds=estimator.rounds, missing=estimator.missing
        ),
    )


def _importances(
    booster: xgboost.Booster, learner: Document, rounds: int, features: Sequence[Feature]
) -> dict[str, float]:
    """A list's elements count together. A sparse column's indices count apart, if they are used."""
    is_linear = learner["gradient_booster"]["name"] == "gblinear"
    used = booster[:rounds] if 0 < rounds < booster.num_boosted_rounds() else booster
    scores = used.get_score(importance_type="weight" if is_linear else "total_gain")
    sizes = {name: float(np.abs(score).sum()) for name, score in scores.items()}
    if features[0].kind == "sparse":
        return {f"{features[0].column}[{name.removeprefix('f')}]": s for name, s in sizes.items()}
    columns = [feature.column for feature in features for _ in range(feature.width)]
    names = used.feature_names or [f"f{position}" for position in range(len(columns))]
    totals = dict.fromkeys(columns, 0.0)
    for column, name in zip(columns, names, strict=True):
        totals[column] += sizes.get(name, 0.0)
    return totals


def _stock_signature(features: list[Feature], classes: Classes | None) -> Signature:
    text = pa.schema([(f.column, pa.string()) for f in features if f.categories])
    problem = Problem.REGRESSION
    if classes:
        problem = Problem.BINARY if len(classes) == 2 else Problem.MULTICLASS
    return Signature.of(features, Target(problem=problem, classes=classes), text)


def _as_trained(target: Target, objective: str, outputs: int, estimator: Estimator) -> Target:
    """The target as the objective implies it, since a function may choose that in its code."""
    known = len(target.classes or [])
    of_two_classes = {
        "binary:logistic": True,
        "binary:hinge": known > 0 or estimator.is_classifier,
        "reg:logistic": estimator.is_classifier,
    }
    if objective.startswith("multi:"):
        problem, count = Problem.MULTICLASS, outputs
    elif of_two_classes.get(objective) and outputs == 1:
        problem, count = Problem.BINARY, 2
    else:  # with classes, these are raw margins, or the answers for several independent labels
        return Target(problem=Problem.REGRESSION) if known else target
    if 0 < known <= count:  # classes beyond those of the label had no rows
        return target
    return target.model_copy(update={"problem": problem, "classes": list(range(count))})


def _predictor(
    booster: xgboost.Booster, learner: Document, estimator: Estimator, classes: int
) -> Score:
    spare = 0 < classes < int(learner["learner_model_param"]["num_class"])
    margin = spare or learner["objective"]["name"] == "multi:softmax"
    options: dict[str, Any] = {
        "validate_features": False,
        "iteration_range": (0, min(estimator.rounds, booster.num_boosted_rounds())),
    }

    one_at_a_time = threading.Lock()  # only trees may be scored by several threads at once

    @cache
    def on_one_thread() -> xgboost.Booster:
        """A copy, since other callers may be using the booster's own setting."""
        copy = booster.copy()
        copy.set_param({"nthread": 1})
        return copy

    def predict(block: Block) -> Scores:
        if learner["gradient_booster"]["name"] == "gblinear":
            matrix = xgboost.DMatrix(block, missing=estimator.missing)
            with one_at_a_time:
                scores = booster.predict(matrix, output_margin=margin, **options)
        else:
            kind = "margin" if margin else "value"
            scores = (on_one_thread() if block.shape[0] <= _FEW_ROWS else booster).inplace_predict(
                block, predict_type=kind, missing=estimator.missing, **options
            )
        return np.asarray(softmax(scores[:, :classes], axis=1) if margin else scores)

    return predict
