"""A crash, or a freeze during which a successor runs, at every storage operation of a job.

Local disk takes every point. The object stores share all of this logic and take every ninth.
"""

import os
from contextlib import suppress
from itertools import count

import pytest

from disttrain.errors import SupersededError
from disttrain_worker.publish import Output, read_manifest
from disttrain_worker.storage import store_for
from tests.support.outputs import NEW, OLD, claim_interposed, listed, lying, publish, run_job

THIRD = {"model": b"third", "parts/2": b"third 2"}
NOTES = {"parts/notes": b"a user's"}


class Crash(BaseException):
    pass


@pytest.fixture(autouse=True)
def _no_fsync(monkeypatch):
    """These crashes are not power cuts, and thousands of syncs are slow."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


def run_with(place, before):
    output = claim_interposed(place, "new", 1, before)
    output.save_checkpoint("f", {"state": b"1"})
    publish(output, NEW)


def crashes(place, point):
    def before(number, *_):
        if number > point:
            raise Crash

    try:
        run_with(place, before)
    except Crash:
        return True
    return False


def points(place, earlier):
    for point in count(0, 9 if "://" in place else 1):
        here = f"{place}/{point}"
        store_for(here).write(f"{here}/parts/notes", NOTES["parts/notes"])
        if earlier:
            run_job(here, "old", earlier)
        yield point, here


def check_crashes(place, earlier, job_id, files):
    seen = []
    for point, here in points(place, earlier):
        if not crashes(here, point):
            break
        seen.append(listed(here))
        assert seen[-1] in (earlier, NEW)
        run_job(here, job_id, files, attempt=2)
        assert listed(here) == files
        assert lying(here) == files | NOTES
    assert seen == [earlier] * seen.count(earlier) + [NEW] * seen.count(NEW)
    assert min(seen.count(earlier), seen.count(NEW)) > 1


def test_a_crash_leaves_one_whole_result_and_the_next_attempt_finishes(place):
    check_crashes(place, OLD, "new", NEW)


@pytest.mark.parametrize("earlier", [None, OLD])
def test_another_job_after_a_crash(tmp_path, earlier):
    check_crashes(str(tmp_path), earlier, "third", THIRD)


def test_an_attempt_that_wakes_up_late_cannot_spoil_its_successors_result(tmp_path):
    superseded = 0
    for point, here in points(str(tmp_path), OLD):
        manifests = []

        def before(number, *_, point=point, here=here, manifests=manifests):
            if number == point + 1:
                if listed(here) == OLD:  # it may not have claimed yet, and so be unknown
                    Output.claim(here, "new", 2)
                third = Output.claim(here, "third", 1)
                third._clear = lambda: None  # the worst case: it has not tidied up yet
                publish(third, THIRD)
                manifests.append(read_manifest(here))

        try:
            run_with(here, before)
        except SupersededError:
            superseded += 1
        if not manifests:
            break
        assert read_manifest(here) == manifests[0]
        assert listed(here) == THIRD
        assert {n: c for n, c in lying(here).items() if not n.startswith(".")} == THIRD | NOTES
    assert superseded > 40


def test_crashes_while_recovering(tmp_path):
    """Each attempt gets one operation further than the last before it too dies."""
    run_job(place := str(tmp_path), "old", OLD)
    for attempt in count(1):

        def before(number, *_, attempt=attempt):
            if number > attempt:
                raise Crash

        with suppress(Crash):
            output = claim_interposed(place, "new", attempt, before)
            if not output.published():
                publish(output, NEW)
            break
        assert listed(place) in (OLD, NEW)
    assert listed(place) == lying(place) == NEW


def test_an_interrupted_publish_whose_private_folder_was_deleted(tmp_path):
    def before(_number, operation, location):
        if operation == "copy" and "staged-" in location:
            raise Crash

    run_job(place := str(tmp_path), "old", OLD)
    with pytest.raises(Crash):
        run_with(place, before)
    for path in (tmp_path / ".disttrain").iterdir():
        path.unlink()
    run_job(place, "new", NEW, attempt=2)
    assert listed(place) == lying(place) == NEW


def test_a_flaky_service(oss):
    run_job(place := "oss://bucket/out", "old", OLD)
    oss.inject(error=0.03, reset=0.03, lost=0.05, cut=0.03, corrupt=0.03)
    for job, files in enumerate([NEW, THIRD, OLD]):
        run_job(place, str(job), files)
        assert listed(place) == lying(place) == files
    assert oss.stats()["faults"] > 10
