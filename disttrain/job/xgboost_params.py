"""Checks XGBoost parameters without importing XGBoost, which only warns of a misspelt one."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from disttrain.job.metric_names import Problem, parse_metric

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
_FRACTION, _NOT_NEGATIVE = (1e-9, 1), (0, math.inf)
NUMBERS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("eta", "gamma", "alpha", "lambda", "min_child_weight"), _NOT_NEGATIVE),
    **dict.fromkeys(("max_delta_step", "scale_pos_weight"), _NOT_NEGATIVE),
    "huber_slope": (1e-9, math.inf),
    **dict.fromkeys(("subsample", "quantile_alpha"), _FRACTION),
    **dict.fromkeys(("colsample_bytree", "colsample_bylevel", "colsample_bynode"), _FRACTION),
    **dict.fromkeys(("rate_drop", "skip_drop", "sparse_threshold"), (0, 1)),
    "tweedie_variance_power": (1, 2),
    "base_score": (-math.inf, math.inf),
}
INTEGERS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("max_depth", "max_leaves", "seed"), _NOT_NEGATIVE),
    **dict.fromkeys(("max_cat_threshold", "max_cat_to_onehot"), (1, math.inf)),
    **dict.fromkeys(("num_parallel_tree", "max_cached_hist_node"), (1, math.inf)),
    "lambdarank_num_pair_per_sample": (1, math.inf),
    "num_class": (2, math.inf),
    "max_bin": (4, 65536),
    "nthread": (-1, math.inf),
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
_STRUCTURED = ("eval_metric", "monotone_constraints", "interaction_constraints")
_ELSEWHERE = {
    **dict.fromkeys(("n_estimators", "num_round", "num_boost_round"), "use xgboost.rounds"),
    "early_stopping_rounds": "use xgboost.earlyStoppingRounds",
    "enable_categorical": "text columns are categorical already; see data.categorical",
}
# XGBoost computes these from each rank's own rows, so the model would depend on `replicas`.
_ONE_RANK_ONLY = (
    ("objective", "reg:absoluteerror"),
    ("objective", "reg:quantileerror"),
    ("lambdarank_pair_method", "mean"),
)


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
    if checked.get("objective") == "reg:quantileerror" and "quantile_alpha" not in checked:
        raise ValueError("params.objective: reg:quantileerror needs quantile_alpha")
    return checked


def check_fit(params: Mapping[str, Any], replicas: int, *, grouped: bool) -> None:
    """Raise a ValueError if sound parameters do not suit the rest of the job."""
    objective = params.get("objective")
    if objective and grouped != (OBJECTIVES[objective] is Problem.RANKING):
        raise ValueError("data.group and a rank:* objective go together; set both or neither")
    for name, value in _ONE_RANK_ONLY:
        if replicas > 1 and params.get(name) == value:
            raise ValueError(
                f"xgboost.params.{name}: XGBoost cannot train {value!r} exactly on several ranks;"
                " set replicas to 1"
            )


def _checked_value(name: str, value: Any) -> Any:
    if name in NUMBERS or name in INTEGERS:
        return _checked_number(value, *(NUMBERS | INTEGERS)[name], whole=name in INTEGERS)
    if name in CHOICES and value not in CHOICES[name]:
        choices = ", ".join(str(choice).lower() for choice in CHOICES[name])
        raise ValueError(f"{value!r} is not one of {choices}; a `function` can use any other")
    if name == "eval_metric":
        names = [str(metric) for metric in (value if isinstance(value, list) else [value])]
        for metric in names:
            parse_metric(metric)
        return names
    if name in _STRUCTURED:
        return _checked_constraints(name, value)
    if name in CHOICES:
        return value
    known = [*NUMBERS, *INTEGERS, *CHOICES, *_STRUCTURED, *ALIASES]
    hints = [f"did you mean {close}?" for close in get_close_matches(name, known, 1)]
    hint = _ELSEWHERE.get(name) or next(iter(hints), "a `function` can pass on any other")
    raise ValueError(f"unknown XGBoost parameter; {hint}")


def _checked_constraints(name: str, value: Any) -> Any:
    if isinstance(value, str):  # as XGBoost writes them: "(1,0)" or "[[0,1]]"
        with suppress(ValueError):
            value = json.loads(value.replace("(", "[").replace(")", "]").replace(",]", "]"))
    if name == "interaction_constraints":
        if isinstance(value, list) and all(isinstance(group, list) for group in value):
            return value
        raise ValueError("must be a list of lists of features")
    signs = list(value.values()) if isinstance(value, dict) else value
    if isinstance(signs, list) and all(str(sign) in ("-1", "0", "1") for sign in signs):
        return value
    raise ValueError("must give -1, 0 or 1 for each feature, as a list or by name")


def _checked_number(value: Any, least: float, most: float, *, whole: bool) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise ValueError(f"{value!r} is not a {'whole ' if whole else ''}number")
    if not least <= number <= most:
        raise ValueError(f"{value} is not between {least:g} and {most:g}")
    return int(number) if whole else number
