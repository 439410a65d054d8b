"""The model and its metrics do not depend on how the rows are shared out."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics

from disttrain.environment import MEMORY_VARIABLE
from tests.support.ranks import run_job
from tests.support.samples import FEATURES, as_categories, job, people, saved, scores, trained

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8}


@pytest.mark.parametrize(
    ("label", "params", "counts"),
    [
        ("bought", SAMPLING, (1, 2, 3, 5)),
        ("tier", SAMPLING, (1, 2, 3, 5)),
        ("amount", {}, (1, 2, 3, 5)),
        ("bought", {"scale_pos_weight": 3, "grow_policy": "lossguide", "max_bin": 16}, (1, 3)),
        ("bought", {"booster": "dart", "rate_drop": 0.3}, (1, 3)),
        ("amount", {"objective": "reg:gamma", "num_parallel_tree": 2, **SAMPLING}, (1, 3)),
        ("amount", {"objective": "count:poisson", "max_bin": 1000}, (1, 3)),
        ("amount", {"objective": "reg:squaredlogerror"}, (1, 3)),
    ],
)
def test_any_number_of_replicas_gives_the_same_model(tmp_path, label, params, counts):
    frame = people(1499).sort_values([label, "town"])
    frame["w"] = np.random.default_rng(1).uniform(0.1, 3, len(frame))
    train = saved(frame, tmp_path / "train.parquet", row_group_size=400)
    data = {"label": label, "features": FEATURES, "weight": "w", "validationFraction": 0.2}
    results = [
        trained(job(train, tmp_path / str(n), replicas=n, params=params, **data)) for n in counts
    ]
    fresh = people(seed=9)
    (first, expected), *others = results
    assert expected["rows"] == {"train": 1199, "validation": 300}
    assert scores(first, fresh).std(axis=0).min() > 0.05
    for model, manifest in others:
        np.testing.assert_allclose(scores(model, fresh), scores(first, fresh), rtol=0, atol=1e-6)
        assert manifest["rows"] == expected["rows"]
        assert manifest["metrics"]["validation"] == pytest.approx(expected["metrics"]["validation"])


def test_rows_outside_the_sample_leave_no_trace_in_a_model_of_classes(tmp_path):
    """Deep trees on few rows have many splits of equal gain, which any rounding would reorder."""
    train = saved(people(500), tmp_path / "train.parquet")
    spec = job(
        train, tmp_path / "o", params={"subsample": 0.5}, rounds=15, label="tier", features=FEATURES
    )
    dumps = []
    for replicas in (1, 3):
        run_job(spec | {"replicas": replicas})
        dumps.append((tmp_path / "o/model.txt").read_text())
    assert dumps[0] == dumps[1]


def test_the_seed_changes_what_is_sampled(tmp_path):
    train = saved(people(), tmp_path / "train.parquet")
    for params in ({"subsample": 0.5}, {"colsample_bynode": 0.5}):
        spec = job(
            train, tmp_path / "o", replicas=1, params=params, label="tier", features=FEATURES
        )
        one, other = (scores(trained(spec | {"seed": seed})[0], people()) for seed in (1, 2))
        assert np.abs(one - other).max() > 0.01


def test_rows_that_do_not_fit_in_memory_give_the_same_model(tmp_path):
    train = saved(people(400_000), tmp_path / "train.parquet")
    data = {"label": "bought", "features": FEATURES, "validationFraction": 0.1}
    spec = job(train, tmp_path / "o", params=SAMPLING, rounds=3, **data)
    roomy, expected = trained(spec)
    assert "scratch disk" in run_job(spec, env={MEMORY_VARIABLE: "100000000"})
    tight, manifest = trained(spec | {"replicas": 1}, env={MEMORY_VARIABLE: "100000000"})
    np.testing.assert_allclose(scores(tight, people()), scores(roomy, people()), atol=1e-6)
    assert manifest["metrics"]["validation"] == pytest.approx(expected["metrics"]["validation"])


def test_metrics_are_those_of_the_whole_set_when_rows_are_sorted_by_label(tmp_path):
    train = saved(people().sort_values("bought"), tmp_path / "train.parquet")
    held = people(2000, seed=1).sort_values("bought")
    held.loc[held.index[:50], ["age", "score"]] = [-1000, 1e30]  # beyond all training values
    held.loc[held.index[-50:], "town"] = "unseen"
    validation = saved(held, tmp_path / "validation.parquet")
    data = {"label": "bought", "features": FEATURES, "validation": validation}
    spec = job(train, tmp_path / "o", replicas=4, params={"eval_metric": "auc"}, rounds=30, **data)
    model, manifest = trained(spec)
    truth, score = held.bought == "yes", model.predict(held).probability_yes
    assert manifest["classes"] == ["no", "yes"]
    assert manifest["metrics"]["validation"] == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, score),
            "aucpr": metrics.average_precision_score(truth, score),
            "logloss": metrics.log_loss(truth, score),
            "accuracy": metrics.accuracy_score(truth, score > 0.5),
            "precision": metrics.precision_score(truth, score > 0.5),
            "recall": metrics.recall_score(truth, score > 0.5),
            "f1": metrics.f1_score(truth, score > 0.5),
        },
        abs=2e-5,
    )
    assert manifest["history"]["validation"]["auc"][-1] == manifest["metrics"]["validation"]["auc"]


def test_early_stopping_saves_the_best_round(tmp_path):
    train = saved(people(600), tmp_path / "train.parquet")
    held = people(500, seed=1).sort_values("amount")
    data = {"label": "amount", "features": FEATURES, "validation": saved(held, tmp_path / "v.csv")}
    model, manifest = trained(job(train, tmp_path / "o", replicas=3, rounds=200, stop=5, **data))
    curve = manifest["history"]["validation"]["rmse"]
    assert manifest["rounds"] == np.argmin(curve) + 1 == len(curve) - 5
    error = metrics.root_mean_squared_error(held.amount, model.predict(held).prediction)
    assert error == pytest.approx(min(curve)) == manifest["metrics"]["validation"]["rmse"]


def test_fewer_rows_than_ranks(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3], "c": list("aba"), "y": ["no", "yes", "yes"]})
    train, held = saved(frame, tmp_path / "t.parquet"), saved(frame[:1], tmp_path / "v.parquet")
    params = {"min_child_weight": 0}
    spec = job(train, tmp_path / "o", replicas=4, params=params, label="y", validation=held)
    model, manifest = trained(spec)
    assert manifest["rows"] == {"train": 3, "validation": 1}
    assert set(manifest["metrics"]["validation"]) == {"logloss", "accuracy"}
    assert model.predict(frame).prediction.tolist() == ["no", "yes", "yes"]


def hard_feature(kind, random, rows):
    noise = random.normal(size=rows)
    if kind == "rare":
        values = np.zeros(rows)
        values[random.choice(rows, rows // 10_000, replace=False)] = random.uniform(
            1, 2, rows // 10_000
        )
        return values, values * 100
    values = 1e6 + noise
    if kind == "narrow among outliers":
        values[::50] = random.normal(0, 1e9, len(values[::50]))
    return values, np.clip(values - 1e6, -2, 2)


@pytest.mark.parametrize("kind", ["rare", "narrow", "narrow among outliers"])
def test_accuracy_is_level_with_stock_xgboost(tmp_path, kind):
    random, rows = np.random.default_rng(0), 200_000
    values, label = hard_feature(kind, random, rows)
    frame = pd.DataFrame({"x": values, "noise": random.random(rows), "y": label}).astype("float32")
    spec = job(
        saved(frame, tmp_path / "t.parquet"), tmp_path / "o", replicas=3, rounds=20, label="y"
    )
    matrix = xgboost.DMatrix(frame[["x", "noise"]], frame.y)
    stock = metrics.root_mean_squared_error(frame.y, xgboost.train({}, matrix, 20).predict(matrix))
    ours = metrics.root_mean_squared_error(frame.y, trained(spec)[0].predict(frame).prediction)
    assert ours <= max(1.1 * stock, 0.005 * frame.y.std())


def test_a_wide_table_gives_the_model_of_stock_xgboost(tmp_path):
    """It is binned in several pieces. With so few values, both sides choose the same bins."""
    random = np.random.default_rng(0)
    values = random.integers(5, size=(4000, 600)).astype("float32")
    label = values[:, 0] * values[:, -1] + random.random(len(values), "float32")
    frame = pd.DataFrame(values).add_prefix("x")
    train = saved(frame.assign(y=label), tmp_path / "t.parquet")
    model, _ = trained(
        job(train, tmp_path / "o", replicas=1, params={"max_depth": 3}, rounds=3, label="y")
    )
    stock = xgboost.train({"max_depth": 3}, xgboost.DMatrix(values, label), 3)
    np.testing.assert_allclose(model.predict(frame).prediction, stock.inplace_predict(values), 1e-5)


def test_adult_is_level_with_stock_xgboost(tmp_path, public_data):
    train, test = (public_data / "adult" / f"{name}.parquet" for name in ("train", "test"))
    params = {"max_depth": 6, "eta": 0.1}
    spec = job(
        train, tmp_path, replicas=3, params=params, rounds=100, label="income", validation=test
    )
    model, manifest = trained(spec)
    assert manifest["metrics"]["validation"]["auc"] >= 0.926
    frame = pd.read_parquet(test).drop(columns="income")
    stock = xgboost.Booster(model_file=tmp_path / "model.ubj").inplace_predict(as_categories(frame))
    np.testing.assert_array_equal(stock, scores(model, frame)[:, 1])
