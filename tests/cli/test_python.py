"""`fit` and `run`, called as a program or a notebook would call them."""

import asyncio
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from nbclient import NotebookClient

import disttrain
from disttrain import errors
from disttrain.api.arguments import draft_of
from disttrain.api.frames import StagedFrames
from tests.support.local_runs import script, wait_until

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return scratch


def test_each_error_can_be_caught_by_a_public_name():
    ours = [kind for kind in vars(errors).values() if getattr(kind, "reason", None)]
    assert {kind.__name__ for kind in ours} <= set(disttrain.__all__)
    assert type(errors.error_for("InsufficientMemory", "", "")) is disttrain.MemoryLimitError


@pytest.fixture
def frame():
    random, rows = np.random.default_rng(0), 300
    x = random.normal(size=rows)
    columns = {
        "x": x,
        "plan": pd.Categorical(random.choice(["a", "b", None], rows)),
        "visits": pd.array([None, *random.integers(0, 9, rows - 1)], dtype="Int64"),
        "seen": pd.date_range("2024-01-01", periods=rows, freq="h", tz="Asia/Tokyo"),
        "price": [Decimal(int(cents)) / 100 for cents in random.integers(0, 999, rows)],
        "vector": list(random.normal(size=(rows, 2))),
        "zip": pd.Categorical(random.choice([10115, 80331], rows)),
        7: random.normal(size=rows),
        "y": x + random.normal(size=rows) > 0,
    }
    return pd.DataFrame(columns).set_axis(pd.Index(random.permutation(rows), name="id"))


def process_state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    children = psutil.Process().children(recursive=True)
    return handlers, threading.enumerate(), children, Path.cwd(), dict(os.environ)


def test_a_frame_gives_the_model_of_its_file(frame, scratch, capsys):
    fields = {"label": "y", "validation_fraction": 0.25, "xgboost": {"rounds": np.int64(5)}}
    result = disttrain.fit(frame, replicas=2, **fields)
    assert repr(result) in capsys.readouterr().out and "auc=" in repr(result)
    assert sum(result.rows.values()) == len(frame) and result.manifest["replicas"] == 2
    assert result.metrics == result.manifest["metrics"]
    assert [str(path) for path in scratch.iterdir()] == [result.output]
    assert not list(Path(result.output).rglob("frame-*"))

    frame.rename(columns=str).to_parquet("table.parquet", index=False)
    of_file = disttrain.fit(
        Path("table.parquet"), categorical=["zip"], output="out", progress=False, **fields
    )
    assert capsys.readouterr() == ("", "")
    assert Path("out/model.ubj").read_bytes() == Path(result.output, "model.ubj").read_bytes()
    assert result.model.predict(frame).equals(disttrain.load_model("out").predict(frame))

    Path("out/manifest.json").write_bytes(Path(result.output, "manifest.json").read_bytes())
    with pytest.raises(disttrain.OutputError, match="a later job has replaced it"):
        _ = of_file.model


def staged(train, **fields):
    draft = draft_of(None, None, {"train": train, "output": "out", **fields})
    return StagedFrames("fit", "out", "out").stage(draft).spec.data


def test_polars_and_arrow_stage_the_table_that_pandas_does(frame):
    frame = frame.rename(columns=str).drop(columns="zip").reset_index(drop=True)
    table = pa.Table.from_pandas(frame)
    for rows in frame, table, pl.from_arrow(table):
        data = staged(rows, validation=rows)
        assert data.train != data.validation
        assert pa.parquet.read_table(data.train[0]).to_pylist() == table.to_pylist()


def test_records_columns_and_polars_own_types_are_staged_as_a_table():
    columns = {"n": [2**60 + 1, None], "ns": [[1], [2]], "text": ["a", None]}
    types = {"n": pl.Int128, "ns": pl.List(pl.Int128), "text": pl.Object}
    records = [{"n": 2**60 + 1, "ns": [1], "text": "a"}, {"ns": [2]}]
    for rows in columns, records, pl.DataFrame(columns, schema=types):
        assert pa.parquet.read_table(staged(rows).train[0]).to_pydict() == columns
    with pytest.raises(disttrain.DataError, match="column 'n' of the train frame"):
        staged(pl.DataFrame({"n": [2**100]}, schema={"n": pl.Int128}))


