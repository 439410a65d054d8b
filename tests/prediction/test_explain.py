"""Contributions against Shapley's own formula, worked out from the model file's trees."""

import json
from functools import cache
from itertools import combinations
from math import factorial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse, special

from disttrain.errors import DataError, SpecError
from disttrain_worker.features.encoding import encode
from disttrain_worker.prediction import load_model
from tests.support.marks import slow_cases
from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import FEATURES, job, people, saved, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*saved before XGBoost 1.6")

RELEASED = Path(__file__).parents[1] / "released/0.1.0/done"
STOCK = Path(__file__).parent / "stock_models"


def forest_of(booster):
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    forest = trees.get("gbtree", trees)["model"]
    return forest | {"weights": trees.get("weight_drop", [1] * len(forest["trees"]))}


def expectation(tree, row, known, node=0):
    """Of the tree's value if only the `known` features are; the others go by the covers."""
    left, right = tree["left_children"][node], tree["right_children"][node]
    feature, condition = tree["split_indices"][node], tree["split_conditions"][node]
    if left < 0:
        return condition
    if feature not in known:
        covers = [tree["sum_hessian"][child] for child in (left, right)]
        return np.dot(covers, [expectation(tree, row, known, c) for c in (left, right)]) / sum(
            covers
        )
    if np.isnan(row[feature]):
        goes_left = tree["default_left"][node]
    elif tree["split_type"][node]:
        at = tree["categories_nodes"].index(node)
        listed = tree["categories"][tree["categories_segments"][at] :][
            : tree["categories_sizes"][at]
        ]
        goes_left = row[feature] not in listed
    else:
        goes_left = row[feature] < np.float32(condition)
    return expectation(tree, row, known, left if goes_left else right)


def shapley(forest, row, output=0):
    values = np.zeros(len(row))
    for tree, to, weight in zip(
        forest["trees"], forest["tree_info"], forest["weights"], strict=True
    ):
        splits = zip(tree["split_indices"], tree["left_children"], strict=True)
        players = {feature for feature, left in splits if left >= 0 and to == output}
        worth, count = cache(lambda known, tree=tree: expectation(tree, row, known)), len(players)
        for player in players:
            for size in range(count):
                share = factorial(size) * factorial(count - size - 1) / factorial(count)
                for others in map(frozenset, combinations(players - {player}, size)):
                    values[player] += weight * share * (worth(others | {player}) - worth(others))
    return values


def encoded(model, frame):
    rows = pa.RecordBatch.from_pandas(frame[model.features])
    return encode(model.signature.features, rows, None, 0)


