"""A real Azure Blob server for tests: Azurite, on loopback.

with AzureServer(folder) as azure:   # skips the test where Azurite cannot be had; fails it in CI
    monkeypatch the variables of azure.env; the container is CONTAINER, as az://bucket
"""

import base64
import hmac
import os
import re
import shutil
import ssl
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from tests.support.programs import from_conda, installed
from tests.support.server_process import ServerProcess

ACCOUNT, CONTAINER = "testaccount", "bucket"
KEY = base64.b64encode(b"test-account-secret").decode()
# Where a client would look for the machine's identity. Nothing listens on this port.
NO_MACHINE_IDENTITY = {"AZURE_MSI_ENDPOINT": "http://127.0.0.1:0/token"}

_VERSION, _DEPENDENCIES_AS_OF = "3.35.0", "2026-12-01"
_OPTIONS = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]


def account_sas(permissions="rwdlac", expiry="2099-01-01T00:00:00Z"):
    """As in Azure's "Create an account SAS"."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": expiry, "sv": "2020-08-04"}
    signed = [ACCOUNT, permissions, "b", "sco", "", expiry, "", "", fields["sv"], ""]
    signature = hmac.digest(base64.b64decode(KEY), "\n".join(signed).encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature)})


class AzureServer(ServerProcess):
    def __init__(self, root, tls=None):
        """With `tls`, a certificate and its key, it also checks Entra ID's tokens."""
        super().__init__(root)
        self._tls = tls

    @property
    def env(self):
        return NO_MACHINE_IDENTITY | {
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        }

    def create_container(self, name, *, public=False):
        headers = {"x-ms-blob-public-access": "container"} if public else {}
        self._put(f"{name}?restype=container&", b"", headers)

    def seed(self, key, content, container=CONTAINER):
        """Write a blob without our own client."""
        self._put(f"{container}/{key}?", content, {"x-ms-blob-type": "BlockBlob"})

    def _put(self, path, content, headers):
        trust = ssl.create_default_context(cafile=self._tls and self._tls[0])
        request = Request(f"{self.endpoint}/{path}{account_sas()}", content, method="PUT")
        for name, value in ({"Content-Type": "application/octet-stream"} | headers).items():
            request.add_header(name, value)
        build_opener(ProxyHandler({}), HTTPSHandler(context=trust)).open(request).close()

    def _start(self):
        command = [*_azurite(), "--blobHost", "127.0.0.1", "--blobPort", "0", *_OPTIONS]
        if self._tls:
            command += ["--oauth", "basic", "--cert", self._tls[0], "--key", self._tls[1]]
        env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        line = self._launch(
            lambda: command, env, lambda: re.search(r"listens on (\S+)\n", self.log)
        )
        self.endpoint = f"{line[1]}/{ACCOUNT}"
        self.create_container(CONTAINER)


def _azurite():
    npm = from_conda("npm", "nodejs=22")
    path = f"{npm.parent}{os.pathsep}{os.environ['PATH']}"
    install = [npm, "install", f"azurite@{_VERSION}", f"--before={_DEPENDENCIES_AS_OF}"]
    install += ["--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund", "--prefix"]
    folder = installed(
        f"azurite-{_VERSION}", lambda at: [*install, at], os.environ | {"PATH": path}
    )
    return [shutil.which("node", path=path), folder / "node_modules/azurite/dist/src/blob/main.js"]
