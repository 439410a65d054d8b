"""What real jobs say of their models, against scikit-learn on the rows that they held out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from disttrain.job import Job
from disttrain.job.spec import API_VERSION, KIND
from disttrain.reports import Result
from disttrain.screen.summary import success
from disttrain_worker.prediction import load_model
from tests.metrics.test_thresholds import lowest_positive_score
from tests.support.graphs import plain
from tests.support.haste import HASTE
from tests.support.ranks import manifest, refusal, run_job

ROWS = 3000
FIGURES = ("metrics", "threshold", "classMetrics", "baselineMetrics", "intervals", "headline")
FIGURES += ("positiveClass", "curves", "calibration", "segments", "columns")


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    x, shop = random.normal(size=ROWS), random.integers(0, 60, ROWS)
    amount = x + random.normal(size=60)[shop] + 0.5 * random.normal(size=ROWS)
    return pd.DataFrame(
        {
            "x": x,
            "gappy": np.where(random.random(ROWS) < 0.1, np.nan, random.random(ROWS)),
            "town": [f"t{n}" if n < 45 else None for n in random.geometric(0.06, ROWS)],
            "shop": shop,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROWS) // 10, "D"),
            "w": random.integers(1, 4, ROWS),
            "amount": np.exp(amount),
            "churned": np.where(amount > 1.5, "yes", "no"),
            "size": np.digitize(amount, [-1, 0, 1]),
        }
    )


def job(folder, frame, label, features, *, spec=None, **data):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "rows.parquet")
    data = {"train": folder / "rows.parquet", "label": label, "features": features} | data
    task = {} if "torch" in (spec or {}) else {"xgboost": {"rounds": 8}}
    return {"replicas": 2, "data": data, "output": folder / "out"} | task | (spec or {})


def trained(*args, **options):
    run_job(spec := job(*args, **options), env=HASTE)
    return spec["output"], manifest(spec["output"])


def held_out(output, frame, table):
    answers = pd.read_parquet(output / "held_out" / table).set_index("row")
    return frame.join(answers.filter(regex="^(prediction|probability)"), how="inner")


def churn(folder, frame, replicas):
    return trained(
        *(folder, frame, "churned", ["x", "gappy", "town", "day"]),
        spec={"replicas": replicas, "threshold": {"maximize": "f1"}},
        validationFraction=0.2,
        testFraction=0.3,
        weight="w",
        classWeight={"yes": 2},
        segments=["town"],
    )


@pytest.fixture(scope="module")
def binary(tmp_path_factory, frame):
    output, found = churn(tmp_path_factory.mktemp("binary"), frame, 3)
    rows = {table: held_out(output, frame, table) for table in ("validation", "test")}
    rows["train"] = frame.drop([*rows["validation"].index, *rows["test"].index])
    return (
        output,
        found,
        {table: each.assign(y=each.churned == "yes") for table, each in rows.items()},
    )


def test_no_figure_depends_on_the_ranks(binary, frame, tmp_path):
    alone = churn(tmp_path, frame, 1)[1]
    for field in FIGURES:
        assert alone[field] == binary[1][field], field


def test_the_threshold_comes_from_validation_rows_and_goes_with_the_model(binary, tmp_path):
    output, found, rows = binary
    validation, test, model = rows["validation"], rows["test"], load_model(output)
    cut = lowest_positive_score(
        {"maximize": "f1"}, validation.y, validation.probability_yes, validation.w
    )
    assert (validation.prediction == "yes").equals(validation.probability_yes >= cut)
    assert model.threshold == found["threshold"]
    guess = test.probability_yes.astype(float) > model.threshold
    assert not guess.equals(test.probability_yes > 0.5)
    assert (test.prediction == "yes").equals(guess)
    assert (model.predict(test).prediction == "yes").equals(guess)
    assert found["confusion"]["counts"] == metrics.confusion_matrix(test.y, guess).tolist()
    for name in ("accuracy", "precision", "recall", "f1"):
        expected = getattr(metrics, f"{name}_score")(test.y, guess, sample_weight=test.w)
        assert found["metrics"]["test"][name] == pytest.approx(expected)

    test.drop(columns="prediction").to_parquet(tmp_path / "test.parquet")
    task = {"model": output, "input": tmp_path / "test.parquet"}
    run_job({"replicas": 2, "predict": task, "output": tmp_path / "scored"})
    scored = manifest(tmp_path / "scored")
    assert list(pd.read_parquet(tmp_path / "scored/predictions").prediction) == list(
        test.prediction
    )
    assert scored["metrics"]["input"] == pytest.approx(found["metrics"]["test"])
    assert scored["classMetrics"]["input"] == found["classMetrics"]["test"]


def test_a_gnn_has_a_threshold_too(frame, tmp_path):
    split = np.resize(["train", "val", "test"], 300)
    nodes = frame[:300][["x", "churned"]].assign(id=range(300), split=split)
    roles = {"features": ["x"], "label": "churned", "split": "split"}
    graph = plain(tmp_path, nodes, {"src": range(299), "dst": range(1, 300)}, node_roles=roles)
    spec = {"replicas": 2, "graph": graph, "gnn": {"epochs": 2}, "threshold": {"recall": 0.9}}
    run_job(spec | {"output": tmp_path / "out"})
    answers, found = pd.read_parquet(tmp_path / "out/predictions"), manifest(tmp_path / "out")
    y, scores = nodes.churned == "yes", answers.probability_yes
    cut = lowest_positive_score({"recall": 0.9}, y[split == "val"], scores[split == "val"])
    assert load_model(tmp_path / "out").threshold == found["threshold"]
    assert (answers.prediction == "yes").equals(scores.astype(float) > found["threshold"])
    assert (answers.prediction == "yes")[split == "val"].equals(scores[split == "val"] >= cut)
    f1 = metrics.f1_score(y[split == "test"], answers.prediction[split == "test"] == "yes")
    assert found["metrics"]["test"]["f1"] == pytest.approx(f1)


def test_each_class_has_its_figures(binary):
    _, found, rows = binary
    assert found["positiveClass"] == {"name": "yes", "share": pytest.approx(rows["train"].y.mean())}
    for table in ("validation", "test"):
        own, ours = rows[table], pd.DataFrame(found["classMetrics"][table])
        expected = metrics.precision_recall_fscore_support(
            own.churned, own.prediction, sample_weight=own.w
        )
        np.testing.assert_allclose(ours[["precision", "recall", "f1"]].T, expected[:3])
        assert ours.set_index("label").rows.to_dict() == own.churned.value_counts().to_dict()


def constants(train, rows):
    share, weights = np.average(train.y, weights=train.w), {"sample_weight": rows.w}
    return {
        "logloss": metrics.log_loss(rows.y, np.full(len(rows), share), labels=[0, 1], **weights),
        "accuracy": metrics.accuracy_score(rows.y, np.zeros(len(rows)), **weights),
        "f1": metrics.f1_score(rows.y, np.ones(len(rows)), **weights),
    }


def test_the_constant_knows_only_training_rows_and_no_class_weights(binary):
    _, found, rows = binary
    for table, own in rows.items():
        ours, expected = found["baselineMetrics"][table], constants(rows["train"], own)
        assert list(ours) == list(found["metrics"][table])
        assert ours == pytest.approx(ours | expected | {"auc": 0.5})
    low, high = found["intervals"]["test"]["metrics"]["logloss"]
    assert found["headline"] == {
        "table": "test",
        "metric": "logloss",
        "value": found["metrics"]["test"]["logloss"],
        "baseline": found["baselineMetrics"]["test"]["logloss"],
        "low": low,
        "high": high,
    }
    assert not any("beat" in note or "by itself" in note for note in found["notes"])


def test_the_summary_has_the_leading_figures(binary):
    output, found, _ = binary
    document = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "churn"}}
    whole = Job.model_validate(document | {"spec": found["spec"]})
    text = success(whole, Result.model_validate(found | {"output": str(output)}), 1, 0)
    line = "weighted test logloss {value:.4g} (95% interval {low:.4g} to {high:.4g}); a constant"
    assert (line + " gets {baseline:.4g}").format(**found["headline"]) in text
    assert f"positive    'yes', {found['positiveClass']['share']:.1%} of the training rows" in text
    assert f"threshold   {found['threshold']:.6g}" in text


def test_curves_and_calibration(binary):
    _, found, rows = binary
    test, (curve,) = rows["test"], found["curves"]
    scored = {"y_score": test.probability_yes, "sample_weight": test.w, "drop_intermediate": False}
    wrong, right, cuts = metrics.roc_curve(test.y, **scored)
    roc = pd.DataFrame({"wrong": wrong, "right": right}, cuts).loc[curve["probability"]]
    np.testing.assert_allclose([curve["falsePositiveRate"], curve["recall"]], roc.T, rtol=1e-5)
    precision, _, cuts = metrics.precision_recall_curve(test.y, **scored)
    expected = precision[np.searchsorted(cuts, curve["probability"])]
    assert curve["precision"] == pytest.approx(expected, rel=1e-5)
    assert 50 < len(roc) <= 102
    assert list(roc.iloc[-1]) == [1, 1]
    check_bins(found["calibration"], test.probability_yes, test.y, test.w)


def check_bins(calibration, predicted, observed, weight=1):
    edges = np.unique(np.quantile(predicted, np.arange(1, 11) / 10 - 1e-9, method="inverted_cdf"))
    terms = {"rows": 1, "w": weight, "p": predicted * 1.0 * weight, "o": observed * weight}
    sums = pd.DataFrame(terms).groupby(np.searchsorted(edges, predicted)).sum()
    expected = np.column_stack([edges, sums.rows, sums.p / sums.w, sums.o / sums.w])
    np.testing.assert_allclose(pd.DataFrame(calibration["bins"]), expected, rtol=1e-5)


def test_segments(binary):
    _, found, rows = binary
    test, segments = rows["test"], found["segments"]["town"]
    counts = test.town.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    masks = [test.town == town for town in counts.index[:30]]
    masks += [test.town.isin(counts.index[30:]), test.town.isna()]
    named = [segment.get("value", segment["kind"]) for segment in segments]
    assert named == [*counts.index[:30], "others", "missing"]
    for segment, mask in zip(segments, masks, strict=True):
        own = test[mask]
        assert segment["rows"] == len(own)
        assert segment["baseline"] == pytest.approx(
            segment["baseline"] | constants(rows["train"], own)
        )
        if own.y.nunique() == 2:
            auc = metrics.roc_auc_score(own.y, own.probability_yes, sample_weight=own.w)
            assert segment["metrics"]["auc"] == pytest.approx(auc, abs=2e-4)
        else:
            assert "auc" not in segment["metrics"]


def test_the_columns_are_those_of_the_training_rows(binary):
    _, found, rows = binary
    train, columns = rows["train"], {column["name"]: column for column in found["columns"]}
    assert list(columns) == ["churned", "x", "gappy", "town", "day"]
    for name, column in columns.items():
        assert column["missing"] == pytest.approx(train[name].isna().mean(), rel=1e-5)
    for name in ("x", "gappy"):
        assert [columns[name]["min"], columns[name]["max"]] == [
            train[name].min(),
            train[name].max(),
        ]
    assert columns["town"]["categories"] == train.town.nunique()
    assert columns["day"]["max"] == f"{train.day.max():%Y-%m-%d}"
    assert columns["gappy"]["explains"] < 0.05 < columns["x"]["explains"] < 0.6


@pytest.mark.parametrize("label", ["rare", "amount", "size"])
def test_a_leak_is_pointed_out_but_an_id_is_not(frame, tmp_path, label):
    random = np.random.default_rng(1)
    frame = frame.assign(
        rare=frame.amount > frame.amount.quantile(0.99), id=random.permutation(ROWS)
    )
    frame = frame.assign(leak=np.log(frame.amount), code=frame.id % 1200)
    frame["late"] = frame.gappy.fillna(0).where(frame.rare)
    categorical = ["id", "code", *(["size"] if label == "size" else [])]
    features = ["x", "id", "code", "leak", "late"]
    _, found = trained(tmp_path, frame, label, features, categorical=categorical)
    flagged = [column["name"] for column in found["columns"] if column.get("predictsAlone")]
    assert flagged == (["leak", "late"] if label == "rare" else ["leak"])
    assert "by itself to predict the label: 'leak'" in found["notes"][0]
    assert "intervals" not in found


def test_a_regression_by_group_that_is_no_better_than_a_constant(frame, tmp_path):
    output, found = trained(
        tmp_path, frame, "amount", ["gappy"], testFraction=0.5, split={"group": "shop"}
    )
    test = held_out(output, frame, "test")
    train, constant = frame.drop(test.index).amount, found["baselineMetrics"]["test"]
    assert constant["rmse"] == pytest.approx(((test.amount - train.mean()) ** 2).mean() ** 0.5)
    assert constant["mae"] == pytest.approx((test.amount - train.median()).abs().mean())
    assert "does not beat a constant: its test rmse" in found["notes"][0]
    check_bins(found["calibration"], test.prediction, test.amount)
    check_clustered(found, "test", "group", (test.amount - test.prediction).abs(), test.shop)


def check_clustered(found, table, unit, errors, clusters):
    sums = (errors - errors.mean()).groupby(clusters).sum()
    error = (sums.var() * len(sums)) ** 0.5 / len(errors)
    low, high = found["intervals"][table]["metrics"]["mae"]
    assert found["intervals"][table]["unit"] == unit
    reach = np.log(high / low) / 2 * errors.mean()
    assert reach == pytest.approx(stats.t.ppf(0.975, len(sums) - 1) * error, rel=1e-3)


def test_a_trials_rows_are_new_to_the_constant_and_come_in_blocks_of_time(frame, tmp_path):
    spec = {"xgboost": {}}
    output, found = trained(tmp_path, frame, "x", ["amount"], spec=spec, split={"time": "day"})
    rows = held_out(output, frame, "validation")
    expected = (rows.x - frame.drop(rows.index).x.median()).abs().mean()
    assert found["baselineMetrics"]["validation"]["mae"] == pytest.approx(expected)
    errors, blocks = (rows.x - rows.prediction).abs(), np.arange(len(rows)) * 20 // len(rows)
    check_clustered(found, "validation", "time block", errors, blocks)


def test_more_classes(frame, tmp_path):
    spec = {"qualityGate": {"metric": "f1", "atLeast": 0.2}}
    output, found = trained(
        tmp_path, frame, "size", ["x"], spec=spec, categorical=["size"], validationFraction=0.3
    )
    rows = held_out(output, frame, "validation")
    f1 = metrics.f1_score(rows["size"], rows.prediction, average="macro")
    assert found["metrics"]["validation"]["f1"] == pytest.approx(f1)
    assert [curve["label"] for curve in found["curves"]] == list(rows["size"].value_counts().index)
    top = rows.filter(like="probability").max(axis=1)
    check_bins(found["calibration"], top, rows.prediction == rows["size"])


def test_a_ranking_stands_beside_a_random_order(frame, tmp_path):
    frame = frame.assign(query=np.arange(ROWS) % 500, good=frame["size"] > 1)
    frame = frame.assign(good=frame.good.astype(int), region=frame["query"] % 2)
    data = {"group": "query", "validationFraction": 0.5, "segments": ["region"]}
    (_, alone), (output, found) = (
        trained(tmp_path / str(n), frame, "good", ["x"], spec={"replicas": n}, **data)
        for n in (1, 3)
    )
    for field in ("baselineMetrics", "intervals", "segments", "columns"):
        assert alone[field] == found[field]
    labels = np.array(list(held_out(output, frame, "validation").groupby("query").good.agg(list)))
    any_order = (
        metrics.ndcg_score(labels, np.zeros(labels.shape)) + (labels.max(axis=1) == 0).mean()
    )
    assert found["baselineMetrics"]["validation"]["ndcg"] == pytest.approx(any_order, abs=0.03)
    assert found["intervals"]["validation"]["unit"] == "query"


@pytest.mark.parametrize(
    ("label", "data", "message"),
    [
        ("amount", {}, "needs a label of two classes, but this one is for regression"),
        ("early", {"split": {"time": "day"}}, "none of them is of the class True"),
        ("churned", {"segments": ["pair"]}, "data.segments: column 'pair' holds list"),
    ],
)
def test_what_cannot_work_is_refused_before_training(frame, tmp_path, label, data, message):
    frame = frame.assign(early=frame.index < 50, pair=[[1, 2]] * ROWS)
    spec = {"threshold": {"recall": 0.9}, "xgboost": {"rounds": 100_000}}
    assert message in refusal(
        job(tmp_path, frame, label, ["x"], spec=spec, validationFraction=0.2, **data)
    )
