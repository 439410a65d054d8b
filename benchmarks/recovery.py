"""The time from a fault to training again, on three nodes: `python -m benchmarks.recovery`."""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cluster import RELEASE, open_cluster
from tests.support.cluster_storage import oss_for
from tests.support.victim import Recipe, Victim, place

EVICTIONS = 7
CUT_TARGET_SECONDS = 70


def after_eviction(victim):
    victim.deal("evict")
    began = time.monotonic()
    victim.await_training()
    return time.monotonic() - began


def after_cut(victim, node):
    pods = victim.await_training()
    assert node in {pod["spec"]["nodeName"] for pod in pods}
    victim.broken = place(pods[0])[0]
    with victim.namespace.cluster.cut(node):
        began = time.monotonic()
        victim.await_training()
        return time.monotonic() - began


def node_of_leader(cluster):
    """Deletes leaders until one is on a node that can be cut."""

    def movable():
        holder = cluster.operator.get("lease", f"{RELEASE}-operator")["spec"].get("holderIdentity")
        pod = holder and cluster.operator.get("pod", holder)
        if pod and pod["spec"]["nodeName"] == cluster.nodes[0]:
            cluster.operator.kubectl("delete", "pod", holder)
            return None
        return pod and pod["spec"]["nodeName"]

    return cluster.operator.wait_until(movable, "a leader away from the control plane")


def start_on(namespace, recipe, name, node):
    """A job of which at least one rank is on that node for as long as the node is there."""
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    wish = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]
    }
    namespace.apply(recipe.job(name, workerTemplate={"spec": {"affinity": {"nodeAffinity": wish}}}))
    return Victim(namespace, name, random.Random(0))


def main():
    with (
        open_cluster() as cluster,
        cluster.namespace("recovery") as namespace,
        tempfile.TemporaryDirectory() as folder,
        oss_for(namespace, Path(folder)) as (_, bucket),
    ):
        recipe, leading = Recipe(bucket, rounds=50_000), node_of_leader(cluster)
        (other,) = set(cluster.nodes[1:]) - {leading}
        victim = start_on(namespace, recipe, "first", other)
        times = [after_eviction(victim) for _ in range(EVICTIONS)]
        print(f"An eviction: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
        cuts = {"a rank's node": after_cut(victim, other)}
        namespace.kubectl("delete", "dtj", "first")
        victim = start_on(namespace, recipe, "second", leading := node_of_leader(cluster))
        cuts["the node of a rank and the leading operator"] = after_cut(victim, leading)
    for what, seconds in cuts.items():
        print(f"A cut cable of {what}: {seconds:.0f} s (target {CUT_TARGET_SECONDS} s)")
    sys.exit(max(cuts.values()) > CUT_TARGET_SECONDS)


if __name__ == "__main__":
    main()
