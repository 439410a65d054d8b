"""A pickled Booster or estimator as the model file that it would have saved.

XGBoost reads only its own release's pickles faithfully, so its classes are not revived.
"""

import io
import json
from typing import Any

from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap

from disttrain.errors import DataError
from disttrain_worker.boosting.documents import Document, parse, to_json


def unpickled(content: bytes, location: str) -> bytes:
    """JSON; or from a release before 1.3, the binary format of that time."""
    try:
        with _validate_fileobject_and_memmap(io.BytesIO(content), "") as (decompressed, _):
            model = _BoosterUnpickler("", decompressed, ensure_native_byte_order=True).load()
        booster = getattr(model, "_Booster", model)
        if not booster.handle.startswith(b"{"):
            return bytes(booster.handle)
        document: Document = parse(bytes(booster.handle))["Model"]
        _add_names(document["learner"], booster)
        if booster is not model:
            document["learner"]["attributes"] |= _attributes(model)
        return to_json(document)
    except Exception as error:
        raise DataError(f"{location} is not a pickled XGBoost model: {error!r}") from None


class _StandIn:
    """Holds the attributes of one of XGBoost's objects."""

    def __init__(self, *_: object) -> None: ...


class _BoosterUnpickler(NumpyUnpickler):  # type: ignore[misc]
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "xgboost":
            return type(name, (_StandIn,), {})
        return super().find_class(module, name)


def _add_names(learner: Document, booster: Any) -> None:
    """Before 1.4, only the Python object had them, and it made some up for a bare array."""
    names = getattr(booster, "feature_names", None) or []
    if names != [f"f{position}" for position in range(len(names))]:
        learner["feature_names"] = list(map(str, names))


def _attributes(estimator: Any) -> dict[str, str]:
    """What XGBoost 1 kept of an estimator in a model file, as far as scores depend on it."""
    settings: dict[str, Any] = {
        "missing": None if estimator.missing is None else float(estimator.missing),
        "_estimator_type": "classifier" if hasattr(estimator, "n_classes_") else "regressor",
    }
    if encoder := getattr(estimator, "_le", None):
        settings["_le"] = {"classes_": encoder.classes_.tolist()}
    if limit := vars(estimator).get("best_ntree_limit"):
        settings["best_ntree_limit"] = int(limit)
    return {"scikit_learn": json.dumps(settings)}
