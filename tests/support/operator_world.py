"""The real controller, in virtual time, on a fake cluster that checks every write it gets."""

import asyncio
import contextlib
import random

from disttrain.errors import ClusterError
from disttrain.pods import WorkerImage
from disttrain_operator.api import JOBS, WATCHED, Api
from disttrain_operator.controller import Config, Controller
from tests.support.cluster_namespace import job
from tests.support.fake_api import FakeApi, copy
from tests.support.fake_nodes import FakeNodes
from tests.support.virtual_time import now, seconds

TRAINING = {"command": None, "xgboost": {}, "data": {"train": "s3://b/t"}, "output": "s3://b/o"}


class Replica:
    """One operator process, with its own connection and its own lagging watches."""

    def __init__(self, world, identity):
        self.world, self.connected, self.watching = world, True, True
        config = Config(
            WorkerImage(world.image),
            world.namespaces,
            identity,
            "team",
            "lease",
            0,
            world.job_defaults,
        )
        self.controller = Controller(Api(self), config, now)
        self._backlogs = {resource.plural: asyncio.Queue() for resource in WATCHED}
        for plural, backlog in self._backlogs.items():
            for stored in world.api.all(plural):
                backlog.put_nowait((0, False, copy(stored)))
        world.api.listeners.append(self._notice)
        work = [self.controller.campaign(), self.controller.keep_in_sync()]
        self.tasks = [asyncio.create_task(c) for c in (*work, *map(self._watch, WATCHED))]

    def kill(self):
        self.connected = False
        self.stop()

    def stop(self):
        with contextlib.suppress(ValueError):
            self.world.api.listeners.remove(self._notice)
        for task in self.tasks:
            task.cancel()

    async def send(self, method, path, query, body, _seconds):
        world = self.world
        await asyncio.sleep(world.random.uniform(0.001, 0.02))
        if not self.connected or world.random.random() < world.loss:
            raise ClusterError("no connection")
        answer = world.api.serve(method, path, query, body)
        if method != "GET" and "leases" not in path:
            world.writes.append((method, path, self))
            if len(world.writes) in world.deaths:
                world.restart_operator(after=world.downtime)
        await asyncio.sleep(world.random.uniform(0.001, 0.02))
        if world.random.random() < world.loss:
            raise ClusterError("the answer was lost")
        return answer

    def _notice(self, plural, change, stored):
        if plural in self._backlogs and self.watching:
            due = seconds() + self.world.random.uniform(0, self.world.lag)
            self._backlogs[plural].put_nowait((due, change == "DELETED", copy(stored)))

    async def _watch(self, resource):
        while True:
            due, deleted, stored = await self._backlogs[resource.plural].get()
            await asyncio.sleep(due - seconds())
            self.controller.cache.watched(resource, stored, deleted)


class World:
    def __init__(
        self,
        seed=0,
        *,
        lag=0.01,
        loss=0.0,
        deaths=(),
        downtime=1.0,
        job_defaults=None,
        namespaces=(),
    ):
        self.job_defaults, self.namespaces = job_defaults, namespaces
        self.random = random.Random(seed)
        self.lag, self.loss, self.deaths, self.downtime = lag, loss, set(deaths), downtime
        self.api = FakeApi()
        self.nodes = FakeNodes(self.api, lambda: self.random.uniform(0.1, 1.0))
        self.image = "worker"  # of the next operator to start
        self.writes, self.violations = [], []
        self.created = {}  # when each pod was
        self._statuses = {}
        self.api.listeners.append(self._audit)
        self.operator = Replica(self, "first")

    def restart_operator(self, after):
        self.operator.kill()

        def revive():
            self.operator = Replica(self, "first")

        asyncio.get_running_loop().call_later(after, revive)

    def submit(self, name="job", replicas=3, policy=None, **fields):
        spec = {"command": ["train"], "replicas": replicas, "runPolicy": policy or {}} | fields
        given = {key: value for key, value in spec.items() if value is not None}
        self.api.create(JOBS.plural, job(name, **given))

    def edit(self, name="job", policy=None, **fields):
        stored = self.api.objects[JOBS.plural, name]
        stored["spec"] |= fields
        stored["spec"]["runPolicy"] |= policy or {}
        stored["metadata"]["generation"] += 1
        self.api.touch(JOBS.plural, stored)

    def status(self, name="job"):
        return self.api.objects[JOBS.plural, name].get("status", {})

    def pods(self, name="job", **labels):
        """The names of a job's pods, in rank order."""
        wanted = {f"disttrain.dev/{k}": str(v) for k, v in ({"job-name": name} | labels).items()}
        found = [pod["metadata"] for pod in self.api.all("pods")]
        found = [pod for pod in found if wanted.items() <= pod["labels"].items()]
        return [
            m["name"] for m in sorted(found, key=lambda m: int(m["labels"]["disttrain.dev/rank"]))
        ]

    async def until(self, condition, limit=2000):
        deadline = seconds() + limit
        while not (value := condition()):
            assert seconds() < deadline, self._statuses
            await asyncio.sleep(0.1)
        assert not self.violations
        return value

    async def reach(self, phase=None, name="job", limit=2000, **fields):
        wanted = (fields | {"phase": phase} if phase else fields).items()
        await self.until(lambda: wanted <= self.status(name).items(), limit)
        return self.status(name)

    async def running(self, attempt=1, name="job"):
        await self.reach("Running", name, attempt=attempt)
        return self.pods(name, attempt=attempt)

    async def assert_idle(self, settle=60, watch=400):
        await asyncio.sleep(settle)
        before = len(self.writes)
        await asyncio.sleep(watch)
        assert self.writes[before:] == []
        assert not self.violations

    def _audit(self, plural, change, stored):
        name = stored["metadata"]["name"]
        if plural == JOBS.plural:
            old, new = self._statuses.get(name, {}), copy(stored.get("status", {}))
            self._statuses[name] = new
            if old.get("phase") in ("Succeeded", "Failed") and new["phase"] != old["phase"]:
                self.violations.append(f"{name} left {old['phase']}")
            counts = ("attempt", "failures", "disruptions", "restarts")
            self.violations += [f"{c} fell" for c in counts if new.get(c, 0) < old.get(c, 0)]
        elif (plural, change) == ("pods", "ADDED"):
            self._audit_new_pod(name, stored["metadata"]["labels"])

    def _audit_new_pod(self, name, labels):
        if labels.get("disttrain.dev/role") not in ("master", "worker"):
            return
        owner, attempt = labels["disttrain.dev/job-name"], int(labels["disttrain.dev/attempt"])
        status = self._statuses[owner]
        if name in self.created:
            self.violations.append(f"{name} was created twice")
        if status.get("attempt") != attempt or status["phase"] not in ("Pending", "Restarting"):
            self.violations.append(f"{name} was created in {status}")
        older = set(self.pods(owner)) - set(self.pods(owner, attempt=attempt))
        if any(map(self.nodes.running, older - self.nodes.unreachable)):
            self.violations.append(f"{name} was created beside {older}")
        self.created[name] = seconds()
