"""What each release wrote (see write.py) still loads, scores the same, reports and resumes."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xgboost

from disttrain_worker.prediction import load_model
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.report.__main__ import write_report
from tests.support.graphs import assert_reassembles
from tests.support.networks import assert_same_weights
from tests.support.ranks import manifest, run_job

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/jobs.json"))
BOOSTERS = ["booster", "median", "quantile"]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """Its jobs, with a copy of its folder as the working directory."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    jobs = json.loads(Path("jobs.json").read_text())
    for path in Path("in").rglob("*"):
        os.utime(path, (jobs["modified"], jobs["modified"]))
    return jobs


def assert_scores_as_released(output, name):
    answer = load_model(output).predict(pd.read_parquet("in/new.parquet"))
    assert_same_rows(answer, pd.read_csv(f"scores/{name}.csv"))


def assert_same_rows(frame, expected):
    """Another processor may round a network's sums differently."""
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, rtol=0, atol=1e-5)


def predictions(output):
    return pd.read_parquet(f"{output}/predictions")


def resume(release, name, **options):
    if name in (*BOOSTERS, "text") and release["xgboost"] != xgboost.__version__:
        pytest.skip("a checkpoint of another XGBoost is not meant to be resumed")
    output = f"evicted/{name}"
    run_job(release["specs"][name] | {"output": output}, **options)
    assert manifest(output)["resumed"]
    assert manifest(output)["rows"] == manifest(f"done/{name}")["rows"]
    return output


def test_every_result_is_whole(release):
    for name in release["specs"]:
        listed = read_manifest(f"done/{name}")
        assert listed == manifest(f"done/{name}")
        assert all(read_published(f"done/{name}", listed, f["path"]) for f in listed["files"])


@pytest.mark.parametrize("name", [*BOOSTERS, "function", "mlp"])
def test_a_model_scores_the_same(release, name):
    assert_scores_as_released(f"done/{name}", name)


@pytest.mark.parametrize("name", ["gnn", "gnn-on-parts"])
def test_a_gnn_scores_its_graph_the_same(release, name):
    answer = load_model(f"done/{name}").predict_graph(release["specs"][name]["graph"])
    assert_same_rows(answer, predictions(f"done/{name}").drop(columns="split"))


def test_a_predict_job_replaces_its_result_with_the_same_one(release):
    before = predictions("done/predictions")
    run_job(release["specs"]["predictions"] | {"output": "done/predictions"}, job_id="later")
    assert manifest("done/predictions")["jobId"] == "later"
    assert_same_rows(predictions("done/predictions"), before)


def test_a_partition_holds_its_graph(release):
    assert_reassembles(release["specs"]["partition"]["graph"], "done/partition")


@pytest.mark.parametrize("name", ["booster", "mlp", "gnn", "predictions"])
def test_a_report_shows_the_stored_metrics(release, name):
    page = Path(write_report(f"done/{name}")).read_text()
    *_, metrics = manifest(f"done/{name}")["metrics"].values()
    assert metrics and all(metric in page for metric in metrics)


@pytest.mark.parametrize("name", ["booster", "function", "mlp"])
def test_the_next_attempt_resumes_on_the_pinned_files(release, name):
    shutil.copy("in/new.parquet", "in/people/arrived-later.parquet")
    assert_scores_as_released(resume(release, name, job_id=name, number=2), name)


def test_numbers_and_dates_that_were_learnt_as_text_resume_as_text(release):
    output, rows = (
        resume(release, "text", job_id="text", number=2),
        pd.read_parquet("in/text.parquet"),
    )
    assert_same_rows(*(load_model(at).predict(rows) for at in (output, "done/text")))


def test_a_new_job_resumes_too(release):
    assert_scores_as_released(resume(release, "booster"), "booster")


@pytest.mark.parametrize("name", ["median", "quantile"])
def test_trees_whose_leaves_xgboost_set_resume_on_more_ranks(release, name):
    release["specs"][name]["replicas"] = 2
    assert_scores_as_released(resume(release, name, job_id=name, number=2), name)


@pytest.mark.parametrize("name", ["gnn", "gnn-on-parts"])
def test_a_gnn_resumes(release, name):
    output = resume(release, name, job_id=name, number=2)
    assert_same_weights(output, f"done/{name}", tolerance=1e-4)
    assert_same_rows(predictions(output), predictions(f"done/{name}"))
