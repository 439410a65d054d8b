"""The ONNX graph encodes each kind of raw column to the very numbers that training saw."""

import unicodedata
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from disttrain_worker.export.onnx.encoding import encode
from disttrain_worker.export.onnx.graph import ML, Graph
from disttrain_worker.export.onnx.inputs import inputs_of
from disttrain_worker.features.encoding import Feature
from disttrain_worker.features.labels import Target
from disttrain_worker.features.rescaling import Rescaling
from disttrain_worker.features.signature import Signature
from tests.support.marks import slow_cases
from tests.support.networks import mlp
from tests.support.onnx_files import assert_answers, assert_exports, feed, open_session
from tests.support.samples import job, saved, trained
from tests.support.typed_tables import MORE_TYPES, typed_table

PARTS = {"parts": ["seconds", "hour", "weekday", "month"], "width": 4, "origin": 17 * 10**14}


def encoder(feature, kind):
    """A session that gives the column's features, with no model after them."""
    schema, graph = pa.schema({feature.column: kind}), Graph("/")
    inputs = inputs_of(Signature.of([feature], Target(problem="regression"), schema))
    graph.output("features", encode(graph, inputs, range(feature.width), np.nan), ["n", "width"])
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid(ML, 3)]
    model = helper.make_model(graph.proto("test"), ir_version=9, opset_imports=opsets)
    return open_session(model.SerializeToString())


def assert_encodes(values, text=None, **fields):
    feature = Feature(column="x", **fields)
    session = encoder(feature, values.type)
    (found,) = session.run(None, feed(session, pa.table({"x": text or values})))
    np.testing.assert_array_equal(found, feature.encode(values))
    return found


SCRIPTS = ["Zürich", "Straße", "ΟΔΟΣ", "Москва", "東京", "القاهرة", "दिल्ली", "한국", "🙂", "İzmir"]
SYMBOLS = ["a.b", "a|b", "(", "\\d", "[x]", "a\nb", "a\0b", " padded", "two words", "$^*+?"]
NUMBERS = ["0", "7", "70", "-7", "1.50", "0.5", "1e3", "True"]


@pytest.mark.parametrize(
    "names", [SCRIPTS, SYMBOLS, NUMBERS, ["a", "A", "b", " b", "é", "false"]], ids=lambda n: n[0]
)
def test_text_in_any_script_and_spelling(names):
    changes = [str, str.strip, str.lower, str.upper, str.swapcase, str.casefold]
    changes += [lambda n: unicodedata.normalize("NFD", n), "\u3000{}\t\n".format]
    changes += [pattern.format for pattern in ("{}0", "0{}", "+{}", "{}.", "{}.00", "{}x")]
    values = [change(name) for name in names for change in changes]
    values += ["axb", "5", ".5", ".0", "-0", ".", "unseen", None]
    codes = assert_encodes(pa.array(values), kind="category", categories=names)
    assert np.isnan(codes).sum() < len(codes) * 0.7


def test_thousands_of_categories_in_other_spellings():
    names = [f"Shop number {number}" for number in range(3000)]
    values = pa.array([f" {name.upper()}" for name in [*names, "Shop number 3000"]])
    codes = assert_encodes(values, kind="category", categories=names)
    assert codes[:-1, 0].tolist() == list(range(3000))


@pytest.mark.parametrize(
    ("categories", "values"),
    [
        ([5, -3, 0, 2**40], [*range(-5, 7), 2**40, 2**40 + 1]),
        ([2**59, 2**59 + 1], [2**59 + step for step in range(-1, 3)]),
        (["0.1", "2", "1e-7"], [0.1, 2.0, 1e-7, 0.3]),
    ],
)
def test_numbers_as_categories(categories, values):
    assert_encodes(pa.array([*values, None]), kind="category", categories=categories)


@pytest.mark.parametrize(
    "zone",
    [
        None,
        "America/New_York",
        *slow_cases("UTC", "+05:45", "Australia/Lord_Howe", "Africa/Casablanca"),
    ],
)
def test_times_across_the_centuries_and_the_clocks_changes(zone):
    far = np.random.default_rng(0).integers(-62 * 10**15, 253 * 10**15, 1000)
    year = np.arange(1_704_067_200, 1_735_689_600, 3 * 1800) * 10**6
    ticks = pa.array([*far, *year, *(year - 1), None])
    text = ticks.cast(pa.timestamp("us", zone and "-03:30")).cast(pa.string())
    assert_encodes(ticks.cast(pa.timestamp("us", zone)), text, kind="instant", zone=zone, **PARTS)


@pytest.mark.parametrize(
    ("zone", "texts"),
    [
        (None, ["2024-02-29", "2024-02-29 23:59", "2000-02-29T01:02:03", "1969-12-31 23:59:59.5"]),
        ("Asia/Tokyo", [f"2024-03-31T20:15:00{z}" for z in ("Z", "+02", "-0030", "-09:30")]),
    ],
)
def test_the_ways_to_write_a_time(zone, texts):
    times = pa.array([*map(datetime.fromisoformat, texts), None, None], pa.timestamp("us", zone))
    assert_encodes(times, pa.array([*texts, "", "NaT"]), kind="instant", zone=zone, **PARTS)


