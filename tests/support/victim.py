"""A training job on the real cluster, to which faults are dealt while it boosts."""

import signal

import numpy as np
import urllib3

from disttrain.reports import Progress
from disttrain_worker.prediction import load_model
from tests.support import samples
from tests.support.cluster_backends import CommandError
from tests.support.cluster_namespace import job
from tests.support.cluster_storage import CREDENTIALS
from tests.support.ranks import run_job

CRASHES = {"kill master": signal.SIGKILL, "kill worker": signal.SIGKILL, "freeze": signal.SIGSTOP}
EARLY = "evict while starting"
SIZES = (2, 3, 4)


class Recipe:
    """What each victim trains, from a table in the bucket."""

    def __init__(self, bucket, rounds):
        self._bucket, self._frame = bucket, samples.people(60_000)
        self._train = samples.saved(self._frame, bucket / "train.parquet")
        params = {"eta": 0.02, "subsample": 0.8, "colsample_bytree": 0.8}
        data = {"label": "bought", "features": samples.FEATURES, "validationFraction": 0.1}
        self._options = {"params": params, "rounds": rounds, **data}

    def job(self, name, **fields):
        spec = samples.job("oss://bucket/train.parquet", f"oss://bucket/{name}", **self._options)
        return job(name, **spec | CREDENTIALS | {"replicas": 3} | fields)

    def train_undisturbed(self):
        run_job(samples.job(self._train, self._bucket / "undisturbed", replicas=1, **self._options))

    def assert_undisturbed(self, name):
        found, expected = (load_model(self._bucket / at) for at in (name, "undisturbed"))
        rows = self._frame[:5000]
        np.testing.assert_array_equal(samples.scores(found, rows), samples.scores(expected, rows))


class Victim:
    def __init__(self, namespace, name, draws):
        self.namespace, self.name, self.draws = namespace, name, draws
        self.broken = 0  # the last attempt that was dealt a fault
        self.crashes = 0

    def deal(self, fault):
        """False if the job ended first."""
        while pods := self._await(self._starting if fault == EARLY else self._training):
            try:
                self._strike(fault, pods)
            except (CommandError, LookupError, TypeError):
                continue  # another fault got to that pod first
            self.broken = place(pods[0])[0]
            self.crashes += fault in CRASHES
            return True
        return False

    def await_training(self):
        """The pods of an attempt after the last broken one, once it has boosted a round itself."""
        return self._await(self._training)

    def _strike(self, fault, pods):
        among = {"kill master": pods[:1], "kill worker": pods[1:]}.get(fault, pods)
        name = self.draws.choice(among)["metadata"]["name"]
        if fault in CRASHES:
            self.namespace.signal(name, CRASHES[fault])
        elif fault == "resize":
            asked = self.namespace.get("dtj", self.name)["spec"]["replicas"]
            size = self.draws.choice([size for size in SIZES if size != asked])
            self.namespace.kubectl("scale", f"dtj/{self.name}", f"--replicas={size}")
        else:
            self.namespace.evict(name)

    def _await(self, condition):
        def ended():
            return self.namespace.status(self.name).get("phase") in ("Succeeded", "Failed")

        found = self.namespace.wait_until(
            lambda: ended() or condition(), f"{self.name} to go on after attempt {self.broken}", 600
        )
        return None if found is True else found

    def _starting(self):
        """The live attempt's pods by rank, once they all exist."""
        pods = sorted(self.namespace.pods(self.name), key=place)
        places = [place(pod) for pod in pods]
        assert len(set(places)) == len(places), f"a rank has two pods: {places}"
        live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        attempts = {place(pod)[0] for pod in live}
        assert len(attempts) <= 1, f"attempts {attempts} are alive at once"
        status = self.namespace.status(self.name)
        ranks = [pod for pod in live if pod["metadata"]["labels"]["disttrain.dev/role"] != "spare"]
        whole = attempts == {status.get("attempt")} and len(ranks) == status.get("replicas")
        return ranks if whole and status["attempt"] > self.broken else None

    def _training(self):
        pods = self._starting()
        if not pods or any(pod["status"]["phase"] != "Running" for pod in pods):
            return None
        try:
            log = self.namespace.log(pods[0]["metadata"]["name"])
        except (CommandError, urllib3.exceptions.HTTPError):
            return None
        resumed = int(log.partition("Resuming after round ")[2].partition("\n")[0] or 0)
        steps = [p.step or 0 for p in map(Progress.from_line, log.splitlines()) if p]
        return pods if max(steps, default=0) > resumed else None


def place(pod):
    """Its attempt and its rank."""
    labels = pod["metadata"]["labels"]
    return int(labels["disttrain.dev/attempt"]), int(labels["disttrain.dev/rank"])
