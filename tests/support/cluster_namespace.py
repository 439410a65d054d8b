"""What a test does in one namespace: apply, wait, look, and disturb."""

import json
import time

from disttrain.job import API_VERSION, KIND, PLURAL
from tests.support.cluster_backends import CommandError

PATIENCE_SECONDS = 240  # tests run side by side, and beside the local ones
_MEET = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(address)
    links = [server.accept() for _ in range(int(os.environ["WORLD_SIZE"]) - 1)]
while os.environ["RANK"] != "0":
    try:
        link = socket.create_connection(address, 0.5)
        link.settimeout(None)
        link.recv(1)
        break
    except OSError:
        time.sleep(0.2)
"""


def job(name, **spec):
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def script(name, text, replicas=2, **spec):
    """A job that runs a shell script on each rank."""
    return job(name, command=["sh", "-c", text], replicas=replicas, **spec)


def gang(name, replicas, **spec):
    """A job that ends as soon as all its ranks have met, and not before."""
    return job(name, command=["python", "-c", _MEET], replicas=replicas, **spec)


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.jobs_path = f"/apis/{API_VERSION}/namespaces/{name}/{PLURAL}"
        self._volumes = []

    def create(self):
        namespace = _object("Namespace", self.name)
        namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
        # Pods are refused until the account exists, and its controller may take a while.
        self.apply(namespace, _object("ServiceAccount", "default"), server_side=True)

    def delete(self):
        # At once, since the namespace's controller would leave pods running for seconds.
        self.kubectl("delete", "dtj", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        volumes = [f"pv/{name}" for name in self._volumes]
        self.kubectl("delete", f"namespace/{self.name}", *volumes, "--wait=false")

    def kubectl(self, *arguments, stdin=None):
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, *documents, server_side=False):
        """Apply dicts or YAML texts. A refusal is a CommandError with kubectl's message."""
        texts = [text if isinstance(text, str) else json.dumps(text) for text in documents]
        stream = "".join(f"---\n{text}\n" for text in texts)
        return self.kubectl("apply", f"--server-side={server_side}", "-f", "-", stdin=stream)

    def get(self, kind, name):
        """The object, or None."""
        return json.loads(
            self.kubectl("get", kind, name, "--ignore-not-found", "-o=json") or "null"
        )

    def edit(self, job_name, **spec):
        self.kubectl("patch", "dtj", job_name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def status(self, job_name):
        return self.cluster.api.request("GET", f"{self.jobs_path}/{job_name}").get("status", {})

    def pods(self, job_name=None, **labels):
        """The pods of a job, narrowed by labels such as `rank=0` or `attempt=2`; or else all."""
        labels |= {"job-name": job_name} if job_name else {}
        selector = ",".join(f"disttrain.dev/{key}={value}" for key, value in labels.items())
        path = f"/api/v1/namespaces/{self.name}/pods"
        return self.cluster.api.request("GET", path, fields={"labelSelector": selector})["items"]

    def log(self, pod):
        """The trainer's. It soon gives up on a node that does not answer."""
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/log"
        return self.cluster.api.text(path, fields={"container": "trainer"}, timeout=3, retries=0)

    def wait_until(self, condition, what, timeout=PATIENCE_SECONDS):
        """Return the first true value of `condition()`, or fail with the state of the namespace."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {timeout} s for {what}\n{self.dump()}")
            time.sleep(0.3)
        return value

    def wait_for_phase(self, job_name, phase, timeout=PATIENCE_SECONDS):
        """Return the job's status in that phase. Fails at once when the job ends otherwise."""

        def reached():
            status = self.status(job_name)
            if status.get("phase") in {"Succeeded", "Failed"} - {phase}:
                raise AssertionError(f"{job_name} ended before it was {phase}\n{self.dump()}")
            return status if status.get("phase") == phase else None

        return self.wait_until(reached, f"{job_name} to be {phase}", timeout)

    def wait_for_object(self, name, phase):
        condition = f"--for=jsonpath={{.status.phase}}={phase}"
        self.kubectl("wait", name, condition, f"--timeout={PATIENCE_SECONDS}s")

    def claim(self, name):
        """Make a ReadWriteOnce claim, and return its folder on this machine."""
        volume = f"{self.name}-{name}"
        folder = self.cluster.backend.volumes / volume
        folder.mkdir()
        folder.chmod(0o777)  # fsGroup does not apply to a hostPath
        size = {"storage": "1Gi"}
        both = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        offer = {"capacity": size, "hostPath": {"path": str(folder)}}
        offer["claimRef"] = {"namespace": self.name, "name": name}
        request = {"resources": {"requests": size}, "volumeName": volume}
        self._volumes.append(volume)
        self.apply(_object("PersistentVolume", volume, spec=both | offer))
        # A claim that comes before its volume is available waits 15 s for the next binding pass.
        self.wait_for_object(f"pv/{volume}", phase="Available")
        self.apply(_object("PersistentVolumeClaim", name, spec=both | request))
        self.wait_for_object(f"pvc/{name}", phase="Bound")
        return folder

    def secret(self, name, values):
        self.apply(_object("Secret", name, stringData=values))

    def evict(self, pod):
        """As `kubectl drain` does."""
        eviction = _object("Eviction", pod, apiVersion="policy/v1")
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/eviction"
        self.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    def wait_for(self, job_name, **fields):
        """Return the job's status once it has these values."""

        def reached():
            status = self.status(job_name)
            return status if fields.items() <= status.items() else None

        return self.wait_until(reached, f"{job_name} to have {fields}")

    def pod_name(self, job_name, rank, attempt=1):
        (pod,) = self.pods(job_name, rank=rank, attempt=attempt)
        return pod["metadata"]["name"]

    def signal(self, pod, signal, container="trainer"):
        """Signal a container's main process from the node, which even PID 1 cannot ignore."""
        node, task = self.task(pod, container)
        self.cluster.backend.ctr(node, "tasks", "kill", "--signal", int(signal), task)

    def task(self, pod, container="trainer"):
        """A container's node, and its name to that node's containerd."""
        found = self.get("pod", pod)
        (status,) = [s for s in found["status"]["containerStatuses"] if s["name"] == container]
        return found["spec"]["nodeName"], status["containerID"].rpartition("/")[2]

    def dump(self):
        """Jobs, pods, events and logs, with the operator's."""
        logs = ["logs", "--all-containers", "--prefix", "--tail=25"]
        commands = [
            (self, ["get", "dtj", "-o=jsonpath={range .items[*]}{.metadata.name}: {.status}{end}"]),
            (self, ["get", "pods", "-o=wide"]),
            (self, ["events"]),
            *((self, [*logs, pod["metadata"]["name"]]) for pod in self.pods()[:12]),
            (self.cluster.operator, [*logs, "-l=app.kubernetes.io/name=disttrain-operator"]),
        ]
        parts = []
        for namespace, command in commands:
            try:
                parts.append(f"$ kubectl {' '.join(command)}\n{namespace.kubectl(*command)}")
            except CommandError as error:
                parts.append(str(error))
        return "\n".join(parts)
