"""What a cluster's administrator sets for the jobs that leave it open."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from disttrain.errors import SpecError
from disttrain.job import API_VERSION, KIND, Job
from disttrain.job.quantities import parse_quantity
from disttrain.pods.checks import check_for_cluster
from disttrain.pods.gang import TRAINER
from disttrain.pods.templates import TemplateShape, overlay, trainer_of
from disttrain.schema import checked

Raw = dict[str, Any]

_SECTIONS = ("runPolicy", "resources", "template")
_TEMPLATES = ("template", "masterTemplate", "workerTemplate")
# A template is laid over these fields of a job, so here they would be orders and not defaults.
_JOBS_OWN = ("args", "command", "image", "resources")
_NULL = object()


def parse_defaults(text: str) -> Raw:
    """Raises a SpecError for defaults that would fail or overrule the jobs that take them."""
    try:
        defaults = json.loads(text)
    except ValueError as error:
        raise SpecError(f"not JSON: {error}") from None
    if not isinstance(defaults, dict) or defaults.keys() - _SECTIONS:
        raise SpecError(f"only {', '.join(_SECTIONS)} can have defaults")
    defaults = {section: fields for section, fields in defaults.items() if fields}
    header = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "any"}}
    check_for_cluster(checked(Job, header | {"spec": {"command": ["any"]} | defaults}))
    if "suspend" in defaults.get("runPolicy", {}):
        raise SpecError("runPolicy.suspend cannot have a default")
    trainer = trainer_of(defaults.get("template", {}))
    if taken := [field for field in _JOBS_OWN if field in trainer]:
        raise SpecError(f"template: the {taken[0]} of {TRAINER} would overrule each job's own")
    if defaults.get("template", {}).get("spec", {}).get("resources"):
        raise SpecError("template: the pod's resources would cap each job's own; use resources")
    _check_requests(defaults.get("resources", {}))
    return defaults


def _check_requests(resources: Raw) -> None:
    for name, limit in resources.get("limits", {}).items():
        if parse_quantity(resources.get("requests", {}).get(name, 0)) > parse_quantity(limit):
            raise SpecError(f"resources: the request for {name} is over its limit")


def with_defaults(spec: Raw, defaults: Raw | None) -> Raw:
    """A stored job's spec, with the defaults beneath whatever it says itself."""
    if not defaults:
        return spec
    filled = spec | {"runPolicy": defaults.get("runPolicy", {}) | spec.get("runPolicy", {})}
    templates = [spec[field] for field in _TEMPLATES if spec.get(field)]
    with suppress(ValidationError):  # the job's own checks will name the mistake
        for template in templates:
            TemplateShape.model_validate(template)
        if resources := defaults.get("resources"):
            filled["resources"] = _resources(resources, spec.get("resources", {}), templates)
        if template := defaults.get("template"):
            filled["template"] = _joined(template, spec.get("template", {}))
    return filled


def _resources(defaults: Raw, own: Raw, templates: list[Raw]) -> Raw:
    """A resource that the job names takes no default, or its request might pass our limit."""
    holders = [holder for t in templates for holder in (t.get("spec", {}), trainer_of(t))]
    asked = [own, *(holder.get("resources") or {} for holder in holders)]
    kinds = ("requests", "limits")
    named = {name for resources in asked for kind in kinds for name in resources.get(kind) or {}}
    return {
        kind: {name: amount for name, amount in defaults.get(kind, {}).items() if name not in named}
        | own.get(kind, {})
        for kind in kinds
    }


def _joined(base: Raw, top: Raw) -> Any:
    """One template for the two. It keeps their nulls, which have yet to act on our own pod."""
    return _swapped(overlay(_swapped(base, None, _NULL), _swapped(top, None, _NULL)), _NULL, None)


def _swapped(value: Any, old: object, new: object) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, old, new) for item in value]
    return new if value is old else value
