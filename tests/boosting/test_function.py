"""A user's own function, inside the collective."""

import json
import textwrap
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn import metrics
from sklearn.datasets import load_diabetes

from disttrain.reports import Ending
from tests.support.haste import HASTE
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import FEATURES, people, saved, scores, trained

ROOT = Path(__file__).parents[2]


def function_job(folder, code, rows=50, replicas=3, **data):
    (folder / "train.py").write_text("import json, os, numpy, xgboost\n" + textwrap.dedent(code))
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
                job.save_checkpoint(model=booster, note=[numpy.float32(1)])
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


def test_xgboost_train_takes_the_held_out_matrices(tmp_path):
    code = """
        def main(job):
            names = ("validation", "train", "test")
            held, train, test = (job.dataset(name).to_dmatrix() for name in names)
            return xgboost.train({}, train, 3, evals=[(test, "test"), (held, "validation")])
    """
    fractions = {"validationFraction": 0.2, "testFraction": 0.2}
    spec = function_job(tmp_path, code, label="amount", features=FEATURES, **fractions)
    assert trained(spec)[1]["rounds"] == 3


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            "job.evaluate([0], [0], 'mae')",
            "job.evaluate(mae) together, but rank 1 did not; it retu",
        ),
        ("job.load_checkpoint()", "job.load_checkpoint together, but rank 1 did not"),
        ("job.dataset().to_dmatrix()", "job.dataset('train').to_dmatrix together"),
    ],
)
def test_a_call_on_one_rank_only_is_named(tmp_path, call, words):
    spec = function_job(tmp_path, f"def main(job):\n  if job.rank == 0: {call}", label="bought")
    assert words in refusal(spec)


def test_ranks_that_wait_for_a_slow_one_are_left_alone(tmp_path):
    code = """
        import time
        def main(job):
            if job.rank == 1:
                time.sleep(5)
            if job.rank:
                return xgboost.train({}, xgboost.DMatrix([[1]], [1]), 2)
            return xgboost.train({}, xgboost.DMatrix([[0]], [0]), 2)
    """
    spec = function_job(tmp_path, code, label="bought")
    assert trained(spec | {"runPolicy": {"stallTimeoutSeconds": 3}})[1]["rounds"] == 2


def test_categories_of_each_ranks_own_are_refused(tmp_path):
    code = """
        def main(job):
            frame = job.dataset().to_pandas()
            towns = frame[["town"]].astype("category")
            return xgboost.train({}, xgboost.DMatrix(towns, frame.amount, enable_categorical=True))
    """
    assert "different columns or categories" in refusal(function_job(tmp_path, code, 30))


def test_evaluate_takes_weights_and_queries_and_a_rank_without_rows(tmp_path):
    code = """
        import numpy as np
        def main(job):
            rows = job.dataset().ignore(["score"]).to_pandas()
            rows = rows[: 0 if job.rank == 2 else None]
            tier = rows.tier.map({"low": 0, "mid": 1, "top": 2})
            scores = np.eye(3)[rows.age % 3] if len(rows) else []
            found = dict(
                **job.evaluate(rows.member, rows.amount, "auc", weights=rows.age),
                **job.evaluate(tier, scores, "accuracy", weights=[]),
                **job.evaluate(tier, rows.age + rows.amount, "ndcg", queries=rows.member),
            )
            json.dump(found, open(f"{job.params['folder']}/{job.rank}.json", "w"))
    """
    spec = function_job(tmp_path, code, 90)
    spec["xgboost"]["params"]["ndcg_exp_gain"] = False
    run_job(spec)
    found = json.loads((tmp_path / "0.json").read_text())
    rows = people(90)[:60]
    rows = rows.assign(tier=rows.tier.map({"low": 0, "mid": 1, "top": 2}))
    queries = rows.groupby([rows.index // 30, "member"])
    assert found == pytest.approx(
        {
            "auc": metrics.roc_auc_score(rows.member, rows.amount, sample_weight=rows.age),
            "accuracy": metrics.accuracy_score(rows.tier, rows.age % 3),
            "ndcg": np.mean([metrics.ndcg_score([q.tier], [q.age + q.amount]) for _, q in queries]),
        },
        abs=1e-4,
    )


def test_spare_classes_leave_the_labels_as_they_were(tmp_path):
    code = """
        def main(job):
            params = {"objective": "multi:softprob", "num_class": 4}
            return xgboost.train(params, job.dataset().to_dmatrix())
    """
    model, _ = trained(function_job(tmp_path, code, 200, 1, label="tier", features=["amount"]))
    assert (model.predict(people(200)).prediction == people(200).tier).all()


def test_the_returned_model_knows_its_columns_whichever_were_tried_later(tmp_path):
    code = """
        def main(job):
            choices = [job.dataset().select([name, "bought"]) for name in ("town", "age")]
            return [xgboost.train({}, rows.to_dmatrix()) for rows in choices][0]
    """
    model, _ = trained(function_job(tmp_path, code, replicas=1, label="bought"))
    assert model.predict(people(50)).prediction.nunique() > 1


@pytest.mark.parametrize("label", ["amount", "tier"])
def test_a_function_continues_the_built_in_blend_with_its_calendar_features(tmp_path, label):
    frame = people(300)[["age", "town", label]]
    frame = frame.assign(seen=np.datetime64("2024-01-01T00") + frame.age.to_numpy() * 25)
    frame = frame.drop(columns="age")
    data = {"train": saved(frame, tmp_path / "first.parquet"), "label": label}
    earlier, first = trained(
        {"data": data, "xgboost": {}, "output": str(tmp_path / "first")}, env=HASTE
    )
    assert first["blend"] and any(feature.parts for feature in earlier.signature.features)
    code = """
        def main(job):
            earlier = xgboost.Booster(model_file=f"{job.params['folder']}/first/model.ubj")
            train = job.dataset().to_dmatrix(like=earlier)
            return xgboost.train(job.params["trees"], train, 3, xgb_model=earlier)
    """
    spec = function_job(tmp_path, code, replicas=2, **data)
    errors = []
    for trees in ({"eta": 0}, {"eta": 0.3}):
        spec["xgboost"]["params"]["trees"] = trees
        model, found = trained(spec)
        assert found["rounds"] == earlier.native.num_boosted_rounds() + 3
        grown = len(model.native.get_dump()) - len(earlier.native.get_dump())
        assert grown == 3 * len(first["blend"]) * len(model.classes or [label])
        assert model.signature.features == earlier.signature.features
        if not trees["eta"]:
            np.testing.assert_allclose(scores(model, frame), scores(earlier, frame), atol=1e-5)
        if label == "tier":
            errors.append(metrics.log_loss(frame.tier, scores(model, frame)))
        else:
            errors.append(metrics.mean_squared_error(frame.amount, scores(model, frame)))
    assert errors[1] < errors[0]
