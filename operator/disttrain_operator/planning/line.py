"""The order in which jobs that lack room get it.

The job whose turn it is keeps its pods, placed or not. So it collects each slot that comes free,
and an autoscaler sees what it needs. Jobs that want the same room keep out of its way.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property

from disttrain.status import JobStatus, Phase, Wait
from disttrain_operator.planning.room import ANY_NODE, Room
from disttrain_operator.views.objects import JobView
from disttrain_operator.views.shapes import Shape

MOST_AVOIDED_NODES = 100  # each is a line in every pod
# A slot that has just come free is nobody's until the scheduler, or our next try, gets to it.
DOUBT = timedelta(seconds=20)


class Standing(IntEnum):
    """The parts of the line, from its head. Within each, the oldest job comes first."""

    WAITING = 0
    GROWING = 1  # it runs, on fewer ranks than it asks for
    TOO_LARGE = 2  # it would not fit even if all our other jobs ended


@dataclass(frozen=True)
class Contender:
    job: JobView
    status: JobStatus
    wait: Wait

    @cached_property
    def shapes(self) -> list[Shape]:
        """The master's, and the workers' if that differs."""
        return [Shape.stored(fields) for fields in self.wait.shapes]

    @cached_property
    def age(self) -> tuple[object, ...]:
        # Creation times are whole seconds.
        return self.job.created, self.status.start_time, self.job.name, self.job.uid

    @cached_property
    def kind(self) -> tuple[object, ...]:
        """Contenders of one kind hold up the same jobs."""
        return *self.shapes, *self.wait.lacks, self.wait.quota and self.job.namespace

    def wants_what(self, other: "Contender") -> bool:
        """Between priority classes, the scheduler's preemption decides."""
        wanted = {*self.wait.lacks, *(name for shape in self.shapes for name in shape.requests)}
        alike = self.shapes[-1].priority_class == other.shapes[-1].priority_class
        return alike and not wanted.isdisjoint(other.wait.lacks)


@dataclass(frozen=True)
class Turn:
    standing: Standing
    could_fit: bool  # if our other jobs gave up what it lacks
    behind: Contender | None = field(default=None, compare=False)  # it must make way for this one
    behind_id: str | None = None
    reserved_nodes: tuple[str, ...] = ()  # it may go ahead, but not on these


class Line:
    def __init__(self, now: datetime, room: Room, contenders: Iterable[Contender] = ()) -> None:
        self._now, self.room = now, room
        placed = (((self._standing(c), c.age), c) for c in contenders)
        self._ordered = sorted(placed, key=lambda entry: entry[0])

    def __bool__(self) -> bool:
        return bool(self._ordered)

    def turn(self, me: Contender) -> Turn:
        """Of a job as it is now, whether or not it was in the line when that was drawn up."""
        standing, ahead = self._standing(me), _Ahead()
        for place, other in self._ordered:
            if place >= (standing, me.age):
                break
            if other.job.uid != me.job.uid:
                ahead.add(place[0], other)
        return self._turn(me, standing, ahead.of(standing))

    def turns(self) -> Iterator[tuple[str, Turn]]:
        ahead = _Ahead()
        for (standing, _), contender in self._ordered:
            yield contender.job.uid, self._turn(contender, standing, ahead.of(standing))
            ahead.add(standing, contender)

    def _standing(self, me: Contender) -> Standing:
        wait = me.wait
        if me.status.phase is Phase.RUNNING:
            return Standing.GROWING
        doubted = wait.doubted_since is not None and self._now >= wait.doubted_since + DOUBT
        aside = wait.aside_until is not None and self._now < wait.aside_until
        too_large = doubted or aside or self._capacity(me) < wait.ranks
        return Standing.TOO_LARGE if too_large else Standing.WAITING

    def _turn(self, me: Contender, standing: Standing, ahead: Sequence[Contender]) -> Turn:
        could_fit, mine = self._could_fit(me), self._nodes_of(me)
        rivals, reserved = [], set[str]()
        for other in filter(me.wants_what, ahead):
            if other.wait.quota:
                shared = {ANY_NODE} if other.job.namespace == me.job.namespace else set()
            else:
                shared = mine & self._nodes_of(other)
            if shared:
                rivals.append(other)
                reserved |= shared
        if not rivals:
            return Turn(standing, could_fit)
        elsewhere = ANY_NODE not in reserved and self._capacity(me, reserved) >= me.wait.ranks
        if elsewhere and standing is Standing.WAITING and len(reserved) <= MOST_AVOIDED_NODES:
            return Turn(standing, could_fit, reserved_nodes=tuple(sorted(reserved)))
        # The nearest one, so that a job which starts changes the status of one other, not of all.
        return Turn(standing, could_fit, rivals[-1], rivals[-1].job.uid)

    def _nodes_of(self, me: Contender) -> set[str]:
        return {node for shape in me.shapes for node in self.room.slots(shape)}

    def _capacity(self, me: Contender, without: Iterable[str] = ()) -> int:
        """The most ranks that the nodes could hold, if no other job of ours were on them."""
        master, workers = self.room.slots(me.shapes[0]), self.room.slots(me.shapes[-1])
        if not master.keys() - without:
            return 0
        return _total(me, [workers[node] for node in workers.keys() - without])

    def _could_fit(self, me: Contender) -> bool:
        """The scheduler has filled what it can, so only what our jobs hold is left to be had."""
        wait, shape = me.wait, me.shapes[-1]
        if wait.quota:
            return self.room.held_in_namespace(me.job.namespace, shape, wait.lacks) >= wait.ranks
        held = self.room.held_on_nodes(shape, wait.lacks)
        return bool(wait.lacks) and _total(me, held) >= wait.ranks


def _total(me: Contender, by_node: list[int]) -> int:
    """A master of another shape may fit where a worker does not."""
    workers = max(by_node, default=0) if me.wait.claim else sum(by_node)
    return workers + len(me.shapes) - 1


class _Ahead:
    """The last contender of each kind so far, which is all that those behind need to know."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[Standing, Contender]] = {}

    def add(self, standing: Standing, contender: Contender) -> None:
        self._last.pop(key := (standing, contender.kind), None)
        self._last[key] = standing, contender

    def of(self, standing: Standing) -> list[Contender]:
        """Jobs that run, or that cannot fit, have no turn to defend against their like."""
        last = self._last.values()
        return [other for theirs, other in last if theirs < standing or theirs is Standing.WAITING]
