"""From the user's parameters and the label to what XGBoost is told, and what is measured."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from disttrain.errors import DataError, SpecError
from disttrain.job.metric_names import Problem
from disttrain.job.xgboost_params import LOG_LINKED, OF_QUANTILES, check_objective
from disttrain_worker.boosting.matrices import checkpoint_marks
from disttrain_worker.boosting.model_files import feature_names
from disttrain_worker.collectives import Reducer
from disttrain_worker.features import values
from disttrain_worker.features.draws import other_seed
from disttrain_worker.features.encoding import Feature, width_of
from disttrain_worker.features.labels import Target
from disttrain_worker.metrics import Labels
from disttrain_worker.metrics.groups import column_quantiles

_OBJECTIVES = {
    Problem.BINARY: "binary:logistic",
    Problem.MULTICLASS: "multi:softprob",
    Problem.REGRESSION: "reg:squarederror",
    Problem.RANKING: "rank:ndcg",
}
_DEFAULT_METRICS = {
    "binary:logistic": "logloss",
    "multi:softprob": "mlogloss",
    "reg:squaredlogerror": "rmsle",
    "reg:pseudohubererror": "mphe",
    "reg:absoluteerror": "mae",
    "reg:quantileerror": "quantile",
    "reg:gamma": "gamma-deviance",
    "reg:tweedie": "tweedie-nloglik",
    "count:poisson": "poisson-nloglik",
    "rank:ndcg": "ndcg",
    "rank:pairwise": "ndcg",
    "rank:map": "map",
}
# The others ignore scale_pos_weight.
_SCALING_POSITIVES = ("binary:logistic", "reg:logistic", "reg:squarederror", "reg:gamma")
DEFAULT_ETA, DEFAULT_MAX_BIN = 0.3, 256  # XGBoost's own
_CLASS_BYTES, _QUANTILE_BYTES = 20, 45  # measured, for each row


@dataclass(frozen=True)
class Recipe:
    params: dict[str, Any]  # for XGBoost
    watched: list[str]  # measured as training goes; early stopping follows the last
    subsample: float
    seed: int

    def with_settings(self, settings: Mapping[str, Any], place: int) -> Self:
        """Each `place` samples other rows and columns, so that a blend's members differ more."""
        params = self.params | dict(settings)
        subsample, seed = params.pop("subsample", self.subsample), other_seed(self.seed, place)
        return replace(self, params=params, subsample=subsample, seed=seed)

    @property
    def max_bin(self) -> int:
        return int(self.params.get("max_bin", DEFAULT_MAX_BIN))

    @property
    def draws_inside_xgboost(self) -> bool:
        sampled = any(value < 1 for name, value in self.params.items() if "colsample" in name)
        return sampled or self.params.get("booster") == "dart"

    @property
    def has_quantile_leaves(self) -> bool:
        return self.params["objective"] in OF_QUANTILES

    @property
    def levels(self) -> list[float]:
        """Of the quantiles that its leaves are."""
        return _levels(self.params)

    @property
    def output_bytes(self) -> int:
        """The host memory that a row takes in training for its classes or quantiles."""
        if self.has_quantile_leaves:
            return _QUANTILE_BYTES * len(self.levels)
        is_on_gpu = self.params.get("device") == "cuda"
        return 0 if is_on_gpu else _CLASS_BYTES * int(self.params.get("num_class", 0))

    @property
    def is_sampled_forest(self) -> bool:
        return self.subsample < 1 and self.params.get("num_parallel_tree", 1) > 1

    @property
    def checkpoint_marks(self) -> list[str]:
        """Words for the checkpoint's fingerprint, so that one trained another way is not resumed.

        An earlier release grew all of a round's trees on one sample, which made them copies.
        """
        marks = checkpoint_marks(self.max_bin)
        return [*marks, "a sample for each tree"] if self.is_sampled_forest else marks


def make_recipe(
    checked: Mapping[str, Any], target: Target, features: Sequence[Feature], seed: int
) -> Recipe:
    params = dict(checked)
    if target.quantiles:
        params |= {"objective": "reg:quantileerror", "quantile_alpha": target.quantiles}
    params.setdefault("objective", _OBJECTIVES[target.problem])
    try:
        check_objective(params)
    except ValueError as error:
        raise SpecError(f"the job is the {target.in_words()}, but xgboost.{error}") from None
    count = len(target.classes or [])
    if params.pop("num_class", count) != count:
        raise DataError(
            f"xgboost.params.num_class is {checked['num_class']}, but the label {target.column!r}"
            f" has {count} classes; leave it out"
        )
    if target.problem is Problem.MULTICLASS:
        params |= {"objective": "multi:softprob", "num_class": count}  # metrics need probabilities
    watched = params.pop("eval_metric", None) or [loss_of(params)]
    # It only chooses a layout in memory, and XGBoost refuses to change that of a binned matrix.
    params.pop("sparse_threshold", None)
    params |= _constraints(params, features)
    return Recipe(params, watched, params.pop("subsample", 1.0), params.pop("seed", seed))


