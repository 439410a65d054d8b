"""Finds a model: the output of a job, or a file."""

import io
import os
from collections.abc import Sequence

import pyarrow as pa

from disttrain.errors import DataError
from disttrain_worker.libraries import require_torch
from disttrain_worker.prediction.model import Model
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.storage import read_bytes, store_for

PICKLES = (".joblib", ".pkl", ".pickle")
_MODEL_FILES = {"xgboost": "model.ubj", "torch": "model.safetensors"}


def load_model(location: str | os.PathLike[str]) -> Model:
    """The model in a job's output, or in a model file, on disk or in object storage."""
    location = os.fspath(location)
    return open_model(read_model(location), location)


def read_model(location: str) -> bytes:
    """Never a pickle, so it is safe to hand to other ranks."""
    if store_for(location).stat(location):
        content = read_bytes(location)
        return _unpickled(content, location) if location.endswith(PICKLES) else content
    manifest = read_manifest(location)
    if manifest is None:
        raise DataError(f"{location} is neither a model file nor the output of a finished job")
    if manifest.get("task") not in _MODEL_FILES:
        raise DataError(f"{location} is the output of a {manifest.get('task')} job, not a model")
    return read_published(location, manifest, _MODEL_FILES[manifest["task"]])


def open_model(content: bytes, location: str, unnamed: Sequence[pa.Field] = ()) -> Model:
    """`unnamed` are the columns to feed, in order, to a model that knows no names."""
    if is_safetensors(content):
        require_torch(location)
        from disttrain_worker.neural.scoring import network_model

        return network_model(content, location)
    from disttrain_worker.prediction.boosters import booster_model

    return booster_model(content, location, unnamed)


def is_safetensors(content: bytes) -> bool:
    """It opens with the length of a JSON header, which is below 2**32, and then that header."""
    return content[4:9] == b"\0\0\0\0{"


def _unpickled(content: bytes, location: str) -> bytes:
    import joblib

    try:
        model = joblib.load(io.BytesIO(content))
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        return bytes(booster.save_raw("ubj"))
    except Exception as error:
        raise DataError(f"{location} is not a pickled XGBoost model: {error!r}") from None
