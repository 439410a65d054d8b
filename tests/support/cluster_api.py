"""Plain requests to the API server, for polling: a kubectl costs a tenth of a CPU second."""

import urllib3
from kubernetes import client, config

from tests.support.cluster_backends import CommandError


class ApiServer:
    def __init__(self, backend):
        self._backend, self._settings = backend, client.Configuration()
        config.load_kube_config(str(backend.kubeconfig), client_configuration=self._settings)
        token = self._settings.auth_settings().get("BearerToken")
        self._pool = urllib3.PoolManager(
            headers={"Authorization": token["value"]} if token else None,
            ca_certs=self._settings.ssl_ca_cert,
            cert_file=self._settings.cert_file,
            key_file=self._settings.key_file,
            timeout=60,
        )

    def request(self, method, path, **options):
        """The answer, given urllib3's `fields` or `json`. A refusal raises its message."""
        return self._answer(method, path, **options).json()

    def text(self, path, **options):
        return self._answer("GET", path, **options).data.decode()

    def _answer(self, method, path, **options):
        with self._backend.network():
            response = self._pool.request(method, self._settings.host + path, **options)
        if response.status >= 400:
            raise CommandError(response.json()["message"])
        return response