def loss_of(params: Mapping[str, Any]) -> str:
    """The metric that is nearest to what the objective minimises."""
    return _DEFAULT_METRICS.get(params["objective"], "rmse")


def check_labels(params: Mapping[str, Any], label: Any) -> None:
    """XGBoost checks some of this too, but names no row, and only once training has begun."""
    objective = params["objective"]
    if objective == "reg:logistic":
        bad, rule = (label < 0) | (label > 1), "from 0 to 1"
    elif objective == "reg:gamma":
        bad, rule = label <= 0, "above 0"
    elif objective == "reg:squaredlogerror":
        bad, rule = label <= -1, "above -1"
    elif objective == "rank:map":
        bad, rule = (label != 0) & (label != 1), "0 or 1"
    elif objective.startswith("rank:") and params.get("ndcg_exp_gain", True):
        bad = (label < 0) | (label > 31) | (label % 1 != 0)
        rule = "whole numbers from 0 to 31, unless ndcg_exp_gain is false"
    elif objective in ("count:poisson", "reg:tweedie") or objective.startswith("rank:"):
        bad, rule = label < 0, "0 or more"
    else:
        return
    values.refuse_any(bad, f"is the label, and {objective} needs labels that are {rule}")


def starting_score(params: Mapping[str, Any], labels: Labels, reducer: Reducer) -> dict[str, Any]:
    """The mean label of all rows, or its quantiles. XGBoost would average the ranks' own."""
    objective = params["objective"]
    weight = np.ones(len(labels.label)) if labels.weight is None else labels.weight.astype(float)
    if objective in _SCALING_POSITIVES:
        weight[labels.label == 1] *= params.get("scale_pos_weight", 1)
    total, weighted = reducer.sum(np.array([weight.sum(), (weight * labels.label).sum()]))
    if not total:
        raise DataError("every training row has a weight of 0")
    if "base_score" in params:
        return {}
    if objective in OF_QUANTILES:
        found = column_quantiles(labels.label[:, None], labels.weight, _levels(params), reducer)
        return {"base_score": json.dumps(found.tolist()) if len(found) > 1 else found.item()}
    if objective.startswith("rank:"):
        return {"base_score": 0.0}
    if "num_class" in params:
        counts = np.bincount(labels.label.astype(np.intp), weight, params["num_class"])
        margins = np.log(np.maximum(reducer.sum(counts.astype(float)) / total, 1e-6))
        margins -= margins.mean()
        margins[np.abs(margins) < 1e-6] = 0  # balanced classes leave only rounding noise
        return {"base_score": json.dumps(_rounded(margins))}
    mean = weighted / total
    if objective == "reg:squaredlogerror":
        mean = np.expm1(reducer.sum(np.array([(weight * np.log1p(labels.label)).sum()]))[0] / total)
    elif objective.endswith("logistic"):
        mean = np.clip(mean, 1e-6, 1 - 1e-6)
    elif objective in LOG_LINKED:
        mean = max(mean, 1e-12)
    else:
        # Labels centred on 0 have a mean that is all rounding noise.
        scale = reducer.sum(np.array([(weight * np.abs(labels.label)).sum()]))[0] / total
        mean = mean if abs(mean) > scale * 1e-4 else 0.0
    return {"base_score": _rounded(mean)}


def _levels(params: Mapping[str, Any]) -> list[float]:
    is_median = params["objective"] == "reg:absoluteerror"
    return [0.5] if is_median else np.ravel(params["quantile_alpha"]).tolist()


def _rounded(value: Any) -> Any:
    return np.asarray(value, np.float32).tolist()


def _constraints(params: Mapping[str, Any], features: Sequence[Feature]) -> dict[str, str]:
    """The constraints with features by index, since XGBoost gets the names only after training."""
    names, width = feature_names(features) or [], width_of(features)

    def index(field: str, name: str | int) -> int:
        if str(name) in names:
            return names.index(str(name))
        # A map's keys arrive as text, also those of a sparse table, which has only numbers.
        if (isinstance(name, int) or not names) and str(name).isdecimal() and int(name) < width:
            return int(name)
        raise SpecError(f"xgboost.params.{field}: there is no feature {name!r}")

    found = {}
    if isinstance(monotone := params.get("monotone_constraints"), dict):
        signs = {index("monotone_constraints", name): sign for name, sign in monotone.items()}
        monotone = [signs.get(slot, 0) for slot in range(max(signs, default=0) + 1)]
    if isinstance(monotone, list):
        if len(monotone) > width:
            raise SpecError(
                f"xgboost.params.monotone_constraints has {len(monotone)} values for"
                f" {width} features"
            )
        found["monotone_constraints"] = f"({','.join(map(str, monotone))})"
    if isinstance(groups := params.get("interaction_constraints"), list):
        found["interaction_constraints"] = json.dumps(
            [[index("interaction_constraints", name) for name in group] for group in groups]
        )
    return found
