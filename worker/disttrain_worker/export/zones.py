"""When the clocks of a time zone change. Arrow is asked, since `predict` goes by its rules."""

from datetime import UTC, datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

DAY = 86_400
CYCLE = 146_097 * DAY  # the calendar repeats after these 400 years, and so do the clocks' rules
FIRST = int(datetime(1800, 1, 1, tzinfo=UTC).timestamp())  # before any zone had a change
LAST = int(datetime(2500, 1, 1, tzinfo=UTC).timestamp())  # a cycle after all that is planned


@cache
def clock_changes(zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The instants from which an offset holds, starting with `FIRST`, and those offsets.

    Both are in seconds.
    """
    days = np.arange(FIRST, LAST, DAY)
    daily = _offsets(days, zone)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = _offsets(middle, zone) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    starts = np.append(FIRST, after)
    return starts, _offsets(starts, zone)


def _offsets(seconds: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
    return np.asarray(local.cast(pa.int64()), np.int64) - seconds
