"""The two ways to get a real cluster: kind where Docker runs, or else Kubernetes' own binaries."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.support.cluster_layers import StoredImage, link_layers

ROOT = Path(__file__).parents[2]
HOME = Path(os.environ.get("TESTCLUSTER_HOME", "/var/tmp/testcluster"))
PATH = f"{HOME / 'programs' / 'bin'}{os.pathsep}{os.environ['PATH']}"
_CLONE_NEWNET = 0x40000000


class NoClusterError(Exception):
    """No cluster can start on this machine."""


class CommandError(AssertionError):
    """A program failed; the message holds what it said."""


def run(*command, stdin=None, env=None):
    """Run a program in the repository and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, env=env, cwd=ROOT, text=True, capture_output=True)
    if done.returncode:
        raise CommandError(f"{done.stdout[-4000:]}{done.stderr[-4000:]}(from {' '.join(words)})")
    return done.stdout


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


class Bare:
    """Three nodes in namespaces of their own, with no route out. See cluster_bare.sh."""

    script = Path(__file__).with_name("cluster_bare.sh")
    kubeconfig = HOME / "state" / "kubeconfig"
    volumes = HOME / "state" / "volumes"
    host_address = "10.200.0.1"
    nodes = ("node-1", "node-2", "node-3")

    def obstacle(self):
        return subprocess.run([self.script, "check"], capture_output=True, text=True).stderr.strip()

    def install(self):
        run(self.script, "install")

    def prepare_builds(self):
        run(self.script, "base")

    def build(self, name, dockerfile, context):
        return run(self.script, "build", f"localhost/{name}", "-f", dockerfile, context).strip()

    def running(self):
        return _succeeds(self.script, "running")

    def up(self, node):
        run(self.script, "up", len(self.nodes) if node else 0)
        if node:
            self.load(run(self.script, "pause").strip())

    def down(self):
        run(self.script, "down")

    def load(self, reference):
        image, archive = StoredImage(HOME / "images", reference), HOME / "state" / "image.tar"
        image.write_without_layers(archive)

        def load(node):
            link_layers(image, partial(self.ctr, node))
            self.ctr(node, "images", "import", "--no-unpack", archive)

        with ThreadPoolExecutor() as pool:
            list(pool.map(load, self.nodes))

    def restart_api(self):
        run(self.script, "restart-api")

    def set_cable(self, node, plugged):
        run(self.script, "link", node, "up" if plugged else "down")

    def ctr(self, node, *arguments):
        address = HOME / "state" / node / "containerd.sock"
        return run("ctr", "--address", address, "-n", "k8s.io", *arguments)

    @contextlib.contextmanager
    def network(self):
        pid = (HOME / "state" / "pid").read_text().strip()
        with Path("/proc/thread-self/ns/net").open() as ours:
            with Path(f"/proc/{pid}/ns/net").open() as theirs:
                _enter_network(theirs)
            try:
                yield
            finally:
                _enter_network(ours)


def _enter_network(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the cluster's network")


class Kind:
    """Three kind nodes, with a kubeconfig of its own so that no other cluster is ever touched."""

    name = "disttrain-test"
    nodes = (f"{name}-control-plane", f"{name}-worker", f"{name}-worker2")
    kubeconfig = HOME / "kind" / "kubeconfig"
    volumes = HOME / "kind" / "volumes"

    def obstacle(self):
        if not shutil.which("docker") or not _succeeds("docker", "info"):
            return "Docker is not running"
        missing = [program for program in ("kind", "kubectl", "helm") if not shutil.which(program)]
        return f"it needs {', '.join(missing)} on PATH" if missing else ""

    @property
    def host_address(self):
        (network,) = json.loads(run("docker", "network", "inspect", "kind"))
        return next(c["Gateway"] for c in network["IPAM"]["Config"] if "." in c.get("Gateway", ""))

    def install(self):
        """Its programs are the user's to install."""

    def prepare_builds(self):
        """Docker pulls the base image itself."""

    def build(self, name, dockerfile, context):
        digest = run("docker", "build", "--quiet", "-f", dockerfile, context).strip()
        reference = f"localhost/{name}:{digest.removeprefix('sha256:')[:12]}"
        run("docker", "tag", digest, reference)
        return reference

    def running(self):
        return self.name in run("kind", "get", "clusters").split()

    def up(self, node):
        self.volumes.mkdir(parents=True, exist_ok=True)
        mount = {"hostPath": str(self.volumes), "containerPath": str(self.volumes)}
        roles = "control-plane", "worker", "worker"
        nodes = [{"role": role, "extraMounts": [mount]} for role in roles]
        config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes}
        self._kind("create", "--config=-", "--wait=3m", stdin=json.dumps(config))
        kubectl = partial(run, "kubectl", "--kubeconfig", self.kubeconfig)
        kubectl("taint", "node", self.nodes[0], "node-role.kubernetes.io/control-plane-")
        # Names must resolve while either of the other nodes is cut off.
        pod = {"spec": {"nodeSelector": {"kubernetes.io/hostname": self.nodes[0]}}}
        patch = json.dumps({"spec": {"template": pod}})
        kubectl("--namespace=kube-system", "patch", "deployment/coredns", "-p", patch)
        kubectl("--namespace=kube-system", "rollout", "status", "deployment/coredns")

    def down(self):
        if self.running():  # pods wrote these files as another user
            self._on(self.nodes[0], "find", self.volumes, "-mindepth", "1", "-delete")
        self._kind("delete")

    def load(self, reference):
        run("kind", "load", "docker-image", reference, "--name", self.name)

    def restart_api(self):
        ready = "kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz"
        stop = "crictl stop --timeout 0 $(crictl ps --quiet --name kube-apiserver)"
        self._on(self.nodes[0], "sh", "-c", f"{stop} && until {ready}; do sleep 1; done")

    def set_cable(self, node, plugged):
        # Taking the link down would lose the node its routes.
        for rule in ("PREROUTING", "-i"), ("POSTROUTING", "-o"):
            change = "--delete" if plugged else "--insert"
            self._on(node, "iptables", "-t", "mangle", change, *rule, "eth0", "-j", "DROP")

    def ctr(self, node, *arguments):
        return self._on(node, "ctr", "-n", "k8s.io", *arguments)

    def network(self):
        return contextlib.nullcontext()

    def _kind(self, verb, *options, stdin=None):
        ours = ["--name", self.name, "--kubeconfig", self.kubeconfig]
        run("kind", verb, "cluster", *ours, *options, stdin=stdin)

    def _on(self, node, *command):
        return run("docker", "exec", node, *command)


def choose_backend(node=True):
    """The first backend that works here, with its programs installed. kind always has a node."""
    backends = {"kind": Kind()} if node else {}
    backends["Kubernetes' own binaries"] = Bare()
    obstacles = []
    for name, backend in backends.items():
        if not (obstacle := backend.obstacle()):
            backend.install()
            return backend
        obstacles.append(f"not with {name} ({obstacle})")
    raise NoClusterError(f"no cluster can start here: {', and '.join(obstacles)}")
