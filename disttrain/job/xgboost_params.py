"""Checks XGBoost parameters without importing XGBoost, which only warns of a misspelt one."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from disttrain.job.metric_names import METRICS, Problem, check_level, parse_metric

OBJECTIVES = {
    "binary:logistic": Problem.BINARY,
    "multi:softprob": Problem.MULTICLASS,
    "multi:softmax": Problem.MULTICLASS,
    "reg:squarederror": Problem.REGRESSION,
    "reg:squaredlogerror": Problem.REGRESSION,
    "reg:logistic": Problem.REGRESSION,
    "reg:pseudohubererror": Problem.REGRESSION,
    "reg:absoluteerror": Problem.REGRESSION,
    "reg:quantileerror": Problem.REGRESSION,
    "reg:gamma": Problem.REGRESSION,
    "reg:tweedie": Problem.REGRESSION,
    "count:poisson": Problem.REGRESSION,
    "rank:ndcg": Problem.RANKING,
    "rank:map": Problem.RANKING,
    "rank:pairwise": Problem.RANKING,
}
ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
    "random_state": "seed",
    "n_jobs": "nthread",
}
# XGBoost reads its parameters as float32 and int32.
_TINY, _HUGE, _MAX_INT = 1.2e-38, 3.4e38, 2**31 - 1
_FRACTION, _NOT_NEGATIVE = (1e-9, 1), (0, _HUGE)
NUMBERS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("eta", "gamma", "alpha", "lambda", "min_child_weight"), _NOT_NEGATIVE),
    **dict.fromkeys(("max_delta_step", "scale_pos_weight"), _NOT_NEGATIVE),
    "huber_slope": (1e-9, 1e18),  # it is squared
    **dict.fromkeys(("subsample", "quantile_alpha"), _FRACTION),
    **dict.fromkeys(("colsample_bytree", "colsample_bylevel", "colsample_bynode"), _FRACTION),
    **dict.fromkeys(("rate_drop", "skip_drop", "sparse_threshold"), (0, 1)),
    "tweedie_variance_power": (1, 2),
    "base_score": (-_HUGE, _HUGE),
}
INTEGERS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("max_depth", "max_leaves"), (0, _MAX_INT)),
    "seed": (0, math.inf),
    **dict.fromkeys(("max_cat_threshold", "max_cat_to_onehot"), (1, _MAX_INT)),
    **dict.fromkeys(("num_parallel_tree", "max_cached_hist_node"), (1, _MAX_INT)),
    "lambdarank_num_pair_per_sample": (1, _MAX_INT),
    "num_class": (2, _MAX_INT),
    "max_bin": (4, 65536),
    "nthread": (-1, _MAX_INT),
    "verbosity": (0, 3),
}
CHOICES: dict[str, tuple[object, ...]] = {
    "objective": tuple(OBJECTIVES),
    "booster": ("gbtree", "dart"),
    "tree_method": ("hist", "auto"),
    "device": ("cpu", "cuda"),
    "grow_policy": ("depthwise", "lossguide"),
    "sampling_method": ("uniform",),
    "multi_strategy": ("one_output_per_tree",),
    "sample_type": ("uniform", "weighted"),
    "normalize_type": ("tree", "forest"),
    "lambdarank_pair_method": ("topk", "mean"),
    **dict.fromkeys(("one_drop", "ndcg_exp_gain", "lambdarank_normalization"), (True, False)),
    "lambdarank_score_normalization": (True, False),
}
STRUCTURED = ("eval_metric", "monotone_constraints", "interaction_constraints")
XGBOOST_PARAMS = frozenset({*NUMBERS, *INTEGERS, *CHOICES, *STRUCTURED, *ALIASES})
# These say what to learn, or where. Every other parameter says how to grow trees.
TASK_PARAMS = frozenset(
    {
        *("objective", "eval_metric", "num_class", "base_score", "seed"),
        *("quantile_alpha", "huber_slope", "tweedie_variance_power", "ndcg_exp_gain"),
        *(name for name in INTEGERS | CHOICES if name.startswith("lambdarank_")),
        *("device", "nthread", "verbosity"),
    }
)
_ELSEWHERE = {
    **dict.fromkeys(("n_estimators", "num_round", "num_boost_round"), "use xgboost.rounds"),
    "early_stopping_rounds": "use xgboost.earlyStoppingRounds",
    "enable_categorical": "text columns are categorical already; see data.categorical",
}
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
LOG_LINKED = ("count:poisson", "reg:gamma", "reg:tweedie")
OF_QUANTILES = ("reg:absoluteerror", "reg:quantileerror")
# XGBoost computes these from each rank's own rows, so the model would depend on `replicas`.
ONE_RANK_ONLY = (("lambdarank_pair_method", "mean"),)


def checked_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters under their main names, with numbers as numbers and metrics as a list.

    Raises a ValueError that names the first one that cannot work.
    """
    checked: dict[str, Any] = {}
    for written, value in params.items():
        name = ALIASES.get(written, written)
        if name in checked:
            raise ValueError(f"params sets {name} twice, once under another name")
        try:
            checked[name] = _checked_value(name, value)
        except ValueError as error:
            raise ValueError(f"params.{written}: {error}") from None
    if "objective" in checked:
        check_objective(checked)
    return checked


