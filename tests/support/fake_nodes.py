"""A scheduler and kubelets for the fake API server, which write pod statuses as real ones do."""

import asyncio

from disttrain.reports import Outcome
from tests.support.fake_api import stamp


class FakeNodes:
    def __init__(self, api, delay):
        self.api, self.delay = api, delay
        self.on_create = self.start  # what becomes of a new pod
        self.deaf = set()  # pods that ignore SIGTERM
        self.unreachable = set()  # pods whose kubelet is gone
        self.sigterm_code = 143
        api.listeners.append(self._notice)

    def pod(self, name):
        return self.api.objects.get(("pods", name))

    def running(self, name):
        statuses = (self.pod(name) or {}).get("status", {}).get("containerStatuses", [])
        return any("running" in c["state"] and c["name"] == "trainer" for c in statuses)

    def report(self, name, *, bind=True, **status):
        if pod := self.pod(name):
            pod["spec"] |= (
                {"nodeName": pod["spec"].get("nodeName", f"node-of-{name}")} if bind else {}
            )
            pod["status"] = pod.get("status", {}) | status
            self.api.touch("pods", pod)

    def start(self, name):
        pod = self.pod(name)
        if pod and "deletionTimestamp" not in pod["metadata"] and "-spare-" not in name:
            running = {"state": {"running": {}}}
            containers = [{"name": c["name"]} | running for c in pod["spec"]["containers"]]
            self.report(name, phase="Running", containerStatuses=containers)

    def wait(self, name, reason, message=""):
        state = {"waiting": {"reason": reason, "message": message}}
        self.report(name, phase="Pending", containerStatuses=[{"name": "trainer", "state": state}])

    def exit(self, name, code, *, why="Error", **outcome):
        if not self.running(name):
            return
        trainer, *sidecars = self.pod(name)["status"]["containerStatuses"]
        ended = {"exitCode": code, "reason": why, "finishedAt": stamp()}
        ended |= {"message": Outcome(**outcome).to_json()} if outcome else {}
        self.report(name, containerStatuses=[trainer | {"state": {"terminated": ended}}, *sidecars])
        if not sidecars:  # the phase follows a moment later
            self._later(lambda: self.report(name, phase="Failed" if code else "Succeeded"))

    def disrupt(self, name, reason="EvictionByEvictionAPI"):
        target = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        earlier = (self.pod(name) or {}).get("status", {}).get("conditions", [])
        self.report(name, conditions=[*earlier, target])
        self.api.delete_pod(name)

    def lose_node(self, name):
        """The node controller notices after 50 s, and evicts when the toleration has run out."""
        self.unreachable.add(name)
        self.api.logs[name] = None
        states = {"Ready": "False", "ContainersReady": "True"}
        conditions = [{"type": kind, "status": status} for kind, status in states.items()]
        loop = asyncio.get_running_loop()
        loop.call_later(50, lambda: self.report(name, conditions=conditions))
        for toleration in self.pod(name)["spec"]["tolerations"]:
            if toleration["key"] == "node.kubernetes.io/unreachable":
                due = 50.1 + toleration["tolerationSeconds"]
        loop.call_later(
            due, lambda: self.pod(name) and self.disrupt(name, "DeletionByTaintManager")
        )

    def _later(self, action, extra=0):
        asyncio.get_running_loop().call_later(self.delay() + extra, action)

    def _notice(self, plural, change, pod):
        metadata = pod["metadata"]
        name = metadata["name"]
        if plural != "pods" or name in self.unreachable:
            return
        if change == "ADDED":
            self._later(lambda: self.on_create(name))
        elif change == "MODIFIED" and (grace := metadata.get("deletionGracePeriodSeconds")):
            self._later(lambda: self._kill(name), extra=grace if name in self.deaf else 0)

    def _kill(self, name):
        self.exit(name, 137 if name in self.deaf else self.sigterm_code)
        self._later(lambda: self.pod(name) and self._confirm(name))

    def _confirm(self, name):
        if self.pod(name)["metadata"]["deletionGracePeriodSeconds"]:
            self.api.delete_pod(name, grace=0)
