"""Which parameters of a task a search can vary, and the task with a trial's values in it."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Final, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from disttrain.job.gnn import GnnTask
from disttrain.job.tasks import XGBoostTask
from disttrain.job.torch_task import TorchTask
from disttrain.job.tune import NumberRange, Space
from disttrain.job.xgboost_params import (
    ALIASES,
    CHOICES,
    INTEGERS,
    NUMBERS,
    TASK_PARAMS,
    checked_params,
)

Trainer = XGBoostTask | TorchTask | GnnTask
Task = TypeVar("Task", bound=Trainer)


class Limits(NamedTuple):
    least: float
    most: float
    whole: bool = False


_OF_NETWORKS: Final = {
    "hidden": None,
    "epochs": Limits(1, 1_000_000, whole=True),
    "batchSize": Limits(1, 2**31 - 1, whole=True),
    "learningRate": Limits(1e-12, 1000),
    "dropout": Limits(0, 0.99),
    "weightDecay": Limits(0, 1000),
}
_OF_TREES: Final = {
    **{name: Limits(*limits) for name, limits in NUMBERS.items()},
    **{name: Limits(*limits, whole=True) for name, limits in INTEGERS.items()},
    **dict.fromkeys(CHOICES),
}
_FIXED: Final = {*TASK_PARAMS, "booster", "sparse_threshold"}
# By section. A parameter without limits is no number, and takes a list of values.
SEARCHABLE: Final[dict[str, Mapping[str, Limits | None]]] = {
    "xgboost": {n: limits for n, limits in _OF_TREES.items() if n not in _FIXED},
    "torch": _OF_NETWORKS,
    "gnn": _OF_NETWORKS | {"fanout": None},
}


def fixed_params(task: Trainer) -> dict[str, Any]:
    """What the user has set. A cluster fills in defaults, so a default value counts as not set."""
    if isinstance(task, GnnTask) or (isinstance(task, TorchTask) and task.model):
        return task.model_dump(exclude_defaults=True)
    return dict(task.params) if task.function else checked_params(task.params)


def with_params(task: Task, params: Mapping[str, Any]) -> Task:
    """Raises a ValidationError if they do not suit the task."""
    if isinstance(task, XGBoostTask) or (isinstance(task, TorchTask) and task.function):
        changes: Mapping[str, Any] = {"params": fixed_params(task) | dict(params)}
    else:
        changes = {to_snake(name): value for name, value in params.items()}
    return task.model_validate(task.model_dump(by_alias=False) | dict(changes))  # type: ignore[return-value]


def checked_space(space: Space, section: str, task: Trainer) -> Space:
    """With parameters under their main names, and with each range's `integer` settled.

    Raises a ValueError that names the first one that cannot be searched.
    """
    is_function, checked = bool(getattr(task, "function", None)), {}
    for written, values in space.items():
        name = written if is_function else _main_name(section, written)
        try:
            if name in checked:
                raise ValueError(f"{name} is there twice, once under another name")
            if name in fixed_params(task):
                raise ValueError(f"{section} sets it already; search it or set it, not both")
            checked[name] = _for_function(values) if is_function else _known(name, values, section)
        except ValueError as error:
            raise ValueError(f"tune.space.{written}: {error}") from None
    if not is_function:
        _try_values(checked, section, task)
    return dict(sorted(checked.items()))  # a cluster does not keep their order


def _main_name(section: str, written: str) -> str:
    return ALIASES.get(written, written) if section == "xgboost" else written


def _for_function(values: NumberRange | list[Any]) -> NumberRange | list[Any]:
    if isinstance(values, list) or values.integer is not None:
        return values
    is_whole = values.has_whole_bounds and values.max - values.min >= 2
    return values.model_copy(update={"integer": is_whole})


def _known(name: str, values: NumberRange | list[Any], section: str) -> NumberRange | list[Any]:
    if name not in (searchable := SEARCHABLE[section]):
        if name in ("rounds", "n_estimators", "num_boost_round"):
            raise ValueError("each trial finds its own rounds, unless xgboost.rounds is set")
        raise ValueError(f"cannot be searched; {section} has {', '.join(sorted(searchable))}")
    if (limits := searchable[name]) is None:
        if isinstance(values, NumberRange):
            raise ValueError("is no number, so list its values")
        return values
    for number in values if isinstance(values, list) else (values.min, values.max):
        if type(number) not in (int, float) or (limits.whole and number % 1):
            raise ValueError(f"{number!r} is not a {'whole ' * limits.whole}number")
        if not limits.least <= number <= limits.most:
            raise ValueError(f"{number:g} is not between {limits.least:g} and {limits.most:g}")
    if isinstance(values, list):
        return [int(number) if limits.whole else float(number) for number in values]
    return values.model_copy(update={"integer": limits.whole or bool(values.integer)})


def _try_values(space: Space, section: str, task: Trainer) -> None:
    """Every combination of those that are no numbers, since `hidden` must suit `fanout`."""
    listed = {
        name: values
        for name, values in space.items()
        if isinstance(values, list) and SEARCHABLE[section][name] is None
    }
    distinct = ({repr(value): value for value in values}.values() for values in listed.values())
    for combination in product(*distinct):
        params = dict(zip(listed, combination, strict=True))
        try:
            with_params(task, params)
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(f"tune.space: {params} cannot be trained: {problem}") from None
