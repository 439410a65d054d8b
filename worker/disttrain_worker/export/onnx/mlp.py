"""An MLP's scores: `Scaling.inputs` and `Mlp.scores`, as a graph."""

from collections.abc import Sequence

import numpy as np

from disttrain.job.metric_names import Problem
from disttrain_worker.export.network import Network
from disttrain_worker.export.onnx.encoding import encode
from disttrain_worker.export.onnx.graph import Graph, Tensor, concat, in_batches
from disttrain_worker.export.onnx.inputs import Input
from disttrain_worker.neural.mlp import CLIP, SCORED_ROWS, Scaling


def mlp_scores(graph: Graph, inputs: Sequence[Input], network: Network) -> tuple[Tensor, int]:
    """A matrix of scores, and its number of columns."""
    width, outputs = sum(each.feature.width for each in inputs), network.shape.outputs
    features = encode(graph, inputs, range(width), absent=0)
    scores = in_batches(features, (width, outputs), SCORED_ROWS, lambda x: _scores(x, network))
    return scores, outputs


def _scores(features: Tensor, network: Network) -> Tensor:
    scaling, shape, weights = network.scaling, network.shape, network.weights

    def linear(values: Tensor, layer: str) -> Tensor:
        return values.op("Gemm", weights[f"{layer}.weight"], weights[f"{layer}.bias"], transB=1)

    parts = _scaled(features, scaling) if scaling.numbers else []
    if scaling.categories:
        codes = features.take(scaling.categories, 1) + 1
        rows = codes.replace(codes.is_nan(), 0).cast(np.int64) + scaling.starts
        parts.append(rows.look_up(weights["embeddings.weight"], np.float32).op("Flatten"))
    values = concat(parts)
    for layer in range(len(shape.hidden)):
        values = linear(values, f"layers.{layer}").op("Relu")
    outputs = linear(values, "head")
    if shape.problem is Problem.REGRESSION:
        return outputs * shape.label_spread + shape.label_centre
    return outputs.op("Sigmoid" if shape.problem is Problem.BINARY else "Softmax")


def _scaled(features: Tensor, scaling: Scaling) -> list[Tensor]:
    """The standardised numbers, and for some of them whether they are missing."""
    values = features.take(scaling.numbers, 1).cast(np.float64)
    is_missing = values.is_nan()
    if scaling.logged:
        is_logged = values.graph.constant(
            np.isin(range(len(scaling.numbers)), scaling.logged), bool
        )
        values = values.replace(is_logged, (values.op("Abs") + 1).op("Log") * values.op("Sign"))
    values = (values - scaling.centres) * scaling.factors
    share = values / CLIP
    numbers = (values / (share * share + 1).op("Sqrt")).replace(is_missing, 0).cast(np.float32)
    return (
        [numbers, is_missing.take(scaling.gaps, 1).cast(np.float32)] if scaling.gaps else [numbers]
    )
