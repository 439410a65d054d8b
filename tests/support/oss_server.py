"""A stand-in for Alibaba Cloud OSS, for the real client to talk to. No OSS server can be installed.

    with OssServer(folder) as oss:        # objects are files: folder/BUCKET/key
        monkeypatch the variables of oss.env; seed oss.root / BUCKET / "train.csv"
        oss.inject(latency=0.02, error=0.1)   # a share of all requests; inject() ends it
        oss.fail_next("cut", times=2, method="GET")
        oss.stats()                       # requests, bytesServed, bytesByKey, faults

    python -m tests.support.oss_server --host H --port P --root DIR [--error 0.1 ...]

The process prints the client's variables as one line of JSON once it listens. `OssRemote(endpoint)`
has the same `env`, `inject`, `fail_next`, `stats` and `reset_stats` for it.
"""

import argparse
import json
import random
import socket
import struct
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support import oss_server_auth as auth
from tests.support.oss_server_api import Api, Reply, error_reply
from tests.support.oss_server_objects import Objects
from tests.support.serving import InBackground

BUCKET = "bucket"
FAULTS = {
    "error": "a 503 reply",
    "reset": "the connection is reset before the request is handled",
    "lost": "the request is carried out, then the connection is reset",
    "cut": "half of the reply's body, then the connection closes",
    "corrupt": "a bit flips in the uploaded or downloaded object",
}

_CONTROL = "/_control/"  # no bucket can have this name
_CONTROLS = ("inject", "fail_next", "stats", "reset_stats")


def client_env(endpoint, *, sts=False):
    env = {"OSS_ENDPOINT": endpoint, "OSS_REGION": auth.REGION}
    env["OSS_ACCESS_KEY_ID"] = auth.STS_ID if sts else auth.KEY_ID
    env["OSS_ACCESS_KEY_SECRET"] = auth.STS_SECRET if sts else auth.KEY_SECRET
    return env | ({"OSS_SESSION_TOKEN": auth.STS_TOKEN} if sts else {})


class OssServer(InBackground, ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, root, host="127.0.0.1", port=0, *, buckets=(BUCKET,), seed=0):
        super().__init__((host, port), _Handler)
        self.root = Path(root)
        for bucket in buckets:
            (self.root / bucket).mkdir(parents=True, exist_ok=True)
        self.api = Api(Objects(self.root))
        self.endpoint = f"http://{host}:{self.server_address[1]}"
        self.env = client_env(self.endpoint)
        self.sts_env = client_env(self.endpoint, sts=True)
        self._lock = threading.Lock()
        self._random = random.Random(seed)
        self.inject()
        self.reset_stats()

    def inject(self, latency=0.0, **shares):
        """Delay each request by `latency` seconds and deal each of FAULTS to a share of them."""
        assert shares.keys() <= FAULTS.keys()
        self.latency, self._shares, self._planned = latency, shares, []

    def fail_next(self, fault, times=1, method=None, matching=""):
        """Deal a fault to the next requests of that method whose URL holds `matching`."""
        assert fault in FAULTS
        with self._lock:
            self._planned += [(fault, method, matching)] * times

    def stats(self):
        with self._lock:
            return {
                "requests": self._methods.total(),
                "requestsByMethod": dict(self._methods),
                "bytesServed": self._served.total(),  # of objects; listings do not count
                "bytesByKey": dict(self._served),
                "faults": self._faults,
            }

    def reset_stats(self):
        self._methods, self._served, self._faults = Counter(), Counter(), 0

    def admit(self, method, url):
        """Count a request, and return the fault that it gets, if any."""
        with self._lock:
            self._methods[method] += 1
            drawn = (name for name, share in self._shares.items() if self._random.random() < share)
            plan = next((p for p in self._planned if p[1] in (None, method) and p[2] in url), None)
            if plan:
                self._planned.remove(plan)
            fault = plan[0] if plan else next(drawn, None)
            self._faults += fault is not None
            return fault

    def count_served(self, key, size):
        with self._lock:
            self._served[key] += size


class OssRemote:
    """The controls of a stand-in that runs as a process."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.env = client_env(endpoint)

    def __getattr__(self, name):
        if name not in _CONTROLS:
            raise AttributeError(name)

        def call(*args, **kwargs):
            connection = HTTPConnection(urlsplit(self.endpoint).netloc, timeout=30)
            try:
                connection.request("POST", _CONTROL + name, json.dumps([args, kwargs]))
                return json.load(connection.getresponse())
            finally:
                connection.close()

        return call


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that was killed
            super().handle()

    def log_message(self, *_):
        pass

    def answer(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return self._reset()
        if (control := self.path.removeprefix(_CONTROL)) in _CONTROLS:
            args, kwargs = json.loads(body or "[[], {}]")
            result = getattr(self.server, control)(*args, **kwargs)
            return self._send(Reply(body=json.dumps(result).encode()))
        fault = self.server.admit(self.command, self.path)
        time.sleep(self.server.latency)
        reply = None if fault == "reset" else self._reply(body, fault)
        return self._reset() if fault in ("reset", "lost") else self._send(reply, fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _reply(self, body, fault):
        url = urlsplit(self.path)
        bucket, _, key = unquote(url.path).removeprefix("/").partition("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if fault == "corrupt" and self.command == "PUT":
            body = _flipped(body)
        request = auth.Request(self.command, bucket, key, query, self.headers, body)
        try:
            if fault == "error":
                raise auth.ServiceError(503, "ServiceUnavailable")
            auth.authenticate(request)
            reply = self.server.api.handle(request)
        except auth.ServiceError as error:
            return error_reply(error, self.command)
        if self.command == "GET" and key:
            self.server.count_served(key, len(reply.body))
            if fault == "corrupt":
                reply.body = _flipped(reply.body)
        return reply

    def _send(self, reply, cut=False):
        self.send_response(reply.status)
        always = {"Content-Length": len(reply.body), "x-oss-request-id": uuid.uuid4().hex}
        for name, value in (always | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body[: len(reply.body) // 2] if cut else reply.body)
        self.close_connection |= cut

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True


def _flipped(content):
    return content and bytes([content[0] ^ 1]) + content[1:]


def main():
    parser = argparse.ArgumentParser(description="A stand-in for Alibaba Cloud OSS.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--root", required=True, help="each folder in it is a bucket")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--latency", type=float, default=0.0, metavar="SECONDS")
    for fault, effect in FAULTS.items():
        parser.add_argument(f"--{fault}", type=float, default=0.0, metavar="SHARE", help=effect)
    options = parser.parse_args()
    server = OssServer(options.root, options.host, options.port, seed=options.seed)
    server.inject(options.latency, **{fault: getattr(options, fault) for fault in FAULTS})
    print(json.dumps(server.env), flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
