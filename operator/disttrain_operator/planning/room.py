"""How many ranks of a job the cluster could hold, and what the scheduler says it lacks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from disttrain_operator.views.pods import Explanation, PodView
from disttrain_operator.views.shapes import OWN_NODE, PODS, Amounts, NodeView, Shape

ANY_NODE = ""  # stands for all of them, where the operator may not list nodes
QUOTA_EXCEEDED, UNSCHEDULABLE = "QuotaExceeded", "Unschedulable"

_PLENTY = 1_000_000
_INSUFFICIENT = re.compile(r"Insufficient ([\w/.-]*\w)")
_OVER_QUOTA = re.compile(r"exceeded quota: .*?requested: (\S+), used")
_QUOTA_ENTRY = re.compile(r"(?:requests\.|limits\.|count/)?([^=,]+)=")
_NO_NODE_COULD = re.compile(
    r"preemption: 0/(\d+) nodes are available: \1 Preemption is not helpful"
)
_OTHER_LACKS = {"Too many pods": PODS, "free ports": OWN_NODE, "anti-affinity": OWN_NODE}


@dataclass(frozen=True)
class Shortage:
    """Why some of a job's pods have no node."""

    lacks: tuple[str, ...]  # resources that other pods hold; none if the trouble is not room
    quota: bool  # it is the namespace that lacks them


def shortage_of(problems: Iterable[Explanation | None]) -> Shortage | None:
    """None while neither the scheduler nor a quota has said no."""
    known = {p for p in problems if p and p.reason in (QUOTA_EXCEEDED, UNSCHEDULABLE)}
    if not known:
        return None
    for message in (problem.message for problem in known if problem.reason == QUOTA_EXCEEDED):
        exceeded = _OVER_QUOTA.search(message)
        names = _QUOTA_ENTRY.findall(exceeded[1]) if exceeded else []
        return Shortage(tuple(sorted(set(names))), quota=True)
    text = " ".join(p.message for p in known if not _NO_NODE_COULD.search(p.message))
    lacks = {*_INSUFFICIENT.findall(text), *(v for k, v in _OTHER_LACKS.items() if k in text)}
    # Nodes with no GPU may be short of cores too, but it is a GPU that the job waits for.
    devices = {name for name in lacks if "/" in name}
    return Shortage(tuple(sorted(devices or lacks)), quota=False)


class Room:
    """The cluster at one moment: its nodes, if they are known, and what all our jobs hold."""

    def __init__(self, nodes: Sequence[NodeView] | None = None, pods: Iterable[PodView] = ()):
        self._nodes = nodes
        self._slots: dict[Shape, dict[str, int]] = {}
        self._on_node: dict[str, Amounts] = defaultdict(Counter)
        self._in_namespace: dict[str, Amounts] = defaultdict(Counter)
        for pod in pods:
            if not (pod.gone or pod.stopped):
                self._in_namespace[pod.namespace].update(pod.shape.requests)
                if pod.node:
                    self._on_node[pod.node].update(pod.shape.requests)

    def slots(self, shape: Shape) -> dict[str, int]:
        """For each node that could take such pods, how many."""
        if self._nodes is None:
            return {ANY_NODE: _PLENTY}
        if shape not in self._slots:
            counts = ((node.name, shape.slots_on(node)) for node in self._nodes)
            self._slots[shape] = {name: count for name, count in counts if count}
        return self._slots[shape]

    def held_on_nodes(self, shape: Shape, lacks: Collection[str]) -> list[int]:
        """For each node, the most such pods that could take the place of ours that are on it."""
        slots = self.slots(shape)
        return [
            min(_in_place_of(held, shape, lacks), slots.get(node, slots.get(ANY_NODE, 0)))
            for node, held in self._on_node.items()
        ]

    def held_in_namespace(self, namespace: str, shape: Shape, lacks: Collection[str]) -> int:
        return _in_place_of(self._in_namespace[namespace], shape, lacks)


def _in_place_of(held: Amounts, shape: Shape, lacks: Collection[str]) -> int:
    """Rounded up, since some of the resource may be free already."""
    names = (name if shape.requests[name] else PODS for name in lacks)
    return max((math.ceil(held[name] / shape.requests[name]) for name in names), default=0)