def assert_shapley(model, frame, outputs=None, **options):
    found, forest = model.explain(frame, **options), forest_of(model.native)
    assert list(found) == [*model.features, "baseline"]
    starts = np.cumsum([0, *(feature.width for feature in model.signature.features)])[:-1]
    outputs = [0] * len(frame) if outputs is None else outputs
    pairs = zip(encoded(model, frame), outputs, strict=True)
    expected = [np.add.reduceat(shapley(forest, row, output), starts) for row, output in pairs]
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found[model.features], expected, atol=1e-5)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    frame = people(600).assign(weight=lambda f: 1 + f.index % 3, query=lambda f: f.index // 10)
    frame["seen"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.amount * 7, "h").dt.round(
        "s"
    )
    frame["pair"] = [
        [age // 30, amount] for age, amount in zip(frame.age, frame.amount, strict=True)
    ]
    frame["grade"], frame["far"] = frame.age // 20, frame.amount + 1.7e9
    return frame, saved(frame, tmp_path_factory.mktemp("table") / "t.parquet")


def small(table, output, params=(), **data):
    data = {"features": FEATURES} | data
    return job(table[1], output, params={"max_depth": 3, **dict(params)}, rounds=4, **data)


@pytest.mark.parametrize(
    ("params", "data", "margin"),
    [
        ({}, {"label": "bought", "classWeight": "balanced"}, special.logit),
        ({}, {"label": "age", "features": ["seen", "score", "pair"]}, None),
        *slow_cases(
            ({"booster": "dart", "rate_drop": 0.5}, {"label": "amount"}, None),
            (
                {"num_parallel_tree": 3, "subsample": 0.5},
                {"label": "amount", "weight": "weight"},
                None,
            ),
            ({"objective": "count:poisson"}, {"label": "amount"}, np.log),
            ({}, {"label": "grade", "group": "query"}, None),
            ({}, {"label": "far"}, None),
        ),
    ],
)
def test_contributions_are_shapley_values_that_add_up(tmp_path, table, params, data, margin):
    model, _ = trained(small(table, tmp_path, params, **data))
    frame = table[0].set_index(table[0].index * 2)
    assert_shapley(model, frame[:12])
    predicted = model.predict(frame).iloc[:, -1].astype(float)
    expected = margin(predicted) if margin else predicted
    sums = model.explain(frame).sum(axis=1)
    pd.testing.assert_series_equal(sums, expected, check_names=False, rtol=0, atol=2e-5)


@pytest.mark.slow
def test_covers_are_the_weights_of_all_ranks_rows(tmp_path, table):
    """So the baseline is the mean prediction, and each node's cover that of the rows in it."""
    frame = table[0]
    model, _ = trained(small(table, tmp_path, label="amount", weight="weight"))
    mean = np.average(model.predict(frame).prediction, weights=frame.weight)
    np.testing.assert_allclose(model.explain(frame).baseline, mean, rtol=1e-5)
    rows = xgboost.DMatrix(encoded(model, frame))
    leaves = model.native.predict(rows, pred_leaf=True, validate_features=False).astype(int)
    for tree, own in zip(forest_of(model.native)["trees"], leaves.T, strict=True):
        weights = frame.weight.groupby(own).sum()
        np.testing.assert_array_equal(np.take(tree["sum_hessian"], weights.index), weights)


@pytest.mark.slow
def test_a_blend_and_its_continuation(tmp_path, table):
    frame = table[0]
    spec = small(table, tmp_path / "a", label="bought") | {"xgboost": {}, "replicas": 1}
    later = frame.assign(town=frame.town.where(frame.index % 9 > 0, "new town"))
    more = small((later, saved(later, tmp_path / "t.parquet")), tmp_path / "b", label="bought")
    more["xgboost"] = {"from": tmp_path / "a", "rounds": 3}
    for each, rows in ((spec, frame), (more, later)):
        model, facts = trained(each)
        assert len(facts["blend"]) == 3
        assert_shapley(model, rows[:1])
        expected = model.predict(rows).probability_yes
        np.testing.assert_allclose(special.expit(model.explain(rows).sum(axis=1)), expected, 1e-4)


def test_many_classes_explain_the_predicted_one_or_a_named_one(tmp_path, table):
    model, _ = trained(small(table, tmp_path, {"subsample": 0.6}, label="tier"))
    frame, answer = table[0][:12], model.predict(table[0][:12])
    assert answer.prediction.nunique() == 3
    assert_shapley(model, frame, map(model.classes.index, answer.prediction))
    assert_shapley(model, frame, [2] * 12, output="top")
    margins = np.transpose([model.explain(frame, output=c).sum(axis=1) for c in model.classes])
    np.testing.assert_allclose(special.softmax(margins, axis=1), answer.iloc[:, 1:], atol=1e-6)
    assert list(model.explain(frame[:0])) == [*FEATURES, "baseline"]
    with pytest.raises(SpecError, match=r"no output 'best'; it has \['low', 'mid', 'top'\]"):
        model.explain(frame, output="best")


def test_a_softmax_of_two_classes_gives_log_odds_too(tmp_path, table):
    spec = small(table, tmp_path, {"objective": "multi:softprob"}, label="bought")
    model, _ = trained(spec | {"replicas": 1})
    for output, column in [(None, "probability_yes"), ("no", "probability_no")]:
        sums = model.explain(table[0], output=output).sum(axis=1)
        np.testing.assert_allclose(special.expit(sums), model.predict(table[0])[column], atol=1e-6)


@pytest.mark.slow
def test_quantiles_add_up_also_where_they_cross_and_after_their_correction(tmp_path, table):
    spec = small(table, tmp_path, label="amount") | {"replicas": 1}
    model, facts = trained(spec | {"xgboost": {"quantiles": [0.45, 0.6]}})
    frame, answer = table[0][:100], model.predict(table[0][:100])
    raw = model.native.inplace_predict(encoded(model, frame), validate_features=False)
    assert any(facts["quantileOffsets"]) and (raw[:, 0] > raw[:, 1]).any()
    for output, column in [(None, "prediction"), (0.45, "quantile_0.45"), (0.6, "quantile_0.6")]:
        sums = model.explain(frame, output=output).sum(axis=1)
        np.testing.assert_allclose(sums, answer[column], atol=2e-5)


def test_a_sparse_model_has_a_column_for_each_index_that_it_uses(tmp_path):
    random, indices = np.random.default_rng(0), [3, 70, 200_000]
    values = np.where(random.random((300, 3)) < 0.6, random.integers(0, 5, (300, 3)), np.nan)
    rows = [{i: v for i, v in zip(indices, row, strict=True) if v == v} for row in values]
    narrow = xgboost.train({"max_depth": 2}, xgboost.DMatrix(values, np.nansum(values, 1)), 6)
    document = json.loads(narrow.save_raw("json"))
    document["learner"]["learner_model_param"]["num_feature"] = "200001"
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_indices"] = np.take(indices, tree["split_indices"]).tolist()
        tree["tree_param"]["num_feature"] = "200001"
    (tmp_path / "m.json").write_text(json.dumps(document))
    lines = ["0 " + " ".join(f"{i}:{v:g}" for i, v in row.items()) for row in rows]
    (tmp_path / "t.libsvm").write_text("\n".join(lines) + "\n")
    task = {"model": tmp_path / "m.json", "input": tmp_path / "t.libsvm", "reasons": 5}
    run_job({"replicas": 1, "predict": task, "output": tmp_path / "o"})
    found = pd.read_parquet(tmp_path / "o/predictions")
    expected = np.array([shapley(forest_of(narrow), row) for row in values])
    strongest = np.abs(expected).argmax(axis=1)
    assert list(found)[-1] == "reason_3_contribution"
    assert found.reason_1.tolist() == [f"features[{indices[at]}]" for at in strongest]
    np.testing.assert_array_equal(found.reason_1_value.astype(float), values[range(300), strongest])
    np.testing.assert_allclose(found.reason_1_contribution, expected[range(300), strongest], 1e-5)


@pytest.mark.slow
def test_a_model_of_libsvm_data(tmp_path):
    matrix = sparse.random(300, 12, 0.4, "csr", np.float32, np.random.default_rng(0))
    rows = [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in matrix]
    lines = [
        f"{row.get(2, 0) + 3 * row.get(7, 0)} " + " ".join(f"{i}:{v}" for i, v in row.items())
        for row in rows
    ]
    (tmp_path / "t.libsvm").write_text("\n".join(lines) + "\n")
    model, facts = trained(job(tmp_path / "t.libsvm", tmp_path / "m", params={"max_depth": 2}))
    records = [{"features": row} for row in rows]
    found = model.explain(records)
    assert list(found) == ["features[2]", "features[7]", "baseline"]
    np.testing.assert_allclose(found.sum(axis=1), model.predict(records).prediction, atol=1e-5)
    assert facts["contributions"]["columns"][0]["name"] == "features[7]"


@pytest.mark.parametrize("file", sorted(STOCK.glob("*/expected.json")), ids=lambda f: f.parent.name)
def test_stock_models_add_up_to_their_margins(file):
    unloadable = ("1.2.1/dart.pkl", "3.3.0/expectiles.json", "3.4.1/vector_names.json")
    for name, case in json.loads(file.read_text()).items():
        if f"{file.parent.name}/{name}" in unloadable:
            continue
        model, rows = (
            load_model(file.parent / name, category_codes=True),
            pd.DataFrame(case["rows"]),
        )
        if "vector" in name:
            with pytest.raises(DataError, match="leaves hold vectors"):
                model.explain(rows)
            continue
        scores = np.reshape(case["scores"], (len(rows), -1))
        outputs = model.classes or range(scores.shape[1])
        margins = np.transpose([model.explain(rows, output=o).sum(axis=1) for o in outputs])
        objective = json.loads(model.native.save_config())["learner"]["objective"]["name"]
        link = {
            "binary:logistic": special.expit,
            "binary:hinge": lambda margins: margins > 0,
            "multi:softmax": lambda margins: special.softmax(margins, axis=1),
            "multi:softprob": lambda margins: special.softmax(margins, axis=1),
            "reg:quantileerror": np.sort if file.parent.name == "3.4.1" else np.asarray,
            "survival:aft": np.exp,
            "survival:cox": np.exp,
        }.get(objective, np.asarray)
        np.testing.assert_allclose(link(margins), scores, atol=2e-5, rtol=1e-5, err_msg=name)


def test_pruned_trees_nodes_without_cover_and_a_column_named_baseline(tmp_path):
    frame = people(300)[["age", "score", "amount"]].rename(columns={"score": "baseline"})
    rows, params = frame[["age", "baseline"]], {"tree_method": "exact", "gamma": 8, "max_depth": 5}
    document = json.loads(
        xgboost.train(params, xgboost.DMatrix(rows, frame.amount), 4).save_raw("json")
    )
    trees = document["learner"]["gradient_booster"]["model"]["trees"]
    assert any(int(tree["tree_param"]["num_deleted"]) for tree in trees)
    first, emptied = trees[0], [trees[0]["left_children"][0]]
    assert first["left_children"][emptied[0]] >= 0
    for node in emptied:
        first["sum_hessian"][node] = 0.0
        emptied += {first["left_children"][node], first["right_children"][node]} - {-1}
    (tmp_path / "m.json").write_text(json.dumps(document))
    model = load_model(tmp_path / "m.json")
    found = model.explain(rows)
    assert list(found) == ["age", "baseline", "baseline_"]
    np.testing.assert_allclose(found.to_numpy().sum(1), model.predict(rows).prediction, atol=1e-5)


def test_a_model_without_splits_is_all_baseline(tmp_path, table):
    model, facts = trained(small(table, tmp_path, {"gamma": 1e9}, label="amount") | {"replicas": 1})
    found = model.explain(table[0][:3])
    assert not found[FEATURES].any(axis=None) and facts["contributions"]["columns"] == []
    np.testing.assert_allclose(found.baseline, model.predict(table[0][:3]).prediction, 1e-6)


@pytest.mark.parametrize("name", ["booster", "function", "median", "quantile"])
def test_models_of_the_first_release(name):
    model = load_model(RELEASED / name)
    rows = pd.read_parquet(RELEASED.parent / "in/new.parquet")
    assert_shapley(model, rows[:3])
    margins = model.native.inplace_predict(
        encoded(model, rows), predict_type="margin", validate_features=False
    )
    np.testing.assert_allclose(model.explain(rows).sum(axis=1), margins, atol=1e-5)


def test_a_job_writes_each_rows_strongest_columns(tmp_path, table):
    frame, features = table[0], ["seen", "pair", "town", "score", "member"]
    model, _ = trained(small(table, tmp_path / "m", label="grade", features=features))
    task = {"model": tmp_path / "m", "input": table[1], "keep": ["age"], "reasons": 4}
    answers = []
    for replicas in (1, 3):
        run_job({"replicas": replicas, "predict": task, "output": tmp_path / "o"})
        answers.append(pd.read_parquet(tmp_path / "o/predictions"))
    pd.testing.assert_frame_equal(*answers)
    found = answers[0]
    assert manifest(tmp_path / "o")["rows"]["input"] == len(found) == len(frame)
    read = {
        "seen": pd.Timestamp,
        "pair": json.loads,
        "town": str,
        "score": float,
        "member": json.loads,
    }
    for row, own in model.explain(frame).drop(columns="baseline").iterrows():
        for place, column in enumerate(own.abs().sort_values(ascending=False).index[:4], 1):
            name, value, amount = (
                found.at[row, f"reason_{place}{end}"] for end in ("", "_value", "_contribution")
            )
            if own[column] == 0:
                assert pd.isna([name, value, amount]).all()
                continue
            assert (name, amount) == (column, own[column])
            written = frame.at[row, column]
            assert pd.isna(written) if pd.isna(value) else read[column](value) == written
    assert {"seen", "pair", "score"} <= {*found.filter(regex=r"reason_\d$").to_numpy().ravel()}


def test_a_network_is_refused_before_its_input_is_read(tmp_path):
    (tmp_path / "broken.parquet").write_text("no table")
    task = {"model": RELEASED / "mlp", "input": tmp_path / "broken.parquet", "reasons": 1}
    assert "MLP model gives no reasons" in refusal({"predict": task, "output": tmp_path / "o"})
    with pytest.raises(SpecError, match="MLP model gives no reasons"):
        load_model(RELEASED / "mlp").explain([])
