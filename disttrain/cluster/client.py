"""One namespace of a cluster, chosen by kubectl's rules and spoken to in plain dicts."""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from disttrain.errors import ClusterError, SpecError
from disttrain.job import API_VERSION, PLURAL
from disttrain.pods.gang import TRAINER
from disttrain.status import JobStatus

Raw = dict[str, Any]

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.3
_READ_SECONDS = 40  # an admission webhook may take 30
_BODY_TYPES = {"PATCH": "application/json-patch+json"}


@dataclass(frozen=True)
class ClusterChoice:
    """The cluster and namespace that the user has named. What is None follows kubectl's rules."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def command(self, program: str, *words: str) -> str:
        """A kubectl or helm command that goes to the same cluster."""
        context = "--kube-context" if program == "helm" else "--context"
        options = {"--kubeconfig": self.kubeconfig, context: self.context}
        given = [f"{option}={value}" for option, value in options.items() if value]
        return shlex.join([program, *given, *words])


def resolve(choice: ClusterChoice, in_manifest: str | None) -> tuple[client.Configuration, str]:
    """The client's settings and the namespace."""
    if choice.namespace and in_manifest and choice.namespace != in_manifest:
        raise SpecError(
            f"the manifest's namespace is {in_manifest}, not {choice.namespace}; "
            f"to move the job, use --set metadata.namespace={choice.namespace}"
        )
    paths = choice.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    configuration = client.Configuration()
    try:
        usual = _load(paths, choice.context, configuration)
    except yaml.YAMLError:  # whose message would quote the file's keys
        raise ClusterError(f"the kubeconfig {paths} is not valid YAML") from None
    except (config.ConfigException, OSError, AttributeError, KeyError, TypeError) as error:
        raise ClusterError(f"cannot use the kubeconfig {paths}: {error}") from None
    return configuration, choice.namespace or in_manifest or usual


def _load(paths: str, context: str | None, configuration: client.Configuration) -> str:
    """Fill in the configuration, and return the context's namespace."""
    merged = KubeConfigMerger(paths)
    if merged.config is None:
        if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ClusterError(f"there is no kubeconfig at {paths}; set KUBECONFIG or --kubeconfig")
        config.load_incluster_config(configuration)
        return _POD_NAMESPACE.read_text().strip()
    # Of several files the client would follow the last one's context, and kubectl the first's.
    current = (file.get("current-context") for file in merged.config_files.values())
    if not (context := context or next(filter(None, current), None)):
        raise ClusterError(
            f"the kubeconfig {paths} has no current context; choose one with --context"
        )
    loader = KubeConfigLoader(
        merged.config, context, config_base_path=None, config_persister=merged.save_changes
    )
    loader.load_and_set(configuration)
    return str(loader.current_context["context"].get("namespace") or "default")


