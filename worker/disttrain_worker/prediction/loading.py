"""Finds a model in a job's output or in a file, and opens it with the library that it needs."""

import pickle
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from disttrain.errors import AccessError, DataError
from disttrain.job.learners import LEARNERS
from disttrain.locations import Location
from disttrain_worker.libraries import require_torch
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.storage import check_claim, read_bytes, store_for
from disttrain_worker.training.learner import learner_class
from disttrain_worker.training.scorer import Scorer

PICKLES = (".joblib", ".pkl", ".pickle")
_NEVER_PICKLES = (".ubj", ".json", ".safetensors")
_OLD_BINARY = re.compile(rb"\0{7}(gbtree|gblinear|dart)")  # after the length of its name
_MODEL_FILES = {"xgboost": "model.ubj", "torch": "model.safetensors", "gnn": "model.safetensors"}


@dataclass(frozen=True)
class ModelFile:
    """A model file's bytes, and what only the user can say of one that stock XGBoost saved."""

    content: bytes = field(repr=False)
    location: str  # for messages only
    category_codes: bool = False  # these two are the fields of `PredictTask`
    ignore_model_fields: Sequence[str] = ()

    def open(self, unnamed: Sequence[pa.Field] | None = ()) -> Scorer:
        """`unnamed` are the columns to feed, in order, to a model that knows no names.

        With None, there is no table yet, and its features are named by their positions.
        """
        if is_safetensors(self.content):
            return _open_network(self.content, self.location)
        from disttrain_worker.prediction.boosters import open_booster

        return open_booster(
            self.content, self.location, self.category_codes, self.ignore_model_fields, unnamed
        )


def read_model(location: str) -> tuple[bytes, dict[str, Any]]:
    """The model file, and its job's manifest if it has one.

    A pickle is converted to XGBoost's JSON, so the bytes are safe to hand to other ranks.
    """
    check_claim(location)
    is_file = store_for(location).stat(location) is not None
    manifest = None
    # A bucket may hold both: Kubeflow's example wrote a file where a job later put its output.
    with suppress(AccessError) if is_file else nullcontext():
        manifest = read_manifest(location)
    if manifest is None:
        return _named_file(location) if is_file else _of_kubeflows_example(location), {}
    return published_model(location, manifest), manifest


def published_model(location: str, manifest: Mapping[str, Any]) -> bytes:
    if manifest.get("task") not in _MODEL_FILES:
        raise DataError(f"{location} is the output of a {manifest.get('task')} job, not a model")
    return read_published(location, manifest, _MODEL_FILES[manifest["task"]])


def is_safetensors(content: bytes) -> bool:
    """It opens with the length of a JSON header, which is below 2**32, and then that header."""
    return content[4:9] == b"\0\0\0\0{"


def _open_network(content: bytes, location: str) -> Scorer:
    """The header of a model.safetensors says which learner the weights belong to."""
    require_torch(location)
    from disttrain_worker.neural.model_file import read_model_file

    header, weights = read_model_file(content, location)
    # Files of 0.1.0 name no learner.
    shaped = "graphsage" if "graphSage" in header else "mlp" if "shape" in header else None
    if (learner := header.get("learner", shaped)) is None:
        raise DataError(
            f"{location} holds weights, but is no model of `torch: {{model: mlp}}`; build the"
            " network in your own code and fill it with safetensors.torch.load_file"
        )
    if learner not in LEARNERS:
        raise DataError(f"{location} is a model of {learner!r}, which this disttrain does not know")
    return learner_class(learner).load(header, weights)


def _named_file(location: str) -> bytes:
    content, place = read_bytes(location), Location.parse(location)
    # Kubeflow's example pickles to a disk under any name, and never to a bucket.
    bare = place.scheme in ("", "pvc") and not location.endswith(_NEVER_PICKLES)
    pickled = bare and content.startswith(pickle.PROTO) and not is_safetensors(content)
    if pickled or location.endswith(PICKLES):
        from disttrain_worker.prediction.pickles import unpickled

        content = unpickled(content, location)
    return _unless_old_binary(content, location)


def _of_kubeflows_example(location: str) -> bytes:
    """It saves a native model at a path, and again as `<path>_dir/model`."""
    folder = location.rstrip("/").removesuffix("_dir")
    copy = f"{folder}_dir/model"
    if not store_for(location).stat(copy):
        raise DataError(f"{location} is neither a model file nor the output of a finished job")
    return _unless_old_binary(read_bytes(copy), copy)


def _unless_old_binary(content: bytes, location: str) -> bytes:
    if not content.startswith(b"{") and _OLD_BINARY.search(content[:512]):
        raise DataError(
            f"{location} is in the old binary format, which XGBoost no longer reads; "
            "docs/migration.md shows how to save it again as JSON"
        )
    return content
