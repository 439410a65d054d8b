"""GraphSAGE jobs on real ranks, against the same network written out on the whole graph."""

import runpy
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file
from sklearn.metrics import accuracy_score, log_loss

from tests.support.graphs import citations, partitioned, plain, shop
from tests.support.ranks import Attempt, manifest, refusal, run_job

EXAMPLES = Path(__file__).parents[2] / "examples"
TASK = {"hidden": 8, "fanout": [4, 3], "epochs": 6, "batchSize": 32, "learningRate": 0.03}


def job(graph, output, replicas=2, **task):
    return {"replicas": replicas, "graph": graph, "gnn": TASK | task, "output": output}


def predicted(output):
    return pd.read_parquet(output / "predictions")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    graph = shop(folder)
    run_job(job(graph, folder / "out"))
    return graph, folder / "out"


def whole_graph_scores(graph, weights):
    frames = {t["type"]: pd.read_parquet(t["source"]) for t in graph["nodes"] + graph["edges"]}
    values = {"user": frames["user"][["age"]].to_numpy(), "item": np.stack(frames["item"].vector)}
    for name, x in values.items():
        scaled = (x - weights[f"scales.{name}:.centre"]) * weights[f"scales.{name}:.factor"]
        values[name] = np.nan_to_num(scaled)
    values["store"], counts = weights["learned.store:.values"], {}
    for table in graph["edges"]:
        start, name, end, edges = table["from"], table["type"], table["to"], frames[table["type"]]
        src, dst = (
            pd.Index(frames[t].id).get_indexer(edges[c]) for t, c in ((start, "src"), (end, "dst"))
        )
        counts[start, name, end] = np.zeros((len(values[end]), len(values[start])))
        np.add.at(counts[start, name, end], (dst, src), 1)
    counts["item", "rev_buys", "user"] = counts["user", "buys", "item"].T
    for layer, targets in enumerate([("user", "item"), ("user",)]):
        own = {name: f"layers.{layer}.own.{name}:" for name in targets}
        sums = {
            t: values[t] @ weights[f"{k}.weight"].T + weights[f"{k}.bias"] for t, k in own.items()
        }
        for (start, name, end), count in counts.items():
            if end in targets:
                mean = count @ values[start] / np.maximum(count.sum(axis=1, keepdims=True), 1)
                sums[end] += (
                    mean @ weights[f"layers.{layer}.edges.{start}:{name}:{end}.lin_l.weight"].T
                )
        values = {name: np.maximum(value, 0) for name, value in sums.items()}
    return np.exp(sums["user"]) / np.exp(sums["user"]).sum(axis=1, keepdims=True)


def test_predictions_and_metrics_are_those_of_the_whole_graph(trained):
    graph, output = trained
    users, answer = pd.read_parquet(graph["nodes"][0]["source"]), predicted(output)
    scores = whole_graph_scores(graph, load_file(output / "model.safetensors"))
    assert answer.id.tolist() == users.id.tolist()
    np.testing.assert_allclose(answer.filter(like="probability_"), scores, atol=1e-5)
    result = manifest(output)
    assert result["classes"] == ["books", "games", "tools"]
    for name, word in (("train", "train"), ("validation", "val"), ("test", "test")):
        rows = (users.split == word).to_numpy()
        assert (answer.split[rows] == name).all()
        assert result["rows"][name] == rows.sum()
        accuracy = accuracy_score(users.taste[rows], answer.prediction[rows])
        expected = {"accuracy": accuracy, "mlogloss": log_loss(users.taste[rows], scores[rows])}
        assert result["metrics"][name] == pytest.approx(expected, abs=1e-5)
        assert accuracy > 0.9  # which only the edges can tell
    assert result["cache"]["hits"] > 0


def test_the_model_is_the_same_from_any_parts_on_any_ranks(trained, tmp_path):
    graph, output = trained
    partitioned(graph, tmp_path / "parts", 1, parts=2, method="random", assignEdges="bySrc")
    for replicas in (1, 3):
        run_job(job({"partitioned": tmp_path / "parts"}, tmp_path / "out", replicas))
        pd.testing.assert_frame_equal(predicted(tmp_path / "out"), predicted(output), atol=1e-4)


def test_a_killed_job_resumes_to_the_same_model(trained, tmp_path):
    spec = job(trained[0], tmp_path / "out", epochs=12)
    with Attempt(spec) as first:
        first.start().wait_for_step(5)
        first.signal(1, signal.SIGKILL)
        first.wait()
    assert "Resuming after step" in run_job(spec, job_id=first.job_id, number=2)
    run_job(spec | {"output": tmp_path / "calm"})
    for name in ("files", "history"):
        assert manifest(tmp_path / "out")[name] == manifest(tmp_path / "calm")[name]


