"""Turns pydantic's JSON Schema into the structural schema that Kubernetes insists on."""

from typing import Any

from pydantic import BaseModel

from disttrain.crd.rules import SECTION_RULES

Schema = dict[str, Any]

_ANY_VALUE = "x-kubernetes-preserve-unknown-fields"
# Keywords that mean the same to pydantic and to Kubernetes.
_SHARED = {"type", "enum", "format", "pattern", "required", "minimum", "maximum"} | {
    f"{bound}{measure}" for bound in ("min", "max") for measure in ("Length", "Items", "Properties")
}


def inlined(model: type[BaseModel]) -> Schema:
    """The model's JSON Schema with no references, and with null meaning the same as absent.

    A field of several types keeps them in `anyOf`, and a section has its class in `section`.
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


def structural(node: Schema, *, defaults: bool) -> Schema:
    result = {key: value for key, value in node.items() if key in _SHARED}
    if "description" in node:
        result = {"description": " ".join(node["description"].split())} | result
    if "const" in node:
        result["enum"] = [node["const"]]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            result |= {bound: node[exclusive], exclusive: True}
    result |= _contents(node, defaults)
    if defaults and (default := _default(node, result)) is not None:
        result["default"] = default
    if rules := SECTION_RULES.get(node.get("section", "")):
        result["x-kubernetes-validations"] = rules
    return result


def _contents(node: Schema, defaults: bool) -> Schema:
    if "anyOf" in node:
        # A structural schema has one type or none; each limit binds only values of its own type.
        forms = [structural(form, defaults=defaults) for form in node["anyOf"]]
        limits = {key: value for form in forms for key, value in form.items() if key != "type"}
        if {form["type"] for form in forms} == {"integer", "string"}:
            return limits | {"x-kubernetes-int-or-string": True}
        return limits | {_ANY_VALUE: True}
    if "properties" in node:
        fields = node["properties"].items()
        return {"properties": {name: structural(f, defaults=defaults) for name, f in fields}}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            return {key: structural(node[key], defaults=defaults)}
    return {_ANY_VALUE: True} if node.get("type") in (None, "object") else {}


def _default(node: Schema, result: Schema) -> object:
    """Empty defaults would only clutter stored jobs, but a section needs one to get its own."""
    default = node.get("default")
    if default is not None and "properties" in result:
        return {} if any("default" in field for field in result["properties"].values()) else None
    return None if default in ([], {}) else default