def check_objective(checked: Mapping[str, Any]) -> None:
    """Raise a ValueError if another of the parameters does not suit their objective."""
    objective = checked["objective"]
    problem = OBJECTIVES[objective]
    for name in checked.get("eval_metric", []):
        if parse_metric(name).kind not in METRICS[problem]:
            raise ValueError(
                f"params.eval_metric: {name} does not fit {objective}; use one of"
                f" {', '.join(METRICS[problem])}"
            )
    start = checked.get("base_score", 0.5)
    if (
        (objective.endswith("logistic") and not 0 < start < 1)
        or (objective in LOG_LINKED and start <= 0)
        or (objective == "reg:squaredlogerror" and start <= -1)
    ):
        raise ValueError(f"params.base_score: {objective} cannot predict {start}")
    classes = checked.get("num_class")
    if classes and problem is not Problem.MULTICLASS and (problem, classes) != (Problem.BINARY, 2):
        raise ValueError(
            f"params.num_class: {objective} does not predict {classes} classes; set the objective"
            " multi:softprob, or leave num_class out"
        )


def check_quantiles(checked: Mapping[str, Any], levels: Sequence[float] | None) -> None:
    """Raise a ValueError if the parameters are at odds with `xgboost.quantiles`, or lack it."""
    if not levels:
        if checked.get("objective") == "reg:quantileerror" and "quantile_alpha" not in checked:
            raise ValueError(
                "params.objective: reg:quantileerror needs quantile_alpha, or xgboost.quantiles"
            )
        return
    checked = {"objective": "reg:quantileerror", **checked}
    if checked["objective"] != "reg:quantileerror" or "quantile_alpha" in checked:
        raise ValueError("quantiles sets params.objective and quantile_alpha; leave them out")
    check_objective(checked)
    for name in checked.get("eval_metric", []):
        check_level(name, levels)


def check_fit(params: Mapping[str, Any], replicas: int, *, grouped: bool) -> None:
    """Raise a ValueError if sound parameters do not suit the rest of the job."""
    objective = params.get("objective")
    if objective and grouped != (OBJECTIVES[objective] is Problem.RANKING):
        raise ValueError("data.group and a rank:* objective go together; set both or neither")
    for name, value in ONE_RANK_ONLY:
        if replicas > 1 and params.get(name) == value:
            raise ValueError(
                f"xgboost.params.{name}: XGBoost cannot train {value!r} exactly on several ranks;"
                " set replicas to 1"
            )


def check_named_constraints(params: Mapping[str, Any]) -> None:
    """Raise a ValueError if one counts features by position, which a split's column would shift."""
    checked = checked_params(params)
    groups = checked.get("interaction_constraints", [])
    is_counted = any(isinstance(feature, int) for group in groups for feature in group)
    if is_counted or isinstance(checked.get("monotone_constraints"), list):
        raise ValueError(
            "data.split changes the features' positions, so xgboost.params must name them in its"
            " constraints, as in monotone_constraints: {age: 1}"
        )


def _checked_value(name: str, value: Any) -> Any:
    if name == "quantile_alpha" and isinstance(value, list):
        raise ValueError("takes one number; for several, use xgboost.quantiles")
    if name in NUMBERS or name in INTEGERS:
        return _checked_number(value, *(NUMBERS | INTEGERS)[name], whole=name in INTEGERS)
    if CHOICES.get(name) == (True, False):
        value = _BOOLEANS.get(str(value).lower(), value)
    if name in CHOICES and value not in CHOICES[name]:
        choices = ", ".join(str(choice).lower() for choice in CHOICES[name])
        raise ValueError(f"{value!r} is not one of {choices}; a `function` can use any other")
    if name == "eval_metric":
        names = [str(metric) for metric in (value if isinstance(value, list) else [value])]
        for metric in names:
            parse_metric(metric)
        return names
    if name in STRUCTURED:
        return _checked_constraints(name, value)
    if name in CHOICES:
        return value
    hints = [f"did you mean {close}?" for close in get_close_matches(name, XGBOOST_PARAMS, 1)]
    hint = _ELSEWHERE.get(name) or next(iter(hints), "a `function` can pass on any other")
    raise ValueError(f"unknown XGBoost parameter; {hint}")


def _checked_constraints(name: str, value: Any) -> Any:
    if isinstance(value, str):  # as XGBoost writes them: "(1,0)" or "[[0,1]]"
        with suppress(ValueError):
            value = json.loads(value.replace("(", "[").replace(")", "]").replace(",]", "]"))
    if name == "interaction_constraints":
        if isinstance(value, list) and all(map(_is_list_of_features, value)):
            return value
        raise ValueError("must be a list of lists of features")
    signs = list(value.values()) if isinstance(value, dict) else value
    if isinstance(signs, list) and all(str(sign) in ("-1", "0", "1") for sign in signs):
        return value
    raise ValueError("must give -1, 0 or 1 for each feature, as a list or by name")


def _is_list_of_features(group: Any) -> bool:
    return isinstance(group, list) and all(type(feature) in (str, int) for feature in group)


def _checked_number(value: Any, least: float, most: float, *, whole: bool) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise ValueError(f"{value!r} is not a {'whole ' if whole else ''}number")
    if not least <= number <= most:
        raise ValueError(f"{value} is not between {least:g} and {most:g}")
    if 0 < abs(number) < _TINY:
        raise ValueError(f"{value} is too close to 0 for XGBoost's float32")
    return int(number) if whole else number
