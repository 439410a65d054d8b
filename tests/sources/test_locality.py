"""Files on the nodes' own disks. Each rank's working directory stands in for its node's."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from disttrain_worker.sources.locality import make_plan
from tests.support.ranks import Attempt

REPORT = """
import json
def main(job):
    ids = job.dataset().to_arrow()["id"].to_pylist()
    open(f"{job.params['to']}/{job.rank}.json", "w").write(json.dumps(ids))
    assert job.attempt > 1 or not job.params["crash"]
"""


@given(st.data())
def test_every_byte_goes_once_to_a_rank_that_sees_it(data):
    ranks = data.draw(st.integers(1, 5))
    sizes = data.draw(st.lists(st.integers(1, 40), min_size=1, max_size=8))
    viewers = [data.draw(st.sets(st.integers(0, ranks - 1), min_size=1)) for _ in sizes]
    blind = [{f for f, seen in enumerate(viewers) if rank not in seen} for rank in range(ranks)]
    read = [[] for _ in sizes]
    for rank, spans in enumerate(make_plan(sizes, blind)):
        for file, start, end in spans:
            assert rank in viewers[file]
            read[file] += range(start, end)
    assert read == [list(range(size)) for size in sizes]


def test_files_that_all_see_even_out_the_loads():
    plan = make_plan([500, 100, 900], [{1}, {0}, {0, 1}])
    assert [sum(end - start for _, start, end in spans) for spans in plan] == [500, 500, 500]


def write(path, ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({"id": ids, "x": 0.5})
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)


@pytest.fixture
def run_on(tmp_path, monkeypatch):
    (tmp_path / "report.py").write_text(REPORT)

    def run(nodes, crash=False, **options):
        params = {"to": tmp_path, "crash": crash}
        task = {"function": f"{tmp_path}/report.py:main", "params": params}
        spec = {"data": {"train": "data"}, "xgboost": task, "output": tmp_path / "out"}
        with Attempt(spec | {"replicas": len(nodes)}, **options) as attempt:
            for rank, node in enumerate(nodes):
                (tmp_path / node).mkdir(exist_ok=True)
                monkeypatch.chdir(tmp_path / node)
                attempt.start([rank])
            return attempt.wait()

    return run


def ids_read(folder, ranks):
    return [pd.read_json(folder / f"{rank}.json", typ="series").tolist() for rank in range(ranks)]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_each_row_is_read_once_where_it_lies(tmp_path, run_on, suffix):
    for node, first in (("a", 1000), ("b", 2000)):  # one name and size, but other rows
        write(tmp_path / node / f"data/own{suffix}", np.arange(first, first + 100))
    write(tmp_path / f"b/data/only{suffix}", np.arange(3000, 3050))
    write(shared := tmp_path / f"a/data/copied{suffix}", np.arange(4000, 4900))
    os.utime(shutil.copy(shared, tmp_path / "b/data"), (1, 1))

    assert {outcome.ending for outcome in run_on(["bare", "a", "b", "b"])} == {"Succeeded"}
    bare, a, b, c = read = ids_read(tmp_path, 4)
    ends = ((1000, 1100), (2000, 2100), (3000, 3050), (4000, 4900))
    assert sorted(a + b + c) == [row for first, end in ends for row in range(first, end)]
    assert bare == [] and set(range(1000, 1100)) <= set(a)
    assert min(map(len, read[1:])) > 250


def test_a_later_attempt_follows_the_files_or_names_the_one_out_of_reach(tmp_path, run_on):
    write(tmp_path / "a/data/one.csv", [1, 2])
    write(tmp_path / "b/data/two.csv", [3])
    run_on(["a", "b"], crash=True, job_id="same")
    lost = run_on(["a", "a"], job_id="same", number=2)
    assert any("two.csv was changed or deleted" in outcome.message for outcome in lost)
    run_on(["b", "a"], job_id="same", number=3)
    assert ids_read(tmp_path, 2) == [[3], [1, 2]]


def test_an_error_names_its_line_in_a_file_that_ranks_share(tmp_path, run_on):
    write(tmp_path / "a/data/a.csv", range(10))
    for node in "ab":
        write(path := tmp_path / node / "data/b.csv", range(500))
        path.write_text(path.read_text() + "1,2,3\n")
    assert any("b.csv, line 502" in outcome.message for outcome in run_on(["a", "b"]))


def test_each_rank_judges_the_files_on_its_own_disk(tmp_path, run_on):
    write(tmp_path / "a/data/one.csv", [1, 2])
    write(tmp_path / "b/data/two.csv", [3])
    (link := tmp_path / "b/data/again.csv").symlink_to("two.csv")
    assert all("listed twice" in outcome.message for outcome in run_on(["a", "b"]))
    link.unlink()
    (tmp_path / "b/data/_delta_log").mkdir()
    assert all("not every rank sees" in outcome.message for outcome in run_on(["a", "b"]))
