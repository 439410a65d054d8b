"""Graph jobs on the real cluster, with an output claim that rank 0 alone mounts."""

import shutil

import pandas as pd
import pytest

from tests.support.cluster_namespace import job
from tests.support.graphs import assert_reassembles, chinook, citations
from tests.support.ranks import manifest


def test_chinook_is_partitioned_and_cora_is_classified(namespace, public_data):
    data, results = namespace.claim("data"), namespace.claim("results")
    for name in ("chinook", "cora"):
        shutil.copytree(public_data / name, data / name)
    parts = {"graph": chinook("pvc://data/chinook"), "partition": {"parts": 8}}
    model = {"graph": citations("pvc://data/cora"), "gnn": {"model": "graphsage"}}
    namespace.apply(
        job("chinook", replicas=3, output="pvc://results/chinook", **parts),
        job("cora", replicas=2, output="pvc://results/cora", **model),
    )

    status = namespace.wait_for_phase("chinook", "Succeeded")
    assert status["attempt"] == 1
    assert_reassembles(chinook(data / "chinook"), results / "chinook")
    assert status["result"]["rows"] == {"nodes": 4148, "edges": 16068}
    assert status["result"]["edgeCut"] == pytest.approx(manifest(results / "chinook")["edgeCut"])
    assert 1 <= status["result"]["balance"] <= 1.03

    status = namespace.wait_for_phase("cora", "Succeeded")
    nodes = pd.read_parquet(data / "cora/nodes.parquet").set_index("id")
    answer = pd.read_parquet(results / "cora/predictions").set_index("id")
    accuracy = (answer.prediction == nodes.label)[nodes.split == "test"].mean()
    assert accuracy >= 0.78
    assert status["result"]["metrics"]["test"]["accuracy"] == pytest.approx(accuracy)
