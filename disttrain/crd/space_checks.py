"""The admission policy's checks of `tune.space`, in CEL."""

import json
from collections.abc import Iterator

from disttrain.job.search_space import SEARCHABLE
from disttrain.job.tune import RANGE_OR_LIST, NumberRange
from disttrain.job.xgboost_params import ALIASES

_SPEC = "dyn(object.spec)"
_SPACE = f"dyn({_SPEC}.tune).space"
_VALUES = f"dyn({_SPACE}[name])"
_NUMBERS = f"(type({_VALUES}) == list ? {_VALUES} : [{_VALUES}.min, {_VALUES}.max])"
_IS_NUMBER = "(type(number) == int || type(number) == double)"


def space_checks() -> Iterator[tuple[str, str]]:
    """A condition and a message for each."""
    is_range = (
        f"type({_VALUES}) == map && has({_VALUES}.min) && has({_VALUES}.max)"
        f" && {_VALUES}.all(key, key in {json.dumps([*NumberRange.model_fields])})"
        f" && {_NUMBERS}.all(number, {_IS_NUMBER})"
        f" && double({_VALUES}.min) < double({_VALUES}.max)"
        f" && !(has({_VALUES}.log) && {_VALUES}.log == true && double({_VALUES}.min) <= 0.0)"
    )
    yield (
        _for_each(f"type({_VALUES}) == list || {is_range}"),
        f"each entry of tune.space {RANGE_OR_LIST}; min is below max, and with log above 0",
    )
    for section in SEARCHABLE:
        is_other = f"!has({_SPEC}.{section}) || has(dyn({_SPEC}.{section}).function)"
        for condition, message in _parameter_checks(section):
            yield f"{is_other} || {_for_each(condition)}", message


def _parameter_checks(section: str) -> Iterator[tuple[str, str]]:
    searchable = dict(SEARCHABLE[section])
    listed = ", ".join(sorted(searchable))
    if section == "xgboost":
        searchable |= {a: searchable[name] for a, name in ALIASES.items() if name in searchable}
        params = f"dyn({_SPEC}.xgboost).params"
        yield (
            f"!has({params}) || !(name in {params})",
            "tune.space has a parameter that xgboost.params sets; search it or set it, not both",
        )
    yield f"name in {json.dumps([*searchable])}", f"tune.space for {section} can have {listed}"
    limits = {name: list(map(float, each)) for name, each in searchable.items() if each}
    is_within = (
        f"{_NUMBERS}.all(number, {_IS_NUMBER} && double(number) >= limit[0]"
        " && double(number) <= limit[1]"
        " && (limit[2] == 0.0 || double(number) == double(int(number))))"
    )
    yield (
        f"name in {json.dumps([*limits])} ? [{json.dumps(limits)}[name]].all(limit, {is_within})"
        f" : !(name in {json.dumps([*searchable])}) || type({_VALUES}) == list",
        f"tune.space has a value that {section} cannot take; disttrain validate names it",
    )


def _for_each(condition: str) -> str:
    return f"(!has({_SPEC}.tune) || !has({_SPACE}) || {_SPACE}.all(name, {condition}))"
