"""An OSS stand-in that pods can reach, with its keys in the namespace's Secret `oss`."""

import contextlib
import sys

from tests.support.oss_server import BUCKET, OssRemote

CREDENTIALS = {"credentials": {"secretName": "oss"}}


@contextlib.contextmanager
def oss_for(namespace, root):
    """Yields the stand-in's controls, which work inside `cluster.network()`, and its bucket."""
    cluster = namespace.cluster
    port = cluster.free_port()
    command = [sys.executable, "-m", "tests.support.oss_server", "--root", root]
    with cluster.serve(*command, "--host", cluster.host_address, "--port", port, port=port) as url:
        oss = OssRemote(url)
        namespace.secret("oss", oss.env)
        yield oss, root / BUCKET
