"""A real cluster with this checkout's images and chart, for tests, benchmarks and developers."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from tests.support.cluster_api import ApiServer
from tests.support.cluster_backends import PATH, ROOT, NoClusterError, choose_backend, run
from tests.support.cluster_namespace import Namespace

RELEASE = "disttrain"
OPERATOR_NAMESPACE = "disttrain-operator"
CHART = ROOT / "charts" / "disttrain"
IMAGES = ("operator", "worker")
# Tells a child process that the cluster is ready, and with which images.
IMAGES_VARIABLE = "TESTCLUSTER_IMAGES"


class Cluster:
    def __init__(self, backend):
        self.backend = backend
        self.images = {}  # "operator" and "worker", as the nodes know them
        # The first holds the control plane, DNS and `host_address`, and is never cut or drained.
        self.nodes = backend.nodes
        self.env = os.environ | {"PATH": PATH, "KUBECONFIG": str(backend.kubeconfig)}
        self.operator = Namespace(self, OPERATOR_NAMESPACE)

    @property
    def host_address(self):
        """Where pods reach a server that was started inside `network()`."""
        return self.backend.host_address

    @cached_property
    def api(self):
        return ApiServer(self.backend)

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
        """Install or upgrade the chart. Settings read like `operator.replicas=1`."""
        _assert_alone()
        images = [f"{name}.image={reference}" for name, reference in self.images.items()]
        options = [f"--set={setting}" for setting in (*images, *settings)]
        self.operator.create()
        self.helm("upgrade", "--install", "--reset-values", RELEASE, chart, *options)
        self.kubectl("wait", "--for=condition=Established", "crd/disttrainingjobs.disttrain.dev")
        if wait:
            self.wait_for_operator()

    def wait_for_operator(self):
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

    def is_ready(self, node):
        """Whether the node is Ready, and rid of the taints that it had while it was not."""
        found = self.operator.get("node", node)
        ready = {c["type"]: c["status"] for c in found["status"]["conditions"]}["Ready"] == "True"
        taints = {taint["key"].rpartition("/")[2] for taint in found["spec"].get("taints", [])}
        return ready and not taints & {"not-ready", "unreachable"}

    def wait_for_node(self, node):
        self.operator.wait_until(lambda: self.is_ready(node), f"{node} to be ready")

    @contextlib.contextmanager
    def cut(self, node):
        """Pull a node's cable. Its pods run on, cut off from the API server and the other nodes."""
        _assert_alone()
        assert node in self.nodes[1:], f"only {self.nodes[1:]} can be cut"
        self.backend.set_cable(node, plugged=False)
        try:
            yield
        finally:
            self.backend.set_cable(node, plugged=True)
            # Its status may still say Ready from before the cut, but a new heartbeat cannot.
            last = self._heartbeat(node)
            self.operator.wait_until(lambda: self._heartbeat(node) != last, f"word from {node}")
            self.wait_for_node(node)

    def _heartbeat(self, node):
        return Namespace(self, "kube-node-lease").get("lease", node)["spec"]["renewTime"]

    @contextlib.contextmanager
    def drained(self, node):
        """Enter once `kubectl drain` has emptied the node, which stays cordoned inside."""
        _assert_alone()
        assert node in self.nodes[1:], f"only {self.nodes[1:]} can be drained"
        try:
            self.kubectl(
                "drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=120s"
            )
            yield
        finally:
            self.kubectl("uncordon", node)

    @contextlib.contextmanager
    def slots(self, counts):
        """Yield a new extended resource, of which each node has its count, and the others none."""
        resource = f"example.com/slot-{secrets.token_hex(3)}"
        try:
            self.set_slots(resource, counts)
            yield resource
        finally:
            self.set_slots(resource, dict.fromkeys(self.nodes))

    def set_slots(self, resource, counts):
        """Change those nodes' counts. Pods that hold a slot keep it."""
        for node, count in counts.items():
            # The kubelet would copy the capacity to allocatable too, but up to 10 s later.
            room = {resource: None if count is None else str(count)}
            patch = json.dumps({"status": {"capacity": room, "allocatable": room}})
            self.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", patch)

    def load(self, reference):
        """Put a built image on the nodes, unless they have it."""
        if any(reference not in self.backend.ctr(n, "images", "ls", "-q") for n in self.nodes):
            self.backend.load(reference)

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


def _assert_alone():
    assert "PYTEST_XDIST_WORKER" not in os.environ, (
        "this would disturb the tests beside it: mark the test `exclusive`, and run tests"
        " side by side only through `make cluster-tests`"
    )


def build_images(backend):
    """Build both images and return their references, whose tags change with their contents."""

    def build(image):
        return backend.build(f"disttrain-{image}", ROOT / f"Dockerfile.{image}", ROOT)

    backend.prepare_builds()
    with ThreadPoolExecutor() as pool:
        return dict(zip(IMAGES, pool.map(build, IMAGES), strict=True))


@contextlib.contextmanager
def open_cluster(*, node=True, keep=False, wait=True):
    """A cluster with the chart installed. One that was already running is refreshed and left up.

    Without nodes, no image is built and no pod runs: start the operator as a process.
    """
    backend = choose_backend(node)
    cluster = Cluster(backend)
    if images := os.environ.get(IMAGES_VARIABLE):
        cluster.images = json.loads(images)
        yield cluster
        return
    _assert_alone()
    reused = backend.running()
    try:
        with ThreadPoolExecutor() as pool:
            built = pool.submit(build_images, backend) if node else None
            if not reused:
                backend.up(node)
        if bool(json.loads(cluster.kubectl("get", "nodes", "-o=json"))["items"]) != node:
            raise NoClusterError("a cluster of the other sort is running; `make cluster-down` it")
        if node:
            cluster.images = built.result()
            for reference in cluster.images.values():
                cluster.load(reference)
            for name in cluster.nodes:
                cluster.wait_for_node(name)
        cluster.install(*([] if node else ["operator.replicas=0"]), wait=wait)
        yield cluster
    finally:
        if not (reused or keep):
            backend.down()
