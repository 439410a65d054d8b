"""The files of a trained model, made for stock XGBoost as much as for us.

Training sees only numbers. The names of features and categories are written in afterwards.
"""

import io
import json
from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
import xgboost

from disttrain_worker.boosting.documents import forest_of
from disttrain_worker.boosting.matrices import feature_types
from disttrain_worker.boosting.origin import add_origin, remove_origin
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.signature import Signature
from disttrain_worker.training.learner import Export

MODEL = "model.ubj"
FILES = (MODEL, "model.joblib", "model.txt", "feature_importance.json")
ATTRIBUTE = "disttrain"
_INT64 = 15  # XGBoost's tag for categories of this type
_NO_CATEGORIES: dict[str, Any] = {"enc": [], "feature_segments": [], "sorted_idx": []}
_FORBIDDEN = str.maketrans("[]<", "()‹")


def feature_names(features: Sequence[Feature], *, marked: bool = False) -> list[str] | None:
    """The columns' names, changed where XGBoost forbids them: `[`, `]`, `<` and repeats."""
    if features[0].kind == "sparse":
        return None
    names: dict[str, None] = {}
    for feature in features:
        for name in feature.marked_names if marked else feature.names:
            allowed = name.translate(_FORBIDDEN)
            while allowed in names:
                allowed += "_"
            names[allowed] = None
    return list(names)


def signed(booster: xgboost.Booster, signature: Signature) -> xgboost.Booster:
    """A copy with the signature, the names of features and categories, and the label's origin."""
    features = signature.features
    model = booster.save_raw("ubj")
    if types := feature_types(features):
        document = json.loads(booster.save_raw("json"))
        forest_of(document)["cats"] = _stock_categories(features)
        model = bytearray(json.dumps(document, ensure_ascii=False).encode())
    booster = xgboost.Booster(model_file=model)
    booster.feature_names = feature_names(features, marked=True)
    booster.feature_types = types
    booster.set_attr(**{ATTRIBUTE: signature.to_json()})
    if signature.target.origin is not None:
        add_origin(booster, signature.target.origin)
    return booster


def unsign(booster: xgboost.Booster) -> None:
    """Take a published model back to the bare numbers that training sees."""
    if not (signature := booster.attr(ATTRIBUTE)):
        return
    if stored_categories(booster):
        config, document = booster.save_config(), json.loads(booster.save_raw("json"))
        forest_of(document)["cats"] = _NO_CATEGORIES
        booster.load_model(bytearray(json.dumps(document, ensure_ascii=False).encode()))
        booster.load_config(config)
    parsed = Signature.parse(signature)
    booster.feature_names = feature_names(parsed.features)
    if parsed.target.origin is not None:
        remove_origin(booster)
    booster.set_attr(**{ATTRIBUTE: None})


def export_booster(booster: xgboost.Booster, signature: Signature | None) -> Export:
    booster = signed(booster, signature) if signature else booster
    written = [name for f in signature.features for name in f.names] if signature else []
    names = zip(booster.feature_names or [], written, strict=False)
    details = {
        "features": booster.feature_names,
        "renamedFeatures": {name: column for name, column in names if name != column},
        "classes": signature and signature.target.classes,
        "rounds": booster.num_boosted_rounds(),
        "xgboostVersion": xgboost.__version__,
    }
    return Export(_files(booster), details)


def _files(booster: xgboost.Booster) -> dict[str, bytes]:
    pickled = io.BytesIO()
    joblib.dump(booster, pickled)
    try:
        trees = booster.get_dump(with_stats=True)
    except xgboost.core.XGBoostError:  # it has no such dump of leaves that hold vectors
        trees = booster.get_dump()
    learner = json.loads(booster.save_config())["learner"]
    is_linear = learner["gradient_booster"]["name"] == "gblinear"  # it has weights and no splits
    importance = {
        kind: {} if is_linear and kind != "weight" else booster.get_score(importance_type=kind)
        for kind in ("gain", "total_gain", "weight", "cover")
    }
    contents = (
        bytes(booster.save_raw("ubj")),
        pickled.getvalue(),
        "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees)).encode(),
        json.dumps(importance, ensure_ascii=False, indent=2).encode(),
    )
    return dict(zip(FILES, contents, strict=True))


def booster_of(estimator: Any) -> xgboost.Booster:
    """The Booster inside an `XGBClassifier` or the like, made to predict as the estimator does.

    It is cut at the best round if training stopped early, and records the value for `missing`.
    """
    booster: xgboost.Booster = estimator.get_booster()
    if (best := booster.attr("best_iteration")) and estimator.booster != "gblinear":
        booster = _first_rounds(booster, int(best) + 1)
    booster.set_attr(missing=str(estimator.missing))
    return booster


def _first_rounds(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    """The Booster's first rounds, with the names of categories, which a plain slice loses."""
    if not stored_categories(booster):
        return booster[:rounds]
    whole, first = (json.loads(each.save_raw("json")) for each in (booster, booster[:rounds]))
    forest_of(first)["cats"] = forest_of(whole)["cats"]
    return xgboost.Booster(model_file=bytearray(json.dumps(first, ensure_ascii=False).encode()))


def stored_categories(booster: xgboost.Booster) -> list[dict[str, Any]]:
    """The names that XGBoost took from a frame, for each feature; or nothing."""
    if "c" not in (booster.feature_types or []):
        return []
    forest = forest_of(json.loads(booster.save_raw("json")))
    return list(forest.get("cats", {}).get("enc", []))


def _stock_categories(features: Sequence[Feature]) -> dict[str, Any]:
    """The categories' names in XGBoost's format, so that stock XGBoost can score a frame."""
    columns: list[dict[str, Any]] = []
    order: list[int] = []
    segments = [0]
    for feature in features:
        names: Sequence[Any] = feature.categories or []
        if names and isinstance(names[0], int):
            column = {"type": _INT64, "values": names}
        else:
            encoded = [name.encode() for name in names]
            offsets = np.cumsum([0, *map(len, encoded)]).tolist() if names else []
            column = {"offsets": offsets, "values": np.frombuffer(b"".join(encoded), "i1").tolist()}
        order += sorted(range(len(names)), key=names.__getitem__)
        columns += [column] * feature.width
        segments += [len(order)] * feature.width
    return {"enc": columns, "feature_segments": segments, "sorted_idx": order}
