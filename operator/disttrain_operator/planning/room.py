"""How many ranks of a job the cluster could hold, and what the scheduler says it lacks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from disttrain.job.spec import MAX_REPLICAS
from disttrain_operator.views.objects import JobView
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
_NODE_COUNT = re.compile(r"0/(\d+) nodes are available")
_RULED_OUT = re.compile(r"(\d+) (?:node\(s\)|Insufficient [\w.-]+/)")  # by a rule or a device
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
    lacks = {name for problem in known for name in _lacks_of(problem.message)}
    return Shortage(tuple(sorted(lacks)), quota=False)


def _lacks_of(message: str) -> set[str]:
    """From the scheduler's `0/3 nodes are available: 2 Insufficient cpu, 1 node(s) had ...`."""
    if _NO_NODE_COULD.search(message):
        return set()
    verdicts = message.partition(" preemption: ")[0]
    lacks = {*_INSUFFICIENT.findall(verdicts)}
    lacks |= {name for words, name in _OTHER_LACKS.items() if words in verdicts}
    devices, nodes = {name for name in lacks if "/" in name}, _NODE_COUNT.search(verdicts)
    # Cores count for nothing on a node with no free GPU. They do once some node has one.
    all_ruled_out = nodes and sum(map(int, _RULED_OUT.findall(verdicts))) >= int(nodes[1])
    return devices if devices and all_ruled_out else lacks


class Room:
    """The cluster at one moment: its nodes, if they are known, and what all our jobs hold.

    `shapes` are a job's: its master's, and its workers' if that differs. With a `claim`, all its
    ranks must be on one node.
    """

    def __init__(self, nodes: Sequence[NodeView] | None = None, pods: Iterable[PodView] = ()):
        self._nodes = nodes
        self._on_node: dict[str, Amounts] = defaultdict(Counter)
        self._in_namespace: dict[str, Amounts] = defaultdict(Counter)
        self._of_job: dict[str, list[PodView]] = defaultdict(list)
        for pod in pods:
            if not (pod.gone or pod.stopped):
                self._of_job[pod.job_id].append(pod)
                self._in_namespace[pod.namespace].update(pod.shape.requests)
                if pod.node:
                    self._on_node[pod.node].update(pod.shape.requests)
        # Jobs of one shape ask the same questions.
        self.slots = cache(self._slots)
        self.nodes_for = cache(self._nodes_for)
        self.capacity = cache(self._capacity)

    def _slots(self, shape: Shape) -> dict[str, int]:
        """For each node that could take such pods if no job of ours were on it, how many."""
        if self._nodes is None:
            return {ANY_NODE: _PLENTY}
        return {node.name: count for node in self._nodes if (count := shape.slots_on(node))}

    def _nodes_for(self, shapes: Sequence[Shape]) -> frozenset[str]:
        return frozenset(node for shape in shapes for node in self.slots(shape))

    def _capacity(
        self, shapes: Sequence[Shape], claim: str | None, without: frozenset[str] = frozenset()
    ) -> int:
        """The most ranks that the nodes could hold, if no other job of ours were on them."""
        master, workers = self.slots(shapes[0]), self.slots(shapes[-1])
        if not master.keys() - without:
            return 0
        return _ranks(shapes, claim, [workers[node] for node in workers.keys() - without])

    def could_have_on_nodes(
        self, job: JobView, shapes: Sequence[Shape], lacks: Collection[str], claim: str | None
    ) -> int:
        """The ranks that the job has placed, and those that could take other jobs' places."""
        own: dict[str | None, list[PodView]] = defaultdict(list)
        for pod in self._of_job[job.uid]:
            own[pod.node].append(pod)

        def by_node(shape: Shape, ranks: range) -> list[int]:
            slots, counts = self.slots(shape), []
            for node, held in self._on_node.items():
                placed = sum(pod.rank in ranks for pod in own[node])
                count = placed + _in_place_of(_without(held, own[node]), shape, lacks)
                counts.append(min(count, slots.get(node, slots.get(ANY_NODE, 0))))
            return counts

        if len(shapes) == 1:
            return _ranks(shapes, claim, by_node(shapes[0], range(MAX_REPLICAS)))
        if not any(by_node(shapes[0], range(1))):
            return 0
        return _ranks(shapes, claim, by_node(shapes[1], range(1, MAX_REPLICAS)))

    def could_have_of_quota(self, job: JobView, shape: Shape, lacks: Collection[str]) -> int:
        """The pods that the job has, and those that could take other jobs' share of the quota."""
        own = self._of_job[job.uid]
        held = _without(self._in_namespace[job.namespace], own)
        return len(own) + _in_place_of(held, shape, lacks)


def _ranks(shapes: Sequence[Shape], claim: str | None, workers_by_node: list[int]) -> int:
    """A master of another shape is counted on top, as it may fit where a worker does not."""
    workers = max(workers_by_node, default=0) if claim else sum(workers_by_node)
    return workers + len(shapes) - 1


def _without(held: Amounts, pods: Iterable[PodView]) -> Amounts:
    for pod in pods:
        held = held - pod.shape.requests
    return held


def _in_place_of(held: Amounts, shape: Shape, lacks: Collection[str]) -> int:
    """How many such pods `held` would make room for. Rounded up, as some may be free already."""
    names = (name if shape.requests[name] else PODS for name in lacks)
    return max((math.ceil(held[name] / shape.requests[name]) for name in names), default=0)
