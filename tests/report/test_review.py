"""What a reviewer reads on the page, against scikit-learn on the held-out predictions."""

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, precision_recall_fscore_support, roc_auc_score

from disttrain_worker.report import facts, figures, tables
from disttrain_worker.report.published import Published, read_output
from disttrain_worker.report.wording import measure
from tests.support.haste import HASTE
from tests.support.pages import Page
from tests.support.ranks import manifest, run_job
from tests.support.samples import people, saved

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """A default job on one rank: its rows, its output and its page."""
    folder = tmp_path_factory.mktemp("reviewed")
    frame = people(900).drop(columns=["amount", "tier"]).assign(day=np.arange(900) // 3)
    frame["town"] = frame.town.replace("town a", "<b>a</b>")
    frame.loc[:9, "bought"] = None
    data = {"label": "bought", "split": {"time": "day"}, "testFraction": 0.25, "where": "age > 20"}
    data |= {"train": saved(frame, folder / "t.parquet"), "segments": ["town"]}
    spec = {"replicas": 1, "data": data, "xgboost": {}, "threshold": {"value": 0.4}}
    run_job(spec | {"output": folder / "out"}, env=HASTE)
    return frame, folder / "out", Page.of(folder / "out")


def changed(output, **fields):
    return Published.model_validate(manifest(output) | {"location": "out"} | fields)


def lines(figure):
    axes = Figure().add_subplot()
    figure.draw(axes)
    return [line.get_xydata() for line in axes.lines]


def test_it_says_what_was_measured(reviewed):
    frame, output, page = reviewed
    found, kept = manifest(output), frame.query("age > 20")
    test = pd.read_parquet(output / "held_out/test")
    train = kept.dropna(subset="bought").query(f"day < {test.day.min()}")
    assert page.after("Label") == "bought"
    share = (train.bought == "yes").mean()
    assert page.after("Positive class") == f"yes, {share:.1%} of the training rows"
    assert page.after("Threshold").startswith("0.4")
    assert page.after("The rows").endswith("by time: they are the latest by day.")
    assert {name: int(cells[0][0]) for name, cells in page.tables["The rows"].items()} == {
        "train": len(train),
        "validation": len(pd.read_parquet(output / "held_out/validation")),
        "test": len(test),
        "filtered": len(frame) - len(kept),
        "unlabelled": kept.bought.isna().sum(),
    }
    assert "age > 20" in page.after("filtered") and "for a trial" in page.after("validation")
    assert found["notes"] and set(found["notes"]) <= set(page.texts)
    shown = next(text for text in page.texts if text.startswith("spec:"))
    assert yaml.safe_load(shown) == {"spec": found["spec"]}


def test_the_test_figures_lead_beside_a_constant(reviewed):
    _, output, page = reviewed
    found, test = manifest(output), pd.read_parquet(output / "held_out/test")
    constant = np.full(len(test), found["positiveClass"]["share"])
    own, other = (measure(log_loss(test.bought, p)) for p in (test.probability_yes, constant))
    interval = " to ".join(map(measure, found["intervals"]["test"]["metrics"]["logloss"]))
    headline = page.texts[page.texts.index("logloss") :][1:5]
    assert headline == [own, "test", f"95%: {interval}", f"a constant gets {other}"]
    assert page.tables["Metrics"]["logloss"][:2] == [[own, interval], [other]]
    assert page.tables["Metrics"][""][::2] == [["model"], ["trial"], ["model"]]


def test_classes_and_segments(reviewed):
    _, output, page = reviewed
    test = pd.read_parquet(output / "held_out/test")
    *expected, _ = precision_recall_fscore_support(test.bought, test.prediction)
    for name, values in zip(("no", "yes"), np.transpose(expected), strict=True):
        assert page.tables["Each class"][name][2:] == [[measure(value)] for value in values]
    for name, rows in ("<b>a</b>", test.town == "<b>a</b>"), ("(missing)", test.town.isna()):
        loss = log_loss(test.bought[rows], test.probability_yes[rows], labels=["no", "yes"])
        assert page.tables["By town"][name][:2] == [[str(rows.sum())], [measure(loss)]]
    assert "b" not in {tag for tag, _ in page.elements}


def test_the_roc_curve_has_the_models_area_and_threshold(reviewed):
    test = pd.read_parquet(reviewed[1] / "held_out/test")
    curve, _, dot = lines(next(figures.quality(read_output(str(reviewed[1])))))
    area = np.trapezoid(curve[:, 1], curve[:, 0])
    assert area == pytest.approx(roc_auc_score(test.bought, test.probability_yes), abs=0.005)
    assert dot[0] == pytest.approx((test.prediction == "yes").groupby(test.bought).mean().values)


def test_the_training_curve_has_no_gaps_and_the_trials_best_is_marked(reviewed):
    found = manifest(reviewed[1])
    measured = found["history"]["train"]["logloss"]
    validation, train, mark = lines(figures.learning(changed(reviewed[1]))[0])
    assert None in measured and train[:, 1].tolist() == [v for v in measured if v is not None]
    assert mark[0, 0] == validation[validation[:, 1].argmin(), 0] != found["rounds"]


def test_no_chart_has_a_single_bar(reviewed):
    assert not any("per rank" in title for title in reviewed[2].figures)
    assert not list(figures.importance(changed(reviewed[1], importance={"totalGain": {"age": 1}})))


def test_columns_and_one_that_predicts_alone(reviewed):
    frame, output, page = reviewed
    assert page.tables["Columns"]["age"][:3] == [["number"], ["none"], [f"21 to {frame.age.max()}"]]
    assert "predicts the label by itself" not in page.texts
    leak = {"name": "refund", "role": "feature", "type": "number", "missing": 0.4}
    columns = [*manifest(output)["columns"], leak | {"explains": 0.97, "predictsAlone": True}]
    name, _, missing, _, explains = tables.columns(changed(output, columns=columns)).rows[1]
    assert (name.text, name.mark) == ("refund", "warning")
    assert (missing.text, explains.text) == ("40.0%", "97%")


@pytest.mark.parametrize(
    ("metric", "value", "baseline", "beaten"),
    [
        ("rmse", 2, 1, True),
        ("r2", 0.1, 0, False),
        ("auc", 0.5, 0.5, True),
        ("recall", 0.2, 1, False),
    ],
)
def test_what_does_not_beat_a_constant(metric, value, baseline, beaten):
    assert facts.is_beaten(metric, value, baseline) == beaten


def test_a_gate_names_the_model_that_was_replaced(reviewed):
    gate = {"metric": "auc", "noWorse": True}
    earlier = {"table": "test", "metric": "auc", "earlier": 0.75, "earlierSha256": ""}
    told = facts.gate(changed(reviewed[1], qualityGate=gate, comparison=earlier))
    assert told.endswith("auc no worse than the earlier model's 0.7500")
    assert "no earlier figure" in facts.gate(changed(reviewed[1], qualityGate=gate))


def test_a_secret_in_a_template_stays_out_of_the_output(tmp_path):
    trainer = {"name": "trainer", "env": [{"name": "API_TOKEN", "value": "hunter2"}]}
    spec = {"data": {"train": "sklearn://iris"}, "xgboost": {"rounds": 1}, "output": str(tmp_path)}
    run_job(spec | {"template": {"spec": {"containers": [trainer]}}})
    assert manifest(tmp_path)["spec"]["xgboost"] == {"rounds": 1}
    assert "hunter2" not in (tmp_path / "manifest.json").read_text()
