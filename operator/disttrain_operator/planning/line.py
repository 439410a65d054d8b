"""The order in which jobs that lack room get it.

The job whose turn it is keeps its pods, placed or not. So it collects each slot that comes free,
and an autoscaler sees what it needs. Jobs that want the same room keep out of its way.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property

from disttrain.status import JobStatus, Phase, Wait
from disttrain_operator.planning.room import ANY_NODE, Room
from disttrain_operator.views.objects import JobView
from disttrain_operator.views.shapes import Shape

MOST_AVOIDED_NODES = 100  # each is a line in every pod
# A job counts as too large only when it has seemed so for this long. A slot that has just come
# free belongs to no job until the scheduler, or our next try at a quota, gets to it.
DOUBT = timedelta(seconds=20)


class Standing(IntEnum):
    """The parts of the line, from its head. Within each, the oldest job comes first."""

    WAITING = 0
    GROWING = 1  # it runs, on fewer ranks than it asks for
    TOO_LARGE = 2  # it would not fit even if all our other jobs ended


@dataclass(frozen=True)
class Contender:
    """A job that lacks room."""

    job: JobView
    status: JobStatus
    wait: Wait

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The master's, and the workers' if that differs."""
        return tuple(Shape.stored(fields) for fields in self.wait.shapes)

    @cached_property
    def age(self) -> tuple[object, ...]:
        # Creation times are whole seconds.
        return self.job.created, self.status.start_time, self.job.name, self.job.uid

    @cached_property
    def kind(self) -> tuple[object, ...]:
        """Contenders of one kind hold up the same jobs."""
        return *self.shapes, *self.wait.lacks, self.wait.quota and self.job.namespace

    def also_needs(self, other: "Contender") -> list[str]:
        """Those of the resources that `other` lacks which this job would take too."""
        wanted = {*self.wait.lacks, *(name for shape in self.shapes for name in shape.requests)}
        return [name for name in other.wait.lacks if name in wanted]


@dataclass(frozen=True)
class Turn:
    """What a job may do now. The job is woken when this changes."""

    standing: Standing
    could_fit: bool  # if our other jobs gave up what it lacks
    behind: Contender | None = field(default=None, compare=False)  # it must make way for this one
    behind_id: str | None = None  # what is compared of it: a change in its status wakes nobody
    reserved_nodes: tuple[str, ...] = ()  # it may go ahead, but not on these


class Line:
    def __init__(self, now: datetime, room: Room, contenders: Iterable[Contender] = ()) -> None:
        self._now, self.room = now, room
        entries = (((self._standing(c), c.age), c) for c in contenders)
        ordered = sorted(entries, key=lambda entry: entry[0])
        self._places = [place for place, _ in ordered]
        self._contenders = [contender for _, contender in ordered]
        self._positions: dict[object, list[int]] = defaultdict(list)  # by standing and kind
        for position, ((standing, _), contender) in enumerate(ordered):
            self._positions[standing, contender.kind].append(position)

    def __bool__(self) -> bool:
        return bool(self._contenders)

    def turns(self) -> Iterator[tuple[str, Turn]]:
        return ((contender.job.uid, self.turn(contender)) for contender in self._contenders)

    def turn(self, me: Contender) -> Turn:
        """Of a job as it is now, whether or not it was in the line when that was drawn up."""
        standing = self._standing(me)
        nearest, reserved = None, frozenset[str]()
        for other in self._ahead(me, standing):
            if not (contested := self._contested(me, other)):
                continue
            nearest, reserved = nearest or other, reserved | contested
            if standing is not Standing.WAITING or not self._fits_elsewhere(me, reserved):
                # A job that gives way need not know if it could fit, unless that would move it up.
                could_fit = standing is Standing.TOO_LARGE and self._could_fit(me)
                # The nearest is named, so a job that starts changes one other status, and not all.
                return Turn(standing, could_fit, nearest, nearest.job.uid)
        return Turn(standing, self._could_fit(me), reserved_nodes=tuple(sorted(reserved)))

    def _standing(self, me: Contender) -> Standing:
        wait = me.wait
        if me.status.phase is Phase.RUNNING:
            return Standing.GROWING
        doubted = wait.doubted_since is not None and self._now >= wait.doubted_since + DOUBT
        aside = wait.aside_until is not None and self._now < wait.aside_until
        too_large = doubted or aside or self.room.capacity(me.shapes, wait.claim) < wait.ranks
        return Standing.TOO_LARGE if too_large else Standing.WAITING

    def _ahead(self, me: Contender, standing: Standing) -> list[Contender]:
        """Nearest first, and only the nearest of each kind, so that a long line costs no more.

        Jobs that grow do not wait for one another, and nor do jobs that are too large.
        """
        first_of_its_part = (standing, ())
        end = bisect_left(
            self._places, (standing, me.age) if standing is Standing.WAITING else first_of_its_part
        )
        nearest = []
        for positions in self._positions.values():
            before = bisect_left(positions, end)
            # The line may still hold this job's own earlier entry, so look one further.
            last_two = positions[max(before - 2, 0) : before]
            nearest += [at for at in last_two if self._contenders[at].job.uid != me.job.uid][-1:]
        return [self._contenders[at] for at in sorted(nearest, reverse=True)]

    def _contested(self, me: Contender, other: Contender) -> frozenset[str]:
        """The nodes on which this job would be in the other's way."""
        if not me.also_needs(other):
            return frozenset()
        if other.wait.quota:
            return frozenset([ANY_NODE] if other.job.namespace == me.job.namespace else [])
        if me.shapes[-1].may_preempt(other.shapes[-1]):
            return frozenset()
        return self.room.nodes_for(me.shapes) & self.room.nodes_for(other.shapes)

    def _fits_elsewhere(self, me: Contender, reserved: frozenset[str]) -> bool:
        if ANY_NODE in reserved or len(reserved) > MOST_AVOIDED_NODES:
            return False
        return self.room.capacity(me.shapes, me.wait.claim, reserved) >= me.wait.ranks

    def _could_fit(self, me: Contender) -> bool:
        """The scheduler has filled what it can, so only what our other jobs hold is to be had."""
        job, wait = me.job, me.wait
        tries_to_start = me.status.attempt_start_time and me.status.phase is not Phase.RUNNING
        if not (tries_to_start and wait.lacks):
            return False
        if wait.quota:
            return self.room.could_have_of_quota(job, me.shapes[-1], wait.lacks) >= wait.ranks
        return self.room.could_have_on_nodes(job, me.shapes, wait.lacks, wait.claim) >= wait.ranks
