"""A scheduler for the fake API server: one pod at a time, on the emptiest node that fits.

Its rules and messages are kube-scheduler's, for cores, selectors and our two kinds of affinity.
"""

import asyncio
from collections import Counter

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NO_VICTIMS, NOT_HELPFUL = (
    "No preemption victims found for incoming pod",
    "Preemption is not helpful for scheduling",
)


def cores_of(pod):
    return float(
        pod["spec"]["containers"][0].get("resources", {}).get("requests", {}).get("cpu", 0)
    )


class FakeScheduler:
    def __init__(self, world, *cores):
        self.world, self.api, self._due = world, world.api, False
        world.nodes.on_create = lambda _: None
        self.api.listeners.append(self._notice)
        for count in cores:
            self.add_node(count)

    def add_node(self, cores, **labels):
        name = f"node-{len(self.api.all('nodes'))}"
        status = {"allocatable": {"cpu": str(cores), "pods": "110"}}
        self.api.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        return name

    def occupy(self, node, cores, name="other"):
        """A pod that is not a job's."""
        containers = [{"name": "app", "resources": {"requests": {"cpu": str(cores)}}}]
        spec = {"nodeName": node, "containers": containers}
        self.api.create("pods", {"metadata": {"name": name, "labels": {}}, "spec": spec})

    def pending(self):
        return [pod for pod in self.api.all("pods") if "nodeName" not in pod["spec"]]

    def _notice(self, plural, *_):
        if plural in ("pods", "nodes") and not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(self.world.random.uniform(0.01, 0.3), self._pass)

    def _pass(self):
        self._due = False
        pending = [pod for pod in self.pending() if not pod["spec"].get("schedulingGates")]
        for pod in self.world.random.sample(pending, len(pending)):
            self._schedule(pod)

    def _schedule(self, pod):
        name, nodes = pod["metadata"]["name"], self.api.all("nodes")
        verdicts = {node["metadata"]["name"]: self._objection(pod, node) for node in nodes}
        if fitting := [node for node in nodes if verdicts[node["metadata"]["name"]] is None]:
            pod["spec"]["nodeName"] = max(fitting, key=self._score)["metadata"]["name"]
            self.world.nodes.report(name, conditions=[{"type": "PodScheduled", "status": "True"}])
            start = self.world.nodes.start
            asyncio.get_running_loop().call_later(self.world.nodes.delay(), start, name)
            return
        why, hopes = (
            ", ".join(f"{count} {words}" for words, count in sorted(Counter(part).items()))
            for part in zip(*verdicts.values(), strict=True)
        )
        none = f"0/{len(nodes)} nodes are available"
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        condition["message"] = f"{none}: {why}. preemption: {none}: {hopes}."
        if pod.get("status", {}).get("conditions") != [condition]:
            self.world.nodes.report(name, bind=False, conditions=[condition])

    def _objection(self, pod, node):
        name, spec = node["metadata"]["name"], pod["spec"]
        affinity = spec.get("affinity", {})
        terms = affinity.get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", [])
        avoided = any(name in rule["values"] for term in terms for rule in term["matchFields"])
        if (
            avoided
            or not spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        ):
            return "node(s) didn't match Pod's node affinity/selector", NOT_HELPFUL
        if cores_of(pod) > self._free(node):
            too_small = cores_of(pod) > float(node["status"]["allocatable"]["cpu"])
            return "Insufficient cpu", NOT_HELPFUL if too_small else NO_VICTIMS
        for term in affinity.get("podAffinity", {}).get(REQUIRED, []):
            wanted = term["labelSelector"]["matchLabels"].items()
            if not any(wanted <= other["metadata"]["labels"].items() for other in self._on(node)):
                return "node(s) didn't match pod affinity rules", NOT_HELPFUL
        return None

    def _on(self, node):
        return [
            pod
            for pod in self.api.all("pods")
            if pod["spec"].get("nodeName") == node["metadata"]["name"]
            and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        ]

    def _score(self, node):
        return node["status"].get("preferred", False), self._free(node)

    def _free(self, node):
        return float(node["status"]["allocatable"]["cpu"]) - sum(map(cores_of, self._on(node)))