def test_a_frame_staged_again_is_the_file_that_its_checkpoint_knows(frame):
    file = Path(staged(frame).train[0])
    before = file.stat().st_mtime_ns
    file.unlink()
    assert staged(frame).train == [str(file)] and file.stat().st_mtime_ns == before
    assert staged(frame[1:]).train != [str(file)]


@pytest.mark.parametrize("values", [[1, "a"], [datetime(2024, 1, 1), 1], ["a", b"b"], [1j, 2j]])
def test_a_column_of_no_one_type_is_refused_unless_it_is_ignored(values):
    frame = pd.DataFrame({"odd": values, "y": [0, 1]})
    with pytest.raises(disttrain.DataError, match="column 'odd' of the train frame"):
        staged(frame)
    staged(frame, ignore=["odd"])


def test_fields_are_taken_in_either_case_and_laid_over_a_manifest():
    task = {"earlyStoppingRounds": 3, "params": {"max_depth": 2}}
    fields = {"train": [Path("a"), "b"], "validation_fraction": 0.1, "xgboost": task, "output": "o"}
    job = draft_of(None, "mine", fields | {"run_policy": {"backoff_limit": 0}}).job()
    assert job.spec.data.train == ["a", "b"] and job.spec.run_policy.backoff_limit == 0
    changes = {"xgboost": {"early_stopping_rounds": None}, "validation_fraction": None}
    spec = draft_of(job, None, changes | {"features": pd.Index([0, "x"])}).job().spec
    assert (spec.xgboost.params, spec.xgboost.early_stopping_rounds) == ({"max_depth": 2}, None)
    assert (spec.data.validation_fraction, spec.data.features) == (None, ["0", "x"])


@pytest.mark.parametrize(
    ("train", "fields", "problem"),
    [
        ("t", {"validation_fration": 0.2}, "did you mean validation_fraction?"),
        ("t", {"rounds": 5}, "as in xgboost={'rounds': ...}"),
        ("t", {"xgboost": {"round": 5}}, "spec.xgboost.round: unknown field; did you mean rounds?"),
        (
            "t",
            {"run_policy": {"backof_limit": 1}},
            "spec.run_policy.backof_limit: unknown field; did you mean backoff_limit?",
        ),
        ("t", {"runPolicy": {"backoffLimit": "1"}}, "spec.runPolicy.backoffLimit: must be a whole"),
        (
            "t",
            {"xgboost": {"early_stopping_rounds": 3}},
            "early_stopping_rounds needs data.validation or data.validation_fraction",
        ),
        ("t", {"replicas": "2"}, "spec.replicas: must be a whole number"),
        ("t", {"run_policy": {"backoff_limit": 1, "backoffLimit": 2}}, "backoffLimit is set twice"),
        (np.zeros((2, 2)), {}, "must be a frame or a location, not ndarray"),
        ([[1, 2]] * 50_000, {}, "not a list of lists; make each row a dict"),
        ("t", {"label": pd.Series(range(50_000))}, "label: must be a name or other text, not Se"),
        ("t", {"xgboost": {"max_depth": 3}}, "it belongs under spec.xgboost.params"),
        ("t", {"max_depth": 3}, "as in xgboost={'params': {'max_depth': ...}}"),
        ("t", {"claims": 5}, "claims: must be a path, not int"),
        ([pd.DataFrame()] * 2, {}, "only for a whole table"),
    ],
)
def test_a_bad_argument_is_explained(scratch, train, fields, problem):
    with pytest.raises(disttrain.SpecError, match=re.escape(problem)):
        disttrain.fit(train, **fields)
    assert list(scratch.iterdir()) == []


def test_a_failed_job_raises_its_reason_and_leaves_no_file(frame, scratch):
    with pytest.raises(disttrain.DataError) as caught:
        disttrain.fit(frame, label="prize", progress=False)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.reason == "BadData" and list(scratch.iterdir()) == []
    assert error.message.startswith("data.label: the train frame has no column 'prize'")


def test_a_ranks_error_spells_fields_as_the_call_did_and_leaves_the_data_alone():
    frame = pd.DataFrame({"x": range(20), "y": ["a", "b"] * 10})
    with pytest.raises(disttrain.DataError, match="positive_label 'batchSize' is not one of"):
        disttrain.fit(frame, label="y", positive_label="batchSize", progress=False)


