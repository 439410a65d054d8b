"""Learning to rank, and sparse tables."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from sklearn.datasets import load_svmlight_file

from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import as_categories, job, saved, scores, trained


def searches(seed=0):
    random = np.random.default_rng(seed)
    query = np.repeat(np.arange(120), random.integers(2, 15, 120))
    frame = pd.DataFrame(random.integers(0, 50, (len(query), 3)), columns=["a", "b", "c"])
    relevance = (frame.a + frame.b + random.integers(0, 30, len(query))) // 33
    return frame.assign(
        q=[f"q{n}" for n in query], y=relevance, w=random.uniform(0.2, 5, 120)[query]
    )


def mean_ndcg(frame, predicted, k=None):
    queries = frame.assign(predicted=predicted).groupby("q")
    return np.mean(
        [
            metrics.ndcg_score([2.0**q.y - 1], [q.predicted], k=k)
            if q.y.any() and len(q) > 1
            else 1
            for _, q in queries
        ]
    )


@pytest.mark.parametrize("scattered", [False, True])
def test_queries_are_whole_on_any_number_of_ranks(tmp_path, scattered):
    frame = searches().sample(frac=1, random_state=0) if scattered else searches()
    train = saved(frame, tmp_path / "t.parquet")
    data = {"label": "y", "group": "q", "weight": "w", "validationFraction": 0.25}
    (first, expected), *others = (
        trained(job(train, tmp_path / str(n), replicas=n, params={"subsample": 0.8}, **data))
        for n in (1, 2, 5)
    )
    assert expected["metrics"]["validation"]["ndcg"] > 0.9
    for model, found in others:
        np.testing.assert_allclose(scores(model, frame), scores(first, frame), rtol=0, atol=1e-6)
        assert found["metrics"]["validation"] == pytest.approx(expected["metrics"]["validation"])


def test_the_model_is_stock_xgboosts_and_predict_reports_the_same_ndcg(tmp_path):
    frame = searches()
    train = saved(frame, tmp_path / "t.csv")
    model, found = trained(job(train, tmp_path / "o", replicas=3, label="y", group="q", weight="w"))
    sizes = frame.groupby("q", sort=False).w
    matrix = xgboost.DMatrix(
        frame[["a", "b", "c"]], frame.y, group=sizes.size(), weight=sizes.first()
    )
    stock = xgboost.train({"objective": "rank:ndcg", "base_score": 0}, matrix, 8)
    np.testing.assert_allclose(model.predict(frame).prediction, stock.predict(matrix), atol=1e-4)
    run_job(
        {
            "replicas": 2,
            "predict": {"model": tmp_path / "o", "input": train},
            "output": tmp_path / "p",
        }
    )
    assert manifest(tmp_path / "p")["metrics"]["input"] == pytest.approx(found["metrics"]["train"])


def test_more_ranks_than_queries_and_bad_groups(tmp_path):
    frame = searches()[:5].assign(q=[1, 1, 1, 1, 1])
    spec = job(
        saved(frame, tmp_path / "t.parquet"), tmp_path / "o", replicas=3, label="y", group="q"
    )
    assert trained(spec)[1]["rows"] == {"train": 5}
    saved(frame.assign(q=[1, 1, 1, None, 1]), tmp_path / "t.parquet")
    assert "'q' is empty" in refusal(spec)


def test_the_ranking_sample_is_level_with_stock_xgboost(tmp_path, public_data):
    paths = [public_data / "ranking" / f"{name}.parquet" for name in ("train", "test")]
    train, test = (
        pd.read_parquet(path).rename(columns={"qid": "q", "label": "y"}) for path in paths
    )
    options = {"label": "label", "group": "qid", "validation": paths[1], "params": {"eta": 0.1}}
    model, found = trained(job(paths[0], tmp_path, replicas=3, rounds=40, **options))
    matrix = xgboost.DMatrix(train.drop(columns=["q", "y"]), train.y, qid=train.q)
    stock = xgboost.train({"objective": "rank:ndcg", "eta": 0.1}, matrix, 40)
    ours = mean_ndcg(test, model.predict(test).prediction, 10)
    assert found["metrics"]["validation"]["ndcg@10"] == pytest.approx(ours, abs=1e-4)
    assert ours > mean_ndcg(test, stock.inplace_predict(test.drop(columns=["q", "y"])), 10) - 0.02


def test_housing_is_level_with_stock_xgboost(tmp_path, public_data):
    frame = pd.read_csv(public_data / "california_housing/housing.csv")
    label, held = "median_house_value", np.arange(len(frame)) % 5 == 0
    train, test = saved(frame[~held], tmp_path / "t.csv"), saved(frame[held], tmp_path / "v.csv")
    options = {"label": label, "validation": test, "params": {"eta": 0.1}}
    _, found = trained(job(train, tmp_path, replicas=3, rounds=100, **options))
    typed = as_categories(frame.drop(columns=label))
    matrix = xgboost.DMatrix(typed[~held], frame[label][~held], enable_categorical=True)
    stock = xgboost.train({"eta": 0.1}, matrix, 100).inplace_predict(typed[held])
    error = metrics.root_mean_squared_error(frame[label][held], stock)
    assert found["metrics"]["validation"]["rmse"] < 1.02 * error


def test_libsvm_stays_sparse_and_gives_stock_xgboosts_model(tmp_path, public_data):
    paths = [public_data / "agaricus" / f"{name}.libsvm" for name in ("train", "test")]
    _, found = trained(job(paths[0], tmp_path, replicas=3, validation=paths[1]))
    (rows, label), (test, truth) = (load_svmlight_file(path, zero_based=True) for path in paths)
    stock = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(rows, label), 8)
    ours = xgboost.Booster(model_file=tmp_path / "model.ubj").inplace_predict(test)
    np.testing.assert_allclose(ours, stock.inplace_predict(test), atol=1e-5)
    assert found["metrics"]["validation"]["logloss"] == pytest.approx(metrics.log_loss(truth, ours))
