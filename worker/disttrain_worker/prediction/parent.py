"""Reads the model that a job continues. All ranks call these together."""

import hashlib
import logging
from dataclasses import replace
from typing import Any

from disttrain.errors import DataError
from disttrain_worker.prediction.loading import ModelFile, is_safetensors, read_model
from disttrain_worker.publish import read_manifest
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.parent import Parent

log = logging.getLogger(__name__)

_OF_MANIFEST = (
    *("jobId", "finishedAt", "spec", "parent"),
    *("rounds", "epochs", "params", "blend", "numberingColumns"),
)


def read_parent(runtime: Runtime) -> Parent | None:
    """As the job's first attempt found it, whatever has been published there since."""
    spec = runtime.spec
    if (location := spec.parent) is None:
        return None

    def read() -> tuple[dict[str, Any], bytes]:
        if location == spec.output and not read_manifest(location):
            raise DataError(
                f"{spec.task}.from: {location} holds no model yet; train the first without `from`"
            )
        try:
            content, manifest = read_model(location)
        except DataError as error:
            raise DataError(f"{spec.task}.from: {error}") from None
        return {key: manifest[key] for key in _OF_MANIFEST if manifest.get(key)}, content

    manifest, content = runtime.inputs.pin_file("parent", read)
    parent = Parent(location, hashlib.sha256(content).hexdigest(), content, manifest)
    if is_safetensors(content) == bool(spec.xgboost):
        kind = "a network" if spec.xgboost else "no network"
        raise parent.refusal(f"it is {kind}, and this job's task is {spec.task}")
    log.info("Continuing the model in %s", location)
    return parent


def open_parent(runtime: Runtime, kind: str) -> Parent | None:
    """With its signature, for the built-in learner whose Scorers are of that `kind`."""
    if (parent := read_parent(runtime)) is None:
        return None
    with parent.fitting():
        model = ModelFile(parent.content, "it", category_codes=True).open(unnamed=None)
    if model.kind != kind:
        raise parent.refusal(f"it is a {model.kind} model, and this job trains a {kind} model")
    if runtime.spec.data and not model.signature.target.column:
        raise parent.refusal(
            "it does not tell how its table and its label were encoded, so only a function can"
        )
    if runtime.spec.xgboost and not parent.manifest:
        parent = replace(parent, manifest={"rounds": model.native().num_boosted_rounds()})
    return replace(parent, signature=model.signature)
