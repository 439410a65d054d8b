"""Figures that need a kubelet: `python -m benchmarks.on_cluster [latency] [beyond_memory]`."""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import generated
from benchmarks.measuring import measure
from tests.support.cluster import open_cluster
from tests.support.cluster_namespace import job

REPEATS = 5
IRIS = {
    "replicas": 3,
    "data": {"train": "sklearn://iris", "validationFraction": 0.2},
    "xgboost": {"params": {"objective": "multi:softprob"}, "rounds": 20},
}


def no_op_job(name):
    restricted = {
        "runAsNonRoot": True,
        "runAsUser": 65532,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "c", "command": ["true"], "securityContext": restricted}
    pod = {"restartPolicy": "Never", "containers": [container]}
    spec = {
        "completionMode": "Indexed",
        "completions": 3,
        "parallelism": 3,
        "template": {"spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def latency(namespace):
    """From apply to Succeeded, against a no-op Indexed Job plus the same job run locally."""
    namespace.claim("models")

    def timed(document, condition):
        began = time.perf_counter()
        namespace.apply(document)
        name = f"{document['kind']}/{document['metadata']['name']}"
        namespace.kubectl("wait", name, f"--for=condition={condition}", "--timeout=2m")
        return time.perf_counter() - began

    times = []
    for number in range(REPEATS):
        ours = job(f"iris-{number}", output="pvc://models/iris", **IRIS)
        no_op = no_op_job(f"no-op-{number}")
        no_op["spec"]["template"]["spec"]["containers"][0]["image"] = namespace.cluster.images[
            "worker"
        ]
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "job.yaml").write_text(json.dumps(ours))
            local = measure([sys.executable, "-m", "disttrain", "run", "job.yaml"], cwd=folder)
        times.append((timed(ours, "Succeeded"), timed(no_op, "Complete"), local.seconds))
    ours, no_op, local = map(statistics.median, zip(*times, strict=True))
    print(
        f"iris on 3 replicas: {ours:.1f} s; no-op Job {no_op:.1f} s + local run {local:.1f} s + 2 s"
    )


def beyond_memory(namespace):
    """A table three times the size of all ranks' memory limits, which the kernel enforces."""
    replicas, limit_mib, width = 2, 400, 200
    rows = 3 * replicas * limit_mib * 2**20 // (4 * width)
    claim = namespace.claim("work")
    shutil.copytree(generated.dense(rows, 16, width), claim / "train")
    data = {"train": "pvc://work/train", "label": "label", "validationFraction": 0.05}
    limits = {"limits": {"memory": f"{limit_mib}Mi"}}
    spec = {"replicas": replicas, "data": data, "resources": limits, "output": "pvc://work/model"}
    began = time.perf_counter()
    namespace.apply(job("large", xgboost={"rounds": 5}, runPolicy={"backoffLimit": 0}, **spec))
    result = namespace.wait_for_phase("large", "Succeeded", timeout=1800)["result"]
    print(
        f"{rows * width * 4 / 2**20:,.0f} MiB on {replicas} ranks of {limit_mib} MiB:"
        f" {time.perf_counter() - began:.0f} s, AUC {result['metrics']['validation']['auc']:.3f}"
    )


if __name__ == "__main__":
    with open_cluster() as cluster:
        for work in (latency, beyond_memory):
            if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with cluster.namespace("bench") as namespace:
                    work(namespace)
