"""`tune` with a user's function: a trial is a call with other `job.params`."""

import pytest

from disttrain.reports import Ending
from disttrain_worker.report import search
from disttrain_worker.report.published import read_output
from tests.support import networks  # noqa: F401 (ranks then start with torch loaded)
from tests.support.evictions import evicted_at
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import FEATURES, people, saved

BOOSTING = """
import xgboost

def main(job):
    assert job.params["objective"] == "binary:logistic" and not job.load_checkpoint()
    if job.params["max_depth"] == 3:
        raise ValueError("no such luck")
    train, held = (job.dataset(name).to_dmatrix() for name in ("train", "validation"))
    booster = xgboost.train(job.params, train, 5)
    job.save_checkpoint(booster=booster)
    figures = job.evaluate(held.get_label(), booster.predict(held), "auc")
    job.report(**figures, rows=len(job.dataset("train")))
    job.publish_file("trial.txt", str(job.trial))
    return booster
"""
NETWORK = """
import torch
from goal import GOAL

def main(job):
    job.report(miss=(job.params["x"] - GOAL) ** 2 + 0 * job.params["n"], draw=torch.rand(1))
    return torch.nn.Linear(job.params["n"], 1)
"""
SECOND_IS_BEST = """
def main(job):
    if job.trial:
        job.report(gain=job.trial)
    elif saved := job.load_checkpoint():
        assert saved == {"max_depth": job.params["max_depth"]}
    else:
        job.save_checkpoint(max_depth=job.params["max_depth"])
        raise RuntimeError("after the checkpoint")
"""


def test_each_fold_is_a_call_and_only_the_last_call_publishes(tmp_path):
    (tmp_path / "train.py").write_text(BOOSTING)
    data = {"train": saved(people(400), tmp_path / "t.parquet"), "label": "bought"}
    data |= {"features": FEATURES, "validationFraction": 0.25}
    task = {"function": f"{tmp_path}/train.py:main", "params": {"objective": "binary:logistic"}}
    tune = {"trials": 3, "folds": 3, "metric": "auc", "space": {"max_depth": {"min": 1, "max": 3}}}
    spec = {"replicas": 2, "data": data, "xgboost": task, "tune": tune, "output": tmp_path / "out"}
    run_job(spec)
    about = manifest(tmp_path / "out")
    by_depth = {trial["params"]["max_depth"]: trial for trial in about["trials"]}
    assert by_depth[3]["error"] == "ValueError: no such luck"
    assert about["search"]["value"] == max(by_depth[depth]["value"] for depth in (1, 2))
    assert by_depth[1]["metrics"]["rows"] == pytest.approx(
        about["metrics"]["reported"]["rows"] * 2 / 3
    )
    assert (tmp_path / "out/trial.txt").read_text() == "None"


@pytest.fixture
def network(tmp_path):
    (tmp_path / "train.py").write_text(NETWORK)
    (tmp_path / "goal.py").write_text("GOAL = 0.7")
    space = {"x": {"min": 0, "max": 1}, "n": {"min": 1, "max": 9}}
    tune = {"trials": 30, "metric": "miss", "goal": "minimize", "space": space}
    task = {"function": f"{tmp_path}/train.py:main"}
    return {"replicas": 2, "torch": task, "tune": tune, "output": tmp_path / "out"}


def test_a_search_closes_in_and_starts_anew_only_for_edited_code(network, tmp_path):
    with Attempt(network, job_id="one", env=evicted_at("tuning", 9)) as attempt:
        assert attempt.start().wait()[0].ending is Ending.TERMINATED
    assert run_job(network, job_id="one", number=2).count("\nTrial ") <= 21
    about = manifest(network["output"])
    misses = [trial["value"] for trial in about["trials"]]
    assert min(misses) < 0.003 and sum(misses[-10:]) < sum(misses[:10])
    leaderboard, *_ = search.cards(read_output(str(network["output"])))
    assert leaderboard.heads[-2:] == ["x", "n"]  # the parameter that matters comes first
    assert len({trial["metrics"]["draw"] for trial in about["trials"]}) == 1

    (tmp_path / "goal.py").write_text("GOAL = 0.25")
    assert "Going on" not in run_job(network)


def test_a_metric_that_is_never_reported_ends_the_search_early(network):
    network["tune"] |= {"metric": "mis", "trials": 1000}
    assert "reported no finite mis, but miss, draw" in refusal(network)


def test_a_search_that_has_failed_is_tried_again(network, tmp_path):
    code = NETWORK.replace(
        "    job.report", f"    open({str(tmp_path / 'words')!r})\n    job.report"
    )
    (tmp_path / "train.py").write_text(code)
    network["tune"]["trials"] = 2
    with Attempt(network) as attempt:
        assert "FileNotFoundError" in attempt.start().wait()[0].message
    (tmp_path / "words").touch()
    run_job(network)
    assert [trial["state"] for trial in manifest(network["output"])["trials"]] == ["complete"] * 2


def test_another_winner_does_not_resume_the_checkpoint_of_the_last(tmp_path):
    (tmp_path / "train.py").write_text(SECOND_IS_BEST)
    tune = {"trials": 1, "metric": "gain", "goal": "maximize", "space": {"max_depth": [1, 2]}}
    task = {"function": f"{tmp_path}/train.py:main"}
    data = {"train": saved(people(20), tmp_path / "t.parquet")}
    spec = {"replicas": 1, "data": data, "xgboost": task, "tune": tune, "output": tmp_path / "out"}
    with Attempt(spec) as attempt:
        assert "after the checkpoint" in attempt.start().wait()[0].message
    tune["trials"] = 2
    with Attempt(spec) as attempt:
        assert "after the checkpoint" in attempt.start().wait()[0].message
        assert "Going on from 1" in attempt.log()
    assert "Resuming from a checkpoint" in run_job(spec)
