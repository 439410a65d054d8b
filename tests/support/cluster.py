"""A real cluster with this checkout's images and chart, for tests, benchmarks and developers."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster_backends import PATH, ROOT, NoClusterError, choose_backend, run
from tests.support.cluster_namespace import Namespace

RELEASE = "disttrain"
OPERATOR_NAMESPACE = "disttrain-operator"
CHART = ROOT / "charts" / "disttrain"
IMAGES = ("operator", "worker")


class Cluster:
    def __init__(self, backend):
        self.backend = backend
        self.images = {}  # "operator" and "worker", as the node knows them
        self.env = os.environ | {"PATH": PATH, "KUBECONFIG": str(backend.kubeconfig)}
        self.operator = Namespace(self, OPERATOR_NAMESPACE)

    @property
    def host_address(self):
        """Where pods reach a server that was started inside `network()`."""
        return self.backend.host_address

    def network(self):
        """Puts this thread, and the threads and processes it starts, on the cluster's network."""
        return self.backend.network()

    def run(self, *command, stdin=None):
        with self.network():
            return run(*command, stdin=stdin, env=self.env)

    def kubectl(self, *arguments, stdin=None):
        return self.run("kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return self.run("helm", "--namespace", OPERATOR_NAMESPACE, *arguments)

    def install(self, *settings, chart=CHART, wait=True):
        """Install or upgrade the chart. Settings read like `operator.replicas=2`."""
        images = [f"{name}.image={reference}" for name, reference in self.images.items()]
        options = [f"--set={setting}" for setting in (*images, *settings)]
        self.operator.create()
        self.helm("upgrade", "--install", "--reset-values", RELEASE, chart, *options)
        self.kubectl("wait", "--for=condition=Established", "crd/disttrainingjobs.disttrain.dev")
        if wait:
            self.operator.wait_until(self._rolled_out, "the operator to be ready")

    def _rolled_out(self):
        deployment = self.operator.get("deployment", f"{RELEASE}-operator")
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return seen and counts == [wanted] * 3

    @contextlib.contextmanager
    def namespace(self, prefix="test"):
        """A fresh namespace that enforces the `restricted` Pod Security level."""
        namespace = Namespace(self, f"{prefix}-{secrets.token_hex(3)}")
        namespace.create()
        try:
            yield namespace
        finally:
            namespace.delete()

    def free_port(self):
        with self.network(), socket.create_server((self.host_address, 0)) as server:
            return server.getsockname()[1]

    @contextlib.contextmanager
    def serve(self, *command, port, env=None):
        """Run a server that listens on `host_address` and `port`, and yield its URL."""
        with self.network():
            words = [str(word) for word in command]
            process = subprocess.Popen(words, cwd=ROOT, env=self.env | (env or {}))
        try:
            deadline = time.monotonic() + 60
            while not self._listens(port):
                assert process.poll() is None and time.monotonic() < deadline, f"{words} is not up"
                time.sleep(0.1)
            yield f"http://{self.host_address}:{port}"
        finally:
            process.kill()
            process.wait()

    def _listens(self, port):
        with self.network(), socket.socket() as client:
            return client.connect_ex((self.host_address, port)) == 0


def build_images(backend):
    """Build both images and return their references, whose tags change with their contents."""
    backend.prepare_builds()
    with ThreadPoolExecutor() as pool:
        return dict(zip(IMAGES, pool.map(backend.build, IMAGES), strict=True))


@contextlib.contextmanager
def open_cluster(*, node=True, keep=False, wait=True):
    """A cluster with the chart installed. One that was already running is refreshed and left up.

    Without a node, no image is built and no pod runs: start the operator as a process.
    """
    backend = choose_backend(node)
    cluster = Cluster(backend)
    reused = backend.running()
    try:
        if not reused:
            backend.up(node)
        if bool(json.loads(cluster.kubectl("get", "nodes", "-o=json"))["items"]) != node:
            raise NoClusterError("a cluster of the other sort is running; `make cluster-down` it")
        if node:
            cluster.images = build_images(backend)
            loaded = backend.ctr("images", "ls", "-q").split()
            for reference in set(cluster.images.values()).difference(loaded):
                backend.load(reference)
        cluster.install(*([] if node else ["operator.replicas=0"]), wait=wait)
        yield cluster
    finally:
        if not (reused or keep):
            backend.down()
