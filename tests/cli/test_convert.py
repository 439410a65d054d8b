"""Kubeflow jobs, judged by the pods that they get once converted."""

import io
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from disttrain import pods
from disttrain.cli import main
from disttrain.job import Job
from disttrain.pods.variables import expanded
from tests.support.local_runs import COMMAND

EXAMPLE = (Path(__file__).parents[2] / "examples/kubeflow/xgboostjob.yaml").read_text()


def role(replicas=1, pod=None, policy="OnFailure", **container):
    main = {"name": "pytorch", "image": "theirs:1"} | container
    template = {"spec": {"containers": [main]} | (pod or {})}
    return {"replicas": replicas, "restartPolicy": policy, "template": template}


def kubeflow(roles, kind="PyTorchJob", metadata=None, **spec):
    field = "pytorchReplicaSpecs" if kind == "PyTorchJob" else "xgbReplicaSpecs"
    header = {"apiVersion": "kubeflow.org/v1", "kind": kind}
    return header | {"metadata": {"name": "old"} | (metadata or {}), "spec": {field: roles} | spec}


def invoke(source, *options):
    text = source if isinstance(source, str) else json.dumps(source)
    stdin = io.BytesIO(text.encode())
    stdin.name = "<stdin>"
    return CliRunner().invoke(main, ["convert", "-", *options], stdin, catch_exceptions=False)


def convert(source, *options):
    """The job, and the notes."""
    result = invoke(source, *options)
    assert result.exit_code == 0, result.stderr
    assert "null" not in result.stdout  # which kubectl apply would drop
    return Job.model_validate(yaml.safe_load(result.stdout)), result.stderr


def pod_specs(job):
    return [item["spec"] for item in pods.render(job, "ours") if item["kind"] == "Pod"]


def environment(pod):
    variables = {}
    for variable in pod["containers"][0]["env"]:
        variables[variable["name"]] = expanded(variable.get("value", ""), variables)
    return variables


