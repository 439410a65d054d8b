"""Finds a model: the output of a job, or a file."""

import io
import os
import pickle
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import pyarrow as pa

from disttrain.errors import AccessError, DataError
from disttrain.locations import Location
from disttrain_worker.libraries import require_torch
from disttrain_worker.prediction.model import Model
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.storage import check_claim, read_bytes, store_for

PICKLES = (".joblib", ".pkl", ".pickle")
_NEVER_PICKLES = (".ubj", ".json", ".safetensors")
_OLD_BINARY = b"\x06\0\0\0\0\0\0\0gbtree"  # after the length of its name, pickled or not
_MODEL_FILES = {"xgboost": "model.ubj", "torch": "model.safetensors"}


def load_model(location: str | os.PathLike[str]) -> Model:
    """The model in a job's output, or in a model file, on disk or in object storage."""
    location = os.fspath(location)
    return open_model(read_model(location), location, unnamed=None)


def read_model(location: str) -> bytes:
    """Never a pickle, so it is safe to hand to other ranks."""
    check_claim(location)
    is_file = store_for(location).stat(location) is not None
    manifest = None
    # A bucket may hold both: Kubeflow's example wrote a file where a job later put its output.
    with suppress(AccessError) if is_file else nullcontext():
        manifest = read_manifest(location)
    if manifest is None:
        return _named_file(location) if is_file else _of_kubeflows_example(location)
    if manifest.get("task") not in _MODEL_FILES:
        raise DataError(f"{location} is the output of a {manifest.get('task')} job, not a model")
    return read_published(location, manifest, _MODEL_FILES[manifest["task"]])


def open_model(content: bytes, location: str, unnamed: Sequence[pa.Field] | None = ()) -> Model:
    """`unnamed` are the columns to feed, in order, to a model that knows no names.

    With None, there is no table yet, and its features are named by their positions.
    """
    if is_safetensors(content):
        require_torch(location)
        from disttrain_worker.prediction.networks import network_model

        return network_model(content, location)
    from disttrain_worker.prediction.boosters import booster_model

    model = booster_model(content, location, unnamed)
    if unnamed is None or not model.signature.is_numbered:
        return model
    return _with_numbered_features(model, content, location, unnamed)


def is_safetensors(content: bytes) -> bool:
    """It opens with the length of a JSON header, which is below 2**32, and then that header."""
    return content[4:9] == b"\0\0\0\0{"


def _named_file(location: str) -> bytes:
    content, place = _read_current(location), Location.parse(location)
    # Kubeflow's example pickles to a disk under any name, and never to a bucket.
    bare = place.scheme in ("", "pvc") and not location.endswith(_NEVER_PICKLES)
    pickled = bare and content.startswith(pickle.PROTO) and not is_safetensors(content)
    return _unpickled(content, location) if pickled or location.endswith(PICKLES) else content


def _of_kubeflows_example(location: str) -> bytes:
    """It saves a native model at a path, and again as `<path>_dir/model`."""
    folder = location.rstrip("/").removesuffix("_dir")
    copy = f"{folder}_dir/model"
    if not store_for(location).stat(copy):
        raise DataError(f"{location} is neither a model file nor the output of a finished job")
    return _read_current(copy)


def _read_current(location: str) -> bytes:
    content = read_bytes(location)
    if not content.startswith(b"{") and _OLD_BINARY in content[:512]:
        raise DataError(
            f"{location} is in the old binary format, which XGBoost no longer reads; "
            "docs/migration.md shows how to save it again as JSON"
        )
    return content


def _with_numbered_features(
    model: Model, content: bytes, location: str, unnamed: Sequence[pa.Field]
) -> Model:
    """pandas numbers the columns of a bare array, and XGBoost takes the numbers for names."""
    import xgboost

    from disttrain_worker.prediction.boosters import booster_model

    if {feature.column for feature in model.signature.features} <= {f.name for f in unnamed}:
        return model
    booster = xgboost.Booster(model_file=bytearray(content))
    booster.feature_names = None
    return booster_model(bytes(booster.save_raw("ubj")), location, unnamed)


def _unpickled(content: bytes, location: str) -> bytes:
    import joblib

    from disttrain_worker.boosting.model_files import booster_of

    try:
        model = joblib.load(io.BytesIO(content))
        booster = booster_of(model) if hasattr(model, "get_booster") else model
        return bytes(booster.save_raw("ubj"))
    except Exception as error:
        raise DataError(f"{location} is not a pickled XGBoost model: {error!r}") from None
