"""`helm upgrade` from the last release, under running jobs."""

import signal

import numpy as np
import pytest

from disttrain.reports import Progress
from disttrain_worker.prediction import load_model
from tests.support import samples
from tests.support.cluster_namespace import job, script
from tests.support.cluster_release import released
from tests.support.cluster_storage import CREDENTIALS, oss_for

pytestmark = pytest.mark.exclusive

RELEASE_COMMIT = "6ea41ea"
BAD_IMAGE = "localhost/absent:1"
ROUNDS = 400


@pytest.fixture
def old_images(cluster, tmp_path_factory):
    """The release is installed, with these images."""
    chart, images = released(cluster, RELEASE_COMMIT, tmp_path_factory.mktemp("release"))
    try:
        cluster.install(*(f"{name}.image={image}" for name, image in images.items()), chart=chart)
        yield images
    finally:
        cluster.install()


def training(name, replicas):
    """As a user of the release wrote it."""
    data = {"train": "oss://bucket/t.parquet", "label": "bought", "features": samples.FEATURES}
    task = {"params": {"eta": 0.02, "subsample": 0.8}, "rounds": ROUNDS}
    spec = {"replicas": replicas, "data": data, "xgboost": task, **CREDENTIALS}
    policy = {"stallTimeoutSeconds": 600, "backoffLimit": 0}
    return job(name, output=f"oss://bucket/{name}", runPolicy=policy, **spec)


def last_round(namespace, master):
    reports = map(Progress.from_line, namespace.kubectl("logs", master).splitlines())
    return max((p.step or 0 for p in reports if p and p.total == ROUNDS), default=0)


def images_of(namespace, name, attempt):
    return {pod["spec"]["containers"][0]["image"] for pod in namespace.pods(name, attempt=attempt)}


def test_jobs_keep_their_image_and_their_model(cluster, namespace, old_images, tmp_path):
    frame = samples.people(30_000)
    with oss_for(namespace, tmp_path) as (_, bucket):
        samples.saved(frame, bucket / "t.parquet")
        nap = script("nap", "exec sleep 999", 1)
        namespace.apply(training("trees", 3), training("undisturbed", 1), nap)
        namespace.wait_for_phase("trees", "Running")
        master, worker = (namespace.pod_name("trees", rank) for rank in (0, 1))
        namespace.wait_until(lambda: last_round(namespace, master), "a first round")
        namespace.signal(worker, signal.SIGSTOP)  # so that the job outlasts the upgrades
        assert "workerImage" not in namespace.wait_for_phase("nap", "Running")

        # Until the new operator is ready, the old one reads the jobs through the new CRD.
        cluster.install(*(f"{name}.image={image}" for name, image in old_images.items()))
        namespace.apply(script("meanwhile", "true", 1))
        namespace.wait_for_phase("meanwhile", "Succeeded")
        assert namespace.status("trees")["phase"] == "Running"

        cluster.install(f"worker.image={BAD_IMAGE}")
        namespace.evict(namespace.pod_name("nap", 0))
        namespace.apply(script("new", "true", 1))
        namespace.wait_for("nap", phase="Running", attempt=2)
        assert images_of(namespace, "nap", 2) == {old_images["worker"]}
        namespace.wait_until(
            lambda: BAD_IMAGE in namespace.status("new").get("message", ""), "the pull to fail"
        )

        cluster.install()
        assert (
            namespace.wait_for_phase("new", "Succeeded")["workerImage"]
            == (cluster.images["worker"])
        )
        assert namespace.wait_for_phase("trees", "Running")["attempt"] == 1
        namespace.signal(worker, signal.SIGCONT)
        namespace.evict(worker)
        status = namespace.wait_for_phase("trees", "Succeeded")
        assert namespace.wait_for_phase("undisturbed", "Succeeded")["attempt"] == 1

    assert [broken["reason"] for broken in status["history"]] == ["Evicted"]
    assert images_of(namespace, "trees", 2) == {old_images["worker"]} == {status["workerImage"]}
    assert "Resuming after round" in namespace.kubectl("logs", namespace.pod_name("trees", 0, 2))
    found, expected = (load_model(bucket / name) for name in ("trees", "undisturbed"))
    np.testing.assert_array_equal(samples.scores(found, frame), samples.scores(expected, frame))
