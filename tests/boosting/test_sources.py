"""The same rows give the same model from any source, in any format."""

import uuid

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from disttrain_worker.prediction import load_model
from disttrain_worker.storage import store_for
from tests.support.odps_server import OdpsServer
from tests.support.places import minio, oss, use_variables  # noqa: F401
from tests.support.ranks import refusal, run_job
from tests.support.samples import job, scores


def test_adult_from_s3_oss_and_maxcompute(tmp_path, public_data, oss, minio, monkeypatch):  # noqa: F811
    source = public_data / "adult/train.parquet"
    frame, key = pd.read_parquet(source), f"s3://bucket/{uuid.uuid4().hex}"
    frame.to_csv(
        oss.root / "bucket/adult.csv", sep=";", index=False, na_rep="?", encoding="utf-8-sig"
    )
    with OdpsServer() as odps:
        odps.put("adult", pq.read_table(source))
        env = oss.env | minio.env | odps.env
        use_variables(monkeypatch, env)
        store_for(key).write(f"{key}/adult.parquet", source)
        oss.inject(error=0.1, cut=0.1)
        jobs = [
            job(source, tmp_path / "local", replicas=1, label="income"),
            job(f"{key}/adult.parquet", f"{key}/model", replicas=2, label="income"),
            job("oss://bucket/adult.csv", "oss://bucket/model", replicas=3, label="Income"),
            job("odps://project/tables/adult", tmp_path / "odps", replicas=2, label="income"),
        ]
        predictions = []
        for spec in jobs:
            run_job(spec, env=env)
            predictions.append(scores(load_model(spec["output"]), frame))
    for other in predictions[1:]:
        np.testing.assert_array_equal(other, predictions[0])


def test_wrong_keys_are_named_and_not_shown(tmp_path, oss):  # noqa: F811
    env = oss.env | {"OSS_ACCESS_KEY_SECRET": "mistyped"}
    message = refusal(job("sklearn://iris", "oss://bucket/model"), env=env)
    assert "secret key" in message
    assert "mistyped" not in message
