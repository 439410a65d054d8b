"""A real S3 server for tests: MinIO, on loopback.

with S3Server(folder) as s3:      # skips the test where MinIO cannot be had; fails it in CI
    monkeypatch the variables of s3.env; s3.client() is a boto3 client; the bucket is BUCKET
"""

import os
import signal
import socket
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from tests.support.programs import from_conda
from tests.support.server_process import ServerProcess

BUCKET = "bucket"
KEY_ID, KEY_SECRET = "test-key-id", "test-key-secret"

_QUIET = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}


class S3Server(ServerProcess):
    def __init__(self, root, host="127.0.0.1"):
        super().__init__(root)
        self._host = host

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": KEY_SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextmanager
    def stopped(self):
        """Requests wait until this ends."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def client(self):
        import boto3

        session = boto3.Session(KEY_ID, KEY_SECRET, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.endpoint)

    def _start(self):
        env = {"PATH": os.defpath, "MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": KEY_SECRET}
        # Another process may take the port between our choosing it and MinIO's binding it.
        self._launch(self._command, env | _QUIET, lambda: _is_ready(self._address), tries=3)
        self.endpoint = f"http://{self._address}"
        self.client().create_bucket(Bucket=BUCKET)

    def _command(self):
        program = from_conda("minio", "minio-server")
        with socket.create_server((self._host, 0)) as free:
            self._address = f"{self._host}:{free.getsockname()[1]}"
        return [program, "server", "--quiet", "--address", self._address, "data"]


def _is_ready(address):
    with suppress(OSError, HTTPException), closing(HTTPConnection(address, timeout=5)) as server:
        server.request("GET", "/minio/health/cluster")
        return server.getresponse().status == 200
    return False
