"""Metrics that are a weighted mean over rows: each row's loss, from its label and its score."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The third argument is the number after `@` in the metric's name, or the like from the objective.
Loss = Callable[[Array, Array, float], Array]

_EPSILON = float(np.finfo(np.float32).eps)  # where scikit-learn clips float32 probabilities


def _log_loss(label: Array, score: Array, _: float) -> Array:
    if score.ndim == 2:
        chosen = score[np.arange(len(label)), label.astype(np.intp)]
        return np.asarray(-np.log(np.clip(chosen, _EPSILON, 1 - _EPSILON)))
    score = np.clip(score, _EPSILON, 1 - _EPSILON)
    return np.asarray(-label * np.log(score) - (1 - label) * np.log(1 - score))


def _error(label: Array, score: Array, threshold: float) -> Array:
    if score.ndim == 2:
        return np.asarray(score.argmax(axis=1) != label)
    return np.where(score > threshold, 1 - label, label)


def _poisson(label: Array, score: Array, _: float) -> Array:
    from scipy.special import gammaln

    score = np.maximum(score, 1e-16)
    return np.asarray(gammaln(label + 1) + score - np.log(score) * label)


def _tweedie(label: Array, score: Array, power: float) -> Array:
    # The general form has no value at these powers; these are its limits, less a constant.
    if power == 1:
        return np.asarray(score - label * np.log(score))
    if power == 2:
        return np.asarray(np.log(score) + label / score)
    return np.asarray(
        score ** (2 - power) / (2 - power) - label * score ** (1 - power) / (1 - power)
    )


LOSSES: dict[str, Loss] = {
    "logloss": _log_loss,
    "mlogloss": _log_loss,
    "error": _error,
    "merror": _error,
    "accuracy": lambda label, score, threshold: 1 - _error(label, score, threshold),
    "rmse": lambda label, score, _: (label - score) ** 2,
    "rmsle": lambda label, score, _: (np.log1p(label) - np.log1p(score)) ** 2,
    "mae": lambda label, score, _: np.abs(label - score),
    "mape": lambda label, score, _: np.abs((label - score) / label),
    "mphe": lambda label, score, slope: slope**2 * (np.hypot(1, (label - score) / slope) - 1),
    "quantile": lambda label, score, alpha: (label - score) * (alpha - (label < score)),
    "poisson-nloglik": _poisson,
    "gamma-nloglik": lambda label, score, _: label / score + np.log(score),
    "gamma-deviance": lambda label, score, _: 2 * (np.log(score / label) + label / score - 1),
    "tweedie-nloglik": _tweedie,
}
ROOTED = {"rmse", "rmsle"}
