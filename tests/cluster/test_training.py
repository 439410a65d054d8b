"""Real models on the real cluster, from `kubectl apply` to the published files."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import yaml

from disttrain_worker.prediction import load_model
from tests.support import samples
from tests.support.cluster_namespace import job
from tests.support.cluster_storage import CREDENTIALS, oss_for
from tests.support.ranks import run_job
from tests.support.samples import FEATURES, people, saved, scores


def adult(name, folder, output, replicas=3, **spec):
    data = {"train": f"{folder}/train.parquet", "validation": f"{folder}/test.parquet"}
    task = {"params": {"max_depth": 6, "eta": 0.1, "eval_metric": "auc"}, "rounds": 100}
    data["label"] = "income"
    return yaml.safe_dump(
        job(name, replicas=replicas, data=data, xgboost=task, output=output, **spec)
    )


def test_adult_on_a_claim_on_oss_and_on_a_laptop(namespace, public_data, tmp_path):
    claim = namespace.claim("work")
    with oss_for(namespace, tmp_path) as (oss, bucket):
        for folder in claim, bucket:
            shutil.copytree(public_data / "adult", folder / "adult")
        namespace.secret("wrong", oss.env | {"OSS_ACCESS_KEY_SECRET": "not-the-secret"})
        wrong = {"credentials": {"secretName": "wrong"}}
        namespace.apply(
            adult("claim", "pvc://work/adult", "pvc://work/model"),
            adult("oss", "oss://bucket/adult", "oss://bucket/model", **CREDENTIALS),
            adult("denied", "oss://bucket/adult", "oss://bucket/other", 1, **wrong),
        )
        statuses = [namespace.wait_for_phase(name, "Succeeded") for name in ("claim", "oss")]
        denied = namespace.wait_for_phase("denied", "Failed")
    for status in statuses:
        assert status["attempt"] == 1
        assert status["result"]["rows"] == {"train": 32561, "validation": 16281}
        assert status["result"]["metrics"]["validation"]["auc"] >= 0.926
    assert "auc=0.92" in namespace.kubectl("get", "dtj", "claim")
    assert (denied["reason"], denied["attempt"]) == ("AccessDenied", 1)
    seen = namespace.dump() + namespace.kubectl("get", "dtj,pods", "-o=json")
    seen += (bucket / "model/manifest.json").read_text()
    assert oss.env["OSS_ACCESS_KEY_SECRET"] not in seen
    assert "not-the-secret" not in seen

    (tmp_path / "job.yaml").write_text(adult("local", public_data / "adult", "model", 1))
    subprocess.run([sys.executable, "-m", "disttrain", "run", "job.yaml"], cwd=tmp_path, check=True)
    frame = pd.read_parquet(public_data / "adult/test.parquet")
    local, *others = (scores(load_model(at / "model"), frame) for at in (tmp_path, claim, bucket))
    for other in others:
        np.testing.assert_allclose(other, local, rtol=0, atol=1e-6)


def test_predictions_survive_a_killed_pod_and_a_resize(namespace, tmp_path):
    source, target = namespace.claim("source"), namespace.claim("target")
    train = saved(people(), tmp_path / "t.parquet")
    run_job(samples.job(train, target / "model", rounds=60, label="bought", features=FEATURES))
    frame = pd.concat([people(50_000)[FEATURES]] * 60, ignore_index=True).reset_index(names="id")
    saved(frame, source / "in.parquet")
    task = {"model": "pvc://target/model", "input": "pvc://source/in.parquet", "keep": ["id"]}
    namespace.apply(job("score", replicas=2, predict=task, output="pvc://target/scores"))
    namespace.wait_until(lambda: list(target.glob("scores/.disttrain/checkpoint*")), "a first part")
    namespace.signal(namespace.pod_name("score", 1), signal.SIGKILL)
    namespace.wait_for("score", failures=1)
    namespace.kubectl("scale", "dtj/score", "--replicas=3")

    status = namespace.wait_for_phase("score", "Succeeded")
    assert (status["replicas"], status["history"][0]["rank"]) == (3, 1)
    assert status["result"]["rows"] == {"input": len(frame)}
    found = pd.read_parquet(target / "scores/predictions")
    np.testing.assert_array_equal(found.id, frame.id)
    expected = load_model(target / "model").predict(frame[:50_000]).probability_yes
    np.testing.assert_array_equal(found.probability_yes, np.tile(expected, 60))
    assert json.loads((target / "scores/manifest.json").read_text())["attempt"] == status["attempt"]
