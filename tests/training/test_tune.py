"""`tune`: cross-validation, and a search with one answer on any ranks and through restarts."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from disttrain.reports import Ending
from disttrain_worker.report.page import render
from disttrain_worker.report.published import read_output
from tests.support import graphs, networks  # noqa: F401 (ranks then start with torch loaded)
from tests.support.evictions import evicted_at
from tests.support.haste import HASTE
from tests.support.ranks import Attempt, manifest, preload, refusal, run_job
from tests.support.samples import FEATURES, as_categories, people, saved, scores, trained

preload("disttrain_worker.training.search.sampling")

FRAME, NEW = people(500), people(300, seed=1)
FRAME["day"], FRAME["shop"] = np.arange(500) // 5, np.arange(500) % 23
SHORT = {"xgboost": {"rounds": 8}}
SPACE = {"max_depth": {"min": 1, "max": 6}, "eta": {"min": 0.05, "max": 0.9, "log": True}}
LITTLE_MEMORY = {"DISTTRAIN_MEMORY": str(100_000)}  # then no rank takes a copy of the table


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(FRAME, tmp_path_factory.mktemp("people") / "t.parquet")


def tuned(table, output, tune, task=SHORT, replicas=1, label="bought", **data):
    data = {"train": table, "label": label, "features": FEATURES, **data}
    return {"replicas": replicas, "data": data, "output": output, "tune": tune, **task}


def model_bytes(output):
    return (output / "model.ubj").read_bytes()


@pytest.fixture(scope="module")
def searched(table, tmp_path_factory):
    """Our own space, on one rank."""
    output, test = tmp_path_factory.mktemp("searched"), tmp_path_factory.mktemp("new") / "t.parquet"
    spec = tuned(table, output, {"trials": 10, "folds": 2}, {"xgboost": {}}, test=saved(NEW, test))
    spec["seed"] = 1
    return spec, *trained(spec)


def test_a_search_publishes_one_blended_model_that_stock_xgboost_loads(searched):
    spec, model, about = searched
    trials, search = about["trials"], about["search"]
    assert [trial["number"] for trial in trials] == list(range(1, 11))
    assert {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert len(search["chosen"]) > 1
    assert search["value"] < min(trial["value"] for trial in trials if "value" in trial)
    lengths = [member["rounds"] for member in about["blend"]]
    assert len(set(lengths)) > 1 and max(lengths) == about["rounds"]

    booster = xgboost.Booster(model_file=spec["output"] / "model.ubj")
    rows = xgboost.DMatrix(as_categories(NEW[FEATURES]), enable_categorical=True)
    np.testing.assert_allclose(booster.predict(rows), scores(model, NEW)[:, 1], atol=1e-6)
    margins, parts = (
        booster.predict(rows, **{k: True}) for k in ("output_margin", "pred_contribs")
    )
    np.testing.assert_allclose(parts.sum(axis=1), margins, atol=1e-4)
    assert about["headline"]["table"] == "test"
    assert about["headline"]["value"] == pytest.approx(log_loss(NEW.bought, scores(model, NEW)))
    assert "validation figures are optimistic" in " ".join(about["notes"])


def test_our_default_recipe_is_the_first_trials(searched, table, tmp_path):
    _, about = trained(tuned(table, tmp_path, None, {"xgboost": {}}))
    for member, trial in zip(about["blend"], searched[2]["trials"], strict=False):
        assert member.items() <= trial["params"].items()


def test_the_report_has_the_leaderboard_and_what_mattered(searched):
    spec, _, about = searched
    page = render(read_output(str(spec["output"])))
    assert "Leaderboard" in page and "What mattered" in page and "Across 2 folds" in page
    assert page.count("in the model") == len(about["search"]["chosen"])


def test_ranks_evictions_and_added_trials_change_nothing(searched, tmp_path):
    spec, _, about = searched
    again = spec | {"replicas": 3, "output": tmp_path}
    run_job(again | {"replicas": 2, "tune": spec["tune"] | {"trials": 5}})
    with Attempt(again, job_id="one", env=evicted_at("tuning", 8)) as attempt:
        assert attempt.start().wait()[0].ending is Ending.TERMINATED
        assert "Going on from 5 earlier trials" in attempt.log()
    assert run_job(again, job_id="one", number=2).count("\nTrial ") <= 2
    assert manifest(tmp_path)["trials"] == about["trials"]
    assert model_bytes(tmp_path) == model_bytes(spec["output"])


def test_the_last_fit_of_a_blend_resumes(searched, tmp_path):
    spec = searched[0] | {"output": shutil.copytree(searched[0]["output"], tmp_path / "out")}
    with Attempt(spec, job_id="one", env=evicted_at("refitting", 9)) as attempt:
        assert attempt.start().wait()[0].ending is Ending.TERMINATED
    log = run_job(spec, job_id="one", number=2)
    assert "Going on from 10 earlier trials" in log and "Resuming after" in log
    assert model_bytes(spec["output"]) == model_bytes(searched[0]["output"])


def test_a_table_too_large_to_copy_gives_the_same_search(table, tmp_path):
    tune = {"trials": 7, "folds": 2, "space": SPACE, "metric": "auc"}
    _, alone = trained(tuned(table, tmp_path / "one", tune))
    _, gang = trained(tuned(table, tmp_path / "two", tune, replicas=2), env=LITTLE_MEMORY)
    assert gang["trials"] == alone["trials"]
    assert alone["headline"]["metric"] == "auc"
    assert alone["search"]["value"] == max(t.get("value", 0) for t in alone["trials"])
    assert model_bytes(tmp_path / "one") == model_bytes(tmp_path / "two")


def test_a_trial_is_the_job_with_its_parameters(table, tmp_path):
    task = {"xgboost": {"rounds": 8, "params": {"subsample": 0.7}}}
    tune = {"trials": 6, "space": SPACE}
    _, about = trained(tuned(table, tmp_path / "all", tune, task, validationFraction=0.3))
    best = about["trials"][about["search"]["chosen"][0] - 1]
    task["xgboost"]["params"] |= best["params"]
    _, plain = trained(tuned(table, tmp_path / "best", None, task, validationFraction=0.3))
    assert plain["metrics"]["validation"] == best["metrics"] == about["metrics"]["validation"]
    assert model_bytes(tmp_path / "all") == model_bytes(tmp_path / "best")


def test_what_the_user_has_set_stays_fixed(table, tmp_path):
    task = {"xgboost": {"params": {"max_depth": 2, "learning_rate": 0.5}}}
    _, about = trained(tuned(table, tmp_path, {"trials": 5, "folds": 1}, task, label="tier"))
    assert not any(trial["params"].keys() & {"max_depth", "eta"} for trial in about["trials"])
    assert (about["params"]["max_depth"], about["params"]["eta"]) == (2, 0.5)


def test_cross_validation_is_level_with_stock_xgboost_fold_by_fold(table, tmp_path):
    task = {"xgboost": {"rounds": 8, "params": {"max_depth": 2}}}
    data = {"features": ["age", "member"], "split": {"time": "day"}, "label": "amount"}
    _, about = trained(tuned(table, tmp_path, {"trials": 1, "folds": 4}, task, 2, **data))
    rows, losses = FRAME[data["features"]], []
    for start in (400, 300, 200, 100):
        stock = xgboost.XGBRegressor(n_estimators=8, max_depth=2, n_jobs=1)
        stock.fit(rows[:start], FRAME.amount[:start])
        block = slice(start, start + 100)
        losses.append(root_mean_squared_error(FRAME.amount[block], stock.predict(rows[block])))
    (trial,) = about["trials"]
    assert [fold["metrics"]["rmse"] for fold in trial["folds"]] == pytest.approx(losses, rel=0.01)
    assert trial["metrics"]["rmse"] == pytest.approx(np.mean(losses), rel=0.01)
    assert trial["spread"]["rmse"] == pytest.approx(np.std(losses, ddof=1), rel=0.05)
    assert trial["spread"].keys() == {"rmse", "mae", "r2"}
    assert pd.read_parquet(tmp_path / "held_out/validation").row.tolist() == list(range(100, 500))


def test_every_row_is_validated_once_by_a_fit_that_lacked_it(table, tmp_path):
    noise = FRAME.assign(bought=np.random.default_rng(0).permutation(FRAME.bought))
    task = {"xgboost": {"rounds": 20, "params": {"max_depth": 12}}}
    spec = tuned(saved(noise, tmp_path / "t.parquet"), tmp_path / "out", {"trials": 1}, task, 2)
    _, about = trained(spec)
    held = pd.read_parquet(tmp_path / "out/held_out/validation")
    assert held.row.tolist() == list(range(500)) and about["search"]["folds"] == 5
    auc = roc_auc_score(noise.bought, held.probability_yes)
    assert about["metrics"]["validation"]["auc"] == pytest.approx(auc, abs=1e-4)
    assert auc < 0.6 and about["metrics"]["train"]["auc"] > 0.95


def test_rows_without_weight_do_not_lengthen_the_last_fit(tmp_path):
    frame = FRAME.assign(weight=np.arange(500) % 4)
    table, held = (
        saved(frame, tmp_path / "t.parquet"),
        saved(NEW.assign(weight=1), tmp_path / "v.parquet"),
    )
    spec = tuned(
        table, tmp_path / "out", {"trials": 1}, {"xgboost": {}}, weight="weight", validation=held
    )
    _, about = trained(spec, env=HASTE)
    assert about["rounds"] == about["trials"][0]["folds"][0]["rounds"]
    assert "a little optimistic" in about["notes"][0]


def test_rows_that_are_held_out_for_a_threshold_do_not_replace_the_folds(table, tmp_path):
    task = {"xgboost": {"params": {"max_depth": 2, "eta": 0.5}}, "threshold": {"maximize": "f1"}}
    _, about = trained(tuned(table, tmp_path, {"trials": 2, "metric": "f1"}, task))
    assert about["search"]["folds"] == 5 and about["rows"] == {"train": 400, "validation": 100}
    assert "The validation figures are fair" in about["notes"][-1]


@pytest.mark.parametrize("env", [{}, LITTLE_MEMORY], ids=["apart", "together"])
def test_a_trial_that_diverges_fails_alone(table, tmp_path, env):
    tune = {"trials": 3, "folds": 2, "space": {"eta": [0.3, 1e30]}}
    _, about = trained(tuned(table, tmp_path, tune, replicas=2, label="amount"), env=env)
    states = {trial["params"]["eta"]: trial["state"] for trial in about["trials"][:2]}
    assert states == {0.3: "complete", 1e30: "failed"} and about["params"]["eta"] == 0.3
    assert about["trials"][2]["state"] == "repeated"


@pytest.mark.parametrize(
    ("tune", "data", "message"),
    [
        ({"space": {"eta": [1e30]}, "trials": 2}, {"label": "amount"}, "no trial succeeded"),
        (
            {"folds": 20, "metric": "auc"},
            {"where": "age > 20 and (bought = 'no' or age < 26)"},
            "too rare",
        ),
        ({"metric": "r2"}, {}, "tune.metric: r2 does not fit"),
        ({"folds": 3}, {"split": {"group": "member"}}, "too few values of 'member' for 3 folds"),
    ],
)
def test_a_search_that_cannot_work_is_refused(table, tmp_path, tune, data, message):
    assert message in refusal(tuned(table, tmp_path, tune, replicas=2, **data))


def test_queries_stay_whole_and_ranks_change_no_ranking_search(tmp_path):
    frame = FRAME.assign(grade=FRAME.tier.map({"low": 0, "mid": 1, "top": 2}))
    table, tune = saved(frame, tmp_path / "t.parquet"), {"trials": 3, "folds": 2, "space": SPACE}
    one, two = (
        trained(tuned(table, tmp_path / str(n), tune, replicas=n, label="grade", group="shop"))[1]
        for n in (1, 2)
    )
    assert one["trials"] == two["trials"] and one["search"]["metric"] == "ndcg"
    assert one["metrics"]["validation"] == pytest.approx(two["metrics"]["validation"])


def test_a_network_s_trials_are_the_same_on_any_ranks(table, tmp_path):
    task = {"torch": {"model": "mlp", "hidden": [8], "epochs": 4, "batchSize": 64}}
    one, two = (
        trained(tuned(table, tmp_path / str(n), {"trials": 3, "folds": 2}, task, n))[1]
        for n in (1, 2)
    )
    assert one["trials"] == two["trials"]
    assert one["trials"][0]["params"] == {
        "dropout": 0.1,
        "learningRate": 0.003,
        "weightDecay": 0.01,
    }
    best = one["trials"][one["search"]["chosen"][0] - 1]
    assert best["params"].items() <= two["params"].items() and two["params"]["hidden"] == [8]


@pytest.mark.parametrize("folds", [None, 2])
def test_a_graph_network_is_tuned(tmp_path, folds):
    label = np.arange(120) % 2
    nodes = pd.DataFrame({"id": range(120), "x": label + np.linspace(0, 0.5, 120), "label": label})
    edges = pd.DataFrame({"src": range(118), "dst": range(2, 120)})
    graph = graphs.plain(tmp_path, nodes, edges, node_roles={"label": "label", "features": ["x"]})
    tune = {"trials": 2, "folds": folds, "space": {"learningRate": [1e-9, 0.05]}}
    spec = {"replicas": 2, "graph": graph, "gnn": {"epochs": 4}, "output": tmp_path / "out"}
    run_job(spec | {"tune": tune})
    about = manifest(tmp_path / "out")
    assert about["params"]["learningRate"] == 0.05 and about["search"]["folds"] == (folds or 1)
    assert about["metrics"]["test"]["accuracy"] > 0.9
