"""`disttrain compare`: who is set against whom, and what is said to differ."""

import subprocess
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest

from disttrain_worker.report.compare import compare
from disttrain_worker.report.comparison import Comparison
from disttrain_worker.report.published import Published, read_output
from disttrain_worker.report.wording import measure
from tests.support.haste import HASTE
from tests.support.local_runs import COMMAND
from tests.support.pages import Page
from tests.support.ranks import manifest, run_job
from tests.support.samples import FEATURES, job, people, saved

RELEASED = Path(__file__).parents[1] / "released/0.1.0/done"
ODD = "[red]<i>long"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    train, test = saved(people(500), folder / "t.parquet"), saved(people(300, 1), folder / "v.csv")
    data = {"label": "bought", "features": FEATURES, "replicas": 1}
    drawn = data | {"validationFraction": 0.2}
    for name, spec in {
        "short": job(train, "", rounds=1, **drawn | {"features": FEATURES[1:]}),
        ODD: job(train, "", **drawn | {"replicas": 2}),
        "default": job(train, "", **data) | {"xgboost": {}},
        "seeded": job(train, "", **drawn) | {"seed": 1},
        "tested": job(train, "", test=test, **drawn),
        "scored": {"replicas": 1, "predict": {"model": str(folder / "short"), "input": test}},
    }.items():
        run_job(spec | {"output": folder / name}, env=HASTE)
    return folder


@pytest.fixture(autouse=True)
def there(folder, monkeypatch):
    monkeypatch.chdir(folder)


def of(*outputs):
    return Comparison([read_output(o) if isinstance(o, str) else o for o in outputs])


def changed(name, change):
    found = manifest(name) | {"location": "other"}
    change(found)
    return Published.model_validate(found)


def cells(table):
    return {name.text: rest for name, *rest in table.rows}


def test_rows_are_called_the_same_exactly_if_they_are():
    names = ["short", ODD, "default", "seeded", "tested"]
    held = {name: set(pd.read_parquet(f"{name}/held_out/validation").row) for name in names}
    same = {pair: held[pair[0]] == held[pair[1]] for pair in combinations(names, 2)}
    assert {pair: of(*pair).is_fair for pair in same} == same
    assert set(same.values()) == {True, False}


def test_a_predict_job_meets_a_model_that_was_tested_on_its_input():
    assert "has the best" in next(of("tested", "scored").verdicts())


def test_validation_rows_stand_in_if_only_they_are_shared():
    comparison = of("short", "tested")
    assert [cell.text for cell in cells(comparison.metrics())["measured on"]] == ["validation"] * 2
    assert "not measured on the same test rows" in next(comparison.warnings())


def test_the_best_is_marked_only_among_the_same_rows():
    def perfect(found):
        found["metrics"]["validation"] |= {"logloss": 0.0, "auc": 1.0}

    comparison = of("short", ODD, changed("seeded", perfect))
    for metric in "logloss", "auc":
        assert [cell.mark for cell in cells(comparison.metrics())[metric]] == ["", "best", ""]
    warning = next(comparison.warnings())
    assert warning.startswith("other was not measured on the same rows") and "seed" in warning


def test_a_tie_has_no_best():
    comparison = of("short", "short")
    assert not any(cell.mark == "best" for row in comparison.metrics().rows for cell in row)
    assert "tie" in next(comparison.verdicts())
    assert comparison.agreements() == "No difference in: spec, inputs, features, parameters."


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m["inputs"]["test"]["files"][0].update(version="2"), "have changed"),
        (lambda m: m["spec"]["data"].update(where="age > 1"), "differ in where"),
        (lambda m: m["columns"][0].update(name="sold"), "labels differ"),
        (lambda m: m["classes"].reverse(), "the positive one"),
        (lambda m: m["classMetrics"]["test"][0].update(rows=1), "the same labels"),
        (lambda m: m.update(unweightedMetrics=m["metrics"]), "differ in weight"),
    ],
)
def test_what_makes_a_comparison_unfair(change, words):
    def alone(found):  # or the comparison would fall back on the validation rows
        del found["metrics"]["validation"]
        change(found)

    assert words in next(of("tested", changed("tested", alone)).warnings())


def test_a_frame_is_known_by_its_content():
    def frame(name):
        place = {"location": f"{name[0]}/.disttrain/frame-{name}.parquet"}
        return changed("short", lambda m: m["inputs"]["train"]["files"][0].update(place))

    assert of(frame("1-abc"), frame("2-abc")).is_fair
    assert not of(frame("1-abc"), frame("1-abd")).is_fair


def test_what_differs():
    def files(*versions):
        listed = [{"location": name, "size": 1, "version": v} for name, v in versions]
        return lambda m: m["inputs"]["train"].update(files=listed)

    one = changed("short", files(("a", "1"), ("b", "1"), ("c", "1")))
    other = changed("tested", files(("a", "1"), ("b", "2"), ("d", "1")))
    spec, inputs, features, _ = map(cells, of(one, other).differences)
    assert set(spec) == {"data.features", "data.test", "xgboost.rounds"}
    assert [cell.text for cell in spec["xgboost.rounds"]] == ["1", "8"]
    assert inputs["train files"][1].notes == ["added: d", "removed: c", "changed: b"]
    assert [cell.text for cell in inputs["test rows"]] == ["–", "300"]
    assert features["features"][1].notes == ["added: age"]


def test_many_differences_stay_short():
    def vast(found):
        found["features"] = [f"column {number}" for number in range(5000)]
        found["params"] = dict.fromkeys(found["features"], 1)

    *_, features, parameters = of("short", changed("short", vast)).differences
    assert cells(features)["features"][1].notes[0].endswith("column 4, and 4,995 more")
    assert len(parameters.rows) == 40 and parameters.omitted > 4900


def test_the_page(tmp_path, capsys):
    compare(["short", ODD], str(tmp_path / "c.html"))
    page, found = Page((tmp_path / "c.html").read_text()), manifest(ODD)
    value = measure(found["metrics"]["validation"]["logloss"])
    assert page.tables["Metrics"]["logloss"][1] == [
        value,
        " to ".join(map(measure, found["intervals"]["validation"]["metrics"]["logloss"])),
        f"constant {measure(found['baselineMetrics']['validation']['logloss'])}",
    ]
    assert page.marked["best"][0] == value and f"{value} *" in capsys.readouterr().out
    assert all(ODD in page.figures[title] for title in ("logloss", "ROC curve"))
    assert ("i", {}) not in page.elements


def test_every_kind_of_released_output_beside_a_new_one(tmp_path, capsys):
    compare(["short", *map(str, sorted(RELEASED.iterdir()))], str(tmp_path / "c.html"))
    told = capsys.readouterr().out
    assert "recorded no spec" in told and "does not record how its rows were drawn" in told
    # The network was validated on the file that the booster's predict job scored.
    assert f"{RELEASED}/mlp and {RELEASED}/predictions were measured on the same 60 rows" in told
    assert told.count("were measured on the same") == 1


def test_the_command():
    def command(*arguments):
        return subprocess.run([*COMMAND, "compare", *arguments], capture_output=True, text=True)

    done = command("short", "pvc://default")
    assert done.returncode == 0 and "on the same 100 rows" in done.stdout, done.stderr
    for arguments, words in (
        (["short", "typo"], "typo holds no manifest"),
        (["short"], "two outputs"),
    ):
        done = command(*arguments)
        assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
