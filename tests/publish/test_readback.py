"""A job never reads what it writes."""

from pathlib import Path

import pytest

from disttrain_worker.storage import store_for, would_find
from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import FEATURES, job, people, saved
from tests.support.searches import find_files

RESULT = ["manifest.json", "predictions/part-00000.parquet"]
OUTPUTS = ["in", "in/scored", "in/_scored", "in/a/b", "in2", "out"]
INPUTS = [
    *("in", "in/", "in/*", "in/**", "i*", "*/predictions", "in/s*/", "in/a.parquet", "in/_*"),
    *(
        "in/*.parquet",
        "in/**/*.parquet",
        "in/**/*.csv",
        "in/*/*/*.parquet",
        "in/_scored",
        "out/raw",
    ),
]


def assert_foreseen(inputs, output):
    """Against what the search finds once the files are really there. Those that found any."""
    store, planned = store_for(output), [f"{output}/{name}" for name in RESULT]
    foreseen = {at: len(would_find(at, planned)) for at in inputs}
    for location in planned:
        store.write(location, b"result")
    for at in inputs:
        assert foreseen[at] == sum(f.size == 6 for f in find_files(at, required=False)), at
    for location in planned:
        store.delete(location)
    return [at for at in inputs if foreseen[at]]


def test_it_is_known_beforehand_what_an_input_will_take_in(place):
    store_for(place).write(f"{place}/in/a.parquet", b"x")
    for output in OUTPUTS:
        assert assert_foreseen([f"{place}/{at}" for at in INPUTS], f"{place}/{output}")


def test_links_and_spellings_hide_no_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in ("in", "out", "by-folder", "by-part", "by-file"):
        Path(folder).mkdir()
    Path("alias").symlink_to("in")
    Path("in/loop").symlink_to(".")
    Path("by-folder/link").symlink_to("../out")
    Path("by-part/link").symlink_to("../out/predictions")
    Path("by-file/link.parquet").symlink_to(f"../out/{RESULT[1]}")
    inputs = ["by-folder", "by-part/**/*.parquet", "by-file/*.parquet", "in/../out", "alias"]
    assert assert_foreseen(inputs, "out") == inputs[:-1]
    inputs = ["in", "./in//", "alias", "~/in", "pvc://in", f"{tmp_path}/in", "out"]
    for output in ("alias/new", "pvc://in/new", "out/../in/new", "~/in/new"):
        assert assert_foreseen(inputs, output) == inputs[:-1]


@pytest.fixture
def scoring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    saved(people(200), Path("in/people.parquet"))
    for _ in range(2):  # the glob can match no file of a model
        run_job(job("in/**/*.parquet", "in/model", replicas=1, label="bought", features=FEATURES))
    assert manifest("in/model")["rows"] == {"train": 200}
    return lambda table, output: {
        "replicas": 2,
        "predict": {"model": "in/model", "input": table, "keep": FEATURES},
        "output": output,
    }


def test_jobs_read_predictions_only_on_purpose(scoring):
    message = refusal(scoring("in/**/*.parquet", "in/scored"))
    assert "predict.input" in message and "choose another output" in message
    for _ in range(2):
        run_job(scoring("in/*.parquet", "in/scored"))
    assert "its own output" in refusal(scoring("in/scored/predictions/part-00001-*", "in/scored"))
    assert "output of a disttrain job" in refusal(scoring("in/**/*.parquet", "out"))
    run_job(scoring("in/scored/predictions", "out"))
    assert manifest("out")["rows"]["input"] == 200
