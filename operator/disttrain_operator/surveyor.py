"""Draws up the line while any job lacks room, and wakes the jobs whose turn has changed."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta

from disttrain.errors import ClusterError
from disttrain.status import JobStatus
from disttrain_operator.api import NODES, PODS, Api
from disttrain_operator.cache import Cache
from disttrain_operator.planning.line import Contender, Line, Turn
from disttrain_operator.planning.room import Room
from disttrain_operator.views.objects import JobView
from disttrain_operator.views.shapes import Amounts, NodeView, requests_of

log = logging.getLogger(__name__)

_EVERY_SECONDS, _LINE_SHARE = 0.5, 0.1  # a long line is drawn up less often
_NODES_EVERY_SECONDS, _NODES_SHARE = 5.0, 0.02
_PAUSE_AFTER_ERROR_SECONDS = 5.0
_OTHERS_PODS = {
    "labelSelector": f"!{PODS.selector}",
    "fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed",
}


class Surveyor:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        clock: Callable[[], datetime],
        wake: Callable[[str], None],
        *,
        sees_nodes: bool,
    ) -> None:
        self._api, self._cache, self._clock, self._wake = api, cache, clock, wake
        self._sees_nodes = sees_nodes
        self._nodes: list[NodeView] | None = None
        self._nodes_due = clock()
        self._contenders: dict[str, Contender] = {}
        self._turns: dict[str, Turn] = {}
        self.line = Line(clock(), Room())

    async def keep_surveying(self) -> None:
        while True:
            await self._cache.someone_waits.wait()
            try:
                pause = max(_EVERY_SECONDS, await self.survey() / _LINE_SHARE)
            except Exception:  # the jobs that have room must still be served
                log.exception("cannot draw up the line")
                pause = _PAUSE_AFTER_ERROR_SECONDS
            await asyncio.sleep(pause)

    async def survey(self) -> float:
        """The CPU seconds that drawing up the line took."""
        if self._cache.waiting and self._sees_nodes and self._clock() >= self._nodes_due:
            await self._list_nodes()
        began = time.process_time()
        waiting = filter(None, map(self._cache.job, self._cache.waiting))
        known, self._contenders = self._contenders, {j.uid: self._contender(j) for j in waiting}
        room = Room(self._nodes, self._cache.all_pods()) if self._contenders else Room()
        self.line = Line(self._clock(), room, self._contenders.values())
        earlier, self._turns = self._turns, dict(self.line.turns())
        for job_id, turn in self._turns.items():
            # A job whose status is new has acted on an older line, which may have differed.
            if turn != earlier.get(job_id) or self._contenders[job_id] is not known.get(job_id):
                self._wake(job_id)
        if not self._contenders:
            self._cache.someone_waits.clear()
        return time.process_time() - began

    def _contender(self, job: JobView) -> Contender:
        if (known := self._contenders.get(job.uid)) and known.job is job:
            return known
        status = JobStatus.model_validate_json(job.status_json)
        assert status.wait
        return Contender(job, status, status.wait)

    async def _list_nodes(self) -> None:
        """Listed, not watched: a watch of every pod would cost memory while nobody waits."""
        began = time.process_time()
        taken: dict[str, Amounts] = defaultdict(Counter)
        try:
            async for page in self._api.pages(PODS, None, **_OTHERS_PODS):
                for pod in page["items"]:
                    taken[pod["spec"]["nodeName"]] += requests_of(pod["spec"])
            self._nodes = [
                NodeView.of(node, taken[node["metadata"]["name"]])
                async for page in self._api.pages(NODES, None)
                for node in page["items"]
            ]
        except ClusterError as error:
            log.warning("cannot list the nodes", extra={"error": str(error)})
        seconds = max(_NODES_EVERY_SECONDS, (time.process_time() - began) / _NODES_SHARE)
        self._nodes_due = self._clock() + timedelta(seconds=seconds)
