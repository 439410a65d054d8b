"""Puts the graph together, and says in the file's metadata what a server needs to know."""

import json
import logging
from importlib.metadata import version
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from disttrain.errors import ExportError
from disttrain_worker.export.forest import Forest
from disttrain_worker.export.onnx.booster import booster_scores
from disttrain_worker.export.onnx.graph import ML, Graph
from disttrain_worker.export.onnx.inputs import inputs_of
from disttrain_worker.export.onnx.outputs import add_outputs
from disttrain_worker.prediction.loading import is_safetensors
from disttrain_worker.prediction.model import Model

log = logging.getLogger(__name__)

# The oldest that split and match text, so that servers with an older runtime can load the file.
_IR_VERSION, _OPSETS = 9, {"": 20, ML: 3}
_PRODUCER = "disttrain"


def write(model: Model, path: Path) -> None:
    proto = helper.make_model(
        _graph(model).proto("model"),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        producer_name=_PRODUCER,
        producer_version=version("disttrain"),
    )
    helper.set_model_props(proto, _metadata(model))
    try:
        path.write_bytes(proto.SerializeToString())
    except EncodeError:
        raise ExportError("the model is larger than the 2 GiB that one ONNX file holds") from None


def is_export(path: Path) -> bool:
    """A file starts with the version of the format and the name of its producer."""
    start = onnx.ModelProto(ir_version=_IR_VERSION, producer_name=_PRODUCER).SerializeToString()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(file.read(len(start)) == start)


def _graph(model: Model) -> Graph:
    inputs, target = inputs_of(model.signature), model.signature.target
    prefix = "/"
    while any(each.name.startswith(prefix) for each in inputs):
        prefix += "/"
    for each in inputs:
        if each.name != each.feature.column:
            log.warning("The ONNX input of column %r is named %r", each.feature.column, each.name)
        if each.missing and isinstance(each.missing, str):
            message = "The empty text is a category of column %r, so write a missing value as %r"
            log.warning(message, each.feature.column, each.missing)
    graph = Graph(prefix)
    if is_safetensors(model.file.content):
        from disttrain_worker.export.network import Network
        from disttrain_worker.export.onnx.mlp import mlp_scores

        add_outputs(*mlp_scores(graph, inputs, Network.of(model)), target, in_order=False)
    else:
        forest = Forest.of(model)
        scores, width = booster_scores(graph, inputs, forest, len(target.classes or []))
        add_outputs(scores, width, target, forest.sorts_outputs)
    return graph


def _metadata(model: Model) -> dict[str, str]:
    facts = {
        "label": model.signature.target.column,
        "classes": model.classes,
        "threshold": model.threshold,
        "quantiles": model.quantiles,
        "disttrain": model.signature.model_copy(
            update={"profiles": None, "distributions": None}
        ).to_dict(),
    }
    known = {name: value for name, value in facts.items() if value is not None}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in known.items()}
