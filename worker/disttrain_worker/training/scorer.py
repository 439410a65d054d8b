"""What every kind of model file becomes once it is opened. A `predict` job scores with this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError, SpecError
from disttrain.job.metric_names import written_level
from disttrain_worker.features.encoding import Block
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.metrics.classes import predicted_classes
from disttrain_worker.metrics.quantiles import median
from disttrain_worker.training.explainer import Explainer

# For each row: the positive class's probability, a column for each class or quantile, or a value.
Scores = NDArray[Any]  # float32, unless the label needs more
Score = Callable[[Block], Scores]


class UnnamedFeaturesError(DataError):
    """The model knows its features only by position."""


@dataclass(frozen=True)
class Scorer:
    kind: str  # the model's name for people, such as "XGBoost"
    signature: Signature
    native: Callable[[], Any]  # makes the library's own object, which `score` does not share
    score: Score | None  # None if the model needs a graph, and not a table
    importances: Callable[[], dict[str, float]] | None = None
    exponential_gain: bool = True  # of NDCG, as in training
    outputs: int = 1  # the values for each row, if there are no classes
    explainer: Callable[[], Explainer] | None = None
    graph_model: Any = None  # a GNN's, which takes the place of `score`

    def for_tables(self) -> Score:
        """`score`, or else a refusal that says how to use this model."""
        if self.score is None:
            raise DataError(
                f"a {self.kind} model scores the nodes of a graph, not the rows of a table; give a"
                " predict job a `graph`, or call predict_graph"
            )
        return self.score

    def for_reasons(self) -> Explainer:
        if self.explainer is None:
            raise SpecError(
                f"only XGBoost models have exact contributions, so this {self.kind} model gives no"
                " reasons; score it without them, or train the table with `xgboost`"
            )
        return self.explainer()

    def for_graphs(self) -> Any:
        if self.graph_model is None:
            raise DataError(f"this {self.kind} model scores the rows of a table, not a graph")
        return self.graph_model

    def no_scores(self) -> Scores:
        """The scores of no rows, in the right shape and type."""
        target = self.signature.target
        classes = len(target.classes or [])
        width = self.outputs if not classes else classes if classes > 2 else 1
        shape = (0, width) if width > 1 or target.quantiles else 0
        return target.restored(np.empty(shape, np.float32))

    def columns(self, scores: Scores, labels: Any = None) -> dict[str, Any]:
        """The answer's columns. Predicted classes are taken from `labels`, or an Arrow array."""
        return prediction_columns(self.signature.target, scores, labels)


def prediction_columns(target: Target, scores: Scores, labels: Any = None) -> dict[str, Any]:
    classes = target.classes
    if levels := target.quantiles:
        names = (f"quantile_{written_level(level)}" for level in levels)
        return {"prediction": median(scores, levels)} | dict(zip(names, scores.T, strict=True))
    if classes is None and scores.ndim == 1:
        return {"prediction": scores}
    if classes is None:
        return {f"prediction_{index}": column for index, column in enumerate(scores.T)}
    predicted = predicted_classes(scores, target.threshold)
    if scores.ndim == 1:
        scores = np.column_stack([1 - scores, scores])
    labels = pa.array(classes) if labels is None else labels
    return {"prediction": labels.take(predicted)} | {
        f"probability_{name}": column for name, column in zip(classes, scores.T, strict=True)
    }
