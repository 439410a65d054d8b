"""The newest known state of our objects, whether it came by a watch, a listing or our own write.

Those three overtake each other, so nothing replaces a later version, and a deleted object leaves
its last state behind for a while: an older message must not bring it back.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from disttrain_operator.api import JOBS, PODS, SERVICES, Api, Resource
from disttrain_operator.views.objects import JobView, Raw, ServiceView, View
from disttrain_operator.views.pods import PodView

_KEEP_DELETED = timedelta(minutes=2)
_RESOURCES: dict[type[View], Resource] = {JobView: JOBS, PodView: PODS, ServiceView: SERVICES}
# kopf itself reconnects after 70 s of silence, so a watch gets longer than that.
_WATCH_PATIENCE = timedelta(seconds=180)


def resource_of(view: View) -> Resource:
    return _RESOURCES[type(view)]


class Cache:
    def __init__(self, clock: Callable[[], datetime], on_change: Callable[[str], None]) -> None:
        self._clock, self._on_change = clock, on_change
        self._families: dict[str, dict[str, View]] = {}  # by the job's uid, then the object's
        self._deleted: dict[tuple[str, str], datetime] = {}
        self._watched: dict[Resource, int] = {}  # the latest version that each watch has reported
        self._behind_since: dict[Resource, datetime] = {}
        self.waiting: set[str] = set()  # the jobs that lack room
        self.someone_waits = asyncio.Event()

    def job(self, job_id: str) -> JobView | None:
        view = self._families.get(job_id, {}).get(job_id)
        return view if isinstance(view, JobView) and not view.gone else None

    def jobs(self) -> Iterator[JobView]:
        return filter(None, map(self.job, self._families))

    def pods(self, job_id: str) -> tuple[PodView, ...]:
        return tuple(v for v in self._families[job_id].values() if isinstance(v, PodView))

    def all_pods(self) -> Iterator[PodView]:
        return (pod for job_id in self._families for pod in self.pods(job_id))

    def services(self, job_id: str) -> tuple[ServiceView, ...]:
        return tuple(v for v in self._families[job_id].values() if isinstance(v, ServiceView))

    def dead_watches(self) -> list[str]:
        """A live watch soon reports each change that we have made or listed ourselves."""
        horizon = self._clock() - _WATCH_PATIENCE
        return [r.plural for r, since in self._behind_since.items() if since < horizon]

    def watched(self, resource: Resource, raw: Raw, deleted: bool) -> None:
        version = int(raw["metadata"]["resourceVersion"])
        self._watched[resource] = max(version, self._watched.get(resource, 0))
        self._behind_since.pop(resource, None)
        if (view := self.put(resource, raw)) and deleted:
            self.mark_deleted(view)

    def put(self, resource: Resource, raw: Raw, *, past: bool = False) -> View | None:
        """None for an object that is not ours. `past` marks a change that no watch will report."""
        try:
            view = self._view(resource, raw)
        except (KeyError, ValueError):
            return None
        family = self._families.setdefault(view.job_id, {})
        known = family.get(view.uid)
        if known and known.version >= view.version:
            return known
        if not past and view.version > self._watched.get(resource, 0):
            self._behind_since.setdefault(resource, self._clock())
        if known:
            view = replace(view.after(known), gone_at=known.gone_at)
        family[view.uid] = view
        if isinstance(view, JobView) and view.waits and not view.gone:
            self.waiting.add(view.uid)
            self.someone_waits.set()
        else:
            self.waiting.discard(view.uid)
        if view != known:
            self._on_change(view.job_id)
        return view

    def mark_deleted(self, view: View) -> None:
        family = self._families.get(view.job_id, {})
        if (known := family.get(view.uid)) and not known.gone:
            family[view.uid] = replace(known, gone_at=self._clock())
            self._deleted[view.job_id, view.uid] = self._clock()
            self.waiting.discard(view.uid)
            self._on_change(view.job_id)

    async def relist(
        self, api: Api, resource: Resource, namespace: str | None, job_id: str | None = None
    ) -> None:
        """Catch up with the server, on the deletions that a watch has missed too."""
        selectors = {"labelSelector": f"{resource.selector}={job_id}"} if job_id else {}
        listed, version = set(), 0
        async for page in api.pages(resource, namespace, **selectors):
            version = int(page["metadata"]["resourceVersion"])
            listed |= {view.uid for raw in page["items"] if (view := self.put(resource, raw))}
        families = [self._families.get(job_id, {})] if job_id else self._families.values()
        for view in [view for family in families for view in family.values()]:
            in_scope = resource_of(view) is resource and namespace in (None, view.namespace)
            if in_scope and view.uid not in listed and view.version <= version:
                self.mark_deleted(view)

    async def recall_deleted_pods(self, api: Api, job: JobView) -> None:
        """Learn how pods ended that were deleted while nobody watched."""
        changes = await api.recent_changes(PODS, job.namespace, f"{PODS.selector}={job.uid}")
        deleted = {c["object"]["metadata"]["uid"] for c in changes if c["type"] == "DELETED"}
        for raw in (change["object"] for change in changes):
            if raw["metadata"]["uid"] in deleted and (view := self.put(PODS, raw, past=True)):
                self.mark_deleted(view)

    def forget_deleted(self) -> None:
        horizon = self._clock() - _KEEP_DELETED
        for job_id, uid in [key for key, when in self._deleted.items() if when < horizon]:
            del self._deleted[job_id, uid], self._families[job_id][uid]
            if not self._families[job_id]:
                del self._families[job_id]

    def _view(self, resource: Resource, raw: Raw) -> View:
        if resource is PODS:
            return PodView.of(raw, self._clock())
        return JobView.of(raw) if resource is JOBS else ServiceView.of(raw)
