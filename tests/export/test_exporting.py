"""What every format shares: the probe rows, the check, and the care for what is at the path."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pytest

from disttrain import ExportError, OutputError, SpecError, load_model
from disttrain_worker.export import FORMATS
from disttrain_worker.export.probe import probe_rows
from disttrain_worker.features.encoding import encode
from tests.support.marks import slow_cases
from tests.support.samples import FEATURES, job, people, saved, trained

DONE = Path(__file__).parents[1] / "released/0.1.0/done"


@pytest.fixture(scope="module")
def model():
    return load_model(DONE / "booster")


@pytest.fixture
def export(monkeypatch):
    """Exports a folder whose answers are those of `predict`, after `change(answers, rows)`."""

    def export(model, to, change=lambda answers, rows: answers):
        def write(model, path):
            path.mkdir()
            (path / "marker").write_text(repr(model))

        def score(path, rows):
            return change(model.predict(rows, allow_unseen=model.features), rows)

        writer = SimpleNamespace(
            write=write, score=score, is_export=lambda path: (path / "marker").exists()
        )
        monkeypatch.setitem(FORMATS, "toy", ())
        monkeypatch.setitem(sys.modules, "disttrain_worker.export.toy", writer)
        return model.export("toy", to)

    return export


def test_the_probe_reaches_each_category_and_both_sides_of_each_split(model):
    probe, features = probe_rows(model), model.signature.features
    assert probe.equals(probe_rows(model)) and all(column.null_count for column in probe.columns)
    towns = set(probe["town"].drop_null().to_pylist())
    assert towns > set(features[3].categories) and None in map(features[3].code_of, towns)
    block = encode(features, probe.to_batches()[0], None, 0)
    splits = model.native.trees_to_dataframe().dropna(subset="Split")
    assert len(splits) > 20
    for name, threshold in zip(splits.Feature, splits.Split.astype(np.float32), strict=True):
        values = block[:, model.native.feature_names.index(name)]
        step = {"score": 1e-6, "gain": 1e-3, "joined": 86_400, "seen": 8}.get(name, 1)
        assert threshold - values[values < threshold].max() <= step
        assert values[values >= threshold].min() - threshold < step


def test_a_difference_is_refused_with_its_column_and_nothing_is_written(model, export, tmp_path):
    def wrong_for_one_town(answers, rows):
        answers.iloc[np.asarray(pc.equal(rows["town"], "town c").fill_null(False)), 2] += 2e-5
        return answers

    with pytest.raises(ExportError, match=r"more than 1e-05 in \d+ of 2,048.*'town' is 'town c'$"):
        export(model, tmp_path / "out", wrong_for_one_town)
    assert not list(tmp_path.iterdir())


def test_a_wrong_label_is_refused_although_the_probabilities_are_right(model, export, tmp_path):
    def first_class(answers, _):
        return answers.assign(prediction=model.classes[0])

    with pytest.raises(ExportError, match="prediction is no and not yes"):
        export(model, tmp_path / "out", first_class)


@pytest.mark.parametrize("scale", [300_000, *slow_cases(1e-7)])
def test_a_regression_is_checked_relative_to_its_size(export, tmp_path, scale):
    rows = people(200).eval(f"y = (amount - 1) * {scale}")
    params = {"gamma": 0, "min_child_weight": 0}
    spec = job(saved(rows, tmp_path / "t.parquet"), tmp_path / "m", replicas=1, params=params)
    spec["data"] |= {"label": "y", "features": FEATURES}
    model, _ = trained(spec)
    export(model, tmp_path / "out", lambda answers, _: answers * (1 + 5e-6))
    for wrong in 1 + 3e-5, np.nan:
        with pytest.raises(ExportError, match="differs from `predict`"):
            export(model, tmp_path / "out", lambda answers, _, by=wrong: answers * by)


def test_a_difference_in_every_row_blames_the_model(model, export, tmp_path):
    with pytest.raises(ExportError, match="the model itself is not converted correctly"):
        export(model, tmp_path / "out", lambda answers, _: answers.assign(probability_no=2.0))


def test_an_earlier_export_is_replaced_only_by_a_sound_one(model, export, tmp_path):
    (out := tmp_path / "out").mkdir()
    (link := tmp_path / "link").symlink_to(out)
    export(model, link)
    other = load_model(DONE / "median")
    with pytest.raises(ExportError):
        export(other, link, lambda answers, _: answers + 1)
    assert (out / "marker").read_text() == repr(model)
    export(other, link)
    assert (out / "marker").read_text() == repr(other) and link.is_symlink()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match=r"holds notes\.txt"):
        export(model, link)
    assert sorted(tmp_path.rglob("*")) == [link, out, out / "marker", out / "notes.txt"]


def test_an_onnx_file_replaces_its_like_and_nothing_else(model, tmp_path):
    path = load_model(DONE / "median").export("onnx", tmp_path / "model.onnx")
    earlier = path.read_bytes()
    assert model.export("onnx", path).read_bytes() != earlier
    (tmp_path / "theirs.onnx").write_bytes(theirs := earlier.replace(b"disttrain", b"some tool"))
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name in "theirs.onnx", "theirs.onnx/model.onnx", "empty", "pipe", ".":
        with pytest.raises(OutputError):
            model.export("onnx", tmp_path / name)
    assert (tmp_path / "theirs.onnx").read_bytes() == theirs and len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("format", "to", "problem"),
    [("pmml", "m", "use onnx or mlflow"), ("onnx", "s3://b/m.onnx", "a path on this machine")],
)
def test_wrong_arguments(model, format, to, problem):
    with pytest.raises(SpecError, match=problem):
        model.export(format, to)
