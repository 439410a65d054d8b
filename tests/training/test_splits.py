"""Which rows are held out: the same on any number of ranks, and never trained on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from disttrain.job import JobSpec
from disttrain_worker.collectives import Alone
from disttrain_worker.features.order import nth_least
from tests.support.haste import HASTE
from tests.support.ranks import refusal, run_job
from tests.support.samples import FEATURES, job, people, saved, scores, trained

FRAME = people(1000)
RANDOM = np.random.default_rng(3)
FRAME["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 4000, 1000), "h")
FRAME["customer"] = [f"c{number}" for number in RANDOM.integers(0, 300, 1000)]
FRAME["rare"] = np.where(RANDOM.permutation(1000) < 20, "yes", "no")
FRACTIONS = {"validationFraction": 0.2, "testFraction": 0.1}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(FRAME, tmp_path_factory.mktemp("people") / "t.parquet")


def roles(output):
    """Each row's table."""
    held = pd.read_parquet(output / "held_out")
    assert held.row.is_unique
    return held.set_index("row").split.reindex(FRAME.index, fill_value="train")


def split_on_any_ranks(table, folder, **data):
    data = {"label": "bought", "features": FEATURES, **FRACTIONS, **data}
    (one, _), (three, about) = (
        trained(job(table, folder / str(n), replicas=n, params={"subsample": 0.8}, **data))
        for n in (1, 3)
    )
    found = roles(folder / "3")
    assert found.equals(roles(folder / "1"))
    assert about["rows"] == found.value_counts().to_dict()
    np.testing.assert_allclose(scores(one, FRAME), scores(three, FRAME), atol=1e-6)
    return found, three, about


def test_each_class_gives_its_share(table, tmp_path):
    found, _, about = split_on_any_ranks(table, tmp_path, label="rare")
    assert about["split"] == {"kind": "stratified"}
    assert about["rows"] == {"train": 700, "validation": 200, "test": 100}
    assert found[FRAME.rare == "yes"].value_counts().to_dict() == pytest.approx(
        {"train": 14, "validation": 4, "test": 2}, abs=1
    )


def test_the_latest_rows_are_held_out(table, tmp_path):
    data = {"split": {"time": "at"}, "features": [*FEATURES, "at"]}
    found, model, about = split_on_any_ranks(table, tmp_path, **data)
    spans = FRAME["at"].groupby(found).agg(["min", "max"])
    assert spans.loc["train", "max"] < spans.loc["validation", "min"]
    assert spans.loc["validation", "max"] < spans.loc["test", "min"]
    assert about["rows"] == pytest.approx({"train": 700, "validation": 200, "test": 100}, abs=2)
    assert about["features"] == [*FEATURES, "at_hour", "at_weekday", "at_month"]
    later = FRAME.assign(at=FRAME["at"] + pd.DateOffset(years=28))  # the same calendar
    np.testing.assert_array_equal(scores(model, later), scores(model, FRAME))
    assert not any("at random" in note for note in about["notes"])


def test_a_group_stays_on_one_side_and_is_no_feature(table, tmp_path):
    others = ["amount", "tier", "rare", "at"]
    data = {"split": {"group": "Customer"}, "features": None, "ignore": others}
    found, _, about = split_on_any_ranks(table, tmp_path, **data)
    assert found.groupby(FRAME.customer).nunique().max() == 1
    assert about["rows"] == pytest.approx({"train": 700, "validation": 200, "test": 100}, abs=8)
    assert (about["features"], about["split"]) == (
        FEATURES,
        {"kind": "group", "column": "customer"},
    )


@pytest.mark.parametrize("split", [None, {"time": "at"}])
def test_a_query_stays_on_one_side(tmp_path, split):
    frame = FRAME.assign(gain=(FRAME.bought == "yes") * 1)
    data = {"label": "gain", "group": "customer", "features": ["age", "score"], "split": split}
    found, _, _ = split_on_any_ranks(saved(frame, tmp_path / "t.csv"), tmp_path, **data)
    assert found.groupby(FRAME.customer).nunique().max() == 1 and found.nunique() == 3


def test_held_out_rows_come_with_the_models_predictions(table, tmp_path):
    data = {"label": "bought", "features": [*FEATURES, "at"], **FRACTIONS}
    model, about = trained(job(table, tmp_path, **data))
    for name, held in pd.read_parquet(tmp_path / "held_out").groupby("split"):
        rows = FRAME.iloc[held.row]
        assert held.bought.tolist() == rows.bought.tolist()
        assert held.prediction.tolist() == model.predict(rows).prediction.tolist()
        loss = log_loss(rows.bought, held.probability_yes)
        assert about["metrics"][name]["logloss"] == pytest.approx(loss, rel=1e-5)
    assert any("split: {time: at}" in note for note in about["notes"])


def test_test_rows_serve_no_decision_but_the_gate(table, tmp_path):
    other = people(300, seed=1)
    flipped = other.assign(bought=other.bought.map({"yes": "no", "no": "yes"}))

    def spec(name, frame):
        data = {"train": table, "label": "bought", "features": FEATURES}
        data["test"] = saved(frame, tmp_path / f"{name}.csv")
        return {"data": data, "xgboost": {}, "output": tmp_path / name}

    (_, true), (_, wrong) = (
        trained(spec(name, frame), env=HASTE)
        for name, frame in [("true", other), ("wrong", flipped)]
    )
    assert (tmp_path / "true/model.ubj").read_bytes() == (tmp_path / "wrong/model.ubj").read_bytes()
    assert true["metrics"]["test"]["auc"] == pytest.approx(
        1 - wrong["metrics"]["test"]["auc"], 1e-3
    )
    gate = {"qualityGate": {"metric": "auc", "atLeast": 0.6}, "xgboost": {"rounds": 5}}
    gated = spec("gated", flipped) | gate
    gated["data"]["validationFraction"] = 0.2
    assert "the test auc is" in refusal(gated)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("label", ["bought", "amount"])