def test_a_manifests_fields_keep_their_spelling_beside_keyword_arguments():
    manifest = script("true")
    manifest["spec"]["runPolicy"] = {"backoffLimit": -1}
    with pytest.raises(disttrain.SpecError, match=r"spec\.runPolicy\.backoffLimit: must be"):
        disttrain.run(manifest, master_port=1234)


def test_a_call_leaves_the_caller_as_it_was():
    async def in_a_loop():
        return disttrain.run(script("true")), await asyncio.to_thread(disttrain.run, script("true"))

    with (
        subprocess.Popen(["sh", "-c", "exit 7"]) as ended,
        subprocess.Popen(["cat"], stdin=-1) as cat,
    ):
        before = process_state()
        assert all("demo succeeded" in repr(result) for result in asyncio.run(in_a_loop()))
        with pytest.raises(disttrain.JobFailedError, match="log:\n  no luck") as caught:
            disttrain.run(script("echo no luck; exit 3", 1), run_policy={"backoff_limit": 0})
        assert (caught.value.reason, caught.value.message) == (
            "Crashed",
            "rank 0 exited with code 3",
        )
        assert process_state() == before
        assert (ended.wait(), cat.poll()) == (7, None)


def test_a_caller_that_ignores_sigchld_is_not_told_of_a_success():
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(disttrain.JobError, match="SIGCHLD"):
            disttrain.run(script("exit 3"))
    finally:
        signal.signal(signal.SIGCHLD, handler)


def test_importing_the_package_loads_no_library_and_every_name_exists():
    code = "import sys, disttrain; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "numpy", "pyarrow", "yaml", "disttrain_worker"}.intersection(loaded)
    assert all(callable(getattr(disttrain, name)) for name in disttrain.__all__)


def test_in_a_notebook(scratch, monkeypatch):
    """The README's example runs, and neither an interrupt nor a kill leaves a process or a file."""
    for variable in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(Path.cwd() / "jupyter"))
    example = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    after = "import xgboost; xgboost.XGBClassifier(n_estimators=1).fit(frame, frame.target)"
    saver = script("trap 'touch saved; exit' TERM; sleep 999 & touch ready; wait", replicas=1)
    # A fork, as a process pool makes, holds every pipe of the kernel open.
    fork = """if not os.fork():
    os.setsid(); open("fork", "w").write(str(os.getpid())); time.sleep(60); os._exit(0)"""
    endless = "disttrain.fit(frame, label='target', xgboost={'rounds': 10**6}, output='out')"
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [nbformat.v4.new_code_cell(code) for code in (example, after)]
    client = NotebookClient(notebook, timeout=120)

    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        outputs = notebook.cells[0].outputs
        assert "fit succeeded" in "".join(output.get("text", "") for output in outputs)
        assert [output.output_type for output in outputs].count("display_data") == 1
        assert "prediction" in outputs[-1].data["text/plain"]

        kernel = psutil.Process(client.km.provisioner.pid)
        client.kc.execute(f"disttrain.run({saver!r})", stop_on_error=False)
        wait_until(Path("ready").exists)
        started = kernel.children(recursive=True)
        kernel.send_signal(signal.SIGINT)
        check = "import os, sys, threading, time; assert sys.last_type is KeyboardInterrupt"
        notebook.cells.append(nbformat.v4.new_code_cell(check))
        client.execute_cell(notebook.cells[-1], 2)
        assert Path("saved").exists() and not alive(started)

        in_thread = f"threading.Thread(target=lambda: {endless}).start()"
        wait = "while not os.path.exists('out/.disttrain/claim-0000000001'): time.sleep(0.02)"
        client.kc.execute("\n".join([in_thread, wait, fork]))
        wait_until(lambda: Path("fork").exists() and Path("fork").read_text())
        forked = psutil.Process(int(Path("fork").read_text()))
        started = set(kernel.children(recursive=True)) - {forked}
        assert len(started) >= 2 and list(Path("out").rglob("frame-*"))
        kernel.kill()
        wait_until(lambda: not alive(started), timeout=30)
        forked.kill()
    assert not list(Path("out").rglob("frame-*"))
    assert len(list(scratch.glob("disttrain-*"))) == 1  # the example's output


def alive(processes):
    def runs(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))
