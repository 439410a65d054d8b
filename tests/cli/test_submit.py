"""What `submit` does before a cluster answers, and when a scripted server answers badly.

tests/cluster/test_submit.py has the real one.
"""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from click.testing import CliRunner

import disttrain
from disttrain import pods
from disttrain.cli import main
from disttrain.cluster import follower
from disttrain.cluster.client import ClusterChoice, resolve
from disttrain.cluster.code import MAX_BYTES, local_code
from disttrain.errors import JobError
from disttrain.job import Job
from tests.support.cluster_namespace import script
from tests.support.job_cases import training

FUNCTION = training("demo", xgboost={"function": "train.py:main"})
NOW = "2026-01-01T00:00:00Z"


def kubeconfig(path, name, server, **context):
    clusters = [{"name": name, "cluster": {"server": server}}]
    contexts = [{"name": name, "context": {"cluster": name} | context}]
    Path(path).write_text(
        json.dumps({"current-context": name, "clusters": clusters, "contexts": contexts})
    )


def stored(**status):
    metadata = {"name": "demo", "uid": "u", "generation": 1, "resourceVersion": "1"}
    about = {"attempt": 1, "observedGeneration": 1} if status else {}
    return {"metadata": metadata, "status": about | status}


def event(kind, job):
    return json.dumps({"type": kind, "object": job}) + "\n"


