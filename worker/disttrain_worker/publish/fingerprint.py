"""The part of a checkpoint's fingerprint that comes from the spec.

A field counts only when it differs from its default, so adding one to the schema orphans no
checkpoint. The first release wrote out its defaults too, and its fields therefore always count.
"""

from typing import Any

from pydantic import BaseModel

from disttrain.job import JobSpec

_UNRELATED = {"replicas", "min_replicas", "run_policy", "output", "quality_gate", "tracking"}
_CSV = "delimiter decimal encoding dateOrder"
# By the path of their section. This is a stored format: never add to it.
_FIRST_FIELDS = {
    "": "data graph xgboost torch predict partition gnn command masterPort workerPort seed image"
    " credentials resources template masterTemplate workerTemplate",
    "/data": "train validation validationFraction label features ignore categorical weight group"
    " positiveLabel csv",
    "/data/csv": _CSV,
    "/graph": "nodes edges chunked partitioned csv",
    "/graph/nodes": "type source id features dtype label split",
    "/graph/edges": "type from to source src dst id features dtype undirected",
    "/graph/csv": _CSV,
    "/xgboost": "params rounds earlyStoppingRounds function",
    "/torch": "model hidden epochs batchSize learningRate dropout weightDecay metric"
    " earlyStoppingEpochs function params",
    "/predict": "model input keep allowUnseen csv",
    "/predict/csv": _CSV,
    "/partition": "parts method assignments assignEdges export",
    "/gnn": "model nodeType hidden fanout epochs earlyStoppingEpochs batchSize learningRate"
    " dropout weightDecay cacheFraction",
    "/resources": "requests limits",
    "/credentials": "secretName",
}


def fingerprinted_fields(spec: JobSpec) -> Any:
    """What the result depends on, as a JSON value."""
    spec = spec.with_usual_length(written=True)
    return _counted(spec, spec.model_dump(mode="json", exclude=_UNRELATED), "")


def _counted(value: Any, dumped: Any, path: str) -> Any:
    """`dumped`, which is `value` as JSON, without the later fields that have their default."""
    if isinstance(value, list):
        return [_counted(*pair, path) for pair in zip(value, dumped, strict=True)]
    if isinstance(value, dict):
        pairs = zip(value.values(), dumped.items(), strict=True)
        return {key: _counted(item, written, f"{path}/{key}") for item, (key, written) in pairs}
    if not isinstance(value, BaseModel):
        return dumped
    counted, first = {}, _FIRST_FIELDS.get(path, "").split()
    for name, field in type(value).model_fields.items():
        key, own = field.serialization_alias or name, getattr(value, name)
        if key in dumped and (key in first or own != field.get_default(call_default_factory=True)):
            counted[key] = _counted(own, dumped[key], f"{path}/{key}")
    return counted
