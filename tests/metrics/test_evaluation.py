"""Metrics over many ranks, against scikit-learn's and stock XGBoost's over all rows."""

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from disttrain_worker.collectives import Alone
from disttrain_worker.metrics import Evaluator, Labels
from disttrain_worker.metrics.evaluation import Parts
from tests.support.threads import on_ranks


def evaluated(names, label, scores, weight=None, ranks=3):
    shares = np.array_split(np.arange(len(label)), ranks)

    def work(gang):
        rows = shares[gang.rank]
        truth = Labels(label[rows].astype("f4"), None if weight is None else weight[rows])
        return Evaluator(gang)(names, truth, scores[rows])

    first, *others = on_ranks(ranks, work)
    assert all(other == first for other in others)
    return first


SHAPES = {
    "spread": lambda z: 1 / (1 + np.exp(-z)),
    "tied": lambda z: np.round(1 / (1 + np.exp(-z)), 1),
    "saturated": lambda z: 1 / (1 + np.exp(-12 * z)),
    "crowded": lambda z: 0.5 + z * 1e-6,
    "tiny": lambda z: np.exp(z - 60),
}


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    rows=st.sampled_from([2, 7, 300, 60_000]),
    ranks=st.integers(1, 8),
    rarity=st.sampled_from([0.5, 0.001]),
    shape=st.sampled_from(sorted(SHAPES)),
    order=st.sampled_from(["label", "score", "none"]),
    weighted=st.booleans(),
)
def test_binary_metrics(seed, rows, ranks, rarity, shape, order, weighted):
    random = np.random.default_rng(seed)
    label = random.random(rows) < rarity
    label[:2] = True, False
    scores = SHAPES[shape](random.normal(size=rows) + label).astype("f4")
    rank = np.argsort({"label": label, "score": scores, "none": random.random(rows)}[order])
    label, scores = label[rank], scores[rank]
    weight = random.exponential(size=rows).astype("f4") ** 3 if weighted else None
    expected = {
        "auc": metrics.roc_auc_score(label, scores, sample_weight=weight),
        "aucpr": metrics.average_precision_score(label, scores, sample_weight=weight),
        "logloss": metrics.log_loss(label, scores, sample_weight=weight),
        "error@0.7": metrics.zero_one_loss(label, scores.astype(float) > 0.7, sample_weight=weight),
    }
    assert evaluated(expected, label, scores, weight, ranks) == pytest.approx(expected, abs=3e-5)


def test_traffic_for_auc_does_not_grow_with_the_rows():
    class Counting(Alone):
        values = 0

        def sum_and_max(self, summed, maximised):
            self.values += summed.size
            return summed, maximised

    def traffic(rows):
        random, reducer = np.random.default_rng(0), Counting()
        Evaluator(reducer)(["auc"], Labels(random.integers(0, 2, rows)), random.random(rows, "f4"))
        return reducer.values

    assert traffic(1_000_000) < min(1.5 * traffic(200_000), 200_000)


def test_multiclass_metrics():
    random = np.random.default_rng(0)
    label = np.sort(random.choice(4, 5000, p=[0.6, 0.2, 0.15, 0.05]))
    scores = np.exp(random.normal(size=(5000, 4)) + np.eye(4)[label])
    scores = (scores / scores.sum(axis=1, keepdims=True)).astype("f4")
    expected = {
        "auc": metrics.roc_auc_score(label, scores, multi_class="ovr", average="weighted"),
        "aucpr": metrics.average_precision_score(label, scores, average="weighted"),
        "mlogloss": metrics.log_loss(label, scores),
        "accuracy": metrics.accuracy_score(label, scores.argmax(axis=1)),
    }
    assert evaluated(expected, label, scores) == pytest.approx(expected, abs=3e-5)


def stock_value(name, scores, **info):
    matrix = xgboost.DMatrix(np.zeros((len(scores), 1)), base_margin=scores, **info)
    booster = xgboost.Booster({"eval_metric": name, "quantile_alpha": 0.5}, [matrix])
    return float(booster.eval(matrix).rpartition(":")[2])


@pytest.mark.filterwarnings("ignore:(?s).*not used")
def test_regression_metrics():
    random = np.random.default_rng(0)
    label, scores, weight = random.uniform(0.5, 9, (3, 2000)).astype("f4")
    names = ["rmse", "rmsle", "mae", "mape", "quantile", "poisson-nloglik", "gamma-nloglik"]
    names += ["gamma-deviance", "tweedie-nloglik@1.3", "mphe"]
    expected = {name: stock_value(name, scores, label=label, weight=weight) for name in names}
    expected["r2"] = metrics.r2_score(label, scores, sample_weight=weight)
    ours = Evaluator(Alone(), {"mphe": 1})(expected, Labels(label, weight), scores)
    assert ours == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:(?s).*not used")
