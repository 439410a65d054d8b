"""A user's own function, inside the collective."""

import json
import textwrap
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_diabetes

from disttrain.reports import Ending
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import FEATURES, people, saved, scores, trained

ROOT = Path(__file__).parents[2]


def function_job(folder, code, rows=50, replicas=3, **data):
    (folder / "train.py").write_text("import json, os, xgboost\n" + textwrap.dedent(code))
    return {
        "replicas": replicas,
        "data": {"train": saved(people(rows), folder / "t.parquet"), **data},
        "xgboost": {"function": f"{folder}/train.py:main", "params": {"folder": folder}},
        "output": str(folder / "o"),
    }


def test_the_custom_objective_example(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    spec = yaml.safe_load(Path("examples/custom_objective.yaml").read_text())["spec"]
    (one, found), (three, _) = (
        trained(spec | {"replicas": n, "output": tmp_path / str(n)}) for n in (1, 3)
    )
    frame = load_diabetes(as_frame=True).frame
    np.testing.assert_allclose(scores(one, frame), scores(three, frame), atol=1e-4)
    assert (one.predict(frame).prediction > frame.target).mean() > 0.65
    assert found["rounds"] == 40
    assert 40 < found["metrics"]["reported"]["rmse"] < 80


@pytest.mark.parametrize("rows", [2, 101])
def test_shards_hold_every_row_once_and_keep_their_schema(tmp_path, rows):
    code = """
        def main(job):
            seen = {}
            for name in ("train", "validation"):
                shard = job.dataset(name).select(["amount", "age", "town"]).ignore(["town"])
                frame = shard.materialize().to_pandas()
                assert list(frame) == ["age", "amount"] == shard.schema.names
                assert len(frame) == len(shard) == sum(b.num_rows for b in shard.iter_batches())
                seen[name] = frame.amount.tolist()
            json.dump(seen, open(f"{job.params['folder']}/{job.rank}.json", "w"))
    """
    run_job(function_job(tmp_path, code, rows, validationFraction=0.2))
    seen = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)]
    train, held = ([x for rank in seen for x in rank[name]] for name in ("train", "validation"))
    assert sorted(train + held) == sorted(people(rows).amount)
    assert len(held) == max(1, round(rows / 5))


def test_a_function_resumes_and_its_model_knows_the_columns(tmp_path):
    code = """
        def main(job):
            saved, train = job.load_checkpoint(), job.dataset().to_dmatrix()
            params = {"objective": "binary:logistic"}
            booster = xgboost.train(params, train, 4, xgb_model=saved.get("model"))
            if not saved:
                job.save_checkpoint(model=booster, note=[1])
                job.evaluate([0], [0], "rmse")
                os._exit(3)
            assert saved["note"] == [1]
            return booster
    """
    spec = function_job(tmp_path, code, 500, label="bought", features=FEATURES)
    with Attempt(spec) as first:
        first.start().wait()
    model, found = trained(spec)
    assert (found["rounds"], found["classes"]) == (8, ["no", "yes"])
    assert (model.predict(people(500)).prediction == people(500).bought).mean() > 0.8


def test_a_model_of_the_users_own_matrix_is_published_as_it_is(tmp_path):
    code = """
        def main(job):
            frame = job.dataset().materialize().to_pandas()
            return xgboost.train({}, xgboost.DMatrix(frame[["age"]], frame.amount), 2)
    """
    model, found = trained(function_job(tmp_path, code))
    assert found["features"] == ["age"]
    assert len(model.predict(people(5))) == 5


def test_nothing_is_published_when_a_worker_fails_after_the_master_returns(tmp_path):
    code = """
        def main(job):
            booster = xgboost.train({}, job.dataset().to_dmatrix(), 1)
            assert job.rank == 0
            return booster
    """
    with Attempt(function_job(tmp_path, code, label="bought", replicas=2)) as attempt:
        assert [o.ending for o in attempt.start().wait()] == [Ending.PEER_LOST, Ending.CRASHED]
    with pytest.raises(FileNotFoundError):
        manifest(tmp_path / "o")


def test_mistakes_about_the_function_are_named(tmp_path):
    spec = function_job(tmp_path, "def main(job): return 7", replicas=1)
    assert "int, not a Booster" in refusal(spec)
    for reference, words in [
        (f"{tmp_path}/train.py:mian", "no function 'mian'"),
        ("absent.py:main", "no file absent.py"),
        ("absent.module:main", "no module absent.module"),
    ]:
        assert words in refusal(spec | {"xgboost": {"function": reference}})


def test_xgboost_train_takes_the_validation_matrix(tmp_path):
    code = """
        def main(job):
            held, train = (job.dataset(name).to_dmatrix() for name in ("validation", "train"))
            return xgboost.train({}, train, 3, evals=[(held, "validation")])
    """
    spec = function_job(tmp_path, code, label="amount", features=FEATURES, validationFraction=0.2)
    assert trained(spec)[1]["rounds"] == 3
