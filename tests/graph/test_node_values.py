"""A node's label and features mean what its table says."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from disttrain.job.graph import NodeTable
from disttrain_worker.graph import Partition
from tests.support.graphs import partitioned
from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import saved

STEPS = np.random.default_rng(0).integers(0, 60, 300)


def graph(folder, columns, **fields):
    nodes = saved(pd.DataFrame({"id": range(300), **columns}), folder / "nodes.csv")
    edges = saved(pd.DataFrame({"src": range(300), "dst": range(300)}), folder / "edges.csv")
    table = {"source": nodes, "features": ["x"], "label": "y"} | fields
    return {"nodes": [table], "edges": [{"source": edges}]}


def gnn(graph, output, epochs=8):
    task = {"hidden": 8, "epochs": epochs, "batchSize": 60, "learningRate": 0.03}
    return {"replicas": 2, "graph": graph, "gnn": task, "output": output}


def test_a_label_among_the_features_is_refused(tmp_path):
    with pytest.raises(ValidationError, match="take it out of features"):
        NodeTable(source="nodes.csv", features=["x", "y"], label="y")
    respelt = graph(tmp_path, {"x": STEPS, "y": STEPS % 2}, features=["x", "Y"])
    assert "take it out of features" in refusal(gnn(respelt, tmp_path / "out"))


def test_a_label_of_minus_one_needs_its_meaning(tmp_path):
    columns = {"x": STEPS, "y": STEPS % 3 - 1}
    assert "set minusOne" in refusal(gnn(graph(tmp_path, columns), tmp_path / "out"))
    for meaning, classes in {"unlabelled": [0, 1], "label": [-1, 0, 1]}.items():
        run_job(gnn(graph(tmp_path, columns, minusOne=meaning), tmp_path / meaning, 1))
        assert manifest(tmp_path / meaning)["classes"] == classes
    run_job(gnn(graph(tmp_path, {"x": STEPS, "y": STEPS % 2 * 2 - 1}), tmp_path / "signs", 1))
    assert manifest(tmp_path / "signs")["classes"] == [-1, 1]


def test_a_partition_keeps_large_features_whole_and_a_network_learns_from_them(tmp_path):
    moments = 1_700_000_000_000 + STEPS
    partitioned(graph(tmp_path, {"x": moments, "y": STEPS > 30}), tmp_path / "parts", parts=1)
    stored = Partition(str(tmp_path / "parts")).part(0).nodes["node"]
    assert stored["features"][:, 0].tolist() == moments[stored["row"]].tolist()
    run_job(gnn({"partitioned": tmp_path / "parts"}, tmp_path / "out"))
    assert manifest(tmp_path / "out")["metrics"]["train"]["auc"] > 0.999


def test_features_past_float64_need_whole_numbers(tmp_path):
    columns = {"x": 2**62 + STEPS, "y": STEPS > 30}
    assert "set dtype: int64" in refusal(gnn(graph(tmp_path, columns), tmp_path / "out"))
    run_job(gnn(graph(tmp_path, columns, dtype="int64"), tmp_path / "out"))
    assert manifest(tmp_path / "out")["metrics"]["train"]["auc"] > 0.999


def test_a_network_learns_from_tiny_differences(tmp_path):
    run_job(gnn(graph(tmp_path, {"x": 0.5 + STEPS * 1e-10, "y": STEPS > 30}), tmp_path / "out"))
    assert manifest(tmp_path / "out")["metrics"]["train"]["auc"] > 0.999
