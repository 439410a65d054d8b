"""New categories count as missing, but a column in another coding is refused."""

from datetime import date

import pandas as pd
import pytest

from disttrain.errors import DataError
from disttrain_worker.prediction import load_model
from tests.support.ranks import manifest, refusal, run_job
from tests.support.samples import FEATURES, job, people, saved

FRAME = people(60)
RECODED = FRAME.assign(town=FRAME.town.str[-1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train = saved(people(300), folder / "t.parquet")
    run_job(job(train, folder, replicas=1, label="amount", features=FEATURES))
    return folder


def test_another_letter_case_is_the_same_category(folder):
    model = load_model(folder)
    upper = FRAME.assign(town=FRAME.town.str.upper())
    pd.testing.assert_frame_equal(model.predict(upper), model.predict(FRAME))


@pytest.mark.parametrize(
    "frame", [FRAME.assign(town="new"), RECODED[:3], FRAME.assign(town=["?", "NA", ""] * 20)]
)
def test_one_new_name_a_tiny_batch_and_gaps_count_as_missing(folder, frame):
    model = load_model(folder)
    pd.testing.assert_frame_equal(model.predict(frame), model.predict(frame.assign(town=None)))


@pytest.mark.parametrize("frame", [RECODED, FRAME[:1].assign(town=3)])
def test_another_coding_is_refused_unless_allowed(folder, frame):
    model = load_model(folder)
    with pytest.raises(DataError, match=r"'town' of the frame .* training had 'town a'"):
        model.predict(frame)
    allowed = model.predict(frame, allow_unseen=["town"])
    pd.testing.assert_frame_equal(allowed, model.predict(frame.assign(town=None)))


def test_later_months_and_new_ids_are_no_other_coding(tmp_path):
    months = [f"{date(2024, month, 1):%B}" for month in range(1, 13)]
    rows = pd.DataFrame(
        {"month": months[n // 20], "shop": f"S{n // 5}", "y": n / 2} for n in range(240)
    )
    early, late = saved(rows[:180], tmp_path / "t.csv"), saved(rows[180:], tmp_path / "v.csv")
    run_job(job(early, tmp_path / "m", replicas=1, label="y", validation=late))
    run_job({"predict": {"model": tmp_path / "m", "input": late}, "output": tmp_path / "p"})
    assert manifest(tmp_path / "p")["unseenCategories"] == {"month": 60, "shop": 60}


def test_a_job_judges_the_whole_table_also_when_it_resumes(tmp_path, folder):
    task = {"model": folder, "input": saved(RECODED[FEATURES], tmp_path / "in.csv")}
    spec = {"replicas": 2, "predict": task, "output": tmp_path / "o"}
    for _ in range(2):
        assert "predict.allowUnseen" in refusal(spec)
    task["input"] = saved(pd.concat([FRAME, RECODED]), tmp_path / "half.csv")
    assert "count as missing" in run_job(spec)
    assert manifest(tmp_path / "o")["unseenCategories"] == {"town": RECODED.town.count()}


def test_a_validation_table_in_another_coding_is_refused(tmp_path, folder):
    held = saved(RECODED, tmp_path / "v.csv")
    spec = job(folder / "t.parquet", tmp_path, label="amount", features=FEATURES, validation=held)
    assert "'town' of data.validation" in refusal(spec)
