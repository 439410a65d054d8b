"""The CustomResourceDefinition: the job's schema, and how kubectl names and lists jobs."""

from disttrain.crd.rules import JOB_RULES, SECTION_RULES
from disttrain.job import GROUP, KIND, PLURAL, VERSION, Job, JobSpec
from disttrain.schema import Schema, inlined
from disttrain.status import JobStatus

_COLUMNS = [
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Ranks", "type": "integer", "jsonPath": ".status.replicas"},
    {"name": "Progress", "type": "string", "jsonPath": ".status.progressSummary"},
    {"name": "Metric", "type": "string", "jsonPath": ".status.metricSummary"},
    {"name": "Restarts", "type": "integer", "jsonPath": ".status.restarts"},
    {"name": "Reason", "type": "string", "jsonPath": ".status.reason"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    # These show with `-o wide`.
    {"name": "Replicas", "type": "integer", "jsonPath": ".spec.replicas", "priority": 1},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
]
_ANY_VALUE = "x-kubernetes-preserve-unknown-fields"
# Keywords that mean the same to pydantic and to Kubernetes.
_SHARED = {"type", "enum", "format", "pattern", "required", "minimum", "maximum"} | {
    f"{bound}{measure}" for bound in ("min", "max") for measure in ("Length", "Items", "Properties")
}
# The only fields whose defaults the API server fills in, by section. Never add to them: in an
# upgrade the old operator reads running jobs through the new CRD, and fails a job that has a field
# it does not know. A stored default in `runPolicy` would also hide the chart's `jobDefaults`.
_STORED_DEFAULTS = {
    "JobSpec": "replicas seed runPolicy",
    "RunPolicy": "suspend",
    "NodeTable": "type id dtype",
    "EdgeTable": "type src dst dtype undirected",
    "TorchTask": "hidden learningRate dropout weightDecay",
    "PartitionTask": "method assignEdges",
    "GnnTask": "model hidden fanout epochs learningRate dropout weightDecay cacheFraction",
}


def definition() -> Schema:
    schema = {
        "description": Job.__doc__,
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": structural(inlined(JobSpec)),
            "status": structural(inlined(JobStatus)),
        },
        **_validations(JOB_RULES),
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
            },
        },
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["dtj"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def structural(node: Schema) -> Schema:
    """Pydantic's JSON Schema as the structural schema that Kubernetes insists on."""
    result = {key: value for key, value in node.items() if key in _SHARED}
    if "description" in node:
        result = {"description": " ".join(node["description"].split())} | result
    if "const" in node:
        result["enum"] = [node["const"]]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            result |= {bound: node[exclusive], exclusive: True}
    result |= _contents(node)
    section = node.get("section", "")
    for name in _STORED_DEFAULTS.get(section, "").split():
        field = result["properties"][name]
        # A section that is filled in as empty then gets its own fields' defaults.
        field["default"] = {} if "properties" in field else node["properties"][name]["default"]
    if rules := SECTION_RULES.get(section):
        result |= _validations(rules)
    return result


def _validations(rules: dict[str, str]) -> Schema:
    listed = [{"rule": condition, "message": message} for message, condition in rules.items()]
    return {"x-kubernetes-validations": listed}


def _contents(node: Schema) -> Schema:
    if "anyOf" in node:
        # A structural schema has one type or none; each limit binds only values of its own type.
        forms = [structural(form) for form in node["anyOf"]]
        limits = {key: value for form in forms for key, value in form.items() if key != "type"}
        if {form["type"] for form in forms} == {"integer", "string"}:
            return limits | {"x-kubernetes-int-or-string": True}
        return limits | {_ANY_VALUE: True}
    if "properties" in node:
        fields = node["properties"].items()
        return {"properties": {name: structural(f) for name, f in fields}}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            return {key: structural(node[key])}
    return {_ANY_VALUE: True} if node.get("type") in (None, "object") else {}
