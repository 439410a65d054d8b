"""Drift: what a model records of its training rows, and what a `predict` job finds against it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from disttrain_worker.features.encoding import encode
from disttrain_worker.features.histograms import Histogram
from disttrain_worker.prediction import load_model
from disttrain_worker.prediction.drift import DriftMeter
from disttrain_worker.prediction.effects import exact_rows
from disttrain_worker.training.explainer import Explainer
from tests.support.evictions import evicted_at
from tests.support.marks import slow_cases
from tests.support.pages import Page
from tests.support.ranks import Attempt, manifest, run_job
from tests.support.samples import FEATURES, job, people, saved

COLUMNS = [*FEATURES, "seen", "pair", "shop", "serial"]
RELEASED = Path(__file__).parents[1] / "released/0.1.0"
CONTINUING = """
import xgboost

def main(job):
    earlier = xgboost.Booster(model_file={!r})
    rows = job.dataset("train").to_dmatrix(like=earlier)
    return xgboost.train({{"objective": "binary:logistic"}}, rows, 1, xgb_model=earlier)
"""


def visits(rows, seed):
    """With a time, a list, a category of many rare values, and numbers too large for float32."""
    random, frame = np.random.default_rng(seed + 100), people(rows, seed)
    minutes = random.integers(0, 200 * 1440, rows)
    return frame.assign(
        seen=pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"),
        pair=random.normal(size=(rows, 2)).tolist(),
        shop=[f"s{number}" for number in random.integers(0, 3000, rows)],
        serial=10**10 + random.integers(0, 1000, rows),
    )


def training(folder, replicas, **data):
    table = saved(visits(3000, 0), folder / "t.parquet")
    data = {"label": "bought", "features": COLUMNS, "categorical": ["shop"]} | data
    run_job(job(table, folder, replicas=replicas, rounds=20, **data))
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return training(tmp_path_factory.mktemp("model"), 3)


@pytest.fixture(scope="module")
def model(output):
    return load_model(output)


class OneRank:
    rank, sum_counts = 0, staticmethod(np.asarray)


def measured(model, frame):
    meter, rows = DriftMeter(model.signature), pa.RecordBatch.from_pandas(frame[model.features])
    meter.see_rows(rows, encode(model.signature.features, rows, None, 0))
    meter.see_scores(model.predict(frame, allow_unseen=COLUMNS).probability_yes.to_numpy())
    return meter.details(OneRank())


def moved(details):
    return [column["name"] for column in details["drift"]["columns"] if column["moved"]]


def predict_job(model, table, output, replicas, **task):
    return {
        "replicas": replicas,
        "predict": {"model": model, "input": table} | task,
        "output": output,
    }


def test_summaries_count_every_training_row_on_any_number_of_ranks(tmp_path, output, model):
    alone = training(tmp_path, 1)
    found = model.signature.distributions
    assert load_model(alone).signature.distributions == found
    assert manifest(alone)["contributions"] == manifest(output)["contributions"]
    frame, score = visits(3000, 0), found.features[1]
    edges = [-np.inf, *score.edges, np.inf]
    assert score.counts == [*np.histogram(frame.score.dropna(), edges)[0], frame.score.isna().sum()]
    assert all(200 < count < 340 for count in score.counts[1:-2]) and len(score.edges) == 11
    assert all(sum(each.counts) == 3000 for each in [*found.features, found.scores["train"]])
    same = measured(model, frame)["drift"]
    assert {column["psi"] for column in [*same["columns"], same["scores"]]} == {0}


@pytest.mark.parametrize("rows", [100, 400, *slow_cases(1, 7, 150, 5000)])
def test_a_fresh_sample_raises_no_alarm(model, rows):
    for seed in range(1, 9):
        assert "notes" not in measured(model, visits(rows, seed))


def test_a_tiny_batch_raises_no_alarm_however_odd(model):
    assert "notes" not in measured(model, visits(99, 1).assign(age=17))
    assert moved(measured(model, visits(100, 1).assign(age=17))) == ["age"]


def test_text_for_a_gap_is_a_gap(model):
    assert "notes" not in measured(model, visits(2000, 1).fillna({"town": ""}))


@pytest.mark.parametrize(
    ("name", "change", "part", "grown"),
    [
        ("age", lambda f: f.age + 30, None, "from 90"),
        ("score", lambda f: f.score.where(f.index % 2 > 0), None, "(missing)"),
        ("town", lambda f: f.town.where(f.index % 2 > 0, "town c"), None, "town c"),
        ("town", lambda f: f.town.where(f.index % 5 > 0, "elsewhere"), None, "(all others)"),
        ("member", lambda f: f.index % 5 > 0, None, "1"),
        ("seen", lambda f: f.seen.dt.normalize() + pd.Timedelta("3h"), "hour", "03:00"),
        ("seen", lambda f: f.seen - pd.Timedelta("364D"), None, "below 2023-12-31"),
        ("pair", lambda f: [[a, b + 20] for a, b in f.pair], "index 1", "from "),
        ("serial", lambda f: f.serial + 600, None, "from 10,000,000,999"),
    ],
)
def test_the_column_that_moved_is_named(model, name, change, part, grown):
    found = measured(model, visits(1000, 1).assign(**{name: change}))
    first = found["drift"]["columns"][0]
    assert (moved(found), first.get("part")) == ([name], part)
    assert max(first["bins"], key=lambda b: b["input"] - b["training"])["name"].startswith(grown)


@pytest.mark.parametrize("value", [0, 0.1, -3e38, 1e-30])
def test_a_constant_has_a_bin_of_its_own(value):
    values = np.full(5, value, np.float32)
    histogram = Histogram.of_numbers(values)
    assert histogram.count(values) == [0, 5, 0, 0]
    assert histogram.count(values / 2 + 1) in ([0, 0, 5, 0], [5, 0, 0, 0])


def test_infinite_values_lie_beyond_the_outer_edges():
    most = np.finfo(np.float32).max
    values = np.array([-most, 1, 2, most, most, np.nan], np.float32)
    histogram = Histogram.of_numbers(values)
    assert (
        histogram.count(values)
        == np.bincount(histogram.bins_of(values)).tolist()
        == [1, 1, 1, 2, 1]
    )


def test_a_function_passes_on_no_summaries_of_the_model_that_it_continues(tmp_path, output):
    (tmp_path / "more.py").write_text(CONTINUING.format(str(output / "model.ubj")))
    data = {"label": "bought", "features": COLUMNS, "categorical": ["shop"]}
    task = {"xgboost": {"function": f"{tmp_path}/more.py:main"}}
    run_job(job(output / "t.parquet", tmp_path / "o", replicas=1, **data) | task)
    assert load_model(tmp_path / "o").signature.distributions is None


def test_with_validation_rows_the_scores_can_move_alone(tmp_path):
    """Each column keeps its values, but they no longer come together as they did."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": (a := random.normal(size=2000)), "b": a + random.normal(size=2000)})
    table = saved(frame.assign(y=frame.a + frame.b), tmp_path / "t.parquet")
    run_job(job(table, tmp_path / "m", replicas=1, label="y", validationFraction=0.3))
    table = saved(frame.assign(b=-frame.b), tmp_path / "in.parquet")
    run_job(predict_job(tmp_path / "m", table, tmp_path / "o", 1))
    assert "in no one column. The scores have moved" in manifest(tmp_path / "o")["notes"][0]


