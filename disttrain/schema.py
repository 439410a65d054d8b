"""A pydantic model's JSON Schema, and the use of it to word a failed validation for the user."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from disttrain.errors import SpecError
from disttrain.job.xgboost_params import XGBOOST_PARAMS

Schema = dict[str, Any]
FieldPath = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping of names to values",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list, such as [a, b]",
    "model_type": "a mapping of fields",
    "string_type": "text",
}


@cache
def inlined(model: type[BaseModel]) -> Schema:
    """The model's JSON Schema with no references, and with null meaning the same as absent.

    A field of several types keeps them in `anyOf`, and a section has its class in `section`.
    Callers share it, and must not change it.
    """
    root = model.model_json_schema()

    def expand(node: Schema) -> Schema:
        node = dict(node)
        forms = [form for form in node.pop("anyOf", []) if form.get("type") != "null"]
        if len(forms) == 1:
            return expand(forms[0] | node)
        if forms:
            node["anyOf"] = [expand(form) for form in forms]
        if reference := node.pop("$ref", None):
            return expand(root["$defs"][reference.rpartition("/")[2]]) | node
        if "properties" in node:
            node["section"] = node["title"]
            node["properties"] = {name: expand(value) for name, value in node["properties"].items()}
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                node[key] = expand(node[key])
        return node

    return expand(root)


def checked(model: type[Model], value: object, at: FieldPath = ()) -> Model:
    """`value` as a `model`, or else a SpecError that names the field to mend."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        path, problem = first_problem(error, model, at)
        raise SpecError(f"{dotted(path)}: {problem}") from None


def first_problem(
    error: ValidationError, model: type[BaseModel], at: FieldPath = ()
) -> tuple[FieldPath, str]:
    """The field and its problem, in a value of `model` that stands at `at` in the manifest."""
    schema = inlined(model)
    # A misspelt field also leaves one missing, and the spelling is the cause.
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    if details["type"] == "extra_forbidden":
        return at + details["loc"], f"unknown field; {_hint(details['loc'], schema, at)}"
    path = _within(details["loc"], schema)
    if path != details["loc"]:  # the rest names one of several types that were tried
        return at + path, "must be a single value"
    return at + path, _in_words(details)


def dotted(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]


def _in_words(details: ErrorDetails) -> str:
    kind, value = details["type"], details["input"]
    if kind == "missing":
        return "this field is required"
    if kind == "string_type" and isinstance(value, int | float):
        return f"YAML read this as {str(value).lower()}, not as text; put it in quotes"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}" + (", not text" if isinstance(value, str) else "")
    return details["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _within(path: FieldPath, node: Schema) -> FieldPath:
    for depth, step in enumerate(path):
        if "anyOf" in node and isinstance(step, str):
            return path[:depth]
        node = _child(node, step)
    return path


def _child(node: Schema, step: str | int) -> Schema:
    child: Schema = node.get("items") or node.get("properties", {}).get(step, {})
    return child


def _hint(path: FieldPath, schema: Schema, at: FieldPath) -> str:
    name, section = str(path[-1]), schema
    for step in path[:-1]:
        section = _child(section, step)
    known = {field.lower(): field for field in section["properties"]}
    if places := [place for place in field_paths(schema, at) if place[-1] == name]:
        return f"it belongs under {' or '.join(dotted(p[:-1]) or 'the top level' for p in places)}"
    if path[-2:-1] == ("xgboost",) and to_snake(name) in XGBOOST_PARAMS:
        return f"it belongs under {dotted((*at, *path[:-1], 'params'))}"
    if close := get_close_matches(name.lower(), known, n=1, cutoff=0.7):
        return f"did you mean {known[close[0]]}?"
    return f"the fields here are {', '.join(known.values())}"


def field_paths(node: Schema, path: FieldPath) -> Iterator[FieldPath]:
    for name, field in node.get("items", node).get("properties", {}).items():
        yield (*path, name)
        yield from field_paths(field, (*path, name))
