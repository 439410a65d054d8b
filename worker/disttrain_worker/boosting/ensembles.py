"""How a round adds its trees, so that neither the ranks nor a resume change what is learnt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from disttrain_worker.boosting.blending import Predictor
from disttrain_worker.boosting.joining import joined, taken_apart
from disttrain_worker.boosting.leaves import Columns, gradients, splits_of
from disttrain_worker.boosting.recipe import DEFAULT_ETA, Recipe
from disttrain_worker.boosting.weighting import Weighting
from disttrain_worker.collectives import Reducer
from disttrain_worker.features.draws import stream_seed

_LEAST_HESSIAN = 1e-16
DART_PARAMS = {"rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type"}


def ensemble_class(recipe: Recipe) -> "type[Ensemble]":
    if recipe.has_quantile_leaves:
        return QuantileTrees
    return SampledForest if recipe.is_sampled_forest else Ensemble


@dataclass
class Ensemble:
    """A Booster that XGBoost extends by itself. `matrices` starts with the training rows."""

    recipe: Recipe
    weighting: Weighting
    matrices: Sequence[xgboost.DMatrix]
    reducer: Reducer
    saved: InitVar[bytes | None]

    def __post_init__(self, saved: bytes | None) -> None:
        self._train = self.matrices[0]
        self._params = self._growing_params()
        if saved:  # its trees were grown from the starting score that it holds
            self._params.pop("base_score", None)
        self._booster = xgboost.Booster(
            self._params, self.matrices, bytearray(saved) if saved else None
        )
        # A Booster's first use is a collective call. Make it now, on all ranks, since rank 0 alone
        # may save a member of a blend before that member has taken a step.
        self._booster.save_config()

    @property
    def scorer(self) -> Predictor:
        """Scores the matrices as the whole model does."""
        return self._booster

    def add_round(self, round_: int) -> None:
        self._sample_rows(round_)
        if self.recipe.draws_inside_xgboost:
            self._reseed(round_)
        self._update(self._booster, round_)

    def booster(self) -> xgboost.Booster:
        """The whole model so far."""
        return self._booster

    def finish(self) -> xgboost.Booster:
        """The whole model, with the matrices left as they came."""
        return self.booster()

    def _growing_params(self) -> dict[str, Any]:
        return dict(self.recipe.params)

    def _update(self, booster: xgboost.Booster, round_: int) -> None:
        if "num_class" in self._params and self.recipe.subsample < 1:
            grad, hess = _softmax_gradients(booster, self._train, self._params["num_class"])
            booster.boost(self._train, round_, grad=grad, hess=hess)
        else:
            booster.update(self._train, round_)

    def _sample_rows(self, stream: int) -> None:
        """Weigh the rows for one tree."""
        recipe = self.recipe
        if recipe.subsample < 1:
            self.weighting.subsample(self._train, recipe.subsample, recipe.seed, stream)

    def _reseed(self, stream: int) -> None:
        # The column sampler keeps its own state; loading the configuration makes a new one.
        self._booster.set_param(self._seed(stream))
        self._booster.load_config(self._booster.save_config())

    def _seed(self, stream: int) -> dict[str, int]:
        return {"seed": stream_seed(self.recipe.seed, stream) >> 33}


class _JoinedTrees(Ensemble, ABC):
    """Each of a round's `num_parallel_tree` trees is grown in a Booster of its own.

    All grow from the margins at the round's start, and are joined as JSON into the model that
    XGBoost would have written. Dart reweighs earlier trees, so there `_booster` holds them all.
    """

    def __post_init__(self, saved: bytes | None) -> None:
        recipe = self.recipe
        classes: int = recipe.params.get("num_class", 1)
        self._outputs = len(recipe.levels) if recipe.has_quantile_leaves else classes
        super().__post_init__(saved)
        self._size: int = self._params.get("num_parallel_tree", 1)
        self._eta: float = self._params.get("eta", DEFAULT_ETA) / self._size
        self._is_dart = self._params.get("booster") == "dart"
        self._outline, self._trees = taken_apart(self._booster)
        self._booster = self._booster if saved else self._joined([])

    def add_round(self, round_: int) -> None:
        streams = range(round_ * self._size, (round_ + 1) * self._size)
        if self._is_dart:
            self._reseed(streams[0])
        self._begin_round()
        grown = []
        for stream in streams:
            self._sample_rows(stream)
            grown.append(self._grow(self._for_one_tree(stream), round_))
        trees = [tree for of_output in zip(*grown, strict=True) for tree in of_output]
        self._trees += trees
        self._end_round(trees)
        if self._is_dart:
            # A round of empty trees has XGBoost work out the weights that follow from the dropout.
            zeros = np.zeros((self._train.num_row(), self._outputs), np.float32)
            self._booster.boost(self._train, round_, grad=zeros, hess=zeros)
            self._outline, _ = taken_apart(self._booster)
            self._booster = self._joined(self._trees)

    def booster(self) -> xgboost.Booster:
        return self._joined(self._trees)

    def _growing_params(self) -> dict[str, Any]:
        params = super()._growing_params()
        # XGBoost gives one starting score to all outputs only in a Booster that it updates itself.
        if self._outputs > 1 and isinstance(start := params["base_score"], int | float):
            params["base_score"] = str([start] * self._outputs)
        return params

    @abstractmethod
    def _begin_round(self) -> None: ...

    @abstractmethod
    def _grow(self, booster: xgboost.Booster, round_: int) -> list[str]:
        """A tree for each output."""

    @abstractmethod
    def _end_round(self, trees: list[str]) -> None: ...

    def _margins(self, matrix: xgboost.DMatrix, *, dropout: bool = False) -> NDArray[np.float32]:
        return self._booster.predict(
            matrix, output_margin=True, training=dropout, validate_features=False
        )

    def _for_one_tree(self, stream: int) -> xgboost.Booster:
        params = {name: value for name, value in self._params.items() if name not in DART_PARAMS}
        params |= {"booster": "gbtree", "num_parallel_tree": 1, "eta": self._eta}
        return xgboost.Booster(params | self._seed(stream), [self._train])

    def _joined(self, trees: list[str]) -> xgboost.Booster:
        model = joined(self._outline, trees, self._size, self._outputs)
        return xgboost.Booster(self._params, [self._train], model)


class SampledForest(_JoinedTrees):
    """Rounds of `num_parallel_tree` trees, each grown on its own sample of the rows.

    Rows are sampled by weight, and XGBoost would grow all of a round's trees from one set of
    weights. To keep a round's cost constant, `scorer` holds only the latest trees, and the matrices
    carry the earlier ones as base margins.
    """

    def __post_init__(self, saved: bytes | None) -> None:
        super().__post_init__(saved)
        self._given = {matrix: matrix.get_base_margin().copy() for matrix in self.matrices}

    def finish(self) -> xgboost.Booster:
        for matrix, margins in self._given.items():
            matrix.set_base_margin(margins)
        return self.booster()

    def _begin_round(self) -> None:
        for matrix in [self._train] if self._is_dart else self.matrices:
            matrix.set_base_margin(self._margins(matrix, dropout=self._is_dart))

    def _grow(self, booster: xgboost.Booster, round_: int) -> list[str]:
        self._update(booster, round_)
        return taken_apart(booster)[1]

    def _end_round(self, trees: list[str]) -> None:
        if self._is_dart:
            self._train.set_base_margin(self._given[self._train])
        else:
            self._booster = self._joined(trees)


class _RunningSums(dict[xgboost.DMatrix, Columns]):
    """Each matrix's predictions, added up tree by tree in float32, just as XGBoost would."""

    def predict(self, data: xgboost.DMatrix, **_: bool) -> Columns:
        return self[data].copy()