def test_manifest_summary_and_report_on_any_number_of_ranks(tmp_path, output):
    frame = visits(1500, 2).assign(age=lambda f: f.age + 30, member=lambda f: f.index % 2 > 0)
    table = saved(frame, tmp_path / "in.parquet")
    run_job(predict_job(output, table, tmp_path / "alone", 1))
    with Attempt(spec := predict_job(output, table, tmp_path / "o", 3)) as attempt:
        attempt.start().succeed()
        result = attempt.outcome(0).result
    found = manifest(spec["output"])
    assert found["drift"] == manifest(tmp_path / "alone")["drift"]
    assert moved(found) == ["age", "member"] and found["drift"]["scores"]["moved"]
    before, now = (f.member.value_counts(normalize=True) for f in (visits(3000, 0), frame))
    psi = ((now - before) * np.log(now / before)).sum()
    assert found["drift"]["columns"][1]["psi"] == pytest.approx(psi, abs=1e-4)
    assert f"member (PSI {psi:.2f}). The scores have moved" in result.notes[0]

    page = Page.of(spec["output"])
    assert page.tables["What moved most"]["member"][0] == [f"{psi:.3f}"]
    assert {"age", "member", "probability_yes"} <= {*page.marked["warning"]}
    assert "from 90" in page.figures["How age moved"] and "How town moved" not in page.figures


