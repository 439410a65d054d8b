"""`disttrain submit` and `disttrain convert` against the real cluster."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster_namespace import job, script
from tests.support.local_runs import COMMAND
from tests.support.submissions import Submission

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAIN = """
import xgboost
from settings.trees import DEPTH

def main(job):
    print("depth", DEPTH)
    return xgboost.train({"max_depth": DEPTH}, job.dataset("train").to_dmatrix(), 7)
"""
# As LightGBM's ranks do, the master calls each worker by name. Each worker calls the master.
GREETINGS = """
import os, socket, sys, time
assert os.getuid() == 0 and sys.argv[1] == "tracker=" + os.environ["MASTER_ADDR"] + ":9991"
master = os.environ["RANK"] == "0"
server = socket.create_server(("", 9991 if master else int(os.environ["WORKER_PORT"])))
workers = [(host, 9992) for host in os.environ["WORKER_ADDRS"].split(",")]
for address in workers if master else [(os.environ["DMLC_TRACKER_URI"], 9991)] * 8:
    while True:
        try:
            socket.create_connection(address, 2).close()
            break
        except OSError:
            time.sleep(0.2)
for _ in range(8 * len(workers) if master else 1):
    server.accept()
"""


@pytest.fixture
def submit(namespace, tmp_path):
    started = []

    def submit(document, *options):
        with namespace.cluster.network():
            options = ("--namespace", namespace.name, *options)
            started.append(Submission(tmp_path, document, *options, env=namespace.cluster.env))
        return started[-1]

    yield submit
    for submission in started:
        submission.process.kill()
        submission.process.wait()


def converted(text):
    command = [*COMMAND, "convert", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def test_a_local_function_trains_and_its_code_goes_with_the_job(namespace, submit, tmp_path):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/trees.py").write_text("DEPTH = 3")
    (tmp_path / "train.py").write_text(TRAIN)
    data, task = {"train": "sklearn://diabetes"}, {"function": "train.py:main"}
    document = job("own", data=data, xgboost=task, output="pvc://models/own")
    waiting = submit(document, "--set", "replicas=2")
    waiting.wait_for("Waiting (")
    models = namespace.claim("models")
    text = waiting.finish(0)
    assert 'persistentvolumeclaim "models" not found' in text
    assert "Running own on 2 ranks\n" in text and text.count("[rank 0] depth 3\n") == 1
    assert "own succeeded in" in text
    assert json.loads((models / "own/manifest.json").read_text())["rounds"] == 7

    name = namespace.get("dtj", "own")["metadata"]["annotations"]["disttrain.dev/code"]
    assert namespace.get("configmap", name)["immutable"]
    assert "--replace runs it again" in submit(document, "--set", "replicas=2").finish(0)
    (tmp_path / "settings/trees.py").write_text("DEPTH = 4")
    again = submit(document, "--set", "replicas=2", "--detach")
    assert "Replacing the earlier own (Succeeded)" in again.finish(0)
    namespace.wait_until(lambda: not namespace.get("configmap", name), "the old code to go")


def test_a_running_job_is_stopped_only_on_request(namespace, submit):
    sleeper = script("nap", "echo asleep; exec sleep 600", replicas=1)
    first = submit(sleeper)
    first.wait_for("[rank 0] asleep")
    first.process.send_signal(signal.SIGINT)
    assert "Detached; nap goes on" in first.finish(130)
    uid = namespace.get("dtj", "nap")["metadata"]["uid"]

    failing = script("nap", 'test $RANK = 0 && exec sleep 600; echo "no luck"; exit 3')
    assert "--replace" in submit(failing).finish(2)
    second = submit(sleeper, "--set", "runPolicy.backoffLimit=9")
    second.wait_for("[rank 0] asleep")
    stored = namespace.get("dtj", "nap")
    assert (stored["metadata"]["uid"], stored["spec"]["runPolicy"]["backoffLimit"]) == (uid, 9)

    text = submit(failing, "--replace", "--set", "runPolicy.backoffLimit=0").finish(1)
    assert text.endswith("rank 1 exited with code 3\nThe end of rank 1's log:\n  no luck\n")
    assert "nap was deleted" in second.finish(1)


def test_converted_jobs_run(namespace, submit):
    namespace.kubectl("label", "ns", namespace.name, "pod-security.kubernetes.io/enforce-")
    image = namespace.cluster.images["worker"]
    example = (EXAMPLES / "kubeflow/pytorchjob.yaml").read_text()
    torch = submit(converted(example), "--set", f"image={image}")

    def role(replicas, port):
        container = {
            "name": "xgboost",
            "image": image,
            "command": ["python", "-c", GREETINGS],
            "args": ["tracker=greet-master-0:$(MASTER_PORT)"],
            "ports": [{"name": "xgboostjob-port", "containerPort": port}],
        }
        pod = {"containers": [container], "securityContext": {"runAsUser": 0}}
        return {"replicas": replicas, "template": {"spec": pod}}

    spec = {"xgbReplicaSpecs": {"Master": role(1, 9991), "Worker": role(2, 9992)}}
    header = {"apiVersion": "kubeflow.org/v1", "kind": "XGBoostJob", "metadata": {"name": "greet"}}
    greetings = submit(converted(json.dumps(header | {"spec": spec})))
    assert "[rank 0] node-0 has the sum 3\n" in torch.finish(0)
    assert "Restarting" not in torch.text + greetings.finish(0)
