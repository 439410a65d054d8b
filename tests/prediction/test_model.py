"""`Model` from Python: every kind of input, its attributes, pickles and threads."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
import xgboost

from disttrain.errors import DataError, SpecError
from disttrain_worker.prediction import load_model
from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import job, people, saved, trained
from tests.support.typed_tables import typed_table

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
ROWS = 400
TABLE = typed_table(ROWS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    pq.write_table(TABLE, table := folder / "t.parquet")
    run_job(job(table, folder / "m", replicas=1, rounds=30, label="y"))
    run_job({"predict": {"model": folder / "m", "input": table}, "output": folder / "p"})
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "m")


@pytest.fixture(scope="module")
def expected(folder):
    return pd.read_parquet(folder / "p/predictions")


def nullable(table):
    types = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=(types | {pa.bool_(): pd.BooleanDtype()}).get)


FORMS = {
    "table": lambda table: pa.concat_tables([table[:7], table[7:]]),
    "batch": lambda table: table.to_batches()[0],
    "views": lambda table: pa.table(pl.from_arrow(table)),
    "polars": pl.from_arrow,
    "polars columns": lambda table: pl.from_arrow(table).to_dict(),
    "pandas": nullable,
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda table: nullable(table).astype(object),
    "pandas records": lambda table: nullable(table).to_dict("records"),
    "records": lambda table: table.to_pylist(),
    "short records": lambda t: [
        {k: v for k, v in r.items() if v is not None} for r in t.to_pylist()
    ],
    "lists": lambda table: table.to_pydict(),
    "arrow columns": lambda table: dict(zip(table.column_names, table.columns, strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_rows_scores_as_in_a_job(model, expected, form):
    pd.testing.assert_frame_equal(model.predict(FORMS[form](TABLE)), expected, check_exact=True)


def test_records_score_alone_as_together_also_from_several_threads(model, expected):
    fresh = pickle.loads(pickle.dumps(model))  # so that the threads race to fill its caches
    with ThreadPoolExecutor(4) as pool:
        answers = pd.concat(pool.map(fresh.predict, TABLE.to_pylist()), ignore_index=True)
    pd.testing.assert_frame_equal(answers, expected, check_exact=True)


def test_one_records_unseen_category_is_logged_and_counts_as_missing(model, caplog):
    record = TABLE.to_pylist()[0]
    with caplog.at_level("INFO"):
        missing = model.predict(record | {"town": None})
        assert not caplog.text
        pd.testing.assert_frame_equal(model.predict(record | {"town": "z"}), missing)
    assert "1 of the 1 values in column 'town' of the frame are no category" in caplog.text


def test_records_of_text_score_as_their_values(model, expected):
    columns = ["serial", "hash", "price", "tick", "seen", "day"]
    for at, record in enumerate(TABLE[:20].to_pylist()):
        text = {name: str(record[name]) for name in columns if record[name] is not None}
        assert model.predict(record | text).prediction[0] == expected.prediction[at]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("order", [1, -1])
def test_times_with_and_without_a_zone_in_one_column_are_refused(model, zone, order):
    record, naive = TABLE.to_pylist()[0], pd.Timestamp("2024-11-03 15:00")
    records = [record | {"tick": at} for at in (naive, naive.tz_localize("Asia/Tokyo"))]
    with pytest.raises(DataError, match="'tick' mixes times with and without a time zone"):
        model.predict(records[::order], time_zone=zone)


def test_a_date_does_not_cost_the_next_record_its_hour(model):
    record = TABLE.to_pylist()[0]
    records = [record | {"seen": at} for at in (date(2024, 11, 3), datetime(2024, 11, 3, 8))]
    alone = [model.predict(each, time_zone="UTC").prediction[0] for each in records]
    assert alone[0] != alone[1]
    assert model.predict(records, time_zone="UTC").prediction.tolist() == alone


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TABLE.drop_columns("day"), r"lacks columns .*\['day'\]"),
        (TABLE.append_column("day", TABLE["day"]), "several columns named 'day'"),
        (TABLE.to_pydict() | {"day": [None]}, r"lengths \[1, 400\]"),
        (TABLE.to_pylist()[0] | {"vector [m]": 3}, r"'vector \[m\]' does not hold"),
        ("t.parquet", "not str"),
    ],
)
def test_rows_that_form_no_table_of_the_features_are_refused(model, rows, message):
    with pytest.raises(DataError, match=message):
        model.predict(rows)


def test_a_boosters_attributes(folder, model, expected):
    stock = xgboost.Booster(model_file=folder / "m/model.ubj")
    assert model.native.save_raw() == stock.save_raw()
    model.native.set_param("base_score", 0)
    pd.testing.assert_frame_equal(model.predict(TABLE), expected)
    assert model.features == TABLE.column_names[:-1]
    assert (model.classes, model.metrics) == (None, manifest(folder / "m")["metrics"])
    assert load_model(folder / "m/model.ubj").metrics == {}
    assert repr(model).startswith("<Model: XGBoost regression, label='y', features=['town', ")

    gains = json.loads((folder / "m/feature_importance.json").read_text())["total_gain"]
    shares = {
        column: sum(gain for name, gain in gains.items() if name.startswith(column[:6]))
        / sum(gains.values())
        for column in model.features
    }
    assert model.importances == pytest.approx(shares)
    assert list(model.importances) == sorted(shares, key=shares.get, reverse=True)
    assert [name for name, share in shares.items() if not share] == ["constant"]


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_the_importances_of_a_stock_model_without_names(tmp_path, booster):
    values = np.random.default_rng(0).normal(size=(200, 3))
    matrix = xgboost.DMatrix(values, 3 * values[:, 2] - values[:, 0])
    xgboost.train({"booster": booster}, matrix, 10).save_model(tmp_path / "m.json")
    assert list(load_model(tmp_path / "m.json").importances) == ["2", "0", "1"]


def test_sparse_records_and_importances(tmp_path):
    (table := tmp_path / "t.libsvm").write_text("0 1:1 4:1\n9 1:1 4:5\n" * 20)
    model, _ = trained(job(table, tmp_path / "m", replicas=1, rounds=30))
    (column,) = model.features
    assert model.importances == {f"{column}[4]": 1}
    answer = model.predict([{column: {1: 1, 4: 5}}, {column: {4: 1}}])
    np.testing.assert_allclose(answer.prediction, [9, 0], atol=0.01)


@pytest.mark.parametrize(("name", "library"), [("booster", "xgboost"), ("mlp", "torch")])
def test_a_pickle_scores_in_another_process_without_the_output(tmp_path, name, library):
    model = load_model(shutil.copytree(RELEASED / "done" / name, tmp_path / "m"))
    rows = pq.read_table(RELEASED / "in/new.parquet")
    joblib.dump((model, rows), tmp_path / "in.joblib")
    shutil.rmtree(tmp_path / "m")
    code = (
        "import sys, joblib; model, rows = joblib.load(sys.argv[1]);"
        " joblib.dump((model.predict(rows), model.metrics), sys.argv[1]); model.native;"
        " print(*{'torch', 'xgboost', 'polars'} & set(sys.modules))"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "in.joblib"], text=True
    )
    assert loaded.split() == [library]
    answer, metrics = joblib.load(tmp_path / "in.joblib")
    pd.testing.assert_frame_equal(answer, model.predict(rows), check_exact=True)
    assert metrics == manifest(RELEASED / "done" / name)["metrics"]


@pytest.mark.parametrize("name", ["mlp", "gnn", "gnn-on-parts"])
def test_a_networks_attributes(name):
    output, draws = RELEASED / "done" / name, torch.get_rng_state()
    model, found = pickle.loads(pickle.dumps(load_model(output))), manifest(output)
    weights = safetensors.torch.load_file(output / "model.safetensors")
    torch.testing.assert_close(dict(model.native.state_dict()), weights, rtol=0, atol=0)
    assert torch.equal(draws, torch.get_rng_state())
    assert model.features == (found["features"] if name == "mlp" else ["user", "item"])
    assert (model.classes, model.metrics) == (found["classes"], found["metrics"])
    assert model.importances is None


def test_a_gnn_refuses_a_table(tmp_path):
    output, message = RELEASED / "done/gnn", "scores the nodes of a graph"
    with pytest.raises(DataError, match=message):
        load_model(output).predict({"user": [1.0]})
    task = {"model": output, "input": saved(people(5), tmp_path / "in.csv")}
    assert message in refusal({"predict": task, "output": tmp_path / "o"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"csv": {"decimall": ","}}, "csv.decimall: unknown field; did you mean decimal"),
        ({"csv": ","}, "csv: must be a mapping"),
        ({"allow_unseen": "town"}, "allow_unseen: must be a list"),
    ],
)
def test_a_wrong_option_is_a_spec_error(options, words):
    with pytest.raises(SpecError, match=words):
        load_model(RELEASED / "done/booster").predict([], **options)
