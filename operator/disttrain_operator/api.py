"""The API server, spoken to in plain dicts: the client's typed models are slow and lag behind."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Protocol, Self, TypeVar
from urllib.request import getproxies

import aiohttp
from kubernetes.aio import client, config

from disttrain.errors import ClusterError
from disttrain.job import GROUP, PLURAL, VERSION
from disttrain.pods.gang import JOB_ID_LABEL
from disttrain.pods.platforms import KUEUE
from disttrain_operator.views.objects import Raw, View

_TIMEOUT_SECONDS = 35  # an admission webhook may take 30
_LOG_TIMEOUT_SECONDS = 5
_PAGE = 200
_AT_ONCE = 32
_THROTTLED_TRIES = 5
_REPLAY_TRIES = 4  # a busy server forgets its oldest change between two requests
_TOO_OLD = re.compile(r"too old resource version: \d+ \((\d+)\)")
LIMIT_BYTES = 256 * 1024
# Runtimes store a long line, or a progress bar, in pieces of 16 KiB, each of which counts as one.
_FEWER_LINES = (15, 1)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Resource:
    """A kind of object that the operator touches."""

    group: str
    version: str
    plural: str
    selector: str = ""  # the server keeps other people's objects from us

    def path(self, namespace: str | None, *rest: str) -> str:
        root = f"/apis/{self.group}" if self.group else "/api"
        scope = ["namespaces", namespace] if namespace else []
        return "/".join([root, self.version, *scope, self.plural, *rest])


JOBS = Resource(GROUP, VERSION, PLURAL)
PODS = Resource("", "v1", "pods", JOB_ID_LABEL)
SERVICES = Resource("", "v1", "services", JOB_ID_LABEL)
WATCHED = (JOBS, PODS, SERVICES)

CLAIMS = Resource("", "v1", "persistentvolumeclaims")
EVENTS = Resource("", "v1", "events")
LEASES = Resource("coordination.k8s.io", "v1", "leases")
NODES = Resource("", "v1", "nodes")
NETWORK_POLICIES = Resource("networking.k8s.io", "v1", "networkpolicies")
# A Kueue serves one of these versions, or both.
WORKLOADS = tuple(Resource(KUEUE, version, "workloads") for version in ("v1beta2", "v1beta1"))


class Transport(Protocol):
    async def send(
        self, method: str, path: str, query: dict[str, str], body: Raw | None, seconds: float
    ) -> tuple[int, bytes]: ...


class ClientTransport:
    """The official client finds the server, and keeps the credentials fresh."""

    def __init__(self, configuration: client.Configuration) -> None:
        # aiohttp would look for a proxy before each request, which takes a fifth of our CPU time.
        configuration.client_session_kwargs = {"trust_env": bool(getproxies())}
        self._client = client.ApiClient(configuration)

    @classmethod
    async def connect(cls) -> Self:
        configuration = client.Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=configuration)
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(configuration)

    async def aclose(self) -> None:
        await self._client.close()

    async def send(
        self, method: str, path: str, query: dict[str, str], body: Raw | None, seconds: float
    ) -> tuple[int, bytes]:
        _, url, headers, _, _ = await self._client.param_serialize(
            method, path, query_params=list(query.items()), auth_settings=["BearerToken"]
        )
        try:
            response = await self._client.call_api(
                method, url, headers, body, _request_timeout=aiohttp.ClientTimeout(total=seconds)
            )
            return response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ClusterError(f"no answer to {method} {path}: {error!r}") from None


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def get(self, resource: Resource, namespace: str, name: str) -> Raw | None:
        try:
            return await self._json("GET", resource.path(namespace, name))
        except ClusterError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def pages(
        self, resource: Resource, namespace: str | None, **selectors: str
    ) -> AsyncIterator[Raw]:
        query = {"limit": str(_PAGE), "labelSelector": resource.selector} | selectors
        while True:
            page = await self._json("GET", resource.path(namespace), query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def recent_changes(self, resource: Resource, namespace: str, selector: str) -> list[Raw]:
        """The watch events that the server still remembers; none if it will not say.

        Asked to watch from the very first version, it names the oldest that it can start from.
        """
        path, version = resource.path(namespace), "1"
        query = {"watch": "true", "labelSelector": selector, "timeoutSeconds": "1"}
        for _ in range(_REPLAY_TRIES):
            code, data = await self._transport.send(
                "GET", path, query | {"resourceVersion": version}, None, _TIMEOUT_SECONDS
            )
            if code != HTTPStatus.OK:
                break
            events = [json.loads(line) for line in data.split(b"\n")[:-1]]
            changes = [event for event in events if event["type"] != "ERROR"]
            if changes or not (too_old := _TOO_OLD.search(data.decode())):
                return changes
            version = too_old[1]
        return []

    async def create(self, resource: Resource, namespace: str, body: Raw) -> Raw:
        # By default the server drops a misspelt field and creates the rest.
        query = {"fieldValidation": "Strict"}
        return await self._json("POST", resource.path(namespace), query, body)

    async def replace(self, resource: Resource, body: Raw, *subresource: str) -> Raw:
        """Fails with a conflict unless the body's resourceVersion is the latest."""
        metadata = body["metadata"]
        path = resource.path(metadata["namespace"], metadata["name"], *subresource)
        return await self._json("PUT", path, body=body)

    async def delete(self, resource: Resource, namespace: str, name: str, options: Raw) -> Raw:
        return await self._json("DELETE", resource.path(namespace, name), body=options)

    async def log_end(self, pod: View, lines: int, **query: str) -> str | None:
        """The last lines of a log, or fewer if they are long. None when it cannot be read."""
        for count in (lines, *(fewer for fewer in _FEWER_LINES if fewer < lines)):
            text = await self.log(pod, count, **query)
            if text is None or not is_cut(text):
                break
        return text

    async def log(self, pod: View, lines: int, **query: str) -> str | None:
        """One read of the last lines, which may be cut. None when the log cannot be read."""
        path = PODS.path(pod.namespace, pod.name, "log")
        query |= {"tailLines": str(lines), "limitBytes": str(LIMIT_BYTES)}
        try:
            code, data = await self._transport.send("GET", path, query, None, _LOG_TIMEOUT_SECONDS)
        except ClusterError:
            return None
        # A kubelet that has lost the container says so with a 200.
        if code != HTTPStatus.OK or data.startswith(b"unable to retrieve container logs"):
            return None
        return data.decode(errors="replace")

    async def _json(
        self, method: str, path: str, query: dict[str, str] | None = None, body: Raw | None = None
    ) -> Raw:
        for _ in range(_THROTTLED_TRIES):
            code, data = await self._transport.send(
                method, path, query or {}, body, _TIMEOUT_SECONDS
            )
            if code != HTTPStatus.TOO_MANY_REQUESTS:
                break
            await asyncio.sleep(1)
        try:
            document: Raw = json.loads(data)
        except ValueError:  # a proxy's error page
            raise ClusterError(f"{method} {path} gave {code}: {data[:200]!r}") from None
        if code >= HTTPStatus.BAD_REQUEST:
            raise ClusterError(document.get("message", ""), code, document)
        return document


async def in_batches(request: Callable[[Item], Awaitable[None]], items: Sequence[Item]) -> None:
    """Make the requests side by side. An error is raised once no other request is under way."""
    for start in range(0, len(items), _AT_ONCE):
        batch = map(request, items[start : start + _AT_ONCE])
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if outcome is not None:
                raise outcome


def is_cut(text: str) -> bool:
    """Whether a read lacks the newest lines: the kubelet keeps the first `limitBytes` of a tail."""
    return len(text.encode()) >= LIMIT_BYTES
