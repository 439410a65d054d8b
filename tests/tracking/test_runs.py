"""Jobs on real ranks, as MLflow's own server and client then see them."""

import json
import signal
import socket
import uuid
from pathlib import Path

import pandas as pd
import pytest

import disttrain
from disttrain.reports import Ending
from tests.support import samples
from tests.support.graphs import shop
from tests.support.marks import slow_cases
from tests.support.mlflow_server import PASSWORD, USER
from tests.support.ranks import Attempt, manifest, refusal, run_job, wait_until
from tests.support.samples import FEATURES, people

FUNCTIONS = Path(__file__).with_name("tracked_functions.py")


def job(table, name, *, register=True, **fields):
    data = {"label": "bought", "features": FEATURES, "validationFraction": 0.25}
    options = {"experiment": name} | ({"registerAs": name} if register else {})
    spec = samples.job(table, Path(table).with_name("out"), **data)
    return spec | {"tracking": {"mlflow": options}} | fields


def waiting(table, name, **params):
    """A function that reports, waits until the file `go` exists, and reports again."""
    params["go"] = str(Path(table).with_name("go"))
    return job(table, name, xgboost={"function": f"{FUNCTIONS}:wait", "params": params}, replicas=1)


def only_run(client, name):
    (run,) = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return client.get_run(run.info.run_id)


def curve(client, run, key):
    return sorted((p.step, p.value) for p in client.get_metric_history(run.info.run_id, key))


def versions(client, run):
    return client.search_model_versions(f"run_id = '{run.info.run_id}'")


def document(client, run, name, folder):
    return Path(client.download_artifacts(run.info.run_id, name, str(folder))).read_text()


def validation_curve(about, unit, metric):
    return list(zip(about["history"][unit], about["history"]["validation"][metric], strict=True))


@pytest.mark.slow
def test_fit_logs_one_run_and_registers_the_model(client, mlflow_address, name, tmp_path):
    from mlflow.pyfunc import load_model

    frame, options = people(400), {"experiment": name, "register_as": name}
    result = disttrain.fit(
        frame,
        label="bought",
        features=FEATURES,
        validation_fraction=0.25,
        output=tmp_path / "out",
        xgboost={"rounds": 6, "params": {"max_depth": 3}},
        quality_gate={"metric": "auc", "at_least": 0.6},
        tracking={"mlflow": options},
    )
    run, about = only_run(client, name), result.manifest
    url = f"{mlflow_address}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
    assert (result.tracking.url, result.tracking.model_uri) == (url, f"models:/{name}/1")
    assert about["tracking"] == result.tracking.to_dict() and result.tracking.complete
    assert url in repr(result) and f"registered  models:/{name}/1" in repr(result)

    assert (run.info.status, run.info.run_name) == ("FINISHED", "fit")
    expected = {"data.label": "bought", "xgboost.rounds": "6", "xgboost.params.max_depth": "3"}
    assert run.data.params.items() >= (expected | {"objective": "binary:logistic"}).items()
    for table, metrics in about["metrics"].items():
        assert run.data.metrics.items() >= {f"{table}_{k}": v for k, v in metrics.items()}.items()
    logged = curve(client, run, "curves/validation_logloss")
    assert logged == validation_curve(about, "round", "logloss") and len(logged) == 6
    (train,) = [each.dataset for each in run.inputs.dataset_inputs]
    assert json.loads(train.source)["locations"] == about["inputs"]["train"]["locations"]
    assert json.loads(document(client, run, "spec.json", tmp_path)) == about["spec"]

    registered = load_model(result.tracking.model_uri)
    pd.testing.assert_frame_equal(registered.predict(frame), result.model.predict(frame))


@pytest.mark.slow
def test_a_search_is_one_run_with_its_trials(client, variables, name, table, tmp_path):
    tune = {"trials": 3, "folds": 1, "metric": "auc", "space": {"max_depth": [1, 2, 4]}}
    run_job(spec := job(table, name, register=False, tune=tune), env=variables)
    run, about = only_run(client, name), manifest(spec["output"])
    values = [(trial["number"], trial["value"]) for trial in about["trials"] if "value" in trial]
    assert curve(client, run, "trials/auc") == [(n, pytest.approx(v)) for n, v in values] != []
    assert json.loads(document(client, run, "trials.json", tmp_path)) == about["trials"]
    assert run.data.metrics["search_auc"] == about["search"]["value"]
    assert run.data.params["rounds"] == str(about["rounds"]) and not versions(client, run)


@pytest.mark.slow
def test_a_network_is_tracked_and_registered(client, variables, name, table):
    spec = job(table, name, xgboost=None, torch={"model": "mlp", "hidden": [4], "epochs": 3})
    run_job(spec, env=variables)
    run, about = only_run(client, name), manifest(spec["output"])
    logged = curve(client, run, "curves/validation_logloss")
    assert logged == validation_curve(about, "epoch", "logloss") and len(logged) == 3
    assert run.data.params["hidden"] == "[4]" and len(versions(client, run)) == 1


