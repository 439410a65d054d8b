"""PyTorch on the real cluster: the network through an eviction, and bare torchrun."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from disttrain_worker.prediction import load_model
from tests.support.cluster_namespace import job

SCRIPT = (Path(__file__).parents[2] / "examples/torch_command.py").read_text()
# A DataLoader's worker hands its batch over in /dev/shm.
LARGE_BATCH = """
import os
if os.environ["RANK"] == "3":
    rows = torch.ones(1, 256 << 20, dtype=torch.uint8)
    (batch,) = torch.utils.data.DataLoader(rows, num_workers=1)
    print(batch.nbytes >> 20, "MiB, shared:", batch.is_shared(), "on", os.environ["LOCAL_RANK"])
"""


def test_the_network_learns_adult_on_three_ranks_through_an_eviction(namespace, public_data):
    claim = namespace.claim("work")
    shutil.copytree(public_data / "adult", claim / "adult")
    data = {"train": "pvc://work/adult/train.parquet", "label": "income"}
    data["validation"] = "pvc://work/adult/test.parquet"
    spec = {"replicas": 3, "data": data, "torch": {"model": "mlp", "epochs": 6}}
    namespace.apply(job("mlp", output="pvc://work/model", runPolicy={"backoffLimit": 0}, **spec))

    namespace.wait_for_phase("mlp", "Running")
    master, worker = (namespace.pod_name("mlp", rank) for rank in (0, 1))
    namespace.wait_until(lambda: '"step":' in namespace.kubectl("logs", master), "a step")
    namespace.evict(worker)
    status = namespace.wait_for_phase("mlp", "Succeeded")
    assert (status["attempt"], status["disruptions"], status["result"]["epochs"]) == (2, 1, 6)
    assert "Resuming after step" in namespace.kubectl("logs", namespace.pod_name("mlp", 0, 2))

    test = pd.read_parquet(public_data / "adult/test.parquet")
    auc = roc_auc_score(test.income, load_model(claim / "model").predict(test).iloc[:, -1])
    assert status["result"]["metrics"]["validation"]["auc"] == pytest.approx(auc, abs=1e-5)
    assert auc >= 0.90
    print(f"test AUC {auc:.4f}")


def test_bare_torchrun_starts_two_processes_in_each_pod(namespace):
    command = ["torchrun", "--nproc-per-node=2", "--no-python", "python", "-c"]
    policy = {"backoffLimit": 0}
    namespace.apply(
        job("run", replicas=2, command=[*command, SCRIPT + LARGE_BATCH], runPolicy=policy)
    )
    namespace.wait_for_phase("run", "Succeeded")
    master, worker = (namespace.kubectl("logs", namespace.pod_name("run", r)) for r in (0, 1))
    assert "4 processes found y = 3.00x" in master
    assert "256 MiB, shared: True on 1" in worker
