"""What a pod asks of a node, and what a node offers: as much as tells who competes for what.

The scheduler alone places pods. It knows more rules, so a node that seems to fit may not.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from disttrain.job.quantities import parse_quantity
from disttrain_operator.views.objects import Raw

PODS = "pods"
# Stands for a host port or an anti-affinity, by which a pod keeps its like off a node.
OWN_NODE = "a node of its own"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

Amounts = Counter[str]  # in thousandths, by resource


def amounts(quantities: Raw) -> Amounts:
    return Counter({name: int(parse_quantity(value) * 1000) for name, value in quantities.items()})


def requests_of(pod_spec: Raw) -> Amounts:
    """Sidecars run beside the containers, and other init containers before them."""
    total: Amounts = Counter()
    peak: Amounts = Counter()
    for container in pod_spec.get("initContainers", []):
        if "restartPolicy" in container:
            total += _requested(container)
        else:
            peak |= total + _requested(container)
    for container in pod_spec["containers"]:
        total += _requested(container)
    total = Counter({**(total | peak), **_requested(pod_spec)})
    return total + amounts(pod_spec.get("overhead", {}) | {PODS: 1})


def _requested(holder: Raw) -> Amounts:
    resources = holder.get("resources", {})
    return amounts(resources.get("limits", {}) | resources.get("requests", {}))


@dataclass(frozen=True, slots=True)
class NodeView:
    name: str
    labels: dict[str, str]
    taints: list[Raw]
    room: Amounts  # what it can give to our pods, once the others' are served

    @classmethod
    def of(cls, raw: Raw, taken: Amounts) -> Self:
        metadata, taints = raw["metadata"], raw.get("spec", {}).get("taints", [])
        return cls(
            metadata["name"],
            metadata.get("labels", {}),
            [taint for taint in taints if taint["effect"] != "PreferNoSchedule"],
            amounts(raw.get("status", {}).get("allocatable", {})) - taken,
        )


@dataclass(frozen=True, slots=True)
class Shape:
    """Equal shapes are one object, so a gang of a thousand pods costs no more than one."""

    text: str
    fields: Raw = field(compare=False)
    requests: Amounts = field(compare=False)

    @staticmethod
    def of(pod_spec: Raw) -> "Shape":
        affinity, requests = pod_spec.get("affinity", {}), requests_of(pod_spec)
        ports = (port for c in pod_spec["containers"] for port in c.get("ports", []))
        if affinity.get("podAntiAffinity", {}).get(_REQUIRED) or any(
            "hostPort" in p for p in ports
        ):
            requests[OWN_NODE] = 1000
        terms = affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", [])
        fields = {
            "requests": requests,
            "nodeSelector": pod_spec.get("nodeSelector"),
            "terms": [term.get("matchExpressions", []) for term in terms],
            "tolerations": pod_spec.get("tolerations"),
            "priorityClassName": pod_spec.get("priorityClassName"),
            "neverPreempts": pod_spec.get("preemptionPolicy") == "Never",
        }
        fields = {name: value for name, value in fields.items() if value}
        if isinstance(priority := pod_spec.get("priority"), int):  # admission fills it in
            fields["priority"] = priority
        return Shape.stored(fields)

    @staticmethod
    def stored(fields: Raw) -> "Shape":
        return _shared(json.dumps(fields, sort_keys=True))

    def may_preempt(self, other: "Shape") -> bool:
        """Only a pod that exists shows its class's priority, so another class gets one try."""
        mine, theirs = self.fields, other.fields
        own_class = mine.get("priorityClassName")
        if own_class == theirs.get("priorityClassName") or mine.get("neverPreempts"):
            return False
        if own_class and "priority" not in mine:
            return True
        return bool(mine.get("priority", 0) > theirs.get("priority", 0))

    def slots_on(self, node: NodeView) -> int:
        """How many such pods the node could hold if no job of ours were on it."""
        terms = self.fields.get("terms") or [[]]
        allowed = (
            self.fields.get("nodeSelector", {}).items() <= node.labels.items()
            and any(all(_matches(rule, node.labels) for rule in term) for term in terms)
            and all(map(self._tolerates, node.taints))
        )
        shares = (node.room[name] // n for name, n in self.requests.items() if name != OWN_NODE)
        return min(shares) if allowed else 0

    def _tolerates(self, taint: Raw) -> bool:
        # Most clouds let a pod that asks for a GPU onto the nodes that are tainted with its name.
        return taint["key"] in self.requests or any(
            rule.get("key", "") in ("", taint["key"])
            and rule.get("effect", "") in ("", taint["effect"])
            and (rule.get("operator") == "Exists" or rule.get("value") == taint.get("value"))
            for rule in self.fields.get("tolerations", [])
        )


@lru_cache(maxsize=1024)
def _shared(text: str) -> Shape:
    fields = json.loads(text)
    return Shape(text, fields, Counter(fields["requests"]))


def _matches(rule: Raw, labels: dict[str, str]) -> bool:
    value = labels.get(rule.get("key", ""))
    match rule.get("operator"):
        case "In":
            return value in rule.get("values", [])
        case "NotIn":
            return value not in rule.get("values", [])
        case "DoesNotExist":
            return value is None
    return value is not None  # Exists; and Gt and Lt, which are left to the scheduler