@pytest.mark.parametrize(
    ("zone", "text", "problem"),
    [
        (None, "03/05/2024", "holds text that is no date in ISO 8601"),
        (None, "2023-02-29", "holds text that is no date in ISO 8601"),
        (None, "2024-03-05T10:00Z", "has times with a zone, but had none in training"),
        ("UTC", "2024-03-05", "has times with no zone, but had one in training"),
    ],
)
def test_a_wrong_time_fails_the_run_and_names_its_column(zone, text, problem):
    session = encoder(Feature(column="x", kind="instant", zone=zone), pa.timestamp("us", zone))
    with pytest.raises(InvalidArgument, match=f"column 'x' {problem}"):
        session.run(None, {"x": np.array(["", text], object)})


@pytest.mark.parametrize(
    ("kind", "knots"),
    [
        (pa.int64(), [20240115]),
        (pa.int64(), [-(2**62) - 3]),
        (pa.int64(), [-(2**60), -(2**60) + 7, 0, 2**53, 2**53 + 3, 2**62 + 1]),
        (pa.uint64(), [2**64 - 5000]),
        (pa.decimal128(38), [10**29 + 1, 10**29 + 9]),
        (pa.float64(), [0.5, 1e9, 1e9 + 0.25]),
    ],
)
def test_numbers_that_float32_would_merge(kind, knots):
    values = [knot + step for knot in knots for step in (-2049, -1024, -1, 0, 1, 2, 1025)]
    values += [np.inf, -np.inf] * pa.types.is_floating(kind)
    rescalings = {0: Rescaling(knots=knots)}
    assert_encodes(pa.array([*values, 0, None], kind), kind="number", rescalings=rescalings)


@pytest.mark.parametrize("learner", [job, *slow_cases(mlp)])
def test_a_table_of_every_type(tmp_path, learner):
    pq.write_table(table := typed_table(400, MORE_TYPES), path := tmp_path / "t.parquet")
    model, _ = trained(learner(path, tmp_path / "m", replicas=1, label="y", categorical=["code"]))
    session = open_session(model.export("onnx", tmp_path / "model.onnx"))
    assert [each.name for each in session.get_inputs()] == table.column_names[:-1]
    (found,) = session.run(None, feed(session, table))
    error = np.abs(found - model.predict(table).prediction).max()
    assert found.std() > 0.1 and error <= (0 if learner is job else 1e-5)
    empty = {name: values[:0] for name, values in feed(session, table).items()}
    assert session.run(None, empty)[0].shape == (0,)


@pytest.mark.parametrize(("learner", "last"), [(job, 20_000), *slow_cases((mlp, 40))])
def test_sparse_rows(tmp_path, learner, last):
    """An index that is absent differs from one that holds 0, and one needs rescaling."""
    random, rows, lines = np.random.default_rng(0), [], []
    for _ in range(400):
        values = {1: random.integers(2), 5: random.normal(), last: 10**9 + random.integers(4)}
        rows.append({at: float(value) for at, value in values.items() if random.random() < 0.7})
        label = sum(value % 10 + 1 for value in rows[-1].values())
        lines.append(" ".join([str(label), *(f"{at}:{value}" for at, value in rows[-1].items())]))
    (path := tmp_path / "t.libsvm").write_text("\n".join(lines))
    model, _ = trained(learner(path, tmp_path / "m", replicas=1))
    assert model.signature.features[0].rescalings
    rows = pa.array([*rows, {last + 9: 1.0}], pa.map_(pa.int32(), pa.float64()))
    session = assert_exports(model, pa.table([rows], model.features), tmp_path)
    (found,) = session.run(None, {model.features[0]: np.empty((1, 0, 2))})
    assert found == pytest.approx(model.predict({model.features[0]: [{}]}).prediction)


def test_sets_of_many_categories(tmp_path):
    random = np.random.default_rng(0)
    shops = random.integers(0, 300, 4000)
    rows = pd.DataFrame({"shop": [f"s{n}" for n in shops], "y": random.normal(size=300)[shops]})
    rows.loc[::9, "shop"] = None
    params = {"max_cat_to_onehot": 1, "max_cat_threshold": 200}
    path = saved(rows, tmp_path / "t.parquet")
    model, _ = trained(job(path, tmp_path / "m", replicas=1, label="y", params=params))
    assert any(tree.count(",") > 100 for tree in model.native.get_dump())
    assert_exports(model, pa.Table.from_pandas(rows), tmp_path, exact=True)


def test_an_outputs_name_and_the_empty_text_are_free_for_a_column(tmp_path, caplog):
    rows = pd.DataFrame({"prediction": ["", "a", None] * 50, "y": [1.0, 5.0, 9.0] * 50})
    path = saved(rows, tmp_path / "t.parquet")
    model, _ = trained(job(path, tmp_path / "m", replicas=1, label="y"))
    session = open_session(model.export("onnx", tmp_path / "model.onnx"))
    assert "is named 'prediction_'" in caplog.text and "value as '<missing>'" in caplog.text
    outputs = session.run(None, {"prediction_": np.array(["", "a", "<missing>"], object)})
    assert_answers(outputs, model.predict(rows[:3]))
    assert len(set(outputs[0])) == 3
