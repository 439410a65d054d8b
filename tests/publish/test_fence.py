"""Only the latest attempt of the latest job may write to an output."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from disttrain.errors import OutputError, SupersededError
from disttrain_worker.publish import Output
from tests.support.outputs import NEW, listed, lying, publish


@pytest.mark.parametrize(
    ("job_id", "attempt", "who"), [("job", 2, "attempt 2 of this job"), ("other", 1, "another job")]
)
def test_the_older_one_is_shut_out_for_good(place, job_id, attempt, who):
    older = Output.claim(place, "job", 1)
    staged = older.stage("model", b"stale")
    newer = Output.claim(place, job_id, attempt)
    for has_published in (False, True):
        if has_published:
            publish(newer, NEW)
        before = lying(place)
        for action in (
            lambda: Output.claim(place, "job", 1),
            lambda: older.save_checkpoint("f", {"state": b"stale"}),
            lambda: older.pin("inputs", list),
            lambda: older.stage("model", b"staler"),
            lambda: older.publish([staged], {}),
        ):
            with pytest.raises(SupersededError, match=who):
                action()
        assert lying(place) == before
    assert listed(place) == NEW


def test_a_replaced_job_cannot_come_back_with_a_later_attempt(tmp_path):
    for job_id in ("first", "second", "third"):
        Output.claim(str(tmp_path), job_id, 1)
    with pytest.raises(SupersededError, match="third"):
        Output.claim(str(tmp_path), "first", 9)


def test_of_attempts_that_race_the_latest_wins(place):
    def claim(attempt):
        with suppress(SupersededError):
            return Output.claim(place, "job", attempt)

    with ThreadPoolExecutor(5) as pool:
        latest, *others = pool.map(claim, [5, 1, 4, 2, 3])
    for output in filter(None, others):
        with pytest.raises(SupersededError):
            output.stage("model", b"stale")
    publish(latest, NEW)
    assert listed(place) == NEW


def test_an_output_that_is_deleted_under_the_job(tmp_path):
    output = Output.claim(str(tmp_path / "out"), "job", 1)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(OutputError, match="deleted while the job ran"):
        output.stage("model", b"x")


@pytest.mark.parametrize("below", ["", "/out"])
def test_an_unwritable_output_is_refused_at_once(tmp_path, below):
    (tmp_path / "file").write_text("a user's")
    with pytest.raises(OutputError, match=f"cannot write {tmp_path}/file{below}: Not a directory"):
        Output.claim(f"{tmp_path}/file{below}", "job", 1)
