"""`xgboost.from`: trees are added to an earlier model, in its encoding."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import disttrain
from disttrain.reports import Ending
from disttrain_worker.prediction import load_model
from disttrain_worker.report.__main__ import write_report
from tests.support.evictions import evicted_at
from tests.support.haste import HASTE
from tests.support.ranks import Attempt, manifest, refusal, run_job
from tests.support.samples import FEATURES, as_categories, people, saved, scores

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
COLUMNS = [*FEATURES, "day", "serial"]
NEW_TOWN = "a new town"  # which sorts before the others


def month(number, label="bought", rows=600):
    """A later month has later dates and serials, loses a town and gains one, where all buy."""
    frame = people(rows, seed=number)
    days = np.random.default_rng(number).integers(0, 28 * 24, rows)
    frame["day"] = pd.Timestamp(2024, number, 1) + pd.to_timedelta(days, "h")
    frame["serial"] = 10**12 + 100 * number + days % 100
    frame["amount"] += days / 100 + frame.serial % 100 / 20
    frame["instant"] = 1.7e9 + frame.amount
    if number > 1:
        is_new = frame.town == "town a"
        frame.loc[is_new, ["town", "bought", "tier"]] = NEW_TOWN, "yes", "top"
    return frame[[*COLUMNS, label]]


def spec(folder, frame, name, task, replicas=1, suffix=".parquet", **data):
    data = {"train": saved(frame, folder / f"{name}{suffix}"), "label": frame.columns[-1]} | data
    return {"replicas": replicas, "data": data, "xgboost": task, "output": str(folder / name)}


def train(*arguments, **options):
    run_job(job := spec(*arguments, **options), env=HASTE)
    return job["output"]


def booster(output):
    return xgboost.Booster(model_file=f"{output}/model.ubj")


def model_bytes(output):
    return Path(output, "model.ubj").read_bytes()


@pytest.fixture(scope="module")
def january(tmp_path_factory):
    task = {"rounds": 20, "params": {"max_depth": 4, "eta": 0.2}}
    return train(tmp_path_factory.mktemp("january"), month(1), "o", task)


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    return train(tmp_path_factory.mktemp("blend"), month(1), "o", {})


def test_one_small_round_on_a_later_month_barely_moves_the_predictions(tmp_path, blend):
    task = {"from": blend, "rounds": 1, "params": {"eta": 0.01}}
    output = train(tmp_path, month(2), "o", task, replicas=2)
    rows = pd.concat([month(1), month(2)])
    moved = np.abs(scores(load_model(output), rows) - scores(load_model(blend), rows))
    assert 0 < moved.max() < 0.01

    before, after = manifest(blend), manifest(output)
    assert after["parent"] == {
        "location": blend,
        "sha256": hashlib.sha256(model_bytes(blend)).hexdigest(),
        **{key: before[key] for key in ("jobId", "finishedAt", "rounds")},
        "newCategories": {"town": 1},
    }
    assert after["rounds"] == booster(output).num_boosted_rounds() == before["rounds"] + 1
    assert after["features"] == before["features"]
    assert [m["max_depth"] for m in after["blend"]] == [m["max_depth"] for m in before["blend"]]
    assert blend in Path(write_report(output)).read_text()


@pytest.mark.parametrize(
    ("label", "task"),
    [
        ("tier", {"params": {"num_parallel_tree": 2, "subsample": 0.6, "max_cat_to_onehot": 99}}),
        ("amount", {"params": {"objective": "reg:gamma", "booster": "dart", "rate_drop": 0.3}}),
        ("instant", {"quantiles": [0.1, 0.9]}),
    ],
    ids=["forest of classes", "dart", "quantiles from an origin"],
)
def test_the_earlier_trees_answer_as_before_and_the_figures_are_the_models(tmp_path, label, task):
    first = train(tmp_path, month(1, label), "first", task | {"rounds": 8})
    rows = pd.concat([month(1, label), month(2, label)])
    still = train(
        tmp_path, month(2, label), "still", {"from": first, "rounds": 1, "params": {"eta": 0}}
    )
    expected = scores(load_model(first), rows)
    np.testing.assert_allclose(scores(load_model(still), rows), expected, rtol=0, atol=2e-5)

    # Without rounds it stops by itself, and shifts its quantiles.
    again = {"from": first} if "quantiles" in task else task | {"from": first, "rounds": 4}
    later = month(3, label, 300)
    validation = saved(later, tmp_path / "v.parquet")
    output = train(tmp_path, month(2, label), "o", again, replicas=2, validation=validation)
    held_out = pd.read_parquet(f"{output}/held_out")
    answer = load_model(output).predict(later).select_dtypes("number")
    np.testing.assert_allclose(held_out[answer.columns], answer, rtol=0, atol=2e-5)
    assert np.abs(scores(load_model(output), rows) - expected).max() > 0.01


def test_the_new_trees_are_those_that_stock_xgboost_adds(tmp_path):
    """The earlier splits lie between the later values, and within the later bins."""
    random = np.random.default_rng(0)
    x = np.concatenate([random.integers(0, 100, 500), random.integers(0, 100, 500) + 0.5])
    rows = pd.DataFrame({"x": x, "z": random.integers(0, 5, 1000) + 3 * (x % 1 > 0)})
    rows["y"] = np.sin(x / 5) + rows.z + random.normal(size=1000)
    params = {"max_depth": 3, "eta": 0.5}
    first = train(tmp_path, rows[:500], "first", {"rounds": 10, "params": params})
    output = train(tmp_path, rows[500:], "o", {"from": first, "rounds": 3}, replicas=3)
    later = xgboost.DMatrix(rows[500:][["x", "z"]], rows.y[500:])
    expected = xgboost.train(params, later, 3, xgb_model=booster(first)).predict(later)
    np.testing.assert_allclose(scores(load_model(output), rows[500:])[:, 0], expected, atol=1e-5)


def test_a_new_category_is_learnt_and_stock_xgboost_finds_it(tmp_path):
    columns = [*FEATURES, "bought"]
    first = train(tmp_path, month(1)[columns], "first", {"rounds": 5})
    output = train(tmp_path, month(2)[columns], "o", {"from": first, "rounds": 20}, suffix=".csv")
    towns = load_model(output).signature.features[FEATURES.index("town")].categories
    assert towns == [*sorted(month(1).town.dropna().unique()), NEW_TOWN]
    rows = pd.concat([month(1), month(3)])[FEATURES]
    ours, is_new = scores(load_model(output), rows)[:, 1], rows.town == NEW_TOWN
    assert ours[is_new].mean() > 0.8 > 0.6 > scores(load_model(first), rows)[is_new, 1].mean()
    np.testing.assert_allclose(
        booster(output).inplace_predict(as_categories(rows)), ours, atol=1e-6
    )


def test_the_later_table_may_spell_its_columns_otherwise(tmp_path, january):
    task = {"from": january, "rounds": 2}
    alike = manifest(train(tmp_path, month(2), "alike", task))
    upper = manifest(train(tmp_path, month(2).rename(columns=str.upper), "upper", task))
    assert upper["metrics"] == alike["metrics"]
    assert upper["columns"][1:] == alike["columns"][1:]


def test_without_rounds_it_finds_its_length_alike_on_any_ranks(tmp_path, january):
    task = {"from": january, "params": {"subsample": 0.8, "colsample_bynode": 0.7}}
    alone = train(tmp_path, month(2), "alone", task)
    assert manifest(alone)["params"]["max_depth"] == 4
    assert manifest(alone)["rounds"] == 20 + round(1.25 * manifest(alone)["refit"]["best"])
    assert model_bytes(train(tmp_path, month(2), "three", task, replicas=3)) == model_bytes(alone)


def test_a_restart_keeps_the_parent_that_the_job_began_with(tmp_path, january, blend):
    parent = shutil.copytree(january, tmp_path / "parent")
    task = {"from": str(parent), "rounds": 6, "params": {"subsample": 0.8}}
    expected = train(tmp_path, month(2), "undisturbed", task)
    job = spec(tmp_path, month(2), "o", task, replicas=2)
    with Attempt(job, job_id="same", env=evicted_at("training", 3)) as attempt:
        assert attempt.start().wait()[0].ending is Ending.TERMINATED
    shutil.copytree(job["output"], tmp_path / "other")
    shutil.copytree(blend, parent, dirs_exist_ok=True)
    assert "Resuming after round 3" in run_job(job | {"replicas": 1}, job_id="same", number=2)
    assert model_bytes(job["output"]) == model_bytes(expected)
    assert "Resuming" not in run_job(job | {"replicas": 1, "output": tmp_path / "other"})


def test_a_daily_update_continues_its_own_output_once_for_each_job(tmp_path):
    def day(number):
        return month(number).assign(note=f"of day {number}")[["note", *COLUMNS, "bought"]]

    task = {"from": str(tmp_path / "o"), "rounds": 2}
    assert "holds no model yet" in refusal(spec(tmp_path, day(1), "o", task))
    first = spec(tmp_path, day(1), "o", {"rounds": 3}, ignore=["note"])
    run_job(first | {"threshold": {"value": 0.2}})
    for number, rounds in ((2, 5), (3, 7)):
        before = hashlib.sha256(model_bytes(tmp_path / "o")).hexdigest()
        job = spec(tmp_path, day(number), "o", task, label=None)
        run_job(job, job_id=f"day {number}")
        run_job(job, job_id=f"day {number}", number=2)
        found = manifest(tmp_path / "o")
        assert (found["rounds"], found["threshold"]) == (rounds, 0.2)
        assert (found["parent"]["sha256"], found["parent"]["leftOut"]) == (before, ["note"])


def test_early_stopping_counts_errors_at_the_inherited_threshold(tmp_path):
    run_job(spec(tmp_path, month(1), "first", {"rounds": 3}) | {"threshold": {"value": 0.15}})
    task = {"from": tmp_path / "first", "earlyStoppingRounds": 3, "rounds": 6}
    later = month(3)
    validation = saved(later, tmp_path / "v.parquet")
    task |= {"params": {"eval_metric": "error"}}
    output = train(tmp_path, month(2), "o", task, validation=validation)
    errors = load_model(output).predict(later).prediction != later.bought
    assert min(manifest(output)["history"]["validation"]["error"]) == pytest.approx(errors.mean())


def test_weights_that_are_not_repeated_are_pointed_out(tmp_path):
    rows, weights = month(1).assign(w=2.0), {"weight": "w", "classWeight": "balanced"}
    first = train(tmp_path, rows, "first", {"rounds": 2}, label="bought", **weights)

    def notes(name, **data):
        output = train(tmp_path, rows, name, {"from": first, "rounds": 1}, label="bought", **data)
        return " ".join(manifest(output)["notes"])

    assert "trained with data.weight and data.classWeight, which" in notes("dropped")
    assert "earlier model" not in notes("repeated", **weights)


def test_a_forest_on_a_blend_has_a_sample_for_each_tree(tmp_path):
    """The blend's first member samples the rows, and its others take other shares."""
    first = train(tmp_path, month(1, "amount", 100), "first", {})
    params = {"num_parallel_tree": 2, "colsample_bynode": 1}
    output = train(
        tmp_path, month(2, "amount"), "o", {"from": first, "rounds": 1, "params": params}
    )
    *_, one, other = booster(output).get_dump()
    assert one != other