class QuantileTrees(_JoinedTrees):
    """Trees for absolute or quantile error. XGBoost chooses the splits, and we set the leaves."""

    def __post_init__(self, saved: bytes | None) -> None:
        super().__post_init__(saved)
        kept = () if self._is_dart else self.matrices
        self._sums = _RunningSums({m: self._margins(m).reshape(-1, self._outputs) for m in kept})

    @property
    def scorer(self) -> Predictor:
        return self._booster if self._is_dart else self._sums

    def booster(self) -> xgboost.Booster:
        booster = super().booster()
        booster.set_param({k: v for k, v in self.recipe.params.items() if k != "base_score"})
        return booster

    def _growing_params(self) -> dict[str, Any]:
        """Under its own objective, XGBoost would work out leaves too."""
        params = {k: v for k, v in super()._growing_params().items() if k != "quantile_alpha"}
        return params | {"objective": "reg:squarederror", "num_target": self._outputs}

    def _begin_round(self) -> None:
        train = self._train
        margins = self._margins(train, dropout=True) if self._is_dart else self._sums[train]
        self._residuals = self.weighting.labels.label[:, None] - margins.reshape(-1, self._outputs)

    def _grow(self, booster: xgboost.Booster, round_: int) -> list[str]:
        recipe, train = self.recipe, self._train
        is_weighted = recipe.subsample < 1 or self.weighting.weights is not None
        weights = train.get_weight() if is_weighted else None
        grad, hess = gradients(recipe, self._residuals, weights)
        booster.boost(train, round_, grad=grad, hess=hess)
        del grad, hess
        splits = splits_of(booster)
        leaves = splits.leaves_of(train)
        values = self._eta * splits.values(recipe, leaves, self._residuals, weights, self.reducer)
        for matrix, sums in self._sums.items():
            sums += values[leaves if matrix is train else splits.leaves_of(matrix)]
        return splits.with_values(values)

    def _end_round(self, trees: list[str]) -> None:
        del self._residuals


def _softmax_gradients(
    booster: xgboost.Booster, matrix: xgboost.DMatrix, classes: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """XGBoost's own, but with no trace of the rows outside the sample.

    It gives them its least hessian, not 0. Sums of those round differently in another order, and
    so the ranks' shares would choose between splits of equal gain.
    """
    grad = booster.predict(matrix, training=True, validate_features=False).reshape(-1, classes)
    weight = matrix.get_weight()[:, None]
    hess = 2 * grad * (1 - grad) * weight
    np.maximum(hess, _LEAST_HESSIAN, out=hess, where=weight > 0)
    grad[np.arange(len(grad)), matrix.get_label().astype(np.intp)] -= 1
    grad *= weight
    return grad, hess
