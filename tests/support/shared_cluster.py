"""A fake cluster of few cores, on which a job's ranks finish only after they have run together."""

import asyncio

from tests.support.fake_api import StatusError
from tests.support.fake_scheduler import FakeScheduler
from tests.support.operator_world import World
from tests.support.virtual_time import seconds


class SharedCluster(World):
    def __init__(self, *cores, **options):
        super().__init__(**options)
        self.scheduler = FakeScheduler(self, *cores)
        self.starts = []  # the job, its size and the time, whenever it begins to run
        self._lengths, self._seen = {}, set()
        self.api.listeners.append(self._run_jobs)

    def queue(self, name, replicas, *, cores=1, length=60, **fields):
        self._lengths[name] = length
        self.submit(name, replicas, resources={"requests": {"cpu": cores}}, **fields)

    def limit_pods(self, most):
        def admit(plural, _):
            live = [
                p for p in self.api.all("pods") if p.get("status", {}).get("phase") != "Succeeded"
            ]
            if plural == "pods" and len(live) >= most:
                amounts = f"requested: pods=1, used: pods={most}, limited: pods={most}"
                raise StatusError(403, "Forbidden", f"exceeded quota: team, {amounts}")

        self.api.admit = admit

    def priority_classes(self, default=None, **classes):
        """Each class is its value and whether it preempts."""

        def admit(plural, body):
            if plural == "pods":
                name = body["spec"].setdefault("priorityClassName", default)
                body["spec"]["priority"], preempts = classes.get(name, (0, True))
                body["spec"]["preemptionPolicy"] = "PreemptLowerPriority" if preempts else "Never"

        self.api.admit = admit

    @property
    def order(self):
        return [name for name, _, _ in self.starts]

    def sizes(self, name):
        return [size for started, size, _ in self.starts if started == name]

    def started_at(self, name):
        return next(when for started, _, when in self.starts if started == name)

    async def finish(self, *names):
        for name in names:
            status = await self.reach("Succeeded", name)
            assert (status["failures"], status["restarts"]) == (0, 0)

    def _run_jobs(self, plural, _, stored):
        name, status = stored["metadata"]["name"], stored.get("status", {})
        if plural != "disttrainingjobs" or status.get("phase") != "Running":
            return
        if (name, status["attempt"]) not in self._seen:
            self._seen.add((name, status["attempt"]))
            self.starts.append((name, status["replicas"], seconds()))
            for pod in self.pods(name, attempt=status["attempt"]):
                asyncio.get_running_loop().call_later(self._lengths[name], self.nodes.exit, pod, 0)
