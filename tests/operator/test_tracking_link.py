"""The status links to a job's MLflow run while it trains, and still does after it has ended."""

from datetime import UTC, datetime

from disttrain.reports import Progress, Result, TrackedRun
from disttrain.status import JobStatus, Phase
from disttrain_operator.planning.statuses import (
    between_attempts,
    entered,
    with_progress,
    with_result,
)

URL = "https://mlflow.example/#/experiments/1/runs/ab"


def test_the_link_outlasts_the_attempt_that_reported_it():
    status = with_progress(JobStatus(), Progress(stage="training", tracking_url=URL))
    assert status.tracking_url == URL and status.progress == Progress(stage="training")
    status = with_progress(between_attempts(status), Progress(stage="starting"))
    assert entered(status, Phase.FAILED, datetime.now(UTC)).to_dict()["trackingUrl"] == URL


def test_a_job_too_short_for_any_progress_has_it_from_its_result():
    run = TrackedRun(run_id="ab", url=URL, model_uri="models:/churn/3", complete=True)
    status = with_result(JobStatus(), Result(output="out", tracking=run))
    assert (status.tracking_url, status.result.tracking) == (URL, run)
