"""The admission policy: the checks in CEL that the CRD's own rules cannot make.

Those rules cannot see into templates, parameters, or fields that take a string or a list. A policy
can, and needs no webhook. This one checks the spec's size, its locations and `tune.space`.
"""

from collections.abc import Iterator

from disttrain.crd.space_checks import space_checks
from disttrain.job import GROUP, PLURAL, JobSpec
from disttrain.job.spec import MAX_SPEC_KIB, SPEC_TOO_LARGE
from disttrain.locations import root_patterns
from disttrain.schema import Schema, inlined

_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICY_NAME = f"{PLURAL}.{GROUP}"


def admission_policy() -> list[Schema]:
    """The policy and the binding that enforces it."""
    size = f"size(bytes('%s'.format([dyn(object.spec)]))) <= {MAX_SPEC_KIB * 1024}"
    checks = [(size, SPEC_TOO_LARGE), *_location_checks(inlined(JobSpec), "object.spec", "spec")]
    checks += space_checks()
    jobs = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": [PLURAL],
        "operations": ["CREATE", "UPDATE"],
    }
    # A stored job must stay deletable, whatever later versions of the policy think of it.
    changed = "oldObject == null || object.spec != oldObject.spec"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [jobs]},
        "matchConditions": [{"name": "spec-changed", "expression": changed}],
        "validations": [{"expression": check, "message": message} for check, message in checks],
    }
    binding = {"policyName": _POLICY_NAME, "validationActions": ["Deny"]}
    specs = {"ValidatingAdmissionPolicy": policy, "ValidatingAdmissionPolicyBinding": binding}
    return [
        {"apiVersion": _ADMISSION, "kind": kind, "metadata": {"name": _POLICY_NAME}, "spec": spec}
        for kind, spec in specs.items()
    ]


def _location_checks(node: Schema, value: str, path: str) -> Iterator[tuple[str, str]]:
    """A condition on the CEL expression `value`, and a message, for each location below it."""
    if schemes := node.get("schemes"):
        yield _location_check(value, path, schemes)
    for name, field in node.get("properties", {}).items():
        for check, message in _location_checks(field, f"dyn({value}).{name}", f"{path}.{name}"):
            yield f"!has(dyn({value}).{name}) || {check}", message
    if "items" in node:
        for check, message in _location_checks(node["items"], "item", f"{path}[]"):
            yield f"{value}.all(item, {check})", message


def _location_check(value: str, path: str, schemes: list[str]) -> tuple[str, str]:
    known = " || ".join(f"text.matches('{pattern}')" for pattern in root_patterns(schemes))
    leaves_claim = "text.matches('^pvc://(.*/)?[.][.](/|$)')"
    check = (
        f"(type({value}) == list ? {value} : [{value}]).all(text, type(text) == string"
        f" && text.trim() != '' && (!text.contains('://') || ({known}) && !{leaves_claim}))"
    )
    return check, (
        f"{path} takes a path or one of {', '.join(f'{scheme}://' for scheme in schemes)}, "
        "with no keys or endpoint (use credentials) and no .. in a claim"
    )
