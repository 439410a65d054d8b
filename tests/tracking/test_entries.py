"""Names, values and secrets on their way into a run."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from disttrain.job import JobSpec
from disttrain_worker.tracking import entries
from disttrain_worker.tracking.settings import run_url, scrubbed


@given(st.text(min_size=1) | st.text("a/. @", min_size=1))
@example("x" * 300)
@example("a\n")
def test_mlflow_takes_every_name(name):
    from mlflow.utils.validation import _validate_metric, _validate_param

    (point,) = entries.round_points(1, "train", {name: 1.0})
    _validate_metric(point.key, point.value, 0, point.step)
    assert len(_validate_param(key := entries.key_for(name), "").key) == len(key) <= 250


def test_names_that_differ_keep_different_keys():
    names = ["a+b", "a*b", "a_b", "a//b", "a/b", "x" * 300, "x" * 301]
    assert len(set(map(entries.key_for, names))) == len(names)
    assert entries.key_for("validation_ndcg@5") == "validation_ndcg_at_5"


def test_a_long_parameter_is_cut_and_a_figure_that_is_no_number_is_left_out():
    data = {"train": "t", "label": "y", "features": [f"column {n}" for n in range(900)]}
    params = entries.final_params(JobSpec(data=data, xgboost={}, output="o", replicas=3), {})
    assert len(params.pop("data.features")) == 6000
    assert params == {"data.train": '["t"]', "data.label": "y", "output": "o"}
    assert entries.round_points(1, "train", {"a": float("nan"), "b": None}) == []


def test_only_secrets_are_hidden():
    plain = {"max_tokens": 5, "tokenizer": "bpe", "keyword": "a", "to": "abfss://c@me.example/a"}
    secret = {"HF_TOKEN": "a", "apiKey": "b", "db_password": 1234, "credentials": {"id": ["c"]}}
    shown = entries.without_secrets(plain | secret | {"db": "postgres://me:p@ss@host/db"})
    hidden = dict.fromkeys(secret, "***") | {"credentials": {"id": ["***"]}}
    assert shown == plain | hidden | {"db": "postgres://host/db"}


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://t0ken@example.com/a@b", "https://example.com/a@b"),
        ("https://example.com/a?v=2&sig=a%2Fb&sp=r", "https://example.com/a?v=2&sig=***&sp=r"),
        ("https://example.com/a?X-Amz-Signature=ab", "https://example.com/a?X-Amz-Signature=***"),
        ("https://example.com?to=me@example.com", "https://example.com?to=me@example.com"),
    ],
)
def test_an_address_loses_its_token_or_signature(address, shown):
    assert entries.without_secrets({"weights": address}) == {"weights": shown}


@pytest.mark.parametrize(
    ("login", "host"), [("me:p@s/s@", "host/a"), ("mlflow:mlflow@", "mlflow.example"), ("", "h:5")]
)
def test_the_link_has_no_login(login, host):
    variables = {"MLFLOW_TRACKING_URI": f"https://{login}{host}/"}
    assert run_url(variables, "1", "ab") == f"https://{host}/#/experiments/1/runs/ab"


def test_the_link_is_whole_when_the_password_is_the_hosts_name():
    variables = {"MLFLOW_TRACKING_URI": "http://mlflow:5000", "MLFLOW_TRACKING_PASSWORD": "mlflow"}
    assert run_url(variables, "1", "ab") == "http://mlflow:5000/#/experiments/1/runs/ab"
    assert run_url({"MLFLOW_TRACKING_URI": "postgresql://me:pw@host/db"}, "1", "ab") is None


def test_a_message_loses_the_keys():
    variables = {"MLFLOW_TRACKING_URI": "http://me:a%40b@host", "MLFLOW_TRACKING_TOKEN": "t0k"}
    text = "http://me:a%40b@host/api failed: 'Bearer t0k', or a@b."
    assert scrubbed(text, variables) == "http://host/api failed: 'Bearer ***', or ***."


def test_a_functions_reports_thin_out():
    due = [report for report in range(1, 127_001) if entries.is_due(report)]
    assert due[:1000] == list(range(1, 1001)) and len(due) == 7000 and due[-1] > 126_900
