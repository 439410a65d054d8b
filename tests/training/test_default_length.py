"""A job that sets no length finds one, and refits on all its training rows."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, recall_score

from disttrain.reports import Ending
from disttrain_worker.prediction import load_model
from tests.support import networks  # noqa: F401 (ranks then start with torch loaded)
from tests.support.evictions import evicted_at
from tests.support.haste import HASTE
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import FEATURES, as_categories, people, saved, scores, trained

FRAME, NEW = people(600), people(3000, seed=1)
TASKS = {
    "xgboost": {"xgboost": {}},
    "mlp": {"torch": {"model": "mlp", "hidden": [32], "batchSize": 64, "learningRate": 0.01}},
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(FRAME, tmp_path_factory.mktemp("people") / "t.parquet")


def default(table, output, task=TASKS["xgboost"], replicas=1, label="bought", **data):
    data = {"train": table, "label": label, "features": FEATURES, **data}
    return {"replicas": replicas, "data": data, "output": output, **task}


def test_it_beats_stock_defaults_and_stock_xgboost_loads_it(table, tmp_path):
    model, about = trained(default(table, tmp_path))
    known, new = as_categories(FRAME[FEATURES]), as_categories(NEW[FEATURES])
    stock = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1).fit(
        known, FRAME.bought == "yes"
    )
    loss = log_loss(NEW.bought, scores(model, NEW))
    assert loss < 0.8 * log_loss(NEW.bought, stock.predict_proba(new))
    low, high = about["intervals"]["validation"]["metrics"]["logloss"]
    assert low < loss < high

    booster = xgboost.Booster(model_file=tmp_path / "model.ubj")
    np.testing.assert_allclose(booster.inplace_predict(new), scores(model, NEW)[:, 1], atol=1e-6)
    assert about["rows"] == {"train": 600} and about["refit"]["heldOut"] == 120
    assert booster.num_boosted_rounds() == about["rounds"] >= about["refit"]["best"] > 10
    curves = about["history"]
    assert np.argmin(curves["validation"]["logloss"]) + 1 == about["refit"]["best"]
    assert curves["train"]["logloss"][0] > min(filter(None, curves["train"]["logloss"]))


@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("tier", {}),
        ("amount", {"objective": "reg:gamma", "eval_metric": "mae"}),
        ("amount", {"objective": "reg:absoluteerror"}),
        ("amount", {}),
    ],
)
def test_the_figures_are_those_of_the_published_model(table, tmp_path, label, params):
    task = {"xgboost": {"params": params}}
    model, about = trained(
        default(table, tmp_path, task, label=label, validationFraction=0.3), env=HASTE
    )
    held = pd.read_parquet(tmp_path / "held_out")
    expected = model.predict(FRAME.iloc[held.row])
    found = held[expected.columns]
    pd.testing.assert_frame_equal(
        found, expected.reset_index(drop=True), rtol=1e-4, check_dtype=False
    )
    assert about["rows"] == {"train": 420, "validation": 180} and "refit" not in about
    assert about["rounds"] < len(about["history"]["round"])


@pytest.mark.parametrize("task", TASKS)
def test_named_validation_rows_are_never_trained_on(tmp_path, task):
    """They alone have old members, who never buy. Any training on them would show that."""
    held = FRAME[:150].assign(member=True, age=200, bought="no")
    data = {"validation": saved(pd.concat([held, NEW[:600]]), tmp_path / "v.parquet")}
    table = saved(FRAME, tmp_path / "t.csv")
    model, about = trained(default(table, tmp_path / "o", TASKS[task], **data), env=HASTE)
    assert scores(model, held)[:, 1].mean() > (FRAME.bought == "yes").mean()
    assert about["rows"] == {"train": 600, "validation": 750}


@pytest.mark.parametrize("task", TASKS)
def test_any_ranks_and_evictions_give_one_model(table, tmp_path, task):
    whole, about = trained(default(table, tmp_path / "whole", TASKS[task]), env=HASTE)
    for number, stage in enumerate(["training", "refitting"], 1):
        spec = default(table, tmp_path / "cut", TASKS[task], replicas=1 + number)
        evict(spec, stage, job_id="job", number=number)
    log = run_job(spec | {"replicas": 1}, job_id="job", number=3, env=HASTE)
    assert log.count("Resuming after") == 2
    found = manifest(tmp_path / "cut")
    assert found["refit"] == about["refit"]
    assert found["metrics"]["validation"] == pytest.approx(about["metrics"]["validation"], abs=1e-3)
    tolerance = 1e-6 if task == "xgboost" else 1e-3
    found = scores(load_model(tmp_path / "cut"), NEW)
    np.testing.assert_allclose(found, scores(whole, NEW), atol=tolerance)


def evict(spec, stage, **options):
    """The refit is saved after its first step, when two members of a blend are still unused."""
    step = 1 if stage == "refitting" else 7
    with Attempt(spec, env=evicted_at(stage, step) | HASTE, **options) as attempt:
        assert attempt.start().wait()[0].ending is Ending.TERMINATED, attempt.log()


def test_a_trial_does_not_resume_from_a_job_that_trained_on_its_validation_rows(table, tmp_path):
    fixed = {"torch": TASKS["mlp"]["torch"] | {"epochs": 20}}
    evict(default(table, tmp_path, fixed), "training")
    assert not trained(default(table, tmp_path, TASKS["mlp"]))[1]["resumed"]


def test_a_threshold_is_chosen_for_the_model_that_is_published(table, tmp_path):
    model, about = trained(default(table, tmp_path) | {"threshold": {"recall": 0.9}}, env=HASTE)
    held = FRAME.iloc[pd.read_parquet(tmp_path / "held_out").row]
    recall = recall_score(held.bought, model.predict(held).prediction, pos_label="yes")
    assert about["rows"] == {"train": 480, "validation": 120} and 0.9 <= recall < 0.93


def test_yaml_reads_the_class_yes_as_true(table, tmp_path):
    for name in (True, "yes"):
        task = {"xgboost": {"rounds": 1}}
        run_job(default(table, tmp_path / str(name), task, classWeight={name: 5}))
    assert (tmp_path / "True/model.ubj").read_bytes() == (tmp_path / "yes/model.ubj").read_bytes()


@pytest.mark.parametrize(
    ("section", "rounds"),
    [
        ({"rounds": 7}, 7),
        ({"params": {"max_depth": 2}}, 100),
        ({"params": {"learning_rate": 0.3}}, 100),
    ],
)
def test_any_setting_keeps_xgboosts_meaning(table, tmp_path, section, rounds):
    _, about = trained(default(table, tmp_path, {"xgboost": section}))
    assert about["rounds"] == rounds and list(about["metrics"]) == ["train"]
    assert about["params"]["subsample"] == 1 and "lambda" not in about["params"]


def test_a_network_keeps_its_best_epoch(table, tmp_path):
    task = {"torch": {"model": "mlp", "epochs": 40, "learningRate": 0.02, "dropout": 0}}
    _, about = trained(default(table, tmp_path, task, validationFraction=0.5))
    curve = about["history"]["validation"]["logloss"]
    assert len(curve) == 40 > about["epochs"] == np.argmin(curve) + 1
    assert about["metrics"]["validation"]["logloss"] == pytest.approx(min(curve))


@pytest.mark.parametrize("rows", [3, 25])
def test_a_tiny_table_still_trains(tmp_path, rows):
    table = saved(FRAME[:rows], tmp_path / "t.parquet")
    model, about = trained(default(table, tmp_path / "out", replicas=2, label="amount"), env=HASTE)
    assert ("refit" in about) == (rows == 25) and np.isfinite(scores(model, NEW)).all()


def test_the_scale_of_weights_does_not_matter(tmp_path):
    found = []
    for scale in (1, 1000):
        table = saved(FRAME.assign(w=scale * (1.0 + FRAME.member)), tmp_path / f"{scale}.parquet")
        model, _ = trained(default(table, tmp_path / str(scale), weight="w"), env=HASTE)
        found.append(log_loss(NEW.bought, scores(model, NEW)))
    assert found[0] == pytest.approx(found[1], rel=0.01)


def with_rare_class(frame):
    return frame.assign(rare=np.where(frame.amount > 3.5, "yes", "no"))


@pytest.mark.parametrize("task", TASKS)
def test_class_weights_act_on_training_alone(tmp_path, task):
    new = with_rare_class(NEW)
    table = saved(with_rare_class(people(1500)), tmp_path / "t.parquet")
    data = {"label": "rare", "test": saved(new, tmp_path / "new.parquet")}
    recalls = []
    for weights in (None, "balanced"):
        output = tmp_path / str(weights)
        model, about = trained(
            default(table, output, TASKS[task], classWeight=weights, **data), env=HASTE
        )
        recalls.append(recall_score(new.rare, model.predict(new).prediction, pos_label="yes"))
        loss = log_loss(new.rare, scores(model, new))
        assert about["metrics"]["test"]["logloss"] == pytest.approx(loss, rel=1e-4)
        assert "weighted" not in about
    assert recalls[1] > recalls[0] + 0.15


def test_class_weights_are_row_weights(tmp_path):
    frame = FRAME.assign(w=FRAME.tier.map({"low": 1, "mid": 0.5, "top": 4}))
    table, task = saved(frame, tmp_path / "t.parquet"), {"xgboost": {"rounds": 5}}
    by_row, _ = trained(default(table, tmp_path / "rows", task, label="tier", weight="w"))
    spec = default(table, tmp_path / "out", task, 3, "tier", classWeight={"mid": 0.5, "top": 4})
    np.testing.assert_allclose(scores(trained(spec)[0], NEW), scores(by_row, NEW), atol=1e-6)
    spec["data"]["classWeight"] = {"high": 2}
    assert "'high' is not one of the classes ['low', 'mid', 'top']" in refusal(spec)
    assert "needs classes" in refusal(
        default(table, tmp_path, label="amount", classWeight="balanced")
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("label", ["bought", "tier", "amount"])
def test_a_label_of_pure_noise_gives_nearly_a_constant(tmp_path, task, label):
    def noise(frame):
        return frame.assign(**{label: np.random.default_rng(0).permutation(frame[label])})

    network = {"torch": {"model": "mlp", "batchSize": 64, "learningRate": 0.05}}
    section = TASKS[task] if task == "xgboost" else network
    data = {"label": label, "test": saved(noise(NEW), tmp_path / "new.parquet")}
    table = saved(noise(people(1000)), tmp_path / "t.parquet")
    headline = trained(default(table, tmp_path / "out", section, **data))[1]["headline"]
    assert headline["value"] < 1.01 * headline["baseline"]