@pytest.mark.parametrize("name", ["ndcg", "ndcg@3", "ndcg@3-", "map", "map@2", "map-", "pre@4"])
def test_ranking_metrics(name):
    random = np.random.default_rng(0)
    query = np.repeat(np.arange(200), random.integers(1, 12, 200))
    label = random.integers(0, 4 if "ndcg" in name else 2, len(query)).astype("f4")
    scores = random.integers(0, 6, len(query)).astype("f4")
    ours = Evaluator(Alone())([name], Labels(label, query=query), scores)
    assert ours[name] == pytest.approx(stock_value(name, scores, label=label, qid=query))


def test_undefined_metrics_are_left_out():
    one_class = evaluated(["auc", "aucpr", "r2", "accuracy"], np.ones(4), np.full(4, 0.9, "f4"))
    assert one_class == {"accuracy": 1}
    assert Evaluator(Alone())(["r2"], Labels(np.full(3, 0.1)), np.zeros(3, "f4")) == {}


def test_float64_scores_keep_their_order():
    random = np.random.default_rng(0)
    signal = random.normal(size=5000)
    label, scores = signal + random.normal(size=5000) > 0, 1 - 1e-9 * np.exp(-signal)
    scores[:2] = -1e300, 1e300
    found = evaluated(["auc", "aucpr"], label, scores)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(label, scores), abs=2e-5)
    assert found["aucpr"] == pytest.approx(metrics.average_precision_score(label, scores), abs=2e-5)


@pytest.mark.parametrize("classes", [2, 5])
def test_precision_recall_and_f1(classes):
    random = np.random.default_rng(0)
    label, weight = np.sort(random.integers(0, min(classes, 4), 900)), random.random(900, "f4")
    scores = random.random((900, classes), "f4") + 0.3 * np.eye(classes, dtype="f4")[label]
    scores[:, 2:3] = 0  # one class is never predicted, and the last never occurs
    options = {"average": "binary" if classes == 2 else "macro", "zero_division": 0}
    *expected, _ = metrics.precision_recall_fscore_support(
        label, scores.argmax(axis=1), sample_weight=weight, **options
    )
    found = evaluated(["precision", "recall", "f1"], label, scores, weight)
    assert list(found.values()) == pytest.approx(expected)


@pytest.mark.parametrize("columns", [1, 2])
def test_a_threshold_between_neighbouring_floats_tells_them_apart(columns):
    scores = np.array([0.25, np.nextafter(np.float32(0.25), 1)], "f4")
    evaluator = Evaluator(Alone(), threshold=float(scores[1]) - 1e-12)
    scores = scores if columns == 1 else np.column_stack([1 - scores, scores])
    found = evaluator(["accuracy", "f1", "error", "f1@0.1"], Labels(np.array([0, 1])), scores)
    assert found == pytest.approx({"accuracy": 1, "f1": 1, "error": 0, "f1@0.1": 2 / 3})


@pytest.mark.parametrize("classes", [2, 3])
def test_parts_are_measured_as_if_each_were_alone_in_no_more_exchanges(classes):
    random = np.random.default_rng(0)
    label, weight = random.integers(0, classes, 20_000), random.random(20_000, "f4")
    part = random.integers(0, 20, 20_000).astype("u1")  # and one more part has no rows
    label[part == 3] = 0
    scores = random.random((20_000, classes), "f4") + 0.3 * np.eye(classes, dtype="f4")[label]
    scores /= scores.sum(axis=1, keepdims=True)
    names = ["auc", "aucpr", "f1", "accuracy", *(["r2", "logloss"] if classes == 2 else [])]
    scores = scores[:, 1] if classes == 2 else scores

    class Counting(Alone):
        exchanges = 0

        def sum(self, values):
            self.exchanges += 1
            return values

        def sum_and_max(self, summed, maximised):
            return self.sum(summed), maximised

    truth, whole, divided = Labels(label, weight), Counting(), Counting()
    Evaluator(whole)(names, truth, scores)
    found = Evaluator(divided).by_part(names, truth, scores, Parts(part, 21))
    assert divided.exchanges <= whole.exchanges + 2 * classes
    assert found[20] == {}
    for at in range(20):
        own = part == at
        alone = Evaluator(Alone())(names, Labels(label[own], weight[own]), scores[own])
        assert found[at] == pytest.approx(alone, abs=1e-4)
