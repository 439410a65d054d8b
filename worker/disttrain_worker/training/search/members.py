"""Refits the members of a blend side by side, each on one rank that has the whole table.

Sharing out a small table's rows would gain nothing: the ranks would mostly wait for each other.
"""

from collections.abc import Sequence

from disttrain_worker.runtime.checkpoints import State, decode, encode
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Learner, Member
from disttrain_worker.training.loop import Loop
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.stages import Stages


def refit_apart(
    kind: type[Learner],
    members: Sequence[Member],
    whole: PreparedTable,
    alone: Runtime,
    gang: Communicator,
) -> list[State]:
    """Each member's last state. All ranks call this together, and get the same."""
    data, own = whole.on({"train": whole.shards["train"]}), {}
    longest_first = sorted(range(len(members)), key=lambda place: -(members[place].rounds or 0))
    for place in longest_first[gang.rank :: gang.world_size]:
        learner = kind.of_members(alone, data, [members[place]])
        Loop(learner, data, Stages(alone), members[place].rounds).run()
        own[place] = encode(learner.state())
    states = {
        place: decode(gang.broadcast_files(own.get(place, {}), source=turn % gang.world_size))
        for turn, place in enumerate(longest_first)
    }
    return [states[place] for place in range(len(members))]