@pytest.mark.slow
def test_a_restart_or_a_resize_counts_each_row_once(tmp_path, output):
    """The long text makes parts short. Ages rise along the table, so no row stands for another."""
    frame = visits(2000, 3)[COLUMNS].sort_values("age").assign(text="x" * 45_000)
    table = saved(frame, tmp_path / "in.parquet", row_group_size=100)
    task = {"keep": ["text"], "reasons": 1}
    run_job(predict_job(output, table, tmp_path / "whole", 2, **task))
    parts = sorted((tmp_path / "whole/predictions").iterdir())
    assert len(parts) == 4
    step = sum(int(part.stem.rpartition("-")[2]) for part in parts)
    expected = pd.read_parquet(tmp_path / "whole/predictions", columns=["reason_1_contribution"])
    for replicas in (2, 1):
        spec = predict_job(output, table, again := tmp_path / str(replicas), 2, **task)
        with Attempt(spec, env=evicted_at("predicting", step)) as attempt:
            attempt.start().wait()
        assert ("Resuming after" in run_job(spec | {"replicas": replicas})) == (replicas == 2)
        assert manifest(again)["drift"] == manifest(tmp_path / "whole")["drift"]
        assert pd.read_parquet(again / "predictions", columns=[*expected]).equals(expected)


def test_an_older_model_says_that_it_has_no_summaries(tmp_path):
    run_job(predict_job(RELEASED / "done/booster", RELEASED / "in/new.parquet", tmp_path, 1))
    found = manifest(tmp_path)
    assert "drift" not in found and found["notes"][0].startswith("Drift was not measured")


def test_the_report_shows_what_explain_finds(tmp_path, output, model):
    found, frame = manifest(output)["contributions"], visits(3000, 0)
    every = model.explain(frame).drop(columns="baseline")
    assert found["exact"] and 100 <= found["rows"] <= 1000
    for column in found["columns"]:
        sizes = every[column["name"]].abs()
        error = 4 * sizes.std() / found["rows"] ** 0.5
        assert column["mean"] == pytest.approx(sizes.mean(), abs=error)
    (member,) = (column for column in found["columns"] if column["name"] == "member")
    means = {each["name"]: each["mean"] for each in member["bins"]}
    expected = every.member.groupby(frame.member.astype(int).astype(str)).mean().to_dict()
    assert means == pytest.approx(expected, abs=0.15)
    page = Page.of(shutil.copytree(output, tmp_path / "out"))
    assert page.figures["Mean contributions"][0] == found["columns"][0]["name"]
    assert "(missing)" in page.figures["How score acts"]


@pytest.mark.parametrize(
    ("trees", "row_work", "training_rows", "rows"),
    [
        (8, 300, 1000, 1000),
        (2000, 3e5, 45_000, 143),
        (2000, 4e6, 15_000, 0),
        (2000, 4e6, 1e7, 1000),
    ],
)
def test_the_sample_costs_a_small_share_of_training(trees, row_work, training_rows, rows):
    explainer = Explainer(None, ["x"], [range(14)], 1, None, None, trees, row_work)
    assert exact_rows(explainer, training_rows) == rows
