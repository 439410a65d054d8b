"""Deals seeded faults to training jobs on the real cluster, and checks that none leaves a trace.

python -m tests.support.chaos --faults 200 --seed 0

Jobs run two at a time on six slots, and each is dealt its own hand. Meanwhile the cluster is dealt
faults too, so they overlap.
"""

import argparse
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from tests.support.cluster import open_cluster
from tests.support.cluster_namespace import gang
from tests.support.cluster_storage import oss_for
from tests.support.victim import CRASHES, EARLY, Recipe, Victim, place

ROUNDS_PER_RESTART = 90
SLOTS_PER_NODE = 2


@dataclass(frozen=True)
class ChaosPlan:
    faults: int
    seed: int
    lanes: int = 2  # the jobs that are dealt faults at one time
    spacing: int = 5  # their faults between two of the cluster's
    # Crashes are few, because each one doubles the delay before the next start.
    job_hand: tuple = (*CRASHES, EARLY, *("evict", "resize", "storage") * 3)
    cluster_hand: tuple = ("cut", *("drain", "kill operator") * 2, *("rival",) * 3)


class Chaos:
    def __init__(self, namespace, oss, recipe, slot):
        self.namespace, self.cluster = namespace, namespace.cluster
        self.oss, self.recipe = oss, recipe
        self.resources = {"limits": {slot: 1}}
        self.dealt, self.rivals = [], []
        self.failed = threading.Event()

    def note(self, target, fault):
        self.dealt.append(fault)
        print(f"{time.strftime('%X')} {len(self.dealt)} {target}: {fault}", flush=True)

    def torment_job(self, name, hand, draws):
        policy = {"stallTimeoutSeconds": 15}
        document = self.recipe.job(name, minReplicas=2, resources=self.resources, runPolicy=policy)
        self.namespace.apply(document)
        victim = Victim(self.namespace, name, draws)
        for fault in draws.sample(hand, len(hand)):
            if not (self._fail_storage(victim) if fault == "storage" else victim.deal(fault)):
                break
            self.note(name, fault)
        status = self.namespace.wait_for_phase(name, "Succeeded", 600)
        assert status.get("failures", 0) <= victim.crashes, f"a retry was spent: {status}"
        self.recipe.assert_undisturbed(name)
        self.namespace.wait_until(
            lambda: {place(pod)[0] for pod in self.namespace.pods(name)} <= {status["attempt"]},
            f"the pods of {name}'s earlier attempts to go",
        )
        self.namespace.kubectl("delete", "dtj", name)

    def _fail_storage(self, victim):
        if not victim.await_training():
            return False
        with self.cluster.network():
            self.oss.fail_next(victim.draws.choice(["error", "reset", "lost"]), 3)
            self.oss.fail_next("cut", 2, "GET")
        return True

    def torment_cluster(self, plan):
        """Deals the whole hand, and goes on until the run has had enough faults."""
        draws, hand = random.Random(plan.seed), plan.cluster_hand
        for number, fault in enumerate(itertools.cycle(draws.sample(hand, len(hand)))):
            if number >= len(hand) and len(self.dealt) >= plan.faults:
                return
            due = len(self.dealt) + plan.spacing
            while len(self.dealt) < due or not (nodes := self._busy_nodes()):
                if self.failed.wait(0.5):
                    return
            self._disturb(fault, draws.choice(nodes))

    def _busy_nodes(self):
        running = (pod for pod in self.namespace.pods() if pod["status"]["phase"] == "Running")
        return sorted({pod["spec"]["nodeName"] for pod in running} & {*self.cluster.nodes[1:]})

    def _disturb(self, fault, node):
        self.note(node if fault in ("cut", "drain") else "cluster", fault)
        if fault == "cut":
            with self.cluster.cut(node):
                self.namespace.wait_until(lambda: self._emptied(node), f"the ranks to leave {node}")
        elif fault == "drain":
            with self.cluster.drained(node):
                time.sleep(5)
        elif fault == "kill operator":
            self.cluster.operator.kubectl("delete", "pods", "--all", "--force")
        else:
            self.rivals.append(name := f"rival-{len(self.rivals) + 1}")
            policy = {"backoffLimit": 0}
            self.namespace.apply(gang(name, 4, resources=self.resources, runPolicy=policy))

    def _emptied(self, node):
        return not self.cluster.is_ready(node) and all(
            "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Succeeded"
            for pod in self.namespace.pods()
            if pod["spec"].get("nodeName") == node
        )

    def sweep(self):
        for name in self.rivals:
            self.namespace.wait_for_phase(name, "Succeeded")
        self.namespace.kubectl("delete", "dtj", "--all")
        self.namespace.wait_until(lambda: not self.namespace.pods(), "the deleted jobs' pods to go")


def run_chaos(namespace, folder, plan):
    """How many faults of each kind were dealt."""
    cluster, numbers = namespace.cluster, itertools.count(1)

    def lane():
        while not (weather.done() or chaos.failed.is_set()):
            name = f"chaos-{next(numbers)}"
            chaos.torment_job(name, plan.job_hand, random.Random(f"{plan.seed} {name}"))

    with (
        oss_for(namespace, folder) as (oss, bucket),
        cluster.slots(dict.fromkeys(cluster.nodes, SLOTS_PER_NODE)) as slot,
        ThreadPoolExecutor(plan.lanes + 1) as pool,
    ):
        restarts = sum(fault != "storage" for fault in plan.job_hand)
        recipe = Recipe(bucket, ROUNDS_PER_RESTART * (restarts + 2))
        recipe.train_undisturbed()
        chaos = Chaos(namespace, oss, recipe, slot)
        weather = pool.submit(chaos.torment_cluster, plan)
        try:
            for future in as_completed([weather, *(pool.submit(lane) for _ in range(plan.lanes))]):
                future.result()
        except BaseException:
            chaos.failed.set()
            raise
        chaos.sweep()
        cluster.wait_for_operator()
    return Counter(chaos.dealt)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with (
        open_cluster() as cluster,
        cluster.namespace("chaos") as namespace,
        tempfile.TemporaryDirectory() as folder,
    ):
        dealt = run_chaos(namespace, Path(folder), ChaosPlan(options.faults, options.seed))
    print(f"{dealt.total()} faults, and every job gave the undisturbed predictions: {dict(dealt)}")


if __name__ == "__main__":
    main()
