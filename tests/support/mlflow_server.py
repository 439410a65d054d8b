"""MLflow's own server with its basic-auth app, and a proxy that can fail or hang in front of it.

The server's code comes with mlflow-skinny. Only its web libraries are installed, out of the tests'
own sight.
"""

import fcntl
import http.client
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.programs import installed
from tests.support.serving import InBackground

ROOT = Path(__file__).parents[2]
USER, PASSWORD = "admin", "only-for-these-tests"
KEYS = {"MLFLOW_TRACKING_USERNAME": USER, "MLFLOW_TRACKING_PASSWORD": PASSWORD}
_WEB_LIBRARIES = (
    "blinker==1.9.0 flask==3.1.3 flask-cors==6.1.0 flask-wtf==1.3.0 graphene==3.4.3"
    " graphql-core==3.2.15 graphql-relay==3.2.0 itsdangerous==2.2.0 werkzeug==3.1.9 wtforms==3.3.2"
)
_AUTH = """[mlflow]
default_permission = READ
database_uri = sqlite:///{root}/users.db
admin_username = {user}
admin_password = {password}
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 3600
"""


def server_command(root, host="127.0.0.1", port=0):
    """The server writes its address into `root`/address, and ends when the tests have."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", *_WEB_LIBRARIES.split()]
    libraries = installed("mlflow-3.19-server", lambda folder: [*pip, "--target", folder])
    tests = os.getppid() if "PYTEST_XDIST_WORKER" in os.environ else os.getpid()
    return [sys.executable, "-m", __name__, *map(str, (root, libraries, host, port, tests))]


@pytest.fixture(scope="session")
def mlflow_address(tmp_path_factory):
    """Of one server, which all test processes share."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "mlflow"
    root.mkdir(exist_ok=True)
    with (root / "lock").open("w") as lock, (root / "log").open("a") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "address").exists():
            server = subprocess.Popen(server_command(root), cwd=ROOT, stdout=log, stderr=log)
            while not (root / "address").exists():
                assert server.poll() is None, (root / "log").read_text()
                time.sleep(0.05)
    return (root / "address").read_text()


class Proxy(InBackground, ThreadingHTTPServer):
    """Its `state` is `up`, `down` or `hung`. `after` sees each request that the server has done."""

    daemon_threads, block_on_close = True, False

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.address = urlsplit(address).netloc, f"http://127.0.0.1:{self.server_port}"
        self.state, self.after = "up", lambda path, body: None

    def handle_error(self, request, client_address):
        """A rank that is killed leaves its request unfinished."""


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.state == "hung":
            self.rfile.read()  # until the client gives up
        elif self.server.state == "down":
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            connection = http.client.HTTPConnection(self.server.target)
            connection.request(self.command, self.path, body, dict(self.headers))
            content = (answer := connection.getresponse()).read()
            connection.close()
            self.server.after(self.path, body)
            self.send_response(answer.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


def _exit_with(pid):
    with suppress(psutil.NoSuchProcess):
        tests = psutil.Process(pid)
        while tests.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)


def _serve(root, libraries, host, port, tests):
    """As one worker of `mlflow server --app-name basic-auth`, which would load MLflow thrice."""
    threading.Thread(target=_exit_with, args=[int(tests)], daemon=True).start()
    sys.path.append(libraries)
    Path(root, "auth.ini").write_text(_AUTH.format(root=root, user=USER, password=PASSWORD))
    os.environ.update(
        MLFLOW_AUTH_CONFIG_PATH=f"{root}/auth.ini",
        MLFLOW_FLASK_SERVER_SECRET_KEY=PASSWORD,
        _MLFLOW_SERVER_FILE_STORE=f"sqlite:///{root}/runs.db",
        _MLFLOW_SERVER_REGISTRY_STORE=f"sqlite:///{root}/runs.db",
        _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
        _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
        _MLFLOW_SERVER_ARTIFACT_DESTINATION=f"{root}/artifacts",
    )
    from mlflow.server import auth, handlers
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    handlers.initialize_backend_stores()
    server = make_server(host, int(port), auth.create_app(), threaded=True)
    (draft := Path(root, "address.new")).write_text(f"http://{host}:{server.port}")
    draft.rename(Path(root, "address"))
    server.serve_forever()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
