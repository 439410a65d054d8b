"""What a rank leaves behind when it is killed, how it saves memory next, and what it refuses."""

import json
import re
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from disttrain import machine
from disttrain.environment import MACHINE_SHARE_VARIABLE, MEMORY_VARIABLE
from disttrain.job import Job
from disttrain.job.quantities import parse_quantity
from disttrain.local import attempt as local_attempt
from disttrain.local.runner import run_job as run_locally
from disttrain.memory import MIB, MemoryUse, quantity, rounded_up
from disttrain_worker.runtime.monitor.outcome_file import create, write_note, write_outcome
from tests.support import cluster_namespace
from tests.support.ranks import Attempt, manifest, refusal, run_job, wait_until
from tests.support.samples import job

KILLED = json.dumps([{"attempt": 1, "rank": 0, "reason": "OOMKilled", "endTime": "2027-01-01"}])


def table(path, rows, columns=2, **others):
    random = np.random.default_rng(0)
    values = {f"x{n}": random.integers(0, 9, rows).astype(np.float32) for n in range(columns)}
    label = (values["x0"] + random.random(rows, np.float32) > 4.5).astype(np.float32)
    pq.write_table(pa.table(values | {"y": label} | others), path)
    return path


def limited(mebibytes):
    return dict.fromkeys((MACHINE_SHARE_VARIABLE, MEMORY_VARIABLE), str(mebibytes * MIB))


def test_a_killed_rank_has_left_its_limit_its_estimate_and_its_step(tmp_path):
    spec = job(table(tmp_path / "t.parquet", 1000), tmp_path / "o", rounds=100_000, label="y")
    with Attempt(spec | {"replicas": 2}, env=limited(4096)) as attempt:

        def note():
            return MemoryUse.left_in((attempt.folder / "1.json").read_text()) or MemoryUse()

        attempt.start().wait_for_step(3)
        wait_until(lambda: (attempt.folder / "1.json").exists() and note().step, "a note")
        attempt.signal(1, signal.SIGKILL)
        peer, killed = attempt.wait()
        assert (peer.ending, killed) == ("PeerLost", None)
        left = note()
    assert (left.limit, left.replicas, left.stage, left.lean) == (4096 * MIB, 2, "training", False)
    assert left.used > 16 * MIB and left.need < left.limit


def test_a_late_note_does_not_cover_an_outcome(tmp_path):
    file = tmp_path / "outcome"
    write_note(str(file), {"step": 0})
    assert not file.exists()  # or a late note would keep its folder from being deleted
    create(str(file))
    write_note(str(file), {"stage": "a long name", "step": 1000})
    write_note(str(file), {"step": 2})
    assert MemoryUse.left_in(file.read_text()) == MemoryUse(step=2)
    write_outcome(str(file), b'{"ending":"Stalled"}', replace=False)
    write_note(str(file), {"step": 3})
    write_outcome(str(file), b'{"ending":"Terminated"}', replace=False)
    assert file.read_bytes() == b'{"ending":"Stalled"}'


def test_after_a_kill_the_rows_go_to_disk_and_the_model_is_the_same(tmp_path):
    train, models = table(tmp_path / "t.parquet", 250_000), []
    for name, restarts in ("roomy", "[]"), ("lean", KILLED):
        spec = job(train, tmp_path / name, replicas=1, rounds=2, label="y")
        log = run_job(spec, env=limited(1024) | {"DISTTRAIN_RESTARTS": restarts})
        assert ("scratch disk" in log) == (name == "lean")
        models.append((tmp_path / name / "model.ubj").read_bytes())
    assert models[0] == models[1]


def test_a_table_that_cannot_fit_is_refused_with_the_amount_that_can(tmp_path):
    spec = job(table(tmp_path / "t.parquet", 300_000), tmp_path / "o", rounds=1, label="y")
    message = refusal(spec | {"replicas": 2}, env=limited(52))
    assert "its 150,000 rows" in message and "share of this machine is 52Mi" in message
    (total,) = re.findall(r"run it where (\w+) are free", message)
    run_job(spec | {"replicas": 2}, env=limited(int(parse_quantity(total)) // MIB // 2))
    assert "libraries alone" in refusal(spec | {"replicas": 1}, env=limited(40))


@pytest.mark.parametrize("column", ["y", "w"])
def test_rows_without_a_label_or_a_weight_do_not_count_against_the_limit(tmp_path, column):
    values = np.full(300_000, np.nan if column == "y" else 0)
    values[:1000] = 1 + np.arange(1000) % 2
    train = table(tmp_path / "t.parquet", len(values), **{column: values})
    data = {"label": "y"} | ({"weight": "w"} if column == "w" else {})
    run_job(job(train, tmp_path / "o", replicas=1, rounds=1, **data), env=limited(52))
    assert manifest(tmp_path / "o")["ranks"][0]["rows"]["train"] == 1000


def test_a_local_run_knows_a_kill_by_the_kernels_count(tmp_path, monkeypatch):
    count = tmp_path / "kills"
    count.touch()
    monkeypatch.setattr(local_attempt, "oom_kills", lambda: len(count.read_text()))

    def end_of(text):
        spec = {"command": ["sh", "-c", f"{text}; kill -9 $$"], "runPolicy": {"backoffLimit": 0}}
        document = Job.model_validate(cluster_namespace.job("hog", **spec))
        return run_locally(document, tmp_path, progress=False)

    killed = end_of(f"echo >>{count}")
    assert killed.reason == "OOMKilled"
    assert re.search(r"as its share of this machine.*as a guess, run it where", killed.message)
    assert end_of("true").reason == "Crashed"


def folder_with(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/user.slice/run", "user.slice/run/memory.events.local"),
        ("4:memory:/docker/1f\n0::/", "memory/docker/1f/memory.oom_control"),
        ("4:memory:/docker/1f\n0::/", "memory/memory.oom_control"),
    ],
)
def test_kills_are_counted_in_either_kind_of_cgroup(tmp_path, membership, file):
    counts = "oom_kill_disable 0\noom 5\noom_kill 3\n"
    root = folder_with(tmp_path, {"self/cgroup": membership, file: counts})
    assert (machine.oom_kills(root, root), machine.oom_kills(root, root / "none")) == (3, 0)


@pytest.mark.parametrize(
    ("files", "ceiling"),
    [
        ({}, 5000 + 2048),
        ({"memory.swap.max": "max"}, 5000 + 2048),
        ({"memory.swap.max": "0"}, 5000),
        ({"memory/memory.memsw.limit_in_bytes": "6000"}, 6000),
        ({"memory/memory.memsw.limit_in_bytes": "9223372036854771712"}, 5000 + 2048),
        ({"meminfo": ""}, None),
    ],
)
def test_swap_space_counts_before_a_job_is_refused(tmp_path, files, ceiling):
    root = folder_with(tmp_path, {"meminfo": "SwapCached: 0 kB\nSwapTotal:  2 kB\n"} | files)
    assert machine.memory_ceiling(5000, root, root) == ceiling


@pytest.mark.parametrize("size", [1, 300 * MIB + 1, 1024 * MIB, 1500 * MIB, 2**35 + 1])
def test_an_amount_to_ask_for_is_a_little_over_the_estimate(size):
    assert size <= parse_quantity(quantity(rounded_up(size))) <= max(size * 1.13, size + 16 * MIB)
