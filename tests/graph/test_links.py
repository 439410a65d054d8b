"""Link jobs on real ranks, against the network and the metrics written out in NumPy."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from disttrain.errors import DataError
from disttrain_worker.graph.gnn import scoring
from disttrain_worker.graph.gnn.links import recommending
from disttrain_worker.prediction import load_model
from disttrain_worker.report import tables as report_tables
from disttrain_worker.report.__main__ import write_report
from disttrain_worker.report.published import read_output
from tests.support.evictions import evicted_at
from tests.support.graphs import market, pairs_of, partitioned, plain
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import saved

TASK = {"task": "link", "edgeType": "buys", "hidden": 16, "learnedWidth": 16, "fanout": [4, 3]}
TASK |= {"epochs": 6, "batchSize": 100, "learningRate": 0.03, "embeddings": True}


def job(graph, output, replicas=2, **task):
    spec = {"replicas": replicas, "graph": graph, "gnn": TASK | task, "output": output}
    return spec | {"threshold": {"recall": 0.8}}


def embeddings(output, name):
    frame = pd.read_parquet(output / "embeddings" / name)
    return pd.DataFrame(np.stack(frame.embedding), frame.id)


def held_out(output):
    tables = {name: pd.read_parquet(output / "held_out" / name) for name in ("validation", "test")}
    return pd.concat(tables)


def by_hand(output, buys, items, known_users):
    """Both types' embeddings, from these purchases alone."""
    weights, users = load_file(output / "model.safetensors"), pd.Index(buys.src.unique())
    users = known_users.append(users.difference(known_users, sort=False))
    bought = np.zeros((len(users), len(items)))
    np.add.at(bought, (users.get_indexer(buys.src), pd.Index(items.id).get_indexer(buys.dst)), 1)
    edges = {"user": ("item:sold_to:user", bought), "item": ("user:buys:item", bought.T)}
    degree = {name: np.log1p(counts.sum(1, keepdims=True)) for name, (_, counts) in edges.items()}
    learned = np.pad(weights["learned.user:.values"], [(0, len(users) - len(known_users)), (0, 0)])
    aisles = weights["categories.item:.tables.0.weight"][items.aisle + 1]
    values = {
        "user": np.hstack([learned, degree["user"]]),
        "item": np.hstack([degree["item"], 0 * degree["item"], aisles]),
    }
    for layer in ("layers.0", "layers.1"):
        sums = {}
        for name, (relation, counts) in edges.items():
            mean = counts @ values[relation.split(":")[0]] / counts.sum(1, keepdims=True).clip(1)
            sums[name] = mean @ weights[f"{layer}.edges.{relation}.lin_l.weight"].T
            sums[name] += values[name] @ weights[f"{layer}.own.{name}:.weight"].T
            sums[name] += weights[f"{layer}.own.{name}:.bias"]
        values = {name: own.clip(0) for name, own in sums.items()}
    return pd.DataFrame(sums["user"], users), pd.DataFrame(sums["item"], items.id)