class Scripted(BaseHTTPRequestHandler):
    """Gives each kind of request its answers in turn, and then the last one again."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        kind = "watch" if "watch" in url.query else f"{self.command} {Path(url.path).name}"
        self.server.asked.append(kind)
        answers = self.server.answers.get(kind, [(404, "404 page not found")])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        code, body = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(code)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_GET = do_POST = do_DELETE = do_PATCH = answer

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "config")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(follower, "ROUND_SECONDS", 0.01)
    handler = signal.getsignal(signal.SIGINT)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.answers = [], {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        kubeconfig("config", "test", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
    signal.signal(signal.SIGINT, handler)


def submit(*options, document=None):
    text = json.dumps(document or script("demo", "true"))
    return CliRunner().invoke(main, ["submit", "-", *options], text, catch_exceptions=False)


def test_the_cluster_and_the_namespace_are_chosen_as_by_kubectl(monkeypatch):
    kubeconfig("a", "first", "http://127.0.0.1:1", namespace="team")
    kubeconfig("b", "second", "http://127.0.0.1:2")
    monkeypatch.setenv("KUBECONFIG", "none:a:b")

    def chosen(in_manifest=None, **options):
        configuration, namespace = resolve(ClusterChoice(**options), in_manifest)
        return configuration.host[-1], namespace

    assert chosen() == ("1", "team")
    assert chosen(context="second") == chosen(kubeconfig="b") == ("2", "default")
    assert chosen("mine") == chosen(namespace="mine") == ("1", "mine")
    for options, problem in (
        ({"in_manifest": "mine", "namespace": "other"}, "--set metadata.namespace=other"),
        ({"context": "third"}, "third"),
        ({"kubeconfig": "none"}, "there is no kubeconfig at none"),
    ):
        with pytest.raises(JobError, match=problem):
            chosen(**options)


def test_only_the_python_files_that_a_function_imports_go_along():
    Path("lib/deep").mkdir(parents=True)
    files = {
        "train.py": "import os, helper\ndef main(job):\n    from lib.deep import tools",
        "helper.py": "import train",
        "lib/deep/tools.py": "",
    }
    for path, text in (files | {"unrelated.py": "", "lib/keys.env": ""}).items():
        Path(path).write_text(text)
    job = Job.model_validate(FUNCTION)
    assert local_code(job).files == {path: text.encode() for path, text in files.items()}
    for text, problem in (("#" * MAX_BYTES, "more than 1 MiB"), ("def", "helper.py is not valid")):
        Path("helper.py").write_text(text)
        with pytest.raises(JobError, match=problem):
            local_code(job)


def test_the_code_is_mounted_beside_what_the_template_says():
    Path("train.py").touch()
    trainer = {"name": "trainer", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    pod = {"securityContext": {"runAsUser": None}, "containers": [trainer]}
    body = training(xgboost={"function": "train.py:main"}, template={"spec": pod})
    local_code(Job.model_validate(body)).mount(body, "xgboost", "code")
    job = Job.model_validate(body)
    rendered = pods.render(job, "image")[-1]["spec"]
    mounts = {mount["mountPath"] for mount in rendered["containers"][0]["volumeMounts"]}
    assert {"/v", "/mnt/code"} <= mounts and job.spec.function == "/mnt/code/train.py:main"
    assert "runAsUser" not in rendered["securityContext"]


def test_a_function_that_is_not_here_must_be_in_an_image(server):
    assert "there is no file train.py" in submit(document=FUNCTION).stderr
    own_image = FUNCTION | {"spec": FUNCTION["spec"] | {"image": "mine"}}
    assert local_code(Job.model_validate(own_image)) is None


def test_a_job_whose_code_is_refused_is_taken_back(server):
    Path("train.py").touch()
    job = stored()
    job["metadata"]["annotations"] = {"disttrain.dev/code": "code"}
    server.answers = {
        "POST configmaps": [{}, (403, {"message": "exceeded quota"})],
        "POST disttrainingjobs": [job],
        "DELETE demo": [{}],
    }
    result = submit(document=FUNCTION)
    assert (result.exit_code, result.stderr) == (2, "error: exceeded quota\n")
    assert server.asked[-1] == "DELETE demo"


def test_a_missing_crd_or_operator_is_named_with_its_remedy(server, monkeypatch):
    remedy = "\n  helm --kube-context=test upgrade --install disttrain "
    result = submit("--context", "test")
    assert result.exit_code == 2 and "lacks the DistTrainingJob CRD" in result.stderr
    assert remedy in result.stderr

    monkeypatch.setattr(follower, "NO_OPERATOR_WARNING_SECONDS", 0)
    monkeypatch.setattr(follower, "NO_OPERATOR_SECONDS", 0)
    server.answers = {"GET deployments": [{"items": []}], "watch": [""]}
    server.answers |= {"POST disttrainingjobs": [stored()]}
    for options, code in ((["--detach"], 0), ([], 3)):
        result = submit("--context", "test", *options)
        assert result.exit_code == code
        assert "no disttrain operator" in result.stderr and remedy in result.stderr


def test_dropped_connections_lose_nothing_and_repeat_nothing(server):
    running = stored(phase="Running")
    done = stored(phase="Succeeded", startTime=NOW, completionTime=NOW)
    listing = {"metadata": {"resourceVersion": "2"}, "items": [running]}
    expired = {"kind": "Status", "code": 410}
    one, two = "2026-01-01T00:00:01.000000000Z one\n", "2026-01-01T00:00:01.500000000Z two\n"
    server.answers = {
        "POST disttrainingjobs": [stored()],
        "GET disttrainingjobs": [(503, "<html>"), (404, "<html>"), listing],
        "watch": [
            event("ADDED", running)[:-9],
            event("ERROR", expired),
            "",
            event("DELETED", done),
        ],
        "GET log": [one + two[:-2], one + two],
    }
    result = submit()
    lines = result.stdout.splitlines()
    assert result.exit_code == 0 and lines[-1] == "demo succeeded in 0.0 s"
    assert [line for line in lines if "[rank" in line] == ["[rank 0] one", "[rank 0] two"]
    assert lines.count("Running demo on 2 ranks") == result.stdout.count("Reconnecting") == 1


def test_the_clusters_defaults_are_no_change_and_are_told_as_they_applied(server):
    crash = {"attempt": 1, "fault": "Crash", "reason": "Crashed", "message": "rank 1 died"}
    failed = stored(
        phase="Failed",
        reason="BackoffLimitExceeded",
        history=[crash | {"rank": 1, "pod": "p", "endTime": NOW}],
        jobDefaults={"runPolicy": {"backoffLimit": 0}},
    ) | {"spec": script("demo", "true")["spec"]}
    taken = (409, {"reason": "AlreadyExists", "message": "taken"})
    server.answers = {"POST disttrainingjobs": [taken], "GET demo": [failed], "DELETE demo": [{}]}
    result = submit()
    assert "is unchanged" in result.stdout and "backoffLimit 0" in result.stderr
    server.answers["POST disttrainingjobs"] = [taken, stored()]
    assert "Replacing the earlier" in submit("--detach", "--set=runPolicy.backoffLimit=3").stdout


def test_a_deadline_is_not_blamed_on_the_last_crash(server):
    crash = {"attempt": 1, "fault": "Crash", "reason": "Crashed", "message": "rank 1 died"}
    history = [crash | {"rank": 1, "pod": "p", "endTime": NOW}]
    late = stored(phase="Failed", reason="DeadlineExceeded", message="too late", history=history)
    server.answers = {"POST disttrainingjobs": [late]}
    result = submit()
    assert "Restarting: rank 1 died" in result.stdout
    assert result.exit_code == 1
    assert result.stderr == "error: demo failed (DeadlineExceeded): too late\n"


def test_a_handle_knows_the_ranks_that_scaling_added(server):
    scaled = stored(phase="Pending", replicas=9)
    server.answers = {"POST disttrainingjobs": [stored()], "GET demo": [scaled]}
    handle = disttrain.submit(script("demo", "true"), progress=False)
    assert handle.logs(8) == ""
    with pytest.raises(disttrain.SpecError, match="ranks 0 to 8"):
        handle.logs(9)


def test_a_handle_times_out_and_then_raises_the_jobs_error(server):
    failed = stored(phase="Failed", reason="BadData", message="no rows")
    server.answers = {"POST disttrainingjobs": [stored()], "GET demo": [stored()], "watch": [""]}
    handle = disttrain.submit(script("demo", "true"), progress=False)
    assert handle.status().phase == "Pending" and handle.logs() == ""
    with pytest.raises(TimeoutError):
        handle.wait(0.05)
    server.answers["watch"] = [event("DELETED", failed)]
    for _ in range(2):
        with pytest.raises(disttrain.DataError) as caught:
            handle.wait()
        assert (caught.value.reason, caught.value.message) == ("BadData", "no rows")


def test_a_job_removes_its_own_frames_and_no_others(server):
    def send(value, **options):
        frame = pd.DataFrame({"x": [value], "y": [1]})
        return disttrain.submit(frame, label="y", output="pvc://models/out", **options)

    def staged():
        return set(Path("models/out/.disttrain").iterdir())

    with pytest.raises(disttrain.SpecError, match="use a bucket"):
        send(0)
    server.answers = {"POST disttrainingjobs": [stored()]}
    send(0, name="other", claims=".")
    others = staged()
    send(0, name="demo", claims=".")
    (first,) = staged() - others
    handle = send(1, name="demo", claims=".")
    (second,) = staged() - others
    assert second != first and pd.read_parquet(second).x.tolist() == [1]

    server.answers = {"POST disttrainingjobs": [(403, {"message": "no"})]}
    for value in 1, 2:
        with pytest.raises(disttrain.ClusterError):
            send(value, name="demo", claims=".")
        assert staged() == others | {second}
    server.answers = {"GET demo": [stored(phase="Failed")]}
    handle.status()
    assert staged() == others