@pytest.mark.slow
def test_a_gnn_is_tracked(client, variables, name, tmp_path):
    task, tracking = {"hidden": 4, "fanout": [2], "epochs": 2}, {"mlflow": {}}
    spec = {"graph": shop(tmp_path, users=60), "gnn": task, "output": tmp_path / "out"}
    run_job(spec | {"tracking": tracking}, env=variables | {"MLFLOW_EXPERIMENT_NAME": name})
    run, about = only_run(client, name), manifest(spec["output"])
    logged = curve(client, run, "curves/validation_accuracy")
    assert logged == validation_curve(about, "epoch", "accuracy") and len(logged) == 2
    assert {each.dataset.name for each in run.inputs.dataset_inputs} == about["inputs"].keys()
    assert run.info.status == "FINISHED" and about["tracking"]["complete"]


@pytest.mark.slow
def test_a_restart_on_other_ranks_goes_on_in_the_same_run(client, variables, name, table):
    spec, job_id = job(table, name, register=False), uuid.uuid4().hex
    spec["xgboost"] |= {"rounds": 100_000, "params": {"max_depth": 1}}
    with Attempt(spec, job_id=job_id, env=variables).start() as first:
        first.wait_for_step(3)
        url = first.progress().tracking_url
        first.signal(0, signal.SIGTERM)
        assert first.wait()[0].ending is Ending.TERMINATED
    run = only_run(client, name)
    assert url.endswith(run.info.run_id)
    done = max((step for step, _ in curve(client, run, "curves/validation_logloss")), default=0)

    # With another length it starts afresh, and so goes through the logged rounds once more.
    spec = spec | {"replicas": 1, "xgboost": spec["xgboost"] | {"rounds": done + 5}}
    run_job(spec, job_id=job_id, number=2, env=variables)
    run, about = only_run(client, name), manifest(spec["output"])
    logged = curve(client, run, "curves/validation_logloss")[: done + 5]
    assert logged == validation_curve(about, "round", "logloss")
    assert run.info.status == "FINISHED" and "disttrain.failure" not in run.data.tags
    assert run.data.params["xgboost.rounds"] == str(done + 5)
    assert (run.data.tags["disttrain.attempt"], run.data.tags["disttrain.replicas"]) == ("2", "1")


DEATHS = ["runs/create", "validation_auc", "/MLmodel", "registered-models/create"]
DEATHS += ["model-versions/create", "FINISHED"]


@pytest.mark.parametrize(
    ("deaths", "publisher"), [(["model-versions/create"], 1), *slow_cases((DEATHS, 2))]
)
def test_the_model_is_registered_once_wherever_an_attempt_dies(
    client, proxy, variables, name, table, deaths, publisher
):
    from mlflow.pyfunc import load_model

    spec, job_id = job(table, name, replicas=1), uuid.uuid4().hex
    for number, last in enumerate(deaths, 1):
        with Attempt(spec, job_id=job_id, number=number, env=variables) as attempt:

            def kill(path, body, last=last, attempt=attempt):
                if last in path or ("/mlflow/runs/" in path and last.encode() in body):
                    attempt.signal(0, signal.SIGKILL)

            proxy.after = kill
            assert attempt.start().wait() == [None], attempt.log()
    proxy.after = lambda path, body: None
    run_job(spec, job_id=job_id, number=len(deaths) + 1, env=variables)
    run, about = only_run(client, name), manifest(spec["output"])
    assert [version.version for version in versions(client, run)] == ["1"]
    assert run.info.status == "FINISHED" and len(run.inputs.dataset_inputs) == 1
    assert curve(client, run, "validation_auc") == [(0, about["metrics"]["validation"]["auc"])]
    assert len(curve(client, run, "curves/validation_logloss")) == 8
    assert about["attempt"] == publisher and about["tracking"]["modelUri"] == f"models:/{name}/1"
    registered, frame = load_model(about["tracking"]["modelUri"]), people(20)
    expected = disttrain.load_model(spec["output"]).predict(frame)
    pd.testing.assert_frame_equal(registered.predict(frame), expected)

    proxy.state = "down"
    with Attempt(spec, job_id=job_id, number=9, env=variables).start() as late:
        assert late.wait()[0].result.tracking.complete


@pytest.mark.slow
def test_a_request_whose_answer_is_lost_adds_nothing_twice(client, proxy, variables, name, table):
    """The server has done it, but a gateway drops the answer."""
    to_lose = {"runs/create", "model-versions/create"}

    def lose_once(path, _):
        if (call := path.partition("/mlflow/")[2]) in to_lose:
            to_lose.remove(call)
            raise ConnectionError

    proxy.after = lose_once
    run_job(spec := job(table, name, replicas=1), env=variables)
    assert [version.version for version in versions(client, only_run(client, name))] == ["1"]
    assert manifest(spec["output"])["tracking"]["complete"] and not to_lose


