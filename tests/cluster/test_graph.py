"""Graph jobs on the real cluster, with an output claim that rank 0 alone mounts."""

import shutil

import pandas as pd
import pytest

from tests.support.cluster_namespace import job
from tests.support.graphs import assert_reassembles, chinook, citations
from tests.support.ranks import manifest


def test_chinook_is_partitioned_and_linked_and_cora_is_classified(namespace, public_data):
    data, results = namespace.claim("data"), namespace.claim("results")
    for name in ("chinook", "cora"):
        shutil.copytree(public_data / name, data / name)
    parts = {"graph": chinook("pvc://data/chinook"), "partition": {"parts": 8}}
    model = {"graph": citations("pvc://data/cora"), "gnn": {"model": "graphsage"}}
    links = {"task": "link", "edgeType": "has", "epochs": 2, "fanout": [5, 5], "embeddings": True}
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
    shutil.copytree(results / "chinook", data / "parts")
    graph = {"partitioned": "pvc://data/parts"}
    namespace.apply(job("links", replicas=2, graph=graph, gnn=links, output="pvc://results/links"))

    status = namespace.wait_for_phase("cora", "Succeeded")
    nodes = pd.read_parquet(data / "cora/nodes.parquet").set_index("id")
    answer = pd.read_parquet(results / "cora/predictions").set_index("id")
    accuracy = (answer.prediction == nodes.label)[nodes.split == "test"].mean()
    assert accuracy >= 0.78
    assert status["result"]["metrics"]["test"]["accuracy"] == pytest.approx(accuracy)

    headline = namespace.wait_for_phase("links", "Succeeded", timeout=240)["result"]["headline"]
    assert headline["metric"] == "auc"
    assert headline["value"] > 0.55
    tracks = pd.read_csv(data / "chinook/nodes_track.csv").id.tolist()
    assert pd.read_parquet(results / "links/embeddings/track").id.tolist() == tracks

    with (data / "chinook/nodes_playlist.csv").open("a") as playlists:
        playlists.write("9000,New\n")
    with (data / "chinook/edges_playlist__has__track.csv").open("a") as edges:
        edges.write("9000,1,90000\n9000,2,90001\n")
    task = {"model": "pvc://results/links", "topK": 5, "embeddings": True}
    spec = {"graph": chinook("pvc://data/chinook"), "predict": task, "output": "pvc://results/new"}
    namespace.apply(job("new", replicas=2, **spec))
    namespace.wait_for_phase("new", "Succeeded", timeout=240)
    best = pd.read_parquet(results / "new/predictions").query("src == 9000")
    assert best["rank"].tolist() == [1, 2, 3, 4, 5]
    assert set(best.dst) <= set(tracks) - {1, 2}
    assert pd.read_parquet(results / "new/embeddings/playlist").id.iloc[-1] == 9000