def test_rows_without_a_label_are_as_if_absent(tmp_path, label, suffix):
    gaps = RANDOM.random(1000) < 0.1
    gaps[:400] = True  # all of one rank's
    holed = FRAME.assign(**{label: FRAME[label].mask(gaps)})
    data = {"label": label, "features": FEATURES, "params": {"subsample": 0.8}, **FRACTIONS}
    (clean, _), (model, about) = (
        trained(
            job(saved(frame, tmp_path / f"{n}.{suffix}"), tmp_path / str(n), replicas=n, **data)
        )
        for n, frame in ((1, FRAME[~gaps]), (3, holed))
    )
    np.testing.assert_allclose(scores(model, FRAME), scores(clean, FRAME), atol=1e-6)
    assert (about["rows"]["unlabelled"], sum(about["rows"].values())) == (gaps.sum(), 1000)
    assert not gaps[pd.read_parquet(tmp_path / "3/held_out").row].any()


@pytest.mark.parametrize(
    ("changes", "data", "message"),
    [
        ({"at": FRAME["at"].mask(FRAME.index == 6)}, {"split": {"time": "at"}}, "row 7"),
        ({"at": 2024}, {"split": {"time": "at"}}, "all have the same 'at'"),
        ({}, {"split": {"time": "customer"}}, "data.split.time needs numbers, dates"),
        ({"customer": ""}, {"split": {"group": "customer"}}, "decides the split, but is empty"),
        ({"bought": FRAME["at"].rank() > 950}, {"split": {"time": "at"}}, "of the class True"),
        (
            {"bought": FRAME.member * 1},
            {"group": "customer", "split": {"group": "tier"}},
            "the same in all rows of a query",
        ),
        ({}, {"split": {"group": "nobody"}}, "nobody"),
        ({"bought": None}, {}, "has a value in the label 'bought'"),
    ],
)
def test_a_split_that_cannot_be_made(tmp_path, changes, data, message):
    table = saved(FRAME.assign(**changes), tmp_path / "t.parquet")
    spec = job(table, tmp_path / "out", label="bought", features=FEATURES, **FRACTIONS, **data)
    assert message in refusal(spec)


def test_a_function_gets_the_same_split(table, tmp_path):
    (tmp_path / "f.py").write_text(
        "def main(job):\n"
        "    for name in ('train', 'validation', 'test'):\n"
        "        job.publish_table(name, job.dataset(name).to_arrow())\n"
    )
    data = {"label": "bought", "split": {"time": "at"}, **FRACTIONS}
    spec = job(table, tmp_path / "out", features=["amount"], **data)
    run_job(spec | {"xgboost": {"function": f"{tmp_path}/f.py:main"}})
    run_job(spec | {"output": tmp_path / "built-in"})
    for name, rows in FRAME.groupby(roles(tmp_path / "built-in")):
        found = pd.read_parquet(tmp_path / "out" / name)
        assert found.to_dict("list") == rows[["amount", "bought"]].to_dict("list")


@pytest.mark.parametrize("kind", [np.int64, np.uint64])
def test_the_nth_least_value(kind):
    limits = np.iinfo(kind)
    values = RANDOM.integers(limits.min, limits.max, 20, kind, endpoint=True)
    values = np.sort(np.concatenate([values, values[:5], np.array([limits.min, limits.max], kind)]))
    assert [nth_least(values, n + 1, Alone()) for n in range(len(values))] == values.tolist()


def test_the_positive_class_changes_neither_the_split_nor_the_labels(table, tmp_path):
    data = {"label": "bought", "features": FEATURES, **FRACTIONS}
    (plain, _), (flipped, about) = (
        trained(job(table, tmp_path / name, positiveLabel=name, **data)) for name in ("yes", "no")
    )
    assert roles(tmp_path / "no").equals(roles(tmp_path / "yes"))
    assert (flipped.predict(FRAME).prediction == plain.predict(FRAME).prediction).mean() > 0.9
    assert about["positiveClass"]["share"] == pytest.approx((FRAME.bought == "no").mean(), abs=0.01)


def test_a_group_is_the_same_however_it_is_spelt(tmp_path):
    frame = FRAME.assign(customer=FRAME.customer.str[1:].str.zfill(3))
    data = {"label": "bought", "features": FEATURES, "split": {"group": "customer"}, **FRACTIONS}
    for suffix in ("csv", "parquet"):
        run_job(job(saved(frame, tmp_path / f"t.{suffix}"), tmp_path / suffix, replicas=1, **data))
    assert roles(tmp_path / "csv").equals(roles(tmp_path / "parquet"))


def test_a_given_table_may_spell_the_splits_column_otherwise(table, tmp_path):
    test = saved(FRAME.rename(columns=str.upper), tmp_path / "test.parquet")
    data = {"label": "bought", "features": FEATURES, "split": {"group": "customer"}, "test": test}
    _, about = trained(job(table, tmp_path / "o", replicas=1, validationFraction=0.2, **data))
    assert about["intervals"]["test"]["unit"] == "group"


def test_constraints_cannot_count_features_that_a_split_moves():
    spec = job("t", "out", params={"monotone_constraints": [0, -1]}, split={"time": "at"})
    with pytest.raises(ValueError, match="must name them"):
        JobSpec.model_validate(spec)