def chances(output, users, items):
    return expit(users @ items.T + load_file(output / "model.safetensors")["offset"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market")
    run_job(job(graph := market(folder), folder / "out"))
    frames = (pd.read_parquet(folder / f"{name}.parquet") for name in ("buys", "items"))
    return graph, folder / "out", *frames


def test_held_out_links_carry_no_messages_by_a_duplicate_or_a_reverse(trained):
    _, output, buys, items = trained
    held, rows = pairs_of(held_out(output).query("label")), manifest(output)["rows"]
    is_held = np.array([pair in held for pair in zip(buys.src, buys.dst, strict=True)])
    assert is_held.sum() > len(held) == rows["validation"] + rows["test"]
    assert rows["test"] == round(0.1 * len(pairs_of(buys)))
    assert rows["train"] == len(pairs_of(buys) - held)
    expected = by_hand(output, buys[~is_held], items, pd.Index(buys.src.unique()))
    for name, vectors in zip(("user", "item"), expected, strict=True):
        assert embeddings(output, name).index.tolist() == vectors.index.tolist()
        np.testing.assert_allclose(embeddings(output, name), vectors, atol=1e-4)


def test_the_metrics_and_the_baseline_are_those_of_all_unlinked_destinations(trained):
    _, output, buys, items = trained
    result, held = manifest(output), held_out(output)
    assert not pairs_of(held.query("~label")) & pairs_of(buys)
    model = chances(output, embeddings(output, "user"), embeddings(output, "item"))
    counts = Counter(dst for _, dst in pairs_of(buys) - pairs_of(held.query("label")))
    popularity = 0 * model + [counts[item] for item in items.id]
    for key, scores in (("baselineMetrics", popularity), ("metrics", model.round(6))):
        for table in ("validation", "test"):
            rows, ranks = held.loc[table], []
            for src, dst in rows.query("label")[["src", "dst"]].to_numpy():
                rivals = scores.loc[src].drop(buys.dst[buys.src == src])
                ranks.append(rankdata([-scores.at[src, dst], *-rivals])[0])
            own = [scores.at[pair] for pair in zip(rows.src, rows.dst, strict=True)]
            expected = {"auc": roc_auc_score(rows.label, own), "mrr": np.mean(1 / np.array(ranks))}
            expected |= {f"hits@{k}": np.mean(np.array(ranks) <= k) for k in (1, 10, 50)}
            found = {name: result[key][table][name] for name in expected}
            assert found == pytest.approx(expected, abs=2e-3)
    test = result["metrics"]["test"]
    assert test["logloss"] == pytest.approx(log_loss(rows.label, own), abs=1e-4)
    assert test["hits@10"] > 2 * result["baselineMetrics"]["test"]["hits@10"]
    low, high = result["intervals"]["test"]["metrics"]["mrr"]
    spread = np.std(1 / np.array(ranks)) / np.sqrt(len(ranks))
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.1)
    validation = held.loc["validation"]
    assert recall_score(validation.label, validation.probability > result["threshold"]) >= 0.8
    assert "popularity gets" in Path(write_report(str(output))).read_text()


def test_other_parts_and_an_eviction_onto_other_ranks_give_the_same_model(trained, tmp_path):
    graph, output, *_ = trained
    partitioned(graph, tmp_path / "parts", 1, parts=4, method="random", assignEdges="bySrc")
    spec = job({"partitioned": tmp_path / "parts"}, tmp_path / "out", 1)
    with Attempt(spec, env=evicted_at("training", 12)) as first:
        first.start().wait()
    assert "Resuming after step" in run_job(spec | {"replicas": 3}, job_id=first.job_id, number=2)
    pd.testing.assert_frame_equal(held_out(tmp_path / "out"), held_out(output), atol=1e-3)
    np.testing.assert_allclose(
        *(embeddings(o, "user") for o in (output, spec["output"])), atol=1e-3
    )


def test_new_users_get_links_from_their_edges_alone(trained, tmp_path, monkeypatch):
    graph, output, buys, items = trained
    new = pd.DataFrame({"src": "new", "dst": items.id[items.aisle == 3][:2]})
    greedy = pd.DataFrame({"src": "greedy", "dst": items.id[1:]})
    grown = pd.concat([new, greedy, buys[::-1]])
    source = {"source": saved(grown, tmp_path / "buys.csv")}
    graph = graph | {"edges": [table | source for table in graph["edges"]]}
    task = {"model": output, "topK": 3, "embeddings": True}
    spec = {"replicas": 2, "graph": graph, "predict": task, "output": tmp_path / "out"}
    run_job(spec)
    assert manifest(tmp_path / "out")["newNodes"] == {"user": 2}
    users, vectors = by_hand(output, grown, items, pd.Index(buys.src.unique()))
    found = embeddings(tmp_path / "out", "user")
    np.testing.assert_allclose(found, users.loc[grown.src.unique()], atol=1e-4)

    scores, best = chances(output, users, vectors), pd.read_parquet(tmp_path / "out/predictions")
    expected = [
        (src, rank, chance)
        for src in grown.src.unique()
        for rank, chance in enumerate(
            scores.loc[src].drop(grown.dst[grown.src == src]).nlargest(3), 1
        )
    ]
    expected = pd.DataFrame(expected, columns=["src", "rank", "probability"])
    pd.testing.assert_frame_equal(best[expected.columns], expected, check_dtype=False, atol=1e-4)
    own = [scores.at[pair] for pair in zip(best.src, best.dst, strict=True)]
    np.testing.assert_allclose(best.probability, own, atol=1e-4)
    assert not pairs_of(best) & pairs_of(grown)
    assert best.dst[0] in items.id[items.aisle == 3].tolist()

    monkeypatch.setattr(recommending, "BLOCK_SOURCES", 7)
    monkeypatch.setattr(recommending, "BLOCK_DESTINATIONS", 2)
    monkeypatch.setattr(scoring, "PIECE_ROWS", 200)
    frames = graph | {"edges": [table | {"source": grown} for table in graph["edges"]]}
    model = load_model(output)
    in_blocks = model.predict_graph(frames, top_k=3)
    pd.testing.assert_frame_equal(
        in_blocks.drop(columns="dst"), best.drop(columns="dst"), atol=1e-5
    )
    assert model.predict_graph(frames, {"src": ["greedy"]}, top_k=3).dst.tolist() == [items.id[0]]
    np.testing.assert_allclose(np.stack(model.embed(frames)["user"].embedding), found, atol=1e-5)
    asked = grown.sample(450, replace=True, random_state=0)
    own = [scores.at[pair] for pair in zip(asked.src, asked.dst, strict=True)]
    np.testing.assert_allclose(model.predict_graph(frames, asked).probability, own, atol=1e-4)
    with pytest.raises(DataError, match=r"'nobody', which is not the id of any 'user' .*row 451"):
        model.predict_graph(frames, pd.concat([asked, new.assign(src="nobody")]))


def test_given_pairs_are_scored_in_order_and_resume(trained, tmp_path):
    graph, output, buys, items = trained
    pairs = pd.DataFrame({"who": buys.src[:9], "what": items.id[:9], "note": "007"})
    task = {"model": output, "input": saved(pairs, tmp_path / "pairs.csv"), "keep": ["note"]}
    task |= {"src": "who", "dst": "what"}
    spec = {"replicas": 2, "graph": graph, "predict": task, "output": tmp_path / "out"}
    with Attempt(spec, env=evicted_at("predicting", 9)) as first:
        first.start().wait()
    assert "Resuming after 9 rows" in run_job(spec, job_id=first.job_id, number=2)
    answer = pd.read_parquet(tmp_path / "out/predictions")
    assert answer[["src", "dst", "note"]].to_numpy().tolist() == pairs.to_numpy().tolist()
    scores = chances(output, *by_hand(output, buys, items, pd.Index(buys.src.unique())))
    expected = np.array([scores.at[pair] for pair in zip(pairs.who, pairs.what, strict=True)])
    np.testing.assert_allclose(answer.probability, expected, atol=1e-4)
    assert answer.prediction.tolist() == (expected > manifest(output)["threshold"]).tolist()


def test_best_links_resume_between_two_pieces(tmp_path):
    """Each rank has 360,000 rows to write, which take three pieces."""
    src, dst = np.random.default_rng(0).integers(1200, size=(2, 6000))
    graph = plain(tmp_path, {"id": range(1200)}, {"src": src, "dst": dst})
    run_job(job(graph, tmp_path / "model", 1, edgeType="edge", epochs=1, batchSize=2000))
    spec = {"replicas": 2, "graph": graph, "predict": {"model": tmp_path / "model", "topK": 600}}
    spec["output"], first_piece = tmp_path / "out", 2 * (scoring.PIECE_ROWS // 600) * 600
    with Attempt(spec, env=evicted_at("predicting", first_piece)) as first:
        first.start().wait()
    assert f"Resuming after {first_piece:,} rows" in run_job(spec, job_id=first.job_id, number=2)
    answer = pd.read_parquet(tmp_path / "out/predictions").drop(columns="dst")
    whole = load_model(tmp_path / "model").predict_graph(graph, top_k=600).drop(columns="dst")
    assert answer[["src", "rank"]].equals(whole[["src", "rank"]])
    np.testing.assert_allclose(answer.probability, whole.probability, atol=1e-5)


def test_a_later_job_keeps_the_vectors_and_the_held_out_links(trained, tmp_path):
    graph, output, buys, _ = trained
    source = {"source": saved(buys[::-1], tmp_path / "buys.parquet")}
    graph = graph | {"edges": [table | source for table in graph["edges"]]}
    run_job(job(graph, tmp_path / "out", 1, epochs=1, learningRate=1e-9, **{"from": output}))
    before, now = embeddings(output, "user"), embeddings(tmp_path / "out", "user")
    np.testing.assert_allclose(now.loc[before.index], before, atol=1e-4)
    assert "its gnn.task is link" in refusal(
        {"graph": graph, "gnn": {"from": output}, "output": tmp_path / "no"}
    )


def test_the_latest_links_of_an_edge_table_are_held_out_in_a_search(tmp_path):
    """Every link but one comes again later, turned round: too late to train on, and no news."""
    random = np.random.default_rng(0)
    first = pd.DataFrame(
        {"src": random.integers(30, size=300), "dst": random.integers(30, 60, 300)}
    )
    first = first.drop_duplicates()[:200].assign(day=pd.date_range("2024-01-01", periods=200))
    again = pd.DataFrame({"src": first.dst, "dst": first.src, "day": pd.Timestamp("2025-01-01")})
    source = saved(pd.concat([again[1:], first]), tmp_path / "edges.csv")
    task = {"task": "link", "epochs": 1, "batchSize": 200, "learnedWidth": 4, "embeddings": True}
    spec = {"replicas": 2, "graph": {"edges": [{"source": source, "time": "day"}]}, "gnn": task}
    spec |= {"tune": {"trials": 2, "folds": 2, "metric": "hits@5"}, "output": tmp_path / "out"}
    run_job(spec | {"qualityGate": {"metric": "hits@60", "atLeast": 1}})
    held, result = held_out(tmp_path / "out").query("label"), manifest(tmp_path / "out")
    for table, rows in (("validation", first[170:180]), ("test", first[180:])):
        assert set(map(frozenset, pairs_of(held.loc[table]))) == set(map(frozenset, pairs_of(rows)))
    assert (result["split"], result["rows"]["train"]) == ({"kind": "time"}, 170)
    assert (result["headline"]["metric"], len(result["trials"])) == ("hits@5", 2)
    assert report_tables.rows(read_output(str(tmp_path / "out"))).caption.endswith("the latest.")
    past = load_model(tmp_path / "out").embed({"edges": [{"source": first[:170]}]})["node"]
    own = embeddings(tmp_path / "out", "node").loc[past.id]
    np.testing.assert_allclose(own, np.stack(past.embedding), atol=1e-5)


def test_ids_keep_their_spelling_and_type_from_one_graph_to_the_next(tmp_path):
    """The codes are text only because of `007`, and the shops are integers."""
    codes, shops = np.meshgrid(["007", *map(str, range(1, 12))], range(12))
    table = pd.DataFrame({"src": codes.ravel(), "dst": shops.ravel()}).sample(60, random_state=0)

    def graph(source):
        return {"edges": [{"type": "buys", "from": "code", "to": "shop", "source": source}]}

    run_job(job(graph(saved(table, tmp_path / "all.csv")), tmp_path / "out", 1, epochs=1))
    model, digits = load_model(tmp_path / "out"), table[table.src != "007"]
    found = model.embed(graph(saved(digits, tmp_path / "digits.csv")))
    assert found["code"].id.tolist() == digits.src.unique().tolist()

    twins = pd.DataFrame({"src": " 1", "dst": ["7", "007", "new"]})
    known, padded, new = model.embed(graph(twins))["shop"].embedding
    assert padded.tolist() == pytest.approx(new.tolist()) != known.tolist()
    scored = model.predict_graph(graph(twins), twins)
    assert scored[["src", "dst"]].to_numpy().tolist() == twins.to_numpy().tolist()


def test_what_cannot_be_linked_is_explained(trained, tmp_path):
    spec = job(trained[0], tmp_path / "out", 1, edgeType="likes")
    assert "['user:buys:item', 'item:sold_to:user']" in refusal(spec)
    graph = plain(tmp_path, {"id": [1, 2, 3]}, {"src": [1], "dst": [2]})
    assert "the 1 links are too few" in refusal(job(graph, tmp_path / "out", edgeType="edge"))
