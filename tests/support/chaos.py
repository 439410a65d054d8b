"""Deals seeded faults to training jobs on the real cluster, and checks that none leaves a trace.

python -m tests.support.chaos --faults 50 --seed 0
"""

import argparse
import random
import signal
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from disttrain.reports import Progress
from disttrain_worker.prediction import load_model
from tests.support import samples
from tests.support.cluster import open_cluster
from tests.support.cluster_backends import CommandError
from tests.support.cluster_namespace import job
from tests.support.cluster_storage import CREDENTIALS, oss_for
from tests.support.ranks import run_job

REPLICAS = 3
# The faults of one job. Crashes are few, because each one doubles the delay before the next start.
HAND = ("evict",) * 3 + ("kill master", "kill worker", "freeze", "kill operator") + ("storage",) * 2
EARLY = "evict while starting"
ROUNDS_PER_FAULT = 90


class Victim:
    """One job, and what is done to it."""

    def __init__(self, namespace, oss, name, draws):
        self.namespace, self.oss, self.name, self.draws = namespace, oss, name, draws
        self.attempt = 1  # the one that is to be waited for
        self.recoveries = []

    def deal(self, fault):
        """False if the job ended first."""
        if fault == EARLY:
            pods = self.namespace.wait_until(self._pods, "the next attempt's pods")
        elif pods := self._await_training():
            time.sleep(self.draws.uniform(0, 0.5))
        else:
            return False
        rank = {"kill master": 0, "kill worker": self.draws.randrange(1, REPLICAS)}.get(
            fault, self.draws.randrange(REPLICAS)
        )
        if fault == "storage":
            with self.namespace.cluster.network():
                self.oss.fail_next(self.draws.choice(["error", "reset", "lost"]), 3)
                self.oss.fail_next("cut", 2, "GET")
            return True
        if fault == "kill operator":
            self.namespace.cluster.operator.kubectl("delete", "pods", "--all", "--force")
        began = time.monotonic()
        if fault == "freeze" or fault in ("kill master", "kill worker"):
            self.namespace.signal(
                pods[rank], signal.SIGSTOP if fault == "freeze" else signal.SIGKILL
            )
        else:  # with the operator killed too, the eviction happens while nobody watches
            self.namespace.evict(pods[rank])
        self.attempt += 1
        if fault == "evict" and self._await_training():
            self.recoveries.append(time.monotonic() - began)
        return True

    def _pods(self):
        """The names of the awaited attempt's pods, by rank, once they all exist."""
        pods = self.namespace.pods(self.name)
        places = [_place(pod) for pod in pods]
        assert len(set(places)) == len(places), f"a rank has two pods: {places}"
        live = {_place(pod)[0] for pod in pods if "deletionTimestamp" not in pod["metadata"]}
        assert len(live) <= 1, f"attempts {live} are alive at once"
        assert max(live, default=0) <= self.attempt, (
            f"a restart without a fault\n{self.namespace.dump()}"
        )
        names = {_place(p)[1]: p["metadata"]["name"] for p in pods if _place(p)[0] == self.attempt}
        return names if len(names) == REPLICAS else None

    def _await_training(self):
        """The pods, once their attempt has boosted a round of its own."""

        def training():
            if not (pods := self._pods()):
                return self.namespace.status(self.name).get("phase") in ("Succeeded", "Failed")
            try:
                log = self.namespace.kubectl("logs", pods[0])
            except CommandError:
                return None
            resumed = int(log.partition("Resuming after round ")[2].partition("\n")[0] or 0)
            steps = [p.step or 0 for p in map(Progress.from_line, log.splitlines()) if p]
            return pods if max(steps, default=0) > resumed else None

        pods = self.namespace.wait_until(training, f"attempt {self.attempt} to train")
        ended = self.namespace.status(self.name)["phase"] in ("Succeeded", "Failed")
        return None if ended else pods


def _place(pod):
    return tuple(
        int(pod["metadata"]["labels"][f"disttrain.dev/{key}"]) for key in ("attempt", "rank")
    )


def run_chaos(namespace, folder, faults, seed, hand=(*HAND, EARLY)):
    """How many faults of each kind were dealt, and the seconds from each eviction to training."""
    draws, dealt, recoveries = random.Random(seed), Counter(), []
    frame = samples.people(60_000)
    params = {"eta": 0.02, "subsample": 0.8, "colsample_bytree": 0.8}
    data = {"label": "bought", "features": samples.FEATURES, "validationFraction": 0.1}
    options = {"params": params, "rounds": ROUNDS_PER_FAULT * (len(hand) + 1), **data}
    with oss_for(namespace, folder) as (oss, bucket):
        train = samples.saved(frame, bucket / "train.parquet")
        run_job(samples.job(train, folder / "undisturbed", replicas=1, **options))
        expected = samples.scores(load_model(folder / "undisturbed"), frame[:5000])
        number = 0
        while dealt.total() < faults:
            name = f"chaos-{(number := number + 1)}"
            spec = samples.job("oss://bucket/train.parquet", f"oss://bucket/{name}", **options)
            spec |= CREDENTIALS | {"replicas": REPLICAS, "runPolicy": {"stallTimeoutSeconds": 8}}
            namespace.apply(job(name, **spec))
            victim = Victim(namespace, oss, name, draws)
            for fault in draws.sample(hand, len(hand)):
                if not victim.deal(fault):
                    break
                dealt[fault] += 1
                print(f"{name}: {fault}", flush=True)
            status = namespace.wait_for_phase(name, "Succeeded")
            assert status["attempt"] == victim.attempt, namespace.dump()
            crashes = [entry["reason"] for entry in status["history"] if entry["fault"] == "Crash"]
            assert status.get("failures", 0) <= sum(f in hand for f in HAND[3:6]), crashes
            found = samples.scores(load_model(bucket / name), frame[:5000])
            np.testing.assert_array_equal(found, expected)
            last = [(victim.attempt, rank) for rank in range(REPLICAS)]
            namespace.wait_until(
                lambda name=name, last=last: sorted(map(_place, namespace.pods(name))) == last,
                "only the last attempt's pods to remain",
            )
            namespace.kubectl("delete", "dtj", name)
            recoveries += victim.recoveries
        namespace.wait_until(lambda: not namespace.pods(), "the deleted jobs' pods to go")
    return dealt, recoveries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with (
        open_cluster() as cluster,
        cluster.namespace("chaos") as namespace,
        tempfile.TemporaryDirectory() as folder,
    ):
        dealt, recoveries = run_chaos(namespace, Path(folder), options.faults, options.seed)
    print(f"{dealt.total()} faults, and every job gave the undisturbed predictions: {dict(dealt)}")
    print(
        f"From an eviction to training again: median {statistics.median(recoveries):.1f} s,"
        f" longest {max(recoveries):.1f} s, of {len(recoveries)}"
    )


if __name__ == "__main__":
    main()
