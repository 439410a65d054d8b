"""What the page shows for the real output of each task."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from disttrain.job.metric_names import Problem
from disttrain_worker.collectives import Alone
from disttrain_worker.metrics import Evaluator, Labels
from disttrain_worker.metrics.diagnostics import diagnose
from disttrain_worker.prediction import load_model
from disttrain_worker.report.charts import label
from disttrain_worker.report.page import render
from disttrain_worker.report.published import Published, read_output
from disttrain_worker.report.wording import brief, measure, share, size
from tests.support.graphs import shop
from tests.support.pages import Page
from tests.support.ranks import manifest, run_job
from tests.support.samples import FEATURES, job, people, saved

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # as for a layout that collapses

RANKS = {"Rows per rank", "Time per rank", "Peak memory per rank"}
TREES = {"Feature importance", "Mean contributions"}
CLASSES = {"ROC curve", "Precision and recall", "Calibration", "Confusion matrix"}


def general_figures(page):
    """Without those of single columns."""
    return {title for title in page.figures if not title.startswith("How ")}


@pytest.fixture(scope="module")
def page(oddly_named):
    return Page(render(read_output(oddly_named[1]["output"])))


def test_a_classifier(oddly_named, page):
    frame, spec = oddly_named
    charts = {"mlogloss by round"} | TREES | CLASSES
    assert general_figures(page) == charts | RANKS
    assert "How 年龄<[$x^$] acts" in page.figures
    guesses = load_model(spec["output"]).predict(frame).prediction
    cells = [text for text in page.figures["Confusion matrix"] if text.isdigit()]
    assert cells == [str(count) for count in confusion_matrix(frame.tier, guesses).flat]
    assert page.after("accuracy") == f"{(guesses == frame.tier).mean():.4f}"
    assert page.after("Restarts").startswith("2 ")
    ranks = manifest(spec["output"])["ranks"]
    assert [rank["rows"] for rank in ranks] == [{"train": 500, "validation": 500}] * 3
    assert all(rank["cpuSeconds"] > 0 and rank["peakMemory"] > 2**25 for rank in ranks)


def test_each_restart_is_shown_with_its_cause(output):
    lost = {"attempt": 1, "rank": 2, "reason": "<OOMKilled>", "endTime": "2027-01-31T02:14:09Z"}
    (output / "manifest.json").write_text(json.dumps(manifest(output) | {"restarts": [lost]}))
    assert Page.of(output).after("Attempt 1") == "<OOMKilled> on rank 2, 2027-01-31 02:14 UTC"


def test_names_stay_text(oddly_named, page):
    assert set(oddly_named[0].tier) <= set(page.figures["Confusion matrix"])
    assert {"年龄<[$x^$]", "_a&b \\frac{"} <= set(page.figures["Feature importance"])
    assert page.after("classes") == ", ".join(sorted(set(oddly_named[0].tier)))
    assert oddly_named[1]["data"]["train"] in page.texts
    assert not {"script", "img"} & {tag for tag, _ in page.elements}


def test_the_page_refers_only_to_itself(page):
    ids = Counter(attributes["id"] for _, attributes in page.elements if "id" in attributes)
    assert set(ids.values()) == {1}
    links = [
        v for _, found in page.elements for k, v in found.items() if k.endswith(("href", "src"))
    ]
    links += re.findall(r"url\((.*?)\)", page.html)
    assert links and {link.removeprefix("#") for link in links} <= set(ids)
    assert "@import" not in page.html


def test_predictions_with_and_without_the_label(oddly_named, tmp_path):
    frame, spec = oddly_named
    for name, table in ("with", frame), ("without", frame.drop(columns="tier")):
        task = {"model": spec["output"], "input": saved(table, tmp_path / f"{name}.parquet")}
        run_job({"replicas": 2, "predict": task, "output": tmp_path / name})
    trained, scored = manifest(spec["output"]), manifest(tmp_path / "with")
    assert scored["confusion"] == trained["confusion"] | {"table": "input"}
    assert [rank["rows"] for rank in scored["ranks"]] == [{"input": 750}] * 2
    page = Page.of(tmp_path / "without")
    assert (set(page.figures), page.after("rows")) == (RANKS | {"The scores"}, "1,500")


@pytest.mark.parametrize(
    ("data", "task", "charts"),
    [
        (
            {"label": "amount"},
            {},
            {"rmse by round", "Residuals", "Calibration"} | TREES,
        ),
        ({"label": "won", "group": "query"}, {}, {"ndcg by round"} | TREES),
        (
            {"label": "amount"},
            {"xgboost": {"function": "examples/custom_objective.py:main", "rounds": 3}},
            {"rmse by step", "Feature importance"},
        ),
        (
            {"label": "bought"},
            {"xgboost": None, "torch": {"model": "mlp", "hidden": [8], "epochs": 2}},
            {"logloss by epoch"} | CLASSES,
        ),
    ],
    ids=["regression", "ranking", "function", "network"],
)
def test_other_models(tmp_path, data, task, charts):
    frame = people(300).assign(won=lambda f: (f.bought == "yes") * 1, query=lambda f: f.index // 10)
    train = saved(frame, tmp_path / "t.parquet")
    run_job(job(train, tmp_path / "o", features=FEATURES, validationFraction=0.2, **data) | task)
    assert general_figures(Page.of(tmp_path / "o")) == charts | RANKS
    ranks = manifest(tmp_path / "o")["ranks"]
    assert sum(map(Counter, (rank["rows"] for rank in ranks)), Counter()) == Counter(
        train=240, validation=60
    )


def test_a_partition_and_a_graph_network(tmp_path):
    graph, parts = shop(tmp_path), tmp_path / "parts"
    run_job({"replicas": 2, "graph": graph, "partition": {"parts": 5}, "output": parts})
    page, found = Page.of(parts), manifest(parts)
    assert set(page.figures) == {"Nodes per part", "Edges per part"} | RANKS
    assert {"user", "item", "store"} <= set(page.figures["Nodes per part"])
    assert page.after("edge cut") == f"{found['edgeCut']:.1%}"
    assert page.after("balance") == f"{found['balance']:.3f}"

    spec = {"graph": {"partitioned": parts}, "gnn": {"epochs": 2}, "output": tmp_path / "gnn"}
    run_job(spec | {"qualityGate": {"metric": "auc", "atLeast": 0.1}})
    page = Page.of(tmp_path / "gnn")
    assert set(page.figures) == {"accuracy by epoch", "mlogloss by epoch"} | CLASSES
    assert "Passed its quality gate: auc ≥ 0.1" in page.texts


def test_a_vast_job_gets_a_small_page(output):
    random, found = np.random.default_rng(0), manifest(output)
    names = [f"{'很长的名字' * 30}{number}" for number in range(2000)]
    truth, scores = Labels(random.integers(0, 1000, 5000)), random.random((5000, 1000), "f4")
    found |= diagnose("validation", Problem.MULTICLASS, truth, scores, Evaluator(Alone())) | {
        "location": "out",
        "features": names,
        "classes": names[:1000],
        "importance": {"totalGain": {name: gain for gain, name in enumerate(names)}},
        "columns": [found["columns"][1] | {"name": name} for name in names]
        + [found["columns"][1] | {"name": "leak", "explains": 1, "predictsAlone": True}],
        "classMetrics": {"validation": [{"label": n, "rows": 5, "precision": 0} for n in names]},
        "ranks": found["ranks"][:1] * 256,
        "files": found["files"] * 1000,
        "history": {"round": [*range(50_000)], "train": {"error": random.random(50_000).tolist()}},
    }
    page = Page(render(Published.model_validate_json(json.dumps(found))))
    assert len(page.html.encode()) < 750_000
    assert page.figures["Feature importance"][0].endswith("1999")
    assert "(all others)" in page.figures["Confusion matrix"]
    assert "Most missed classes" in page.figures
    assert "leak" in page.marked["warning"] and "And 1,941 more, in manifest.json." in page.texts


def test_wording():
    assert [*map(measure, (0.5, 1234.5, 98765.4, 2e-7))] == [
        "0.5000",
        "1234",
        "98,765",
        "2.000e-07",
    ]
    assert [*map(brief, (0, 999, 999_600, 12_345))] == ["0", "999", "1M", "12.3k"]
    assert [*map(share, (0, 0.00004, 0.5))] == ["0.0%", "0.004%", "50.0%"]
    assert size(3 * 2**20) == "3 MiB"
    assert label("a" * 30 + "\tz", 9) == "aaaaa…a z"