def test_a_tuned_parent_with_many_categories_answers_as_before(tmp_path):
    """Such a model's splits are turned round, to list their smaller side."""

    def shops(seed, first, last):
        random = np.random.default_rng(seed)
        shop = random.integers(first, last, 600)
        names = [f"shop {number}" if number % 17 else None for number in shop]
        return pd.DataFrame({"shop": names, "sales": (shop % 7 == 0) + random.normal(0, 0.3, 600)})

    job = spec(tmp_path, shops(0, 0, 100), "o", {"params": {"eta": 0.5}})
    run_job(job | {"tune": {"trials": 2, "folds": 2}})
    rows, task = shops(9, 0, 200), {"from": job["output"], "params": {"eta": 0}}
    expected = scores(load_model(job["output"]), rows)
    for day in (1, 2):
        output = train(tmp_path, shops(day, 40 * day, 100 + 40 * day), "o", task)
        assert manifest(output)["parent"]["newCategories"]["shop"] > 30
        np.testing.assert_array_equal(scores(load_model(output), rows), expected)


def test_a_month_may_lack_a_class(tmp_path, january):
    rows = month(2).query("bought == 'no'")
    output = train(tmp_path, rows, "o", {"from": january}, replicas=2, split={"time": "day"})
    assert manifest(output)["classes"] == ["no", "yes"]
    after, before = (scores(load_model(each), rows)[:, 1].mean() for each in (output, january))
    assert after < before