class NamespaceClient:
    def __init__(self, choice: ClusterChoice, in_manifest: str | None = None) -> None:
        """`in_manifest` is the namespace that the job itself names, if any."""
        configuration, self.namespace = resolve(choice, in_manifest)
        self.choice, self.server = choice, str(configuration.host)
        self._client = client.ApiClient(configuration)
        within = f"namespaces/{quote(self.namespace, safe='')}"
        self.jobs = f"/apis/{API_VERSION}/{within}/{PLURAL}"
        self.config_maps, self.pods = f"/api/v1/{within}/configmaps", f"/api/v1/{within}/pods"

    def call(self, method: str, path: str, body: Any = None, **query: str) -> Raw:
        with self._response(method, path, body, query) as response:
            return self.parse(response.data)

    def parse(self, data: bytes) -> Raw:
        try:
            answer: Raw = json.loads(data)
        except ValueError:
            raise ClusterError(f"{self.server} does not answer as Kubernetes would") from None
        return answer

    def find_job(self, name: str) -> Raw | None:
        try:
            return self.call("GET", f"{self.jobs}/{quote(name, safe='')}")
        except ClusterError as error:
            # Only the API server's own word counts: a proxy may say 404 while it restarts.
            if error.status.get("reason") == "NotFound":
                return None
            raise

    def reread_job(self, stored: Raw) -> Raw | None:
        """That very job as it is now, and not a later one of its name."""
        found = self.find_job(stored["metadata"]["name"])
        return found if found and found["metadata"]["uid"] == stored["metadata"]["uid"] else None

    def edit_job(self, stored: Raw, path: str, value: object) -> Raw:
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": stored["metadata"]["uid"]},
            {"op": "add", "path": path, "value": value},
        ]
        return self.call("PATCH", f"{self.jobs}/{stored['metadata']['name']}", patch)

    def delete_job(self, stored: Raw) -> None:
        # In the foreground, the name is free only when the old ranks have saved and stopped.
        options = {
            "preconditions": {"uid": stored["metadata"]["uid"]},
            "propagationPolicy": "Background" if status_of(stored).ended else "Foreground",
        }
        try:
            self.call("DELETE", f"{self.jobs}/{stored['metadata']['name']}", options)
        except ClusterError as error:
            if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    def await_removal(self, stored: Raw) -> None:
        while self.reread_job(stored):
            time.sleep(_POLL_SECONDS)

    def log(self, pod: str, query: dict[str, str], *, unfinished: bool = False) -> Iterator[bytes]:
        """The lines of a rank's log. With `unfinished`, also a last one that has no end yet."""
        query = query | {"container": TRAINER}
        with self._response("GET", f"{self.pods}/{pod}/log", None, query) as response:
            yield from (line for line in response if unfinished or line.endswith(b"\n"))

    def log_after(
        self, pod: str, stamp: bytes, *, backlog: int | None = None, unfinished: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """The time stamp and the text of each line that is later than `stamp`.

        With an empty `stamp` that is the whole log, or its last `backlog` lines.
        """
        query = {"timestamps": "true"}
        if stamp:
            query["sinceTime"] = stamp.decode()
        elif backlog:
            query["tailLines"] = str(backlog)
        for stamped in self.log(pod, query, unfinished=unfinished):
            written_at, _, line = stamped.partition(b" ")
            # sinceTime counts whole seconds; stamps have a fixed width, and so sort as text.
            if written_at[:1].isdigit() and written_at > stamp:
                yield written_at, line

    def stream(self, path: str, **query: str) -> Iterator[bytes]:
        """The whole lines of a watch, as they come."""
        with self._response("GET", path, None, query) as response:
            yield from (line for line in response if line.endswith(b"\n"))

    @contextmanager
    def _response(self, method: str, path: str, body: Any, query: dict[str, str]) -> Iterator[Any]:
        kind = {"Content-Type": _BODY_TYPES.get(method, "application/json")}
        _, url, headers, _, _ = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params=kind,
            auth_settings=["BearerToken"],
        )
        timeout = (_CONNECT_SECONDS, _READ_SECONDS)
        try:
            reply = self._client.call_api(method, url, headers, body, _request_timeout=timeout)
            with closing(reply.response) as response:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise self._refusal(response.status, response.data)
                yield response
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            cause = getattr(error, "reason", error)
            cause = getattr(cause, "__cause__", None) or cause
            raise ClusterError(f"no answer from {self.server}: {cause}") from None

    def _refusal(self, code: int, data: bytes) -> ClusterError:
        if code == HTTPStatus.UNAUTHORIZED:
            return ClusterError(
                f"{self.server} does not accept your credentials; log in again", code
            )
        try:
            status = json.loads(data)
            return ClusterError(status["message"], code, status)
        except (ValueError, KeyError, TypeError):
            return ClusterError(f"{self.server} answered with status {code}", code)


def status_of(stored: Raw) -> JobStatus:
    return JobStatus.model_validate(stored.get("status", {}))