def test_each_role_keeps_its_own_pod():
    volume = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]}
    worker = role(
        2,
        volume | {"nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "gpu"}]},
        command=["python", "w.py"],
        resources={"limits": {"nvidia.com/gpu": 2}},
        volumeMounts=[{"name": "d", "mountPath": "/data"}],
        env=[{"name": "ONLY", "value": "workers"}],
    )
    job, _ = convert(kubeflow({"Worker": worker, "Master": role(args=["--rank=$(RANK)"])}))
    master, *workers = pod_specs(job)
    assert len(workers) == 2
    first, other = master["containers"][0], workers[1]["containers"][0]
    assert (first["image"], first["args"]) == ("theirs:1", ["--rank=$(RANK)"])
    assert not first.keys() & {"command", "resources"} and "nodeSelector" not in master
    assert "gpu" not in json.dumps(master) and "ONLY" not in environment(master)
    assert (other["command"], other.get("args")) == (["python", "w.py"], None)
    assert {"name": "d", "mountPath": "/data"} in other["volumeMounts"]
    assert volume["volumes"][0] in workers[1]["volumes"]
    expected = {"RANK": "2", "PET_NODE_RANK": "2", "PET_NNODES": "3", "MASTER_PORT": "23456"}
    assert (expected | {"ONLY": "workers"}).items() <= environment(workers[1]).items()


def test_an_image_chooses_its_user_and_keeps_its_token():
    setup = {"initContainers": [{"name": "setup", "image": "i"}], "serviceAccountName": "team"}
    (pod,) = pod_specs(convert(kubeflow({"Master": role(pod=setup)}))[0])
    assert pod["securityContext"] == {"runAsNonRoot": False} and pod["automountServiceAccountToken"]
    assert not any("securityContext" in c for c in pod["containers"] + pod["initContainers"])


def test_an_xgboost_job_finds_its_peers():
    def with_port(replicas, port):
        ports = [{"name": "xgboostjob-port", "containerPort": port}]
        return role(replicas, name="xgboost", ports=ports)

    job, _ = convert(
        kubeflow({"Master": with_port(1, 91), "Worker": with_port(2, 92)}, "XGBoostJob")
    )
    _, service, master, *workers = pods.render(job, "ours")
    found = environment(workers[1]["spec"])
    hosts = [f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in workers]
    assert (found["WORKER_ADDRS"], found["WORKER_PORT"]) == (",".join(hosts), "92")
    tracker = [found[f"DMLC_{name}"] for name in ("TRACKER_URI", "TRACKER_PORT", "TASK_ID")]
    assert tracker == [service["metadata"]["name"], "91", "2"]
    (port,) = service["spec"]["ports"]
    offers = [port["targetPort"] in json.dumps(pod) for pod in (master, *workers)]
    assert (port["port"], offers) == (91, [True, False, False])


@pytest.mark.parametrize(
    "words",
    [
        ["torchrun", "--master_port", "29400"],
        ["sh", "-c", "torchrun --master-addr=$MASTER_ADDR --master-port=29400"],
        ["sh", "-c", "export MASTER_PORT=29400; accelerate launch"],
        ["sh", "-c", 'torchrun --rdzv_endpoint "${MASTER_ADDR}":29400'],
        ["torchrun", "--rdzv-endpoint=old-master-0:29400"],
    ],
)
def test_a_port_that_the_command_names_reaches_the_master(words):
    job, _ = convert(kubeflow({"Master": role(), "Worker": role(command=words)}))
    service = pods.render(job, "ours")[1]
    assert [port["port"] for port in service["spec"]["ports"]] == [23456, 29400]


def test_an_elastic_jobs_torchrun_knows_where_to_meet():
    job, _ = convert(kubeflow({"Worker": role(2)}, elasticPolicy={"rdzvBackend": "c10d"}))
    found = environment(pod_specs(job)[1])
    assert found["PET_RDZV_ENDPOINT"] == f"{found['MASTER_ADDR']}:23456"
    assert found["PET_LOCAL_ADDR"] == found["DISTTRAIN_HOST"]


def test_kubeflows_labels_are_translated_or_named():
    spread = [{"labelSelector": {"matchLabels": {"training.kubeflow.org/job-name": "old"}}}]
    index = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
    worker = role(2, {"topologySpreadConstraints": spread}, env=[{"name": "I", "valueFrom": index}])
    worker["template"] |= {"apiVersion": "v1", "kind": "Pod"}  # as Kubeflow's older examples have
    job, notes = convert(kubeflow({"Worker": worker}))
    pod = pods.render(job, "ours")[-1]
    (constraint,) = pod["spec"]["topologySpreadConstraints"]
    assert constraint["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert "training.kubeflow.org/replica-index, which no pod will have" in notes


def test_a_converted_job_runs_here_with_its_references_expanded(tmp_path):
    words = [
        "sh",
        "-c",
        'echo "$0" > $(RANK).txt',
        "$(SHARD) $$(RANK) $(NONE) old-worker-0 /old-worker-0",
    ]
    workers = role(2, command=words, env=[{"name": "SHARD", "value": "part-$(RANK)"}])
    text = invoke(kubeflow({"Worker": workers})).stdout
    subprocess.run([*COMMAND, "run", "-"], input=text, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "1.txt").read_text() == "part-1 $(RANK) $(NONE) 127.0.0.1 /old-worker-0\n"


@pytest.mark.parametrize(
    ("spec", "policy", "expected"),
    [
        ({}, "Never", {"backoffLimit": 0}),
        ({}, "ExitCode", {}),
        ({"cleanPodPolicy": "all", "backoffLimit": 7}, "Never", None),
        ({"runPolicy": {"cleanPodPolicy": "All", "backoffLimit": 7}}, "OnFailure", None),
    ],
)
def test_the_run_policy(spec, policy, expected):
    job, _ = convert(kubeflow({"Master": role(policy=policy)}, **spec))
    expected = {"cleanPodPolicy": "All", "backoffLimit": 7} if expected is None else expected
    assert job.spec.run_policy.model_dump(exclude_unset=True) == expected


def test_a_job_in_a_queue_is_not_left_suspended():
    priority = {"kueue.x-k8s.io/priority-class": "high"}
    labels = {"labels": {"kueue.x-k8s.io/queue-name": "gpus", "team": "a"} | priority}
    job, _ = convert(kubeflow({"Master": role()}, metadata=labels, runPolicy={"suspend": True}))
    assert (job.spec.run_policy.queue, job.spec.run_policy.suspend) == ("gpus", False)
    assert job.metadata.labels == {"team": "a"}
    assert priority.items() <= pods.render(job, "ours")[-1]["metadata"]["labels"].items()


def test_every_field_that_is_left_behind_is_named():
    worker = role(2, {"hostname": "h"}, env=[{"name": "RANK", "value": "9"}]) | {"novel": 1}
    worker["template"]["metadata"] = {"name": "p", "creationTimestamp": None}
    source = kubeflow(
        {"Worker": worker},
        metadata={"finalizers": ["f"], "uid": "u"},
        elasticPolicy={"maxReplicas": 4, "rdzvBackend": "c10d", "nProcPerNode": 2},
        runPolicy={"managedBy": "x", "schedulingPolicy": {"queue": "q", "priorityClass": "high"}},
    )
    claim = {"kind": "PersistentVolumeClaim"}
    job, notes = convert({"kind": "List", "items": [claim, source | {"status": {}}]})
    named = {line.split(": ")[-2] for line in notes.splitlines() if "not carried over" in line}
    assert named == {
        "metadata.finalizers",
        "spec.elasticPolicy.maxReplicas",
        "spec.elasticPolicy.rdzvBackend",
        "spec.runPolicy.managedBy",
        "spec.runPolicy.schedulingPolicy.queue",
        "spec.pytorchReplicaSpecs.Worker.novel",
        "spec.pytorchReplicaSpecs.Worker.template.metadata.name",
        "spec.pytorchReplicaSpecs.Worker.template.spec.hostname",
        "the variable RANK",
    }
    assert "PersistentVolumeClaim" in notes
    pod = pod_specs(job)[0]
    assert (pod["priorityClassName"], environment(pod)["PET_NPROC_PER_NODE"]) == ("high", "2")


@pytest.mark.parametrize("options", [(), ("--builtin",)])
@pytest.mark.parametrize("form", ["joined", "apart", "quoted", "shell", "variable", "key"])
def test_oss_keys_are_never_printed(options, form):
    source = yaml.safe_load(EXAMPLE)
    container = source["spec"]["xgbReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    *others, last = container["args"]
    value = last.partition("=")[2]
    container |= {
        "joined": {},
        "apart": {"args": [*others, "--oss_param", value]},
        "quoted": {"args": [*others, f'--oss_param="{value.replace(",", ", ")}"']},
        "shell": {"command": ["sh", "-c"], "args": [f"python m.py {' '.join(others)} '{last}'"]},
        "variable": {"args": [*others, "--oss_param=$(P)"], "env": [{"name": "P", "value": value}]},
        "key": {
            "args": [*others, last.replace("EXAMPLE-KEY", "$(K)")],
            "env": [{"name": "K", "value": "EXAMPLE-KEY"}],
        },
    }[form]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(source)}
    source["metadata"]["annotations"] = applied
    job, notes = convert(source, *options)
    assert "EXAMPLE-" not in job.to_json() + notes
    assert "kubectl create secret generic iris-train-oss" in notes
    for pod in pod_specs(job):
        assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "iris-train-oss"}}]
    if options:
        assert job.spec.output == "oss://team/models/iris"
        assert environment(pod)["OSS_ENDPOINT"] == "https://oss.example.com"
    else:
        assert "$(OSS_ACCESS_KEY_SECRET)" in job.to_json()


