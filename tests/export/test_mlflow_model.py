"""The MLflow export, as MLflow's own loader and server run it."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from disttrain import OutputError, load_model
from tests.support.environments import environment, run_python
from tests.support.mlflow_serving import assert_served, linked_environment, records_of, serving
from tests.support.networks import mlp
from tests.support.ranks import free_port
from tests.support.samples import FEATURES, job, people, saved, trained
from tests.support.typed_tables import MORE_TYPES, typed_table

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
STOCK = Path(__file__).parents[1] / "prediction/stock_models"


def customers(rows, seed):
    """With whole numbers that have gaps, both as a number and as a category, and with times."""
    frame, random = people(rows, seed), np.random.default_rng(seed)
    days = pd.to_timedelta(frame.age + random.integers(9, size=rows), "D")
    frame["joined"] = (pd.Timestamp("2024-01-01") + days).dt.date
    frame["seen"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + days / 7
    frame["shop"] = (frame.bought == "yes") * 100 + random.integers(200, size=rows) // 50 * 50
    frame = frame.astype({"age": "Int64", "shop": "Int64", "member": "boolean"})
    for name in ("age", "shop", "member", "joined", "seen"):
        frame.loc[random.random(rows) < 0.1, name] = None
    return frame.replace({"town": {"town b": "東京"}})


def raw_rows(count):
    frame = customers(count, 1).replace("town a", "a new town")
    rows = records_of(frame.assign(joined=frame.joined.map(str, na_action="ignore")))
    rows[0] |= {"age": 37.5, "shop": 7, "a column of no interest": [1]}
    return rows


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, features = tmp_path_factory.mktemp("mlflow"), [*FEATURES, "joined", "seen", "shop"]
    table = saved(customers(600, 0), folder / "t.parquet")
    data = {"label": "bought", "features": features, "categorical": ["shop"]}
    spec = job(table, folder / "m", replicas=1, rounds=20, **data) | {"threshold": {"value": 0.3}}
    model, _ = trained(spec)
    return model, model.export("mlflow", folder / "export")


@pytest.fixture(scope="module")
def post(exported, tmp_path_factory):
    requirements = (exported[1] / "requirements.txt").read_text().splitlines()
    programs = linked_environment(tmp_path_factory.mktemp("serving"), requirements)
    command = f"mlflow models serve -m {exported[1]} --env-manager local -p {(port := free_port())}"
    with serving(programs, command, programs.parent):
        yield partial(requests.post, f"http://127.0.0.1:{port}/invocations")


def loaded(path):
    from mlflow import pyfunc

    return pyfunc.load_model(str(path))


def answers(path, request=None):
    """From the handler of MLflow's server, by default to the export's own example."""
    from mlflow.pyfunc.scoring_server import invocations

    model, example = loaded(path), (path / "serving_input_example.json").read_text()
    body, schema = json.dumps(request) if request else example, model.metadata.get_input_schema()
    return json.loads(invocations(body, "application/json", model, schema).response)["predictions"]


@pytest.mark.slow
def test_the_server_answers_raw_rows_with_only_its_requirements(exported, post):
    """In one test, since each test process would otherwise start a server."""
    (model, path), rows = exported, raw_rows(60)
    expected = model.predict(rows)
    assert (expected.prediction != np.where(expected.probability_yes > 0.5, "yes", "no")).any()
    assert_served(post(json={"dataframe_records": rows}).json(), expected)
    assert_served(post(json={"inputs": rows}).json(), expected)
    split = {"columns": list(rows[1]), "data": [list(row.values()) for row in rows[1:]]}
    assert_served(post(json={"dataframe_split": split}).json(), expected[1:])
    text = pd.DataFrame(rows).to_csv(index=False).encode()
    assert_served(post(data=text, headers={"Content-Type": "text/csv"}).json(), expected)
    for row in [*rows[:4], dict.fromkeys(model.features)]:
        assert_served(post(json={"dataframe_records": [row]}).json(), model.predict(row))

    local = [rows[1] | {"seen": "2024-01-09T10:00:00"}]
    refused = post(json={"dataframe_records": local})
    assert refused.status_code == 400 and "column 'seen'" in refused.json()["message"]
    request = {"dataframe_records": local, "params": {"time_zone": "Europe/Oslo"}}
    assert_served(post(json=request).json(), model.predict(local, time_zone="Europe/Oslo"))
    refused = post(json={"dataframe_records": [{"age": 3}]})
    assert refused.status_code == 400 and "missing inputs ['score'" in refused.json()["message"]

    example = json.loads((path / "serving_input_example.json").read_text())
    assert_served(
        post(json=example).json(), model.predict(pd.DataFrame(**example["dataframe_split"]))
    )


HANDLER = """
import importlib.util, sys
from mlflow.pyfunc import load_model, scoring_server
assert not importlib.util.find_spec("disttrain")
model = load_model(sys.argv[1])
schema = model.metadata.get_input_schema()
print(scoring_server.invocations(sys.argv[2], "application/json", model, schema).response)
"""


def test_the_servers_handler_needs_only_the_requirements(exported, tmp_path):
    (model, path), rows = exported, raw_rows(30)
    libraries = environment(tmp_path, (path / "requirements.txt").read_text().splitlines())
    answer = run_python(libraries, HANDLER, path, json.dumps({"dataframe_records": rows}))
    assert json.loads(answer)["predictions"] == model.predict(rows).to_dict("records")


@pytest.mark.slow
def test_a_network_needs_only_its_requirements(tmp_path):
    model = load_model(RELEASED / "done/mlp")
    path, example = model.export("mlflow", tmp_path / "export"), "serving_input_example.json"
    libraries = environment(tmp_path, (path / "requirements.txt").read_text().splitlines())
    answer = run_python(libraries, HANDLER, path, (path / example).read_text())
    rows = pd.DataFrame(**json.loads((path / example).read_text())["dataframe_split"])
    assert json.loads(answer)["predictions"] == model.predict(rows).to_dict("records")


def test_a_frame_keeps_its_types_and_its_index(exported):
    (model, path), frame = exported, customers(60, 2).set_axis(range(60, 0, -1))
    for rows in frame, frame.astype({"age": float, "shop": float, "town": "category"}):
        pd.testing.assert_frame_equal(loaded(path).predict(rows), model.predict(rows))


def test_the_signature_names_the_columns_and_the_answers(exported):
    model, path = exported
    signature = loaded(path).metadata.signature
    assert signature.inputs.input_names() == model.features
    outputs = [(each.name, each.type.name) for each in signature.outputs]
    assert outputs == [
        ("prediction", "string"),
        ("probability_no", "float"),
        ("probability_yes", "float"),
    ]


@pytest.mark.slow
def test_it_replaces_only_an_earlier_export(exported, tmp_path, monkeypatch):
    for name in ("uv.lock", "pyproject.toml", "MLmodel"):
        (tmp_path / name).write_text("")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="is no earlier export"):
        exported[0].export("mlflow", tmp_path)
    model = load_model(RELEASED / "done/median")
    for each in exported[0], model:
        path = each.export("mlflow", "export")
    assert loaded(path).metadata.signature.inputs.input_names() == model.features
    assert not (path / "uv.lock").exists()


@pytest.mark.slow
@pytest.mark.parametrize("learner", [job, mlp])
def test_a_table_of_every_type(tmp_path, learner):
    pq.write_table(table := typed_table(400, MORE_TYPES), file := tmp_path / "t.parquet")
    model, _ = trained(learner(file, tmp_path / "m", replicas=1, label="y", categorical=["code"]))
    path = model.export("mlflow", tmp_path / "export")
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    pd.testing.assert_frame_equal(loaded(path).predict(frame), model.predict(table))
    assert len(answers(path)) == 1
    assert ("torch==" in (path / "requirements.txt").read_text()) == (learner is mlp)


@pytest.mark.slow
def test_sparse_rows_in_json(tmp_path):
    lines = [f"{k % 3 + k % 2} 1:{k % 3} {5 + k % 2}:1" for k in range(90)]
    (file := tmp_path / "t.libsvm").write_text("\n".join(lines))
    model, _ = trained(job(file, tmp_path / "m", replicas=1))
    path, rows = model.export("mlflow", tmp_path / "export"), [{1: 2.0, 6: 1.0}, {5: 1.0}, {}]
    request = {"dataframe_records": [{model.features[0]: row} for row in rows]}
    table = pa.table([pa.array(rows, pa.map_(pa.int32(), pa.float64()))], model.features)
    assert answers(path, request) == model.predict(table).to_dict("records")
    assert len(answers(path)) == 1


def test_a_stock_model_keeps_the_options_that_it_was_opened_with(tmp_path):
    model = load_model(STOCK / "1.7.6/codes.json", category_codes=True)
    assert len(answers(model.export("mlflow", tmp_path / "export"))) == 1
