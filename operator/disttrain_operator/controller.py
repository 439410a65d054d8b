"""Ties the cache, the queue and the reconciler together, and acts only while it is the leader."""

import asyncio
import logging
import socket
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Self

from disttrain.errors import ClusterError, SpecError
from disttrain.pods import WorkerImage
from disttrain.pods.defaults import parse_defaults
from disttrain_operator import metrics
from disttrain_operator.api import JOBS, WATCHED, Api
from disttrain_operator.cache import Cache
from disttrain_operator.lease import Lease
from disttrain_operator.probes import Probes
from disttrain_operator.reconciler import Reconciler
from disttrain_operator.surveyor import Surveyor
from disttrain_operator.views.objects import Raw
from disttrain_operator.workqueue import WorkQueue

log = logging.getLogger(__name__)

_WORKERS = 16
_GATHER_SECONDS = 0.05  # a gang's events come in bursts, and one pass serves a whole burst
_RESYNC_SECONDS = 30
_RESYNC_SHARE = 0.02  # of our time, however many jobs there are
_STUCK_SECONDS = 600


@dataclass(frozen=True)
class Config:
    """The operator's settings, which the chart passes as environment variables."""

    image: WorkerImage
    namespaces: tuple[str, ...]  # none means all
    identity: str
    lease_namespace: str
    lease_name: str
    port: int
    job_defaults: Raw | None = None

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Self:
        if not (image := variables.get("DISTTRAIN_WORKER_IMAGE")):
            raise SystemExit("DISTTRAIN_WORKER_IMAGE must name the worker image")
        try:
            job_defaults = parse_defaults(variables.get("DISTTRAIN_JOB_DEFAULTS") or "{}")
        except SpecError as error:
            raise SystemExit(f"DISTTRAIN_JOB_DEFAULTS, the chart's jobDefaults: {error}") from None
        names = (name.strip() for name in variables.get("DISTTRAIN_NAMESPACES", "").split(","))
        return cls(
            image=WorkerImage(image, variables.get("DISTTRAIN_WORKER_PULL_POLICY") or None),
            namespaces=tuple(sorted({name for name in names if name})),
            # A restarted container is the same replica, and takes its lease back at once.
            identity=variables.get("POD_NAME") or f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}",
            lease_namespace=variables.get("POD_NAMESPACE") or "default",
            lease_name=variables.get("DISTTRAIN_LEASE_NAME") or "disttrain",
            port=int(variables.get("DISTTRAIN_PORT", 8080)),
            job_defaults=job_defaults,
        )


async def _until_answered(listing: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await listing()
            return
        except ClusterError as error:
            log.warning("cannot list our objects", extra={"error": str(error)})
            await asyncio.sleep(2)


class Controller:
    def __init__(self, api: Api, config: Config, clock: Callable[[], datetime]) -> None:
        self._api, self._config = api, config
        self._queue = WorkQueue()
        self._leading = False
        self.cache = Cache(clock, self._enqueue)
        self._probes = Probes(api, clock, self._enqueue)
        # An operator of some namespaces has no rights outside them.
        self._surveyor = Surveyor(
            api, self.cache, clock, self._enqueue, sees_nodes=not config.namespaces
        )
        self._reconciler = Reconciler(
            api, self.cache, self._probes, self._surveyor, config.image, clock, config.job_defaults
        )
        self._lease = Lease(api, config.lease_namespace, config.lease_name, config.identity)
        metrics.QUEUE_DEPTH.set_function(lambda: len(self._queue))
        metrics.LEADER.set_function(lambda: self._leading)

    def health_errors(self) -> list[str]:
        """Why /healthz should fail: faults that only a restart of the operator will mend."""
        found = [f"the watch of {name} is dead" for name in self.cache.dead_watches()]
        if self._queue.longest_running_seconds > _STUCK_SECONDS:
            found.append("the work queue is stuck")
        return found

    async def wait_for_api(self) -> None:
        """kopf looks for our CRD only once, and it may be installed along with us."""
        namespace = next(iter(self._config.namespaces), None)
        await _until_answered(lambda: anext(self._api.pages(JOBS, namespace, limit="1")))

    async def resync(self) -> None:
        for namespace in self._config.namespaces or (None,):
            for resource in WATCHED:
                await _until_answered(partial(self.cache.relist, self._api, resource, namespace))

    async def keep_in_sync(self) -> None:
        """A watch that reconnects too late never hears of the deletions in between."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_RESYNC_SECONDS, took / _RESYNC_SHARE))
            began = time.process_time()
            await self.resync()
            self.cache.forget_deleted()
            took = time.process_time() - began

    async def campaign(self) -> None:
        try:
            while True:
                await self._lease.acquire()
                log.info("leading", extra={"identity": self._config.identity})
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(self._lead())
                    await self._lease.hold()
                    leading.cancel()
                log.warning("lost the lease; standing by")
        finally:
            await self._lease.release()

    async def _lead(self) -> None:
        self._leading = True
        try:
            await self.resync()  # our watches may lag behind the last leader's writes
            await self._surveyor.survey()
            for job in self.cache.jobs():
                self._queue.add(job.uid)
            async with asyncio.TaskGroup() as group:
                group.create_task(self._surveyor.keep_surveying())
                await self._queue.run(self._reconcile, _WORKERS)
        finally:
            self._leading = False
            self._probes.stop()

    def _enqueue(self, job_id: str) -> None:
        if self._leading:
            self._queue.add_after(job_id, _GATHER_SECONDS)

    async def _reconcile(self, job_id: str) -> None:
        with metrics.RECONCILE_SECONDS.time(), metrics.RECONCILE_ERRORS.count_exceptions():
            seconds = await self._reconciler.reconcile(job_id)
        if seconds is not None:
            self._queue.add_after(job_id, max(seconds, _GATHER_SECONDS))