def test_the_examples_flags_become_tasks():
    flags = "max_depth:3,silent:1\n                - --early_stopping_rounds=5"
    job, notes = convert(EXAMPLE.replace("max_depth:3", flags), "--builtin")
    params = {"objective": "multi:softprob", "eta": 0.3, "num_class": 3, "max_depth": 3}
    assert job.spec.xgboost.to_dict() == {"params": params, "rounds": 20, "earlyStoppingRounds": 5}
    assert (job.spec.replicas, job.spec.image) == (3, None) and "silent: not carried" in notes

    local = EXAMPLE.replace("=Train", "=Predict").replace("type=oss", "type=local")
    job, notes = convert(local, "--builtin")
    assert (job.spec.predict.model, job.spec.output) == ("models/iris", "models/iris_predictions")
    assert "--n_estimators: not carried" in notes and "would vanish with the pod" in notes


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"kind": "TFJob"}, "holds no PyTorchJob or XGBoostJob, only TFJob"),
        ("- a", "a manifest is a mapping"),
        (kubeflow({}), "needs a Master or a Worker"),
        (kubeflow({"Master": role(2)}), "only one master"),
        (kubeflow({"Chief": role()}), "pytorchReplicaSpecs.Chief"),
        (kubeflow({"Master": {"template": {}}}), "no spec.containers"),
        (kubeflow({"Master": role(args=["-n", 5])}), "args[1]: YAML read this as 5"),
        (kubeflow({"Master": role()}, metadata={"name": "a" * 64}), "at most 63"),
        (kubeflow({"Worker": role(2000)}), "spec.replicas"),
    ],
)
def test_what_cannot_be_converted_gets_one_line(source, problem):
    result = invoke(source)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert problem in result.stderr
