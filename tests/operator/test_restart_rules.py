"""The rules that the operator shares with `disttrain run`."""

from datetime import timedelta
from itertools import permutations

import pytest

from disttrain.reports import Outcome
from disttrain.restarts import Fault, RankEnd, diagnose, restart_delay
from tests.support.virtual_time import EPOCH

LATER = EPOCH + timedelta(seconds=1)
# Each outranks all that follow it, although it may have ended later.
ENDS = [
    (Fault.FATAL, RankEnd(5, LATER, 65, Outcome(ending="Fatal", reason="BadData"))),
    (Fault.DISRUPTION, RankEnd(4, LATER, 137, disruption="Evicted")),
    (Fault.CRASH, RankEnd(3, LATER, 137)),
    (Fault.CRASH, RankEnd(2, EPOCH, 1)),
    (Fault.CRASH, RankEnd(1, LATER, 134)),
    (Fault.CRASH, RankEnd(0, EPOCH, 75, Outcome(ending="PeerLost"))),
]


@pytest.mark.parametrize("first", range(len(ENDS)))
def test_the_cause_does_not_depend_on_the_order_of_the_news(first):
    fault, culprit = ENDS[first]
    (cause,) = {diagnose(order) for order in permutations(end for _, end in ENDS[first:])}
    assert (cause.fault, cause.rank, cause.provisional) == (fault, culprit.rank, culprit.rank == 0)


def test_only_crashes_spend_retries():
    assert [restart_delay(Fault.CRASH, n, 3) for n in (1, 2, 3, 4)] == [1, 2, 4, None]
    assert restart_delay(Fault.CRASH, 10**6, 10**6) == 300
    assert restart_delay(Fault.DISRUPTION, 3, 0) == 0
    assert restart_delay(Fault.FATAL, 1, 3) is None
