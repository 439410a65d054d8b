"""Kueue's pod integration on the fake API server, with room for so many pods.

The rules and strings are those of its pod_webhook.go, pod_controller.go and reconciler.go.
"""

import asyncio

QUEUE, GROUP = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/pod-group-name"
COUNT, RETRIABLE = "kueue.x-k8s.io/pod-group-total-count", "kueue.x-k8s.io/retriable-in-group"


class FakeKueue:
    def __init__(self, world, quota, *, default_queue=False):
        self.api, self.nodes, self.quota = world.api, world.nodes, quota
        self.default_queue, self.start = default_queue, world.nodes.start
        self.admitted = {}  # the pods that each Workload has quota for
        self.api.admit, self.nodes.on_create = self._webhook, self._schedule
        self.api.listeners.append(self._notice)

    def stop(self, workload, reason, message="stopped"):
        target = {"type": "TerminationTarget", "status": "True", "reason": reason}
        for pod in self._groups().get(workload, []):
            ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
            spared = reason != "WorkloadDeleted" and (ended or pod["spec"].get("schedulingGates"))
            if "deletionTimestamp" not in pod["metadata"] and not spared:
                name = pod["metadata"]["name"]
                self.nodes.report(name, bind=False, conditions=[target | {"message": message}])
                self.api.delete_pod(name)

    def _webhook(self, plural, body):
        metadata = body["metadata"]
        if plural != "pods":
            return
        assert (GROUP in metadata["labels"]) == (COUNT in metadata.get("annotations", {}))
        if self.default_queue:
            metadata["labels"].setdefault(QUEUE, "default")
        if QUEUE in metadata["labels"]:
            metadata["finalizers"] = ["kueue.x-k8s.io/managed"]
            body["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]

    def _schedule(self, name):
        if (pod := self.nodes.pod(name)) and not pod["spec"].get("schedulingGates"):
            self.nodes.start(name)

    def _notice(self, plural, change, stored):
        loop = asyncio.get_running_loop()
        if (plural, change) == ("workloads", "DELETED"):
            loop.call_soon(self._deleted, stored["metadata"]["name"])
        elif plural == "pods":
            loop.call_later(0.1, self._reconcile)
            if "deletionTimestamp" in stored["metadata"] and "nodeName" not in stored["spec"]:
                loop.call_later(20, self._collect, stored["metadata"]["name"])

    def _collect(self, name):
        """Kubernetes' pod collector fails a deleted pod with no node, which ends its group."""
        if (pod := self.nodes.pod(name)) and pod.get("status", {}).get("phase") != "Failed":
            self.nodes.report(name, bind=False, phase="Failed")

    def _deleted(self, workload):
        self.stop(workload, "WorkloadDeleted", "Workload is deleted")
        self._finalize(workload)

    def _groups(self):
        """A pod with no group is a Workload by itself."""
        groups = {}
        for pod in self.api.all("pods"):
            if (metadata := pod["metadata"]).get("finalizers"):
                groups.setdefault(metadata["labels"].get(GROUP, metadata["name"]), []).append(pod)
        return groups

    def _reconcile(self):
        for workload, pods in self._groups().items():
            annotations = pods[0]["metadata"].get("annotations", {})
            phases = {pod.get("status", {}).get("phase") for pod in pods}
            endings = {"Succeeded", *["Failed"] * (annotations.get(RETRIABLE) == "false")}
            if phases <= endings:
                self._finalize(workload)
            elif workload not in self.admitted and len(pods) == int(annotations.get(COUNT, 1)):
                self._admit(workload, pods)

    def _admit(self, workload, pods):
        if sum(self.admitted.values()) + len(pods) <= self.quota:
            self.admitted[workload] = len(pods)
            self.api.create("workloads", {"metadata": {"name": workload}})
            for pod in pods:
                del pod["spec"]["schedulingGates"]
                self.api.touch("pods", pod)
                self.start(pod["metadata"]["name"])

    def _finalize(self, workload):
        self.admitted.pop(workload, None)
        for pod in self._groups().get(workload, []):
            del pod["metadata"]["finalizers"]
            self.api.touch("pods", pod)
            if pod["metadata"].get("deletionGracePeriodSeconds") == 0:
                self.api.remove("pods", pod["metadata"]["name"])
