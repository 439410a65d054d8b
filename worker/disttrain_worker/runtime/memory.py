"""A rank's memory: what it may use, what it plans with, and what it expects to need."""

import math
import os
from dataclasses import dataclass
from typing import Self

from disttrain.environment import (
    GPUS_VARIABLE,
    MACHINE_SHARE_VARIABLE,
    MEMORY_VARIABLE,
    RankEnvironment,
)
from disttrain.errors import MemoryLimitError
from disttrain.job.spec import MAX_REPLICAS
from disttrain.machine import memory_ceiling, memory_limit, usable_memory
from disttrain.memory import MemoryUse, advice, quantity, rounded_up
from disttrain.oom import is_lean, library_bytes
from disttrain_worker.runtime.watchdog import Watchdog

_LEAN_SHARE = 8  # a lean attempt plans as if it had an eighth of its memory


@dataclass(frozen=True)
class Need:
    """An estimate of a rank's peak, in bytes, which errs on the high side."""

    fixed: float
    for_rows: float = 0  # the part that more replicas would share
    in_memory: float = 0  # the whole, with no rows on scratch disk


@dataclass(frozen=True)
class Allowance:
    budget: int  # for deciding what to keep in memory
    ceiling: float  # past this the rank is surely killed; infinite if that is not known
    _use: MemoryUse
    _local: bool
    _watchdog: Watchdog

    @classmethod
    def of(cls, env: RankEnvironment, watchdog: Watchdog) -> Self:
        share = os.environ.get(MACHINE_SHARE_VARIABLE)
        limit = int(share) if share else memory_limit()
        # A LimitRange sets a limit that the job never names.
        budget = int(os.environ.get(MEMORY_VARIABLE) or usable_memory(env.world_size))
        lean = is_lean(env.restarts, limit, env.world_size)
        needs_rows_in_memory = env.spec.xgboost and os.environ.get(GPUS_VARIABLE)
        if lean and not needs_rows_in_memory:
            budget //= _LEAN_SHARE
        use = MemoryUse(limit=limit, replicas=env.world_size, lean=lean)
        watchdog.note_memory(use.to_dict())
        ceiling = limit if share else limit and memory_ceiling(limit)
        return cls(budget, ceiling or math.inf, use, bool(share), watchdog)

    @property
    def lean(self) -> bool:
        return self._use.lean

    def check_libraries(self, env: RankEnvironment) -> None:
        least, usual = library_bytes(env.spec)
        if least > self.ceiling:
            raise self.refusal("its libraries alone", least, Need(usual))

    def expect(self, need: Need) -> None:
        """Leave the estimate where the supervisor will find it if the rank is killed."""
        self._watchdog.note_memory(self._use_with(need).to_dict())

    def refusal(self, what: str, least: float, need: Need) -> MemoryLimitError:
        use = self._use_with(need)
        has = "a rank's share of this machine is" if self._local else "its limit is"
        return MemoryLimitError(
            f"a rank needs more than {quantity(least)} of memory for {what}, and {has}"
            f" {quantity(use.limit or 0)}: {advice(use, local=self._local)}"
        )

    def _use_with(self, need: Need) -> MemoryUse:
        room, replicas = (self._use.limit or 0) - need.fixed, None
        if 0 < room < need.for_rows:
            replicas = math.ceil((self._use.replicas or 1) * need.for_rows / room)
        estimate = {
            "need": rounded_up(need.fixed + need.for_rows),
            "need_in_memory": rounded_up(need.in_memory) if need.in_memory else None,
            "replicas_needed": replicas if replicas and replicas <= MAX_REPLICAS else None,
        }
        return self._use.model_copy(update=estimate)
