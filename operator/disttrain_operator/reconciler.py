"""Observe, plan, apply: one pass over one job."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from http import HTTPStatus

from disttrain.errors import ClusterError
from disttrain.pods import WorkerImage
from disttrain.pods.gang import TRAINER
from disttrain.status import QUEUED, RESIZING, JobStatus, Phase
from disttrain_operator import metrics
from disttrain_operator.api import EVENTS, JOBS, PODS, WORKLOADS, Api, in_batches
from disttrain_operator.cache import Cache, resource_of
from disttrain_operator.creation import Creator, RefusedError
from disttrain_operator.planning.planner import plan
from disttrain_operator.planning.plans import (
    Creation,
    Deletion,
    FailureLog,
    Observation,
    Plan,
    Refusal,
)
from disttrain_operator.probes import Probes
from disttrain_operator.surveyor import Surveyor
from disttrain_operator.views.objects import JobView, Raw

log = logging.getLogger(__name__)

_LAST_RETRY_SECONDS = 15
_LOG_LINES = 100


class Reconciler:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        probes: Probes,
        surveyor: Surveyor,
        image: WorkerImage,
        clock: Callable[[], datetime],
        job_defaults: Raw | None,
    ) -> None:
        self._api, self._cache, self._probes, self._clock = api, cache, probes, clock
        self._image, self._creator = image, Creator(api, cache)
        self._refusals: dict[str, Refusal] = {}
        self._surveyor, self._job_defaults = surveyor, job_defaults

    async def reconcile(self, job_id: str) -> float | None:
        """The seconds after which to look again even if nothing has changed."""
        job = self._cache.job(job_id)
        if job is None:
            self._probes.follow(job_id, None)
            self._refusals.pop(job_id, None)
            return None
        if self._job_defaults and job.status_json == "{}":
            # Plans use only the stored copy, whose keys the server may have put in another order.
            first = JobStatus(phase=Phase.PENDING, job_defaults=self._job_defaults)
            await self._write_status(job, first)
            return 0
        step = await self._decide(job)
        before = JobStatus.model_validate_json(job.status_json)
        if step.status != before and not await self._write_status(job, step.status):
            return 0
        self._probes.follow(job_id, step.probe)
        try:
            await in_batches(self._delete, step.delete)
            if step.create:
                await self._create(job_id, step.create)
            for name in step.delete_workloads:
                await self._delete_workload(job.namespace, name)
        finally:
            await announce(self._api, job, before, step.status, self._clock())
        if step.create:
            return 0
        return (min(step.wake_at) - self._clock()).total_seconds() if step.wake_at else None

    async def _decide(self, job: JobView) -> Plan:
        step = plan(seen := self._observe(job))
        if step.verify:
            await self._cache.relist(self._api, PODS, job.namespace, job.uid)
            step = plan(seen := self._observe(job))
        if step.unaccounted:
            await self._cache.recall_deleted_pods(self._api, job)
            step = plan(seen := self._observe(job))
        if not step.verify:
            return step
        text, pod = None, step.suspect
        if pod and not pod.node_lost:
            container = pod.exit.container if pod.exit else TRAINER
            text = await self._api.log_end(pod, _LOG_LINES, container=container)
        return plan(replace(seen, failure_log=FailureLog(text)))

    def _observe(self, job: JobView) -> Observation:
        return Observation(
            now=self._clock(),
            job=job,
            image=self._image,
            line=self._surveyor.line,
            pods=self._cache.pods(job.uid),
            services=self._cache.services(job.uid),
            refusal=self._refusals.get(job.uid),
            probe_result=self._probes.probe_result(job.uid),
        )

    async def _write_status(self, job: JobView, status: JobStatus) -> bool:
        """False when the job has changed since we planned, which voids the plan."""
        body = job.header | {"status": status.to_dict()}
        body["metadata"]["resourceVersion"] = str(job.version)
        try:
            self._cache.put(JOBS, await self._api.replace(JOBS, body, "status"))
        except ClusterError as error:
            if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            latest = await self._api.get(JOBS, job.namespace, job.name)
            if latest is None or latest["metadata"]["uid"] != job.uid:
                self._cache.mark_deleted(job)
            else:
                self._cache.put(JOBS, latest)
            return False
        return True

    async def _create(self, job_id: str, creation: Creation) -> None:
        attempt, last = creation.gang.attempt, self._refusals.get(job_id)
        try:
            await self._creator.create(creation)
        except RefusedError as error:
            count = last.count + 1 if last and last.attempt == attempt else 1
            retry_at = self._clock() + timedelta(seconds=min(count, _LAST_RETRY_SECONDS))
            self._refusals[job_id] = Refusal(
                attempt, error.problem, None if error.permanent else retry_at, count
            )
        else:
            self._refusals.pop(job_id, None)

    async def _delete(self, deletion: Deletion) -> None:
        target, resource = deletion.target, resource_of(deletion.target)
        options = {
            "preconditions": {"uid": target.uid},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": deletion.grace_seconds,
        }
        try:
            left = await self._api.delete(resource, target.namespace, target.name, options)
        except ClusterError as error:
            if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            left = {}
        if "deletionTimestamp" in left.get("metadata", {}):
            self._cache.put(resource, left)
        else:
            self._cache.mark_deleted(target)

    async def _delete_workload(self, namespace: str, name: str) -> None:
        """A failure holds nothing else up: while the pod is there, each pass tries again."""
        errors = []
        for resource in WORKLOADS:
            try:
                await self._api.delete(resource, namespace, name, {})
                return
            except ClusterError as error:
                errors.append(str(error))
        fields = {"namespace": namespace, "workload": name, "error": "; ".join(errors)}
        log.warning("cannot delete the Workload of a lost attempt", extra=fields)


async def announce(api: Api, job: JobView, old: JobStatus, new: JobStatus, now: datetime) -> None:
    """Tell the log, the metrics and `kubectl describe` of a change in a job's phase or reason."""
    broke = new.history[-1:] != old.history[-1:]
    metrics.count_change(job.namespace, old, new, now)
    if not broke and (old.phase, old.reason) == (new.phase, new.reason):
        return
    reason, message = new.reason or new.phase, new.message or f"attempt {new.attempt}"
    fields = {"namespace": job.namespace, "job": job.name, "attempt": new.attempt}
    log.info(message, extra=fields | {"phase": new.phase, "reason": new.reason})
    if new.phase is Phase.PENDING and new.reason is None:
        return
    header, moment = job.header, now.strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": f"{job.name}-"},
        "involvedObject": header.pop("metadata") | header,
        "type": "Normal" if new.reason in (None, QUEUED, RESIZING) else "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "disttrain"},
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
    with contextlib.suppress(ClusterError):  # the status has it all
        await api.create(EVENTS, job.namespace, event)
