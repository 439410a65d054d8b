"""New categories count as missing, but a column that has lost its meaning is refused."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from disttrain.errors import DataError
from disttrain_worker.features.recoding import Unseen, is_recoded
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
    "frame", [FRAME.assign(town="new"), RECODED[:3], FRAME[:30].assign(town=["?", "NA", ""] * 10)]
)
def test_one_new_name_a_tiny_batch_and_gaps_count_as_missing(folder, frame):
    model = load_model(folder)
    gaps = model.predict(frame.assign(town=None), allow_unseen=["town"])
    pd.testing.assert_frame_equal(model.predict(frame), gaps)


@pytest.mark.parametrize("frame", [RECODED, FRAME[:1].assign(town=3)])
def test_another_coding_is_refused_unless_allowed(folder, frame):
    model = load_model(folder)
    with pytest.raises(DataError, match=r"'town' of the frame .* training had 'town a'"):
        model.predict(frame)
    allowed = model.predict(frame, allow_unseen=["town"])
    gaps = model.predict(frame.assign(town=None), allow_unseen=["town"])
    pd.testing.assert_frame_equal(allowed, gaps)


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
    run_job(spec | {"data": spec["data"] | {"allowUnseen": ["town"]}})


@pytest.mark.parametrize(
    ("column", "gap"), [("town", None), ("town", "?"), ("score", np.nan), ("member", None)]
)
def test_an_emptied_column_is_refused_but_not_in_a_small_batch(folder, column, gap):
    model, frame = load_model(folder), people(200).assign(**{column: gap})
    with pytest.raises(DataError, match=f"{column!r} of the frame is empty in 200 of 200 rows"):
        model.predict(frame)
    allowed = model.predict(frame, allow_unseen=[column])
    pd.testing.assert_frame_equal(model.predict(frame[:40]), allowed[:40])


def test_an_emptied_column_is_refused_in_jobs_and_in_validation(tmp_path, folder):
    empty = saved(people(90, 1).assign(age=None), tmp_path / "in.csv")
    spec = {"replicas": 3, "predict": {"model": folder, "input": empty}, "output": tmp_path / "o"}
    assert "predict.allowUnseen" in refusal(spec)
    spec = job(
        folder / "t.parquet", tmp_path / "m", label="amount", features=FEATURES, validation=empty
    )
    assert "'age' of data.validation is empty" in refusal(spec)


def test_one_renamed_category_among_others_is_refused(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"plan": random.choice(["free", "plus", "team"], 400), "y": range(400)})
    run_job(job(saved(frame, tmp_path / "t.csv"), tmp_path / "m", replicas=1, label="y"))
    model = load_model(tmp_path / "m")
    with pytest.raises(DataError, match="such as 'basic'"):
        model.predict(frame.replace("free", "basic"))
    with pytest.raises(DataError, match="such as 'paid'"):
        model.predict(frame.replace(["plus", "team"], "paid"))
    launched = frame.assign(plan=frame.plan.mask(frame.y < 130, "family"))
    assert len(model.predict(launched)) == 400


MONTHS = [f"2024-{month:02}" for month in range(1, 13)]
IDS = [f"{n * 2654435761 % 2**32:08x}" for n in range(300)]


@pytest.mark.parametrize(
    ("trained", "names", "recoded"),
    [
        (["Tier 1", "Tier 2", "Tier 3"], ["T1", "T2", "T3"], True),
        (["T1", "T2", "T3"], ["X1", "X2", "X3"], True),
        (["T1", "T2", "T3"], ["1", "2", "3"], True),
        (["18-25", "26-40", "41-65"], ["18-29", "30-49", "50-65"], True),
        ([f"S{n}" for n in range(50)], ["ST1", "ST2", "ST3", "ST4"], True),
        (
            [f"{side}{n}" for side in ("north", "south") for n in range(30)],
            ["N0", "N1", "S0", "S1"],
            True,
        ),
        (["1", "2", "3"], ["10", "20", "30"], True),
        (MONTHS, ["01/2024", "02/2024", "03/2024", "04/2024"], True),
        (MONTHS, ["2025-01", "2025-02", "2025-03", "2025-04"], False),
        (["Q3 2024", "Q4 2024"], ["Q1 2025", "Q2 2025"], False),
        (["v1.8", "v1.9"], ["v1.10", "v2.0"], False),
        (IDS[:200], IDS[200:216], False),
    ],
)
def test_names_with_digits_are_recoded_unless_they_run_on(trained, names, recoded):
    assert is_recoded(Unseen(400, 400, names), trained, []) == recoded
    assert not is_recoded(Unseen(5, 5, names), trained, [])


def test_a_list_counted_from_another_start_is_recoded():
    assert is_recoded(Unseen(130, 400, ["Tier 3"]), ["Tier 0", "Tier 1", "Tier 2"], [0.33])


def test_blank_text_lists_of_gaps_and_declared_categories_can_be_emptied_too(tmp_path):
    frame = pd.DataFrame(
        {"word": ["a", "b"] * 99 + [""] * 2, "code": [1, 2] * 100, "y": range(200)}
    )
    frame["list"] = [[1.0, 2.0]] * 200
    data = {"label": "y", "categorical": ["code"], "replicas": 1}
    run_job(job(train := saved(frame, tmp_path / "t.parquet"), tmp_path / "m", **data))
    for column, gap in {"word": "", "list": [np.nan, np.nan]}.items():
        with pytest.raises(DataError, match=f"{column!r} of the frame is empty"):
            load_model(tmp_path / "m").predict(frame.assign(**{column: [gap] * 200}))
    held = saved(frame.assign(code=np.nan), tmp_path / "v.parquet")
    assert "is empty" in refusal(job(train, tmp_path / "n", validation=held, **data))


@pytest.mark.parametrize("zoned", [False, True])
def test_times_that_gain_or_lose_a_zone_need_it_named(tmp_path, zoned):
    hours = np.arange(96) % 24
    local = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")})
    local["y"] = hours >= 12
    utc = local.assign(at=local["at"].dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC"))
    ours, other = (utc, local) if zoned else (local, utc)
    train, held = saved(ours, tmp_path / "t.parquet"), saved(other, tmp_path / "v.csv")
    spec = job(train, tmp_path / "m", replicas=1, label="y", validation=held)
    assert "timeZone" in refusal(spec)
    run_job(spec | {"data": spec["data"] | {"timeZone": "Asia/Tokyo"}})
    assert manifest(tmp_path / "m")["metrics"]["validation"]["accuracy"] == 1

    task = {"model": tmp_path / "m", "input": held}
    assert "v.csv, line 2" in refusal({"predict": task, "output": tmp_path / "p"})
    run_job({"predict": task | {"timeZone": "Asia/Tokyo"}, "output": tmp_path / "p"})
    assert manifest(tmp_path / "p")["metrics"]["input"]["accuracy"] == 1
    model = load_model(tmp_path / "m")
    with pytest.raises(DataError, match="zone"):
        model.predict(other[:1])
    assert model.predict(other, time_zone="Asia/Tokyo").prediction.equals(local.y)
    assert len(model.predict({"at": None})) == 1


@pytest.mark.parametrize(("base", "density"), [(0, 1), (1, 1), (0, 0.3), (1, 0.3)])
def test_sparse_indices_from_another_base_are_refused(tmp_path, base, density):
    def written(name, first, seed):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(400, 6)) * (random.random((400, 6)) < density)
        entries = [
            " ".join(f"{at}:{x:.3f}" for at, x in enumerate(row, first) if x) for row in rows
        ]
        lines = [f"{int(row.sum() > 0)} {text}\n" for row, text in zip(rows, entries, strict=True)]
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    run_job(
        job(written("t.libsvm", base, 0), tmp_path / "m", validation=written("v.libsvm", base, 1))
    )
    task = {"model": tmp_path / "m", "input": written("in.libsvm", 1 - base, 1)}
    message = refusal({"replicas": 2, "predict": task, "output": tmp_path / "p"})
    assert f"count from {1 - base}, but from {base} in training" in message


def test_records_and_dicts_of_columns_score_as_their_frame_does(folder):
    model, frame = load_model(folder), FRAME[:12]
    expected = model.predict(frame)
    for rows in (frame.to_dict("records"), frame.to_dict("list"), frame.to_dict("series")):
        pd.testing.assert_frame_equal(model.predict(rows), expected)
    for record in (frame.to_dict("records")[0], frame.iloc[0]):
        pd.testing.assert_frame_equal(model.predict(record), expected[:1])
    assert model.predict([]).empty
    with pytest.raises(DataError, match="not ndarray"):
        model.predict(frame.to_numpy())