@pytest.mark.slow  # the cluster's tests classify it too
def test_cora(public_data, tmp_path):
    run_job(
        {"replicas": 2, "graph": citations(public_data / "cora"), "gnn": {}, "output": tmp_path}
    )
    assert manifest(tmp_path)["metrics"]["test"]["accuracy"] >= 0.78


def test_two_classes_with_no_split_no_edges_and_a_linear_head(tmp_path):
    x = np.linspace(-1, 1, 300)
    labels = pd.array(np.where(np.arange(300) % 3, x > 0, None), "boolean")
    roles = {"features": ["x"], "label": "y"}
    graph = plain(tmp_path, {"id": np.arange(300), "x": x, "y": labels}, {}, node_roles=roles)
    run_job(job({"nodes": graph["nodes"]}, tmp_path / "out", hidden=[8, 4], dropout=0))
    answer, result = predicted(tmp_path / "out"), manifest(tmp_path / "out")
    assert (answer.prediction == (x > 0)).mean() > 0.85
    assert answer.split.isna().tolist() == labels.isna().tolist()
    assert 145 < result["rows"]["train"] < 175
    assert result["metrics"]["test"]["auc"] > 0.95


@pytest.mark.parametrize(
    ("y", "split", "task", "words"),
    [
        (
            [0, None],
            ["train", "train"],
            {},
            "node 'b' is a training or validation node, but has no",
        ),
        ([0, 1], ["test", "val"], {}, "none of the 'node' nodes is a training node"),
        ([1, 1], ["train", "val"], {}, "holds only the class 1"),
        ([0, 1], ["train", "train"], {"earlyStoppingEpochs": 2}, "needs validation nodes"),
        ([0, 1], ["train", "val"], {"nodeType": "paper"}, "that have a label: ['node']"),
    ],
)
def test_what_cannot_be_learnt_is_explained(tmp_path, y, split, task, words):
    nodes, edges = {"id": ["a", "b"], "y": y, "s": split}, {"src": ["a"], "dst": ["b"]}
    graph = plain(tmp_path, nodes, edges, node_roles={"label": "y", "split": "s"})
    assert words in refusal(job(graph, tmp_path / "out", **task))


FUNCTION = """
def main(job):
    (data,) = job.graph.parts()
    user, item, lookup = data["user"], data["item"], job.graph.lookup
    assert data.validate() and not user.owned.all()
    found = lookup.find("user", user.orig_id)
    assert found.new_id.tolist() == user.n_id.tolist()
    assert ((found.part == job.rank) == user.owned.numpy()).all()
    assert lookup.features("item", item.n_id).tolist() == item.x.tolist()
    assert lookup.features("user", user.n_id).tobytes() == user.x.numpy().tobytes()
    batch = job.graph.sample("item", item.n_id[item.owned], [-1])
    (block,), bought = batch.blocks, ("user", "buys", "item")
    sampled, held = block.edge_index[bought][0], data[bought].edge_index[0]
    assert block.n_id["user"][sampled].tolist() == user.n_id[held].tolist()
    job.report(users=user.owned.sum(), rows=job.dataset("train").num_rows)
"""


def test_a_function_gets_its_part_the_lookup_and_samples_beside_a_table(trained, tmp_path):
    (tmp_path / "own.py").write_text(FUNCTION)
    spec = {"replicas": 2, "graph": trained[0], "data": {"train": "sklearn://iris"}}
    spec |= {"torch": {"function": f"{tmp_path}/own.py:main"}, "output": tmp_path / "out"}
    run_job(spec | {"qualityGate": {"metric": "users", "atLeast": 100}})


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(EXAMPLES)
    runpy.run_path("examples/graph_tables.py")
    for name in ("partition", "gnn", "function", "links", "recommend"):
        run_job(yaml.safe_load((EXAMPLES / f"graph_{name}.yaml").read_text())["spec"])
    assert manifest("out/shop-parts")["edgeCut"] < 0.2
    assert manifest("out/shop-taste")["metrics"]["test"]["accuracy"] > 0.9
    assert manifest("out/shop-function")["metrics"]["reported"]["accuracy"] > 0.9
    assert manifest("out/shop-links")["metrics"]["test"]["auc"] > 0.65
    assert predicted(Path("out/shop-recommendations")).groupby("src").size().eq(5).all()


def test_infinite_features_are_extreme_and_spoil_no_scale(tmp_path):
    ratio = np.random.default_rng(0).normal(10, 3, 200)
    ratio[::50], ratio[1::50] = np.inf, -np.inf
    nodes = {"id": range(200), "ratio": ratio, "label": ratio > 10, "split": "train"}
    roles = {"features": ["ratio"], "label": "label", "split": "split"}
    graph = plain(tmp_path, nodes, {"src": range(200), "dst": range(200)}, node_roles=roles)
    run_job(job(graph, tmp_path / "out"))
    answer = predicted(tmp_path / "out").prediction
    assert answer[:2].tolist() == [True, False]
    assert accuracy_score(nodes["label"], answer) > 0.9