MISFITS = {
    "column gone": (lambda t: t.drop(columns="age"), {}, {}, "needs the columns ['age']"),
    "column ignored": (lambda t: t, {}, {"ignore": ["town"]}, "needs the columns ['town']"),
    "column added": (lambda t: t.assign(mood=1.5), {}, {}, "data.ignore: [mood]"),
    "words for numbers": (lambda t: t.assign(age="old"), {}, {}, "column 'age' holds 'old'"),
    "codes for words": (lambda t: t.assign(town=t.age % 5), {}, {}, "column 'town' holds ['0'"),
    "column emptied": (lambda t: t.assign(score=np.nan), {}, {}, "column 'score' of data.train"),
    "new category": (lambda t: t, {}, {"categorical": ["age"]}, "'age' is in data.categorical"),
    "new class": (lambda t: t.replace({"yes": "maybe"}), {}, {}, "'bought' holds ['maybe']"),
    "other label": (lambda t: t, {}, {"label": "member"}, "it predicts 'bought'"),
    "other positive": (lambda t: t, {}, {"positiveLabel": "no"}, "positive class is 'yes'"),
    "quantiles": (lambda t: t, {"quantiles": [0.5]}, {}, "it predicts no quantiles"),
    "other objective": (
        *(lambda t: t, {"params": {"objective": "reg:logistic"}}, {}),
        "its objective is binary:logistic",
    ),
    "network": (lambda t: t, {"from": RELEASED / "done/mlp"}, {}, "it is a network"),
    "no model": (lambda t: t, {"from": RELEASED / "in"}, {}, "xgboost.from: "),
    "stock model": (
        *(lambda t: t, {"from": RELEASED / "../../prediction/stock_models/2.1.4/labels.json"}, {}),
        "only a function can",
    ),
}


