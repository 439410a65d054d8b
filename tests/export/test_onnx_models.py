"""Every kind of model answers in ONNX as `predict` does, on rows that the exporter never saw."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from click.testing import CliRunner

from disttrain import SpecError, load_model
from disttrain.cli import main
from disttrain.environment import CLAIMS_VARIABLE
from disttrain.job.xgboost_params import LOG_LINKED, OBJECTIVES
from disttrain_worker.boosting.model_files import signed
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.labels import Target
from disttrain_worker.features.signature import Signature
from tests.support.environments import environment, run_python
from tests.support.marks import slow_cases
from tests.support.networks import mlp
from tests.support.onnx_files import assert_answers, assert_exports, feed, open_session
from tests.support.samples import FEATURES, job, people, saved, trained
from tests.support.tutorial import blocks, steps

pytestmark = pytest.mark.filterwarnings("ignore:.*saved before XGBoost 1.6")

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
STOCK = Path(__file__).parents[1] / "prediction/stock_models"
NEW_ROWS = pa.Table.from_pandas(people(300, seed=1).replace("town a", "a new town"))
LABELS = {"binary": "bought", "multi": "tier", "rank": "good", "reg:logistic": "share"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = people(500)
    rows["share"], rows["price"] = rows.amount / rows.amount.max(), rows.amount * 200_000
    rows["good"], rows["query"] = (rows.bought == "yes").astype(int), rows.index // 10
    rows["paid"], rows["grade"] = rows.bought == "yes", rows.tier.map(lambda t: ord(t[0]) / 2)
    return saved(rows, tmp_path_factory.mktemp("people") / "t.parquet")


def booster(table, folder, label, spec=(), task=(), **options):
    whole = job(table, folder / "m", replicas=1, label=label, features=FEATURES, **options)
    whole["xgboost"].update(task)
    return trained(whole | dict(spec))[0]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective(tmp_path, objective):
    rows, family = people(200), objective.partition(":")[0]
    label = rows.amount / rows.amount.max() if family == "reg" else rows.age // 45
    params = {"objective": objective, "min_child_weight": 0}
    params |= {"num_class": 3} if family == "multi" else {}
    params |= {"quantile_alpha": 0.8} if "quantile" in objective else {}
    matrix = xgboost.DMatrix(rows[["age", "score"]], label)
    xgboost.train(params, matrix, 4).save_model(tmp_path / "m.ubj")
    assert_exports(load_model(tmp_path / "m.ubj"), NEW_ROWS, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_job_of_every_objective(table, tmp_path, objective):
    family = objective.partition(":")[0]
    label = LABELS.get(objective, LABELS.get(family, "price"))
    params = {"objective": objective} | ({"quantile_alpha": 0.8} if "quant" in objective else {})
    if objective in ("reg:pseudohubererror", "reg:squaredlogerror"):
        label = "amount"  # they hardly move on large labels
    model = booster(
        table, tmp_path, label, params=params, group="query" * (family == "rank") or None
    )
    is_linked = model.classes or objective in (*LOG_LINKED, "reg:logistic")
    assert_exports(model, NEW_ROWS, tmp_path, exact=not is_linked)


DART = {"booster": "dart", "rate_drop": 0.3}
TUNE = {"trials": 3, "folds": 2}
QUICK_KINDS = {
    "class weights": ("tier", {"classWeight": "balanced"}),
    "quantiles": ("price", {"task": {"quantiles": [0.1, 0.4, 0.45, 0.9]}}),
}
KINDS = {
    "dart": ("price", {"params": DART}),
    "dart of classes": ("tier", {"params": DART}),
    "forest": ("tier", {"params": {"num_parallel_tree": 3, "subsample": 0.7}}),
    "pruned": ("price", {"params": {"gamma": 1e11}}),
    "boolean classes": ("paid", {"classWeight": "balanced"}),
    "numbers as classes": ("grade", {"categorical": ["grade"]}),
    "blend": ("bought", {"spec": {"tune": TUNE}, "validationFraction": 0.2}),
    "default": ("bought", {"spec": {"xgboost": {}}}),
}


@pytest.mark.parametrize("kind", [*QUICK_KINDS, *slow_cases(*KINDS)])
def test_every_kind_of_booster(table, tmp_path, kind):
    label, options = (QUICK_KINDS | KINDS)[kind]
    model = booster(table, tmp_path, label, **options)
    assert_exports(model, NEW_ROWS, tmp_path, exact=not model.classes)


@pytest.mark.slow
def test_a_continued_model_with_new_categories(table, tmp_path):
    booster(table, tmp_path / "first", "price")
    later = pd.read_parquet(table)
    later.loc[later.price > 400_000, "town"] = "a new town"
    later = saved(later, tmp_path / "t.parquet")
    model = booster(later, tmp_path, "price", task={"from": str(tmp_path / "first/m")})
    assert model.signature.features[3].categories[-1] == "a new town"
    assert_exports(model, NEW_ROWS, tmp_path, exact=True)


@pytest.mark.parametrize(
    "params", [{}, *slow_cases({"objective": "multi:softprob", "num_class": 2})]
)
def test_the_saved_threshold_decides(table, tmp_path, params):
    model = booster(table, tmp_path, "bought", {"threshold": {"value": 0.2}}, params=params)
    session = assert_exports(model, NEW_ROWS, tmp_path)
    labels, probabilities = session.run(None, feed(session, NEW_ROWS))
    between = (probabilities[:, 1] > 0.2) & (probabilities[:, 1] < 0.5)
    assert set(labels[between]) == {"yes"}
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["no", "yes"] and metadata["threshold"] == "0.2"


@pytest.mark.parametrize("label", ["bought", *slow_cases("tier", "price")])
def test_the_mlp(table, tmp_path, label):
    spec = mlp(table, tmp_path / "m", replicas=1, label=label, features=FEATURES)
    assert_exports(trained(spec)[0], NEW_ROWS, tmp_path)


@pytest.mark.slow
def test_thousands_of_trees_add_up_to_the_same_bits_for_any_number_of_rows(tmp_path):
    rows = people(200)[["age", "score", "amount"]]
    matrix = xgboost.DMatrix(rows[["age", "score"]], rows.amount * 300_000)
    xgboost.train({"max_depth": 2, "eta": 0.01}, matrix, 2000).save_model(tmp_path / "m.ubj")
    model = load_model(tmp_path / "m.ubj")
    session = assert_exports(model, NEW_ROWS, tmp_path, exact=True)
    expected = model.predict(NEW_ROWS).prediction.tolist()
    for count in 0, 1, 263:
        assert session.run(None, feed(session, NEW_ROWS[:count]))[0].tolist() == expected[:count]


def test_a_function_may_train_more_classes_than_the_label_has(tmp_path):
    rows, params = people(200), {"objective": "multi:softprob", "num_class": 5}
    trees = xgboost.train(params, xgboost.DMatrix(rows[["age"]], rows.age % 3), 3)
    target = Target(problem="multiclass", classes=["a", "b", "c"])
    signature = Signature.of([Feature(column="age", kind="number")], target, pa.schema([]))
    signed(trees, signature).save_model(tmp_path / "m.ubj")
    assert_exports(load_model(tmp_path / "m.ubj"), NEW_ROWS, tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("1.2.1/logitraw.json", "1.3.3/stopped_forest.json", "1.7.6/codes.json"),
        *("1.7.6/hinge.json", "1.7.6/linear_missing.ubj", "1.7.6/missing.json"),
        *("2.1.4/labels.json", "2.1.4/survival.json", "2.1.4/vector_leaves.ubj"),
        *("3.3.0/dart.json", "3.4.1/quantiles.json"),
    ],
)
def test_a_model_of_stock_xgboost(tmp_path, name):
    model = load_model(STOCK / name, category_codes=True)
    values = np.random.default_rng(0).integers(0, 4, (len(model.features), 80))
    assert_exports(model, pa.table(list(values), model.features), tmp_path)


SERVER = """
import importlib.util, pickle, sys
import onnxruntime
assert not any(map(importlib.util.find_spec, ["disttrain", "disttrain_worker", "onnx", "xgboost"]))
feeds = pickle.load(open(sys.argv[1], "rb"))
answers = [onnxruntime.InferenceSession(path).run(None, feed) for path, feed in feeds.items()]
pickle.dump(answers, open(sys.argv[1], "wb"))
"""


def test_released_models_score_as_then_with_onnxruntime_alone(tmp_path):
    rows, feeds = pq.read_table(RELEASED / "in/new.parquet"), {}
    names = ["booster", "function", "median", "mlp", "quantile"]
    for name in names:
        path = load_model(RELEASED / "done" / name).export("onnx", tmp_path / f"{name}.onnx")
        onnx.checker.check_model(path, full_check=True)
        feeds[str(path)] = feed(open_session(path), rows)
    (exchange := tmp_path / "exchange").write_bytes(pickle.dumps(feeds))
    run_python(environment(tmp_path, ["onnxruntime"]), SERVER, exchange)
    for name, outputs in zip(names, pickle.loads(exchange.read_bytes()), strict=True):
        expected = pd.read_csv(RELEASED / f"scores/{name}.csv")
        expected = expected.filter(regex="^(prediction|probability_)")
        floats = dict.fromkeys(expected.select_dtypes(float), np.float32)
        assert_answers(outputs, expected.astype(floats), exact=False)


def test_the_manuals_example(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    model, rows = (
        load_model(RELEASED / "done/booster"),
        pd.read_parquet(RELEASED / "in/new.parquet"),
    )
    monkeypatch.chdir(tmp_path)
    model.export("onnx", "adult.onnx")
    rows.to_parquet("test.parquet")
    exec(*blocks(steps(page)["ONNX"], "python"), found := {})
    assert_answers([found["prediction"], found["probabilities"]], model.predict(rows), exact=False)


def test_a_gnn_is_refused(tmp_path):
    with pytest.raises(SpecError, match="is a model of a graph"):
        load_model(RELEASED / "done/gnn").export("onnx", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path):
    def export(path):
        words = ["export", "pvc://done/booster", "--claims", str(RELEASED), "--format", "onnx"]
        return CliRunner().invoke(main, [*words, "--to", str(path)], env={CLAIMS_VARIABLE: None})

    done = export(path := tmp_path / "new/model.onnx")
    assert (done.exit_code, done.stdout, done.stderr) == (0, f"{path}\n", "")
    outputs = [each.name for each in open_session(path).get_outputs()]
    assert outputs == ["prediction", "probabilities"]
    refused = export(tmp_path)
    assert refused.exit_code == 2 and refused.stderr.startswith(f"error: {tmp_path} exists")


@pytest.mark.slow
def test_adult_from_its_csv_file(public_data, tmp_path):
    spec = job(str(public_data / "adult/train.csv"), tmp_path / "m", replicas=1, label="income")
    rows = pd.read_csv(public_data / "adult/test.csv", nrows=3000)
    assert_exports(trained(spec)[0], pa.Table.from_pandas(rows), tmp_path)
