"""Loads a disttrain model for MLflow. It is copied into each export, beside disttrain's code."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

CODE = "disttrain.zip"
OPTIONS = "options.json"


def _load_pyfunc(data_path: str) -> "Predictor":
    # Last, so that it never shadows a disttrain that is installed, which reads older models too.
    if (code := Path(__file__).with_name(CODE)).exists():
        sys.path.append(str(code))
    from disttrain_worker.prediction import load_model

    options = json.loads(Path(data_path, OPTIONS).read_text())
    return Predictor(load_model(Path(data_path, options.pop("file")).absolute(), **options))


class Predictor:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._sparse = [f.column for f in model.signature.features if f.kind == "sparse"]

    def get_raw_model(self) -> Any:
        return self._model

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> Any:
        from disttrain.errors import JobError

        params = params or {}
        if self._sparse:
            rows = rows.assign(**{name: rows[name].map(_by_index) for name in self._sparse})
        try:
            return self._model.predict(
                rows,
                allow_unseen=[str(name) for name in params.get("allow_unseen", ())],
                time_zone=params.get("time_zone") or None,
            )
        except JobError as error:  # the server answers 400, with this message
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _by_index(entries: Any) -> Any:
    """JSON has only text for keys."""
    if isinstance(entries, Mapping) and all(str(key).isdecimal() for key in entries):
        return {int(key): value for key, value in entries.items()}
    return entries