@pytest.mark.parametrize(("change", "task", "data", "words"), MISFITS.values(), ids=MISFITS)
def test_what_does_not_fit_is_refused_by_name(tmp_path, january, change, task, data, words):
    data = {"label": "bought"} | data
    job = spec(tmp_path, change(month(2, rows=200)), "o", {"from": january} | task, **data)
    assert words in refusal(job)


@pytest.mark.parametrize("name", ["booster", "function"])
def test_a_released_model_can_be_continued(tmp_path, name):
    data = json.loads((RELEASED / "jobs.json").read_text())["specs"][name]["data"]
    data = data | {"train": RELEASED / "in/people"}
    task = {"from": RELEASED / "done" / name, "rounds": 1, "params": {"eta": 0.001}}
    run_job({"data": data, "xgboost": task, "output": tmp_path})
    answer = scores(load_model(tmp_path), pd.read_parquet(RELEASED / "in/new.parquet"))
    before = pd.read_csv(RELEASED / f"scores/{name}.csv").filter(like="probability_")
    assert 0 < np.abs(answer - before.to_numpy()).max() < 0.001


def add_trees(job):
    train = job.dataset().to_dmatrix()
    rows = job.dataset().to_pandas()
    exact = scores(load_model(job.params.pop("parent")), rows)[:, 1]
    np.testing.assert_allclose(job.parent.predict(train), exact, atol=1e-6)
    grown = xgboost.train(job.params, train, job.rounds, xgb_model=job.parent)
    resumed = job.dataset().to_dmatrix(like=grown)
    np.testing.assert_array_equal(resumed.get_quantile_cut()[1], train.get_quantile_cut()[1])
    return grown


def test_a_function_gets_the_parent_and_matrices_in_its_encoding(tmp_path, january):
    task = {"from": january, "function": f"{__name__}:add_trees", "rounds": 1}
    params = {"eta": 0.002, "max_bin": 128, "parent": january}
    output = train(tmp_path, month(2), "o", task | {"params": params}, replicas=2)
    moved = np.abs(scores(load_model(output), month(1)) - scores(load_model(january), month(1)))
    assert 0 < moved.max() < 0.01
    assert (manifest(output)["rounds"], manifest(output)["parent"]["rounds"]) == (21, 20)


def test_fit_takes_an_earlier_models_file(tmp_path, january):
    task = {"from_": Path(january, "model.ubj"), "rounds": 1}
    result = disttrain.fit(month(2), xgboost=task, output=tmp_path, progress=False)
    assert result.manifest["rounds"] == 21


def test_a_ranker_is_continued_alike_when_a_rank_has_no_query(tmp_path):
    def queries(number, count):
        rows = month(number, "amount", 20 * count).assign(query=np.arange(20 * count) // 20)
        return rows.assign(grade=rows.pop("amount").rank(pct=True) * 3 // 1)

    first = train(tmp_path, queries(1, 20), "first", {"rounds": 5}, group="query")
    task = {"from": first, "rounds": 2}
    one, three = (train(tmp_path, queries(2, 2), f"o{n}", task, n, group="query") for n in (1, 3))
    assert model_bytes(one) == model_bytes(three)
    assert "set data.group" in refusal(spec(tmp_path, queries(2, 2), "no", task))


def test_numbered_categories_stay_such_in_a_text_file(tmp_path):
    def shops(*numbers):
        return pd.DataFrame({"shop": np.repeat(numbers, 20)}).assign(sales=lambda t: t.shop % 7 + 2)

    task = {"rounds": 3, "params": {"eta": 1, "lambda": 0}}
    first = train(tmp_path, shops(30, 40, 50), "first", task, categorical=["shop"])
    output = train(tmp_path, shops(40, 100, 5), "o", task | {"from": first}, suffix=".csv")
    model = load_model(output)
    assert model.signature.features[0].categories == [30, 40, 50, 5, 100]
    np.testing.assert_allclose(
        scores(model, shops(5, 40, 100))[:, 0], shops(5, 40, 100).sales, 1e-4
    )