def test_a_model_that_fails_the_gate_is_logged_but_not_registered(client, variables, name, table):
    spec = job(table, name, replicas=1, qualityGate={"metric": "auc", "atLeast": 0.9999})
    message = refusal(spec, env=variables)
    run = only_run(client, name)
    assert run.info.status == "FAILED" and 0.5 < run.data.metrics["validation_auc"] < 0.9999
    assert run.data.tags["disttrain.failure"] == f"QualityGateFailed: {message}"
    assert name not in [model.name for model in client.search_registered_models()]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["FAILED", "KILLED"])
def test_a_rank_that_ends_early_says_so(client, variables, name, table, ending):
    spec = waiting(table, name, crash=ending == "FAILED")
    with Attempt(spec, env=variables).start() as attempt:
        if ending == "KILLED":
            attempt.wait_for_step(1)
            attempt.signal(0, signal.SIGTERM)
        attempt.wait()
    assert only_run(client, name).info.status == ending


def test_a_wrong_address_or_key_shows_before_training(proxy, variables, name, table):
    spec = job(table, name, replicas=1)
    spec["data"]["train"] = "a table that is never opened"
    assert "MLFLOW_TRACKING_URI" in refusal(spec, env={"MLFLOW_TRACKING_URI": ""})
    wrong = refusal(spec, env=variables | {"MLFLOW_TRACKING_PASSWORD": "a-wrong-one"})
    assert "refused the keys (HTTP 401)" in wrong and "a-wrong-one" not in wrong
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        own = {"MLFLOW_TRACKING_URI": f"http://me:s3cr%40t@{place}"}
        message = refusal(spec, env=own | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "6"})
    assert message == f"MLflow at http://{place} cannot be used: Connection refused"


@pytest.mark.slow
def test_keys_that_may_not_add_a_version_show_before_training(
    client, mlflow_address, variables, name, table
):
    import requests

    user = {"username": uuid.uuid4().hex, "password": "another-one-for-tests"}
    users = f"{mlflow_address}/api/2.0/mlflow/users/create"
    requests.post(users, json=user, auth=(USER, PASSWORD)).raise_for_status()
    client.create_registered_model(name)
    keys = {f"MLFLOW_TRACKING_{key.upper()}": value for key, value in user.items()}
    assert "(HTTP 403)" in refusal(job(table, name, replicas=1), env=variables | keys)


@pytest.mark.parametrize("outage", ["down", *slow_cases("hung")])
def test_an_outage_costs_neither_a_restart_nor_the_model(
    client, proxy, variables, name, table, outage
):
    spec, job_id = waiting(table, name), uuid.uuid4().hex
    with Attempt(spec, job_id=job_id, env=variables).start() as first:
        first.wait_for_step(1)
    proxy.state = outage
    Path(spec["xgboost"]["params"]["go"]).touch()
    impatient = variables | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "1"}
    with Attempt(spec, job_id=job_id, number=2, env=impatient).start() as second:
        log, run = second.succeed(), second.outcome(0).result.tracking
    assert disttrain.load_model(spec["output"]).features == FEATURES
    assert run.problem.startswith("Not logged: the metrics, the parameters and inputs, the model,")
    assert run.problem in log and not run.complete and run.model_uri is None
    assert manifest(spec["output"])["tracking"] == run.to_dict()
    assert run.run_id == only_run(client, name).info.run_id


def test_a_function_is_logged_as_it_runs_across_an_outage_and_without_secrets(
    client, proxy, name, table, tmp_path
):
    spec = waiting(table, name, api_key="hush-1", feed="https://me:hush-2@example.com/a")
    spec["template"] = {"spec": {"containers": [{"env": [{"name": "A", "value": "hush-3"}]}]}}
    address = proxy.address.replace("://", f"://{USER}:{PASSWORD}@")
    with Attempt(spec, env={"MLFLOW_TRACKING_URI": address}).start() as attempt:
        attempt.wait_for_step(1)
        wait_until(lambda: only_run(client, name).data.metrics, "the first report")
        assert only_run(client, name).info.status == "RUNNING"
        proxy.state = "down"
        Path(spec["xgboost"]["params"]["go"]).touch()
        wait_until(lambda: attempt.progress().stage == "tracking", "the end of the training")
        proxy.state = "up"
        log, result = attempt.succeed(), attempt.outcome(0).result
    run = only_run(client, name)
    assert result.tracking.complete and len(versions(client, run)) == 1
    assert curve(client, run, "curves/reported_loss") == [(1, 0.9), (2, 0.5), (3, 0.25)]
    assert curve(client, run, "curves/reported_hits_at_5") == [(2, 0.7)]
    assert run.data.metrics["reported_loss"] == 0.25
    assert run.data.params["xgboost.params.feed"] == "https://example.com/a"

    logged = [str(run.to_dictionary()), str(versions(client, run))]
    logged += [document(client, run, file, tmp_path) for file in ("spec.json", "manifest.json")]
    assert "hush" not in "".join(logged)
    assert PASSWORD not in "".join([*logged, log, result.to_json(), str(manifest(spec["output"]))])
