"""Scores become the answer, as in `training.scorer.prediction_columns`."""

import numpy as np

from disttrain_worker.export.onnx.graph import TEXT, Tensor, concat
from disttrain_worker.export.onnx.inputs import ROWS
from disttrain_worker.features.labels import Classes, Target
from disttrain_worker.metrics.quantiles import median_place


def add_outputs(scores: Tensor, width: int, target: Target, in_order: bool) -> None:
    """`scores` has `width` columns. With `in_order`, each row's are sorted, as quantiles are."""
    graph = scores.graph
    if target.classes:
        _add_classes(scores, width, target.classes, target.threshold)
        return
    if target.quantiles or in_order:
        scores = scores.op("TopK", graph.indices([width]), results=2, largest=0)
    if target.origin is not None:
        scores = scores.cast(np.float64) + target.origin
    if levels := target.quantiles:
        graph.output("prediction", _median(scores, levels), [ROWS], "The median.")
        graph.output("quantiles", scores, [ROWS, width], f"At the levels {levels}.")
    elif width == 1:
        graph.output("prediction", scores.take(0, axis=1), [ROWS])
    else:
        graph.output("prediction", scores, [ROWS, width])


def _add_classes(scores: Tensor, width: int, classes: Classes, threshold: float | None) -> None:
    if width == 1 or threshold is not None:
        positive = scores.take(width - 1, axis=1).cast(np.float64)
        chosen = (positive > (0.5 if threshold is None else threshold)).cast(np.int64)
    else:
        chosen = scores.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
    dtype = TEXT if isinstance(classes[0], str) else np.asarray(classes).dtype
    scores.graph.output("prediction", chosen.look_up(classes, dtype), [ROWS], "The class.")
    probabilities = concat([scores.like(1) - scores, scores]) if width == 1 else scores
    doc = "In the order of `classes` in the model's metadata."
    scores.graph.output("probabilities", probabilities, [ROWS, len(classes)], doc)


def _median(quantiles: Tensor, levels: list[float]) -> Tensor:
    place = median_place(levels)
    below, part = quantiles.take(int(place), axis=1), place % 1
    return below + (quantiles.take(int(place) + 1, axis=1) - below) * part if part else below
