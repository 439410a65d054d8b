"""Graphs from tables as they are, and a model of their nodes on other graphs."""

from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

from disttrain.errors import DataError, SpecError
from disttrain_worker.graph.gnn import preparation
from disttrain_worker.graph.gnn.labels import survey_target
from disttrain_worker.graph.partitioned_graph import move_to_parts
from disttrain_worker.prediction import load_model
from disttrain_worker.sources import Shard
from tests.support.graphs import partitioned, plain
from tests.support.ranks import manifest, run_job
from tests.support.samples import saved
from tests.support.slices import on_slices
from tests.support.threads import on_ranks

ROLES = {"features": ["town", "joined", "size"], "label": "age"}
NO_EDGES = {"src": pa.array([], pa.string()), "dst": pa.array([], pa.string())}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An age in days follows from a category and a date. Each node has an edge to itself."""
    folder, random = tmp_path_factory.mktemp("people"), np.random.default_rng(0)
    town, days = random.integers(4, size=400), random.integers(3000, size=400)
    people = pd.DataFrame({"id": [f"p{n}" for n in range(400)]})
    people["town"] = np.array(["Oslo", "北京", "Lima", "Bern"])[town]
    people["joined"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D")
    people["size"], people["age"] = 20240100 + days % 30, 9000 - days + 3000 * (town % 2)
    graph = with_loops(folder, people, ".csv")
    task = {"hidden": 16, "epochs": 8, "batchSize": 40, "dropout": 0, "embeddings": True}
    run_job({"replicas": 2, "graph": graph, "gnn": task, "output": folder / "out"})
    return people, folder / "out"


def with_loops(folder, people, suffix=".parquet", **roles):
    return plain(folder, people, {"src": people.id, "dst": people.id}, suffix, ROLES | roles)


def test_a_quantity_is_learnt_from_categories_and_dates(trained):
    people, output = trained
    answer, result = pd.read_parquet(output / "predictions"), manifest(output)
    test = answer.split == "test"
    assert result["classes"] is None
    assert result["metrics"]["test"]["r2"] > 0.9
    expected = r2_score(people.age[test], answer.prediction[test])
    assert result["metrics"]["test"]["r2"] == pytest.approx(expected)


def test_xgboost_reads_the_embeddings(trained, tmp_path):
    people, output = trained
    table = pd.read_parquet(output / "embeddings/node").merge(people[["id", "age"]], on="id")
    data = {"train": saved(table, tmp_path / "t.parquet"), "label": "age", "ignore": ["id"]}
    run_job({"data": data, "xgboost": {"rounds": 15}, "output": tmp_path / "out"})
    assert len(manifest(tmp_path / "out")["features"]) == 16
    assert manifest(tmp_path / "out")["metrics"]["train"]["r2"] > 0.9


def test_other_nodes_are_encoded_as_in_training_from_tables_and_from_parts(trained, tmp_path):
    """They lack a town, have other dates, and list their features in another order."""
    people, output = trained
    chosen = (people.town != "Bern") & (people.joined.dt.year > 2019)
    expected = pd.read_parquet(output / "predictions").prediction[chosen]
    others = people[chosen].assign(id=lambda frame: "new " + frame.id)
    partitioned(with_loops(tmp_path, others), tmp_path / "parts", 1, parts=2, method="random")
    tables = with_loops(tmp_path, others, features=["size", "joined", "town"])
    run_job(
        {"replicas": 3, "graph": tables, "predict": {"model": output}, "output": tmp_path / "o"}
    )
    answer, model = pd.read_parquet(tmp_path / "o/predictions"), load_model(output)
    assert answer.id.tolist() == others.id.tolist()
    np.testing.assert_allclose(answer.prediction, expected, rtol=1e-5)
    r2 = manifest(tmp_path / "o")["metrics"]["input"]["r2"]
    assert r2 == pytest.approx(r2_score(others.age, expected), abs=1e-4)
    of_parts = model.predict_graph({"partitioned": tmp_path / "parts"})
    np.testing.assert_allclose(of_parts.prediction, expected, rtol=1e-5)
    alone = model.predict_graph(with_loops(tmp_path, others[-1:], ".csv"))
    np.testing.assert_allclose(alone.prediction, expected[-1:], rtol=1e-5)


def test_a_graph_that_the_model_does_not_fit_is_explained(trained, tmp_path):
    people, model = trained[0], load_model(trained[1])
    with pytest.raises(DataError, match=r"had the features \['town', 'joined', 'size'\]"):
        model.predict_graph(with_loops(tmp_path, people, features=["town"]))
    with pytest.raises(DataError, match="needs the edge types"):
        model.predict_graph({"nodes": with_loops(tmp_path, people)["nodes"]})
    recoded = with_loops(tmp_path, people.assign(town=people.town.str[0]))
    with pytest.raises(DataError, match="Write them as in training"):
        model.predict_graph(recoded)
    assert len(model.predict_graph(recoded, allow_unseen=["town"])) == len(people)
    with pytest.raises(SpecError, match="for a model of links"):
        model.predict_graph(recoded, top_k=3)


@pytest.mark.parametrize(
    ("columns", "roles", "words"),
    [
        ({"x": [f"name {n}" for n in range(200)]}, {}, "like an id .* their categorical"),
        ({"x": ["a", "b"]}, {"dtype": "int8"}, "need the dtype float32"),
    ],
)
def test_text_that_can_be_no_feature_is_explained(tmp_path, columns, roles, words):
    nodes = {"id": range(len(columns["x"]))} | columns
    with pytest.raises(DataError, match=words):
        on_slices(2, plain(tmp_path, nodes, NO_EDGES, node_roles={"features": ["x"]} | roles), id)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_nodes_of_edge_tables_come_as_they_are_first_named(tmp_path, ranks):
    random = np.random.default_rng(0)
    one = pd.DataFrame({end: random.integers(50, size=40) for end in ("src", "dst")})
    two = pd.DataFrame({"src": ["007", "7", "x", "7"], "dst": [5, 4, 5, 3]})
    edges = [
        {"source": saved(one, tmp_path / "one.parquet"), "from": "a", "to": "a"},
        {"source": saved(two, tmp_path / "two.csv"), "from": "a", "to": "b", "type": "other"},
    ]

    def work(slices):
        ids = [nodes.columns["id"].to_pylist() for nodes in slices.nodes.values()]
        return *ids, slices.edges["a", "edge", "a"]["dst"].tolist()

    a, b, dst = (
        [*chain(*own)] for own in zip(*on_slices(ranks, {"edges": edges}, work), strict=True)
    )
    assert a == list(dict.fromkeys(map(str, [*one.src, *one.dst, *two.src])))
    assert b == [5, 4, 3]
    assert [a[row] for row in dst] == list(map(str, one.dst))


def test_ids_of_an_edge_table_are_integers_only_if_both_ends_are(tmp_path):
    table = pd.DataFrame({"src": ["1.0", "2.0"], "dst": ["1.1", "1.0"]})
    graph = {"edges": [{"source": saved(table, tmp_path / "versions.csv")}]}
    (ids,) = on_slices(1, graph, lambda slices: slices.nodes["node"].columns["id"])
    assert ids.to_pylist() == ["1.0", "2.0", "1.1"]


def test_edges_that_reach_no_predicted_node_get_a_note():
    on, by = ("track", "on", "album"), ("album", "by", "artist")
    back = [("album", "rev_on", "track"), ("artist", "rev_by", "album")]
    assert "['on', 'by']" in preparation.notes_on_unused([on, by], ["track"], 2)[0]
    assert "['by']" in preparation.notes_on_unused([on, by, *back], ["track"], 1)[0]
    assert preparation.notes_on_unused([on, by, *back], ["track"], 2) == []


def test_vectors_that_do_not_fit_are_left_out_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "MAX_VALUES", 20)
    edges = saved(pd.DataFrame({"src": range(4), "dst": [0, 0, 1, 1]}), tmp_path / "e.csv")

    def work(slices):
        parts = {name: 0 * nodes.rows.own for name, nodes in slices.nodes.items()}
        return preparation.learned_types(move_to_parts(slices, parts, 1, "byDst"), 4)

    graph = {"edges": [{"source": edges, "from": "many", "to": "few"}]}
    ((learned, (note,)),) = on_slices(1, graph, work)
    assert learned == {"few": 4}
    assert "The 4 'many' nodes have no features, and are too many" in note


@pytest.mark.parametrize(
    ("labels", "problem", "classes"),
    [
        (range(0, 1200, 100), None, 12),
        (range(1, 48), None, 47),
        (range(18, 60), None, 0),
        (range(2560), None, 0),
        (range(60), "classification", 60),
        (range(1, 6), "regression", 0),
    ],
)
def test_many_numbers_are_a_quantity(labels, problem, classes):
    def work(gang):
        batch = pa.record_batch({"label": pa.array(labels[gang.rank :: 2])})
        return survey_target(Shard.from_batches(batch.schema, [batch]), "node", problem, gang)

    assert [len(target.classes or []) for target in on_ranks(2, work)] == [classes] * 2
