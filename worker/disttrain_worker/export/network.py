"""What an MLP's file says about scoring: how it scales its inputs, and its weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from disttrain_worker.learners.mlp import MlpHeader
from disttrain_worker.neural.mlp import MlpShape, Scaling
from disttrain_worker.neural.model_file import read_model_file
from disttrain_worker.prediction.model import Model

_DEVIATIONS = np.array([-20, *np.linspace(-3, 3, 25), 20])
_LARGEST_LOGARITHM = 80  # of a float32


@dataclass(frozen=True)
class Network:
    scaling: Scaling
    shape: MlpShape
    weights: dict[str, NDArray[np.float32]]

    @classmethod
    def of(cls, model: Model) -> Self:
        content, weights = read_model_file(model.file.content, model.file.location)
        header = MlpHeader.model_validate(content)
        return cls(header.scaling, header.shape, {name: w.numpy() for name, w in weights.items()})

    def landmarks(self) -> dict[int, list[float]]:
        """By feature, values across the range that it had in training, and far outside."""
        scaling, logged, found = self.scaling, set(self.scaling.logged), {}
        for at, feature in enumerate(scaling.numbers):
            values = scaling.centres[at] + _DEVIATIONS / (scaling.factors[at] or 1)
            if at in logged:
                sizes = np.minimum(np.abs(values), _LARGEST_LOGARITHM)
                values = np.copysign(np.expm1(sizes), values)
            found[feature] = [*values.tolist(), -np.inf, np.inf]
        return found
