"""A trained model that takes raw columns and answers in the original labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.features.encoding import Block, encode_batches, match_columns
from disttrain_worker.features.signature import Signature
from disttrain_worker.tables import Dataset

if TYPE_CHECKING:
    import pandas as pd

Scores = NDArray[np.float32]


class UnnamedFeaturesError(DataError):
    """The model knows its features only by position."""


@dataclass(frozen=True)
class Model:
    signature: Signature
    # The positive class's probability, a column for each class, or the predicted value.
    score: Callable[[Block], Scores]

    def predict(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """`prediction` and `probability_<class>` for each row. Columns are matched by name."""
        wanted = [feature.column for feature in self.signature.features]
        labels = {str(label): label for label in frame.columns}
        arrays = {}
        for name in match_columns(wanted, list(labels)):
            if frame[labels[name]].ndim > 1:
                raise DataError(f"the frame has several columns named {name!r}")
            try:
                arrays[name] = pa.array(frame[labels[name]], from_pandas=True)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise DataError(f"column {name!r} mixes kinds of values: {error}") from None
        table = pa.table(arrays)
        rows = Dataset.from_batches(table.schema, table.to_batches(1 << 16))
        scores = [self.score(block) for block in encode_batches(self.signature.features, rows)]
        answer = self.columns(np.concatenate(scores) if scores else self.no_scores())
        return pa.table(answer).to_pandas().set_axis(frame.index)

    def no_scores(self) -> Scores:
        count = len(self.signature.target.classes or [])
        return np.empty((0, count) if count > 2 else 0, np.float32)

    def columns(self, scores: Scores) -> dict[str, pa.Array]:
        classes = self.signature.target.classes
        if classes is None and scores.ndim == 1:
            return {"prediction": pa.array(scores)}
        if classes is None:
            return {f"prediction_{index}": pa.array(c) for index, c in enumerate(scores.T)}
        if scores.ndim == 1:
            scores = np.column_stack([1 - scores, scores])
        return {"prediction": pa.array(classes).take(scores.argmax(axis=1))} | {
            f"probability_{name}": pa.array(column)
            for name, column in zip(classes, scores.T, strict=True)
        }
