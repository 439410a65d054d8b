"""XGBoost's own collective, set up among ranks that have already met."""

import io
from contextlib import redirect_stdout

import numpy as np
import xgboost
from numpy.typing import NDArray
from xgboost import collective

from disttrain_worker.collectives import Number
from disttrain_worker.runtime.context import Runtime

# The watchdog tells a frozen rank from a slow one; a timeout cannot.
_TIMEOUT_SECONDS = 14 * 24 * 3600
# Freeing a tracker waits for every rank, lost ones too, so it lives as long as the process.
_trackers: list[xgboost.RabitTracker] = []


class Ring:
    """Reductions through XGBoost's collective, for checks inside a user's own calls of XGBoost.

    They stay in step with those calls. But they are slow on many ranks, so all else uses the gang.
    """

    def sum(self, values: NDArray[Number]) -> NDArray[Number]:
        return self._reduce(values, collective.Op.SUM)

    def max(self, values: NDArray[Number]) -> NDArray[Number]:
        return self._reduce(values, collective.Op.MAX)

    def _reduce(self, values: NDArray[Number], operation: collective.Op) -> NDArray[Number]:
        if not values.size:
            return values
        return np.reshape(collective.allreduce(values, operation), values.shape)


def join(runtime: Runtime) -> None:
    """Join XGBoost's collective until `runtime.collectives` closes.

    All ranks call this together.
    """
    gang = runtime.gang
    if gang.world_size == 1 or collective.is_distributed():
        return
    gang.allgather(None)  # XGBoost gives up on ranks that come late
    arguments = gang.broadcast(None if gang.rank else _start_tracker(runtime))
    arguments["dmlc_task_id"] = f"{gang.rank:06d}"  # the tracker sorts these as text
    arguments["dmlc_timeout"] = _TIMEOUT_SECONDS
    with redirect_stdout(io.StringIO()):  # it announces the rank at any verbosity
        # Unlike `collective.init`, this tells XGBoost where pip has put NCCL.
        runtime.collectives.enter_context(collective.CommunicatorContext(**arguments))


def _start_tracker(runtime: Runtime) -> dict[str, str | int]:
    tracker = xgboost.RabitTracker(runtime.gang.world_size, runtime.host, sortby="task")
    _trackers.append(tracker)
    tracker.start()
    return tracker.worker_args()
