"""An interrupted job goes on from its checkpoint to the model of an undisturbed one."""

import re
import signal

import numpy as np
import psutil
import pytest

from disttrain.reports import Ending
from disttrain_worker.prediction import load_model
from tests.support.ranks import Attempt, manifest, run_job, wait_until
from tests.support.samples import FEATURES, job, people, saved, scores, trained

PARAMS = {"eta": 0.01, "subsample": 0.7, "colsample_bytree": 0.7, "colsample_bylevel": 0.8}


def long_job(folder, **params):
    (folder / "in").mkdir()
    saved(people(4000), folder / "in/a.parquet")
    data = {"label": "bought", "features": FEATURES, "validationFraction": 0.2}
    return job(folder / "in", folder / "o", params=PARAMS | params, rounds=2000, stop=150, **data)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return trained(long_job(tmp_path_factory.mktemp("undisturbed")) | {"replicas": 1})


def interrupt(spec, after=5, **options):
    with Attempt(spec, **options) as attempt:
        attempt.start().wait_for_step(after)
        step = attempt.progress().step
        attempt.signal(0, signal.SIGTERM)
        return step, attempt.wait(), attempt.log()


def resumed_after(log):
    match = re.search(r"Resuming after round (\d+)", log)
    return match and int(match[1])


def test_an_evicted_master_that_is_stuck_in_an_all_reduce_still_saves(tmp_path):
    spec, same = long_job(tmp_path, colsample_bytree=1, colsample_bylevel=1), {"job_id": "same"}
    with Attempt(spec, **same) as attempt:
        attempt.start().wait_for_step(5)
        step = attempt.progress().step
        attempt.signal(1, signal.SIGSTOP)
        master = psutil.Process(attempt.processes[0].pid)
        wait_until(lambda: master.cpu_percent(0.2) == 0, "rank 0 to wait")
        attempt.signal(0, signal.SIGTERM)
        assert attempt.wait([0])[0].ending is Ending.TERMINATED
    with Attempt(spec, number=2, **same) as attempt:
        attempt.start().wait_for_step(step + 1)
        assert resumed_after(attempt.log()) >= step


def test_signals_and_other_replica_counts_change_nothing(tmp_path, undisturbed):
    spec, same = long_job(tmp_path), {"job_id": "same"}
    step, outcomes, _ = interrupt(spec, **same)
    assert [outcome.ending for outcome in outcomes] == [Ending.TERMINATED, Ending.PEER_LOST]
    saved(people(seed=5), tmp_path / "in/arrived-later.parquet")

    with Attempt(spec | {"replicas": 3}, number=2, **same) as attempt:
        attempt.start().wait_for_step(step + 10)
        assert resumed_after(attempt.log()) >= step
        step = attempt.progress().step
        attempt.signal(2, signal.SIGKILL)
        master, bystander, killed = attempt.wait()
    assert (master.ending, bystander.ending, killed) == (Ending.PEER_LOST, Ending.PEER_LOST, None)

    assert resumed_after(run_job(spec | {"replicas": 1}, number=3, **same)) >= step
    model, expected = undisturbed
    np.testing.assert_array_equal(
        scores(load_model(tmp_path / "o"), people()), scores(model, people())
    )
    for key in ("rounds", "rows", "history"):
        assert manifest(tmp_path / "o")[key] == expected[key]
    assert expected["rounds"] < 1000
    assert not list((tmp_path / "o").rglob("checkpoint*"))


def test_a_killed_master_resumes_from_a_timed_checkpoint(tmp_path):
    spec = long_job(tmp_path, eta=1e-5) | {"replicas": 1}
    spec["xgboost"]["rounds"] = 1_000_000
    with Attempt(spec) as attempt:
        attempt.start()
        wait_until(lambda: list((tmp_path / "o").rglob("checkpoint*")), "a checkpoint")
        attempt.signal(0, signal.SIGKILL)
        attempt.wait()
    assert resumed_after(interrupt(spec, after=1)[2]) > 0


def test_a_checkpoint_of_other_parameters_or_data_is_not_resumed(tmp_path):
    spec = long_job(tmp_path) | {"replicas": 1}
    interrupt(spec)
    assert resumed_after(interrupt(spec)[2])
    assert not resumed_after(interrupt(spec | {"seed": 1})[2])
    saved(people(4000, seed=1), tmp_path / "in/a.parquet")
    assert not resumed_after(interrupt(spec)[2])


def test_a_file_that_changes_between_attempts_fails_the_job(tmp_path):
    spec = long_job(tmp_path) | {"replicas": 1}
    interrupt(spec, job_id="same")
    saved(people(3000), tmp_path / "in/a.parquet")
    with Attempt(spec, job_id="same", number=2) as attempt:
        (outcome,) = attempt.start().wait()
    assert (outcome.ending, outcome.reason) == (Ending.FATAL, "InputChanged")


def test_an_attempt_after_the_published_one_does_not_train_again(tmp_path):
    spec = job("sklearn://diabetes", tmp_path)
    run_job(spec, job_id="same")
    with Attempt(spec, job_id="same", number=2) as attempt:
        assert "Task:" not in attempt.start().succeed()
        assert attempt.outcome(0).result.rows == {"train": 442}


def test_an_old_attempt_that_lives_on_cannot_publish(tmp_path):
    spec = long_job(tmp_path) | {"replicas": 1}
    with Attempt(spec, job_id="same") as old:
        old.start().wait_for_step(1)
        old.signal(0, signal.SIGSTOP)
        run_job(spec, job_id="same", number=2)
        old.signal(0, signal.SIGCONT)
        assert old.wait()[0].reason == "Superseded"
    assert manifest(tmp_path / "o")["attempt"] == 2
