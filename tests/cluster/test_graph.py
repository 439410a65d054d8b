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


@pytest.mark.slow
def test_links_learnt_on_chinook_recommend_tracks_for_new_playlists(namespace, public_data):
    data, results = namespace.claim("data"), namespace.claim("results")
    tables = shutil.copytree(public_data / "chinook", data / "chinook")
    graph = chinook("pvc://data/chinook")
    graph["nodes"][-1]["features"].append(graph["nodes"][-1].pop("label"))
    graph["nodes"][-1]["categorical"] = ["genre"]
    graph["edges"] = [table | {"undirected": True} for table in graph["edges"]]
    task = {"task": "link", "edgeType": "has", "epochs": 8, "embeddings": True}
    namespace.apply(job("links", replicas=2, graph=graph, gnn=task, output="pvc://results/links"))

    headline = namespace.wait_for_phase("links", "Succeeded", timeout=400)["result"]["headline"]
    assert headline["metric"] == "auc"
    assert headline["value"] > 0.85 > headline["baseline"]
    for name in ("playlist", "track"):
        ids = pd.read_csv(tables / f"nodes_{name}.csv").id.tolist()
        assert pd.read_parquet(results / "links/embeddings" / name).id.tolist() == ids

    genres = pd.read_csv(tables / "nodes_track.csv").set_index("id").genre
    classical = genres.index[genres == 24][:20]
    with (tables / "nodes_playlist.csv").open("a") as playlists:
        playlists.write("9000,New\n")
    with (tables / "nodes_track.csv").open("a") as tracks:
        tracks.write("7000,24,2,300000,5000000,0.99\n")
    with (tables / "edges_playlist__has__track.csv").open("a") as edges:
        edges.writelines(f"9000,{track},{90000 + track}\n" for track in classical)
    task = {"model": "pvc://results/links", "topK": 5, "embeddings": True}
    namespace.apply(job("new", replicas=3, graph=graph, predict=task, output="pvc://results/new"))

    namespace.wait_for_phase("new", "Succeeded", timeout=400)
    assert manifest(results / "new")["newNodes"]["playlist"] == 1
    best = pd.read_parquet(results / "new/predictions").query("src == 9000")
    assert best["rank"].tolist() == [1, 2, 3, 4, 5]
    assert set(best.dst) <= {7000, *genres.index[genres == 24]} - {*classical}
    for name, new in (("playlist", 9000), ("track", 7000)):
        assert pd.read_parquet(results / "new/embeddings" / name).id.iloc[-1] == new
