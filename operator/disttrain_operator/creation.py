"""Creates an attempt's objects, and says in the user's terms why the cluster would not."""

from dataclasses import replace
from functools import partial
from http import HTTPStatus

from disttrain.errors import ClusterError, SpecError
from disttrain.pods import Gang, build_network_policy, build_pod, build_service, build_spare
from disttrain.pods.volumes import claims_in, claims_of
from disttrain_operator.api import (
    CLAIMS,
    NETWORK_POLICIES,
    PODS,
    SERVICES,
    Api,
    Resource,
    in_batches,
)
from disttrain_operator.cache import Cache
from disttrain_operator.planning.plans import Creation
from disttrain_operator.planning.room import QUOTA_EXCEEDED
from disttrain_operator.views.objects import Raw, ServiceView
from disttrain_operator.views.pods import Explanation

_REFUSED_BY_OPENSHIFT = "unable to validate against any security context constraint"


class RefusedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.problem = Explanation(reason, message)
        self.permanent = reason == SpecError.reason


class Creator:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def create(self, creation: Creation) -> None:
        gang, ranks = creation.gang, creation.ranks
        if creation.service:
            # The Service comes second, so where it exists, the NetworkPolicy does too.
            await self._create(NETWORK_POLICIES, build_network_policy(gang))
            service = self._cache.put(SERVICES, await self._create(SERVICES, build_service(gang)))
            if not isinstance(service, ServiceView):
                raise RefusedError("CreateFailed", f"service {gang.name} is not this job's")
            gang = replace(gang, master_ip=service.cluster_ip)
        if not ranks:
            return
        gang = replace(gang, shared_claim=await self._shared_claim(gang, max(ranks)))
        # One pod goes first: if the cluster refuses it, it would refuse the others too.
        await self._create_pod(gang, ranks[0])
        await in_batches(partial(self._create_pod, gang), ranks[1:])

    async def _create_pod(self, gang: Gang, rank: int) -> None:
        build = build_pod if rank < gang.job.spec.replicas else build_spare
        try:
            pod = await self._create(PODS, build(gang, rank))
        except RefusedError as error:
            if _REFUSED_BY_OPENSHIFT not in str(error):
                raise
            # It gives each namespace a range of ids, and fills them in where a pod names none.
            pod = await self._create(PODS, build(replace(gang, assigned_ids=True), rank))
        if self._cache.put(PODS, pod) is None:
            raise RefusedError("CreateFailed", f"pod {gang.pod_name(rank)} is not this job's")

    async def _create(self, resource: Resource, body: Raw) -> Raw:
        """The object, whether we made it now or before a crash."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        try:
            return await self._api.create(resource, namespace, body)
        except ClusterError as error:
            if error.status.get("reason") != "AlreadyExists":
                raise _refusal(error, f"{body['kind'].lower()} {name}") from None
            if resource is NETWORK_POLICIES:  # all attempts share it
                return body
            if existing := await self._api.get(resource, namespace, name):
                return existing
            raise

    async def _shared_claim(self, gang: Gang, last_rank: int) -> str | None:
        """A claim that ties all ranks to one node."""
        if gang.job.spec.replicas == 1 and last_rank == 0:
            return None
        shared, namespace = None, gang.job.metadata.namespace or ""
        for name in sorted(claims_of(build_pod(gang, rank=1))):
            claim = await self._api.get(CLAIMS, namespace, name)
            if claim is None:
                message = f'pod {gang.pod_name(0)}: persistentvolumeclaim "{name}" not found'
                raise RefusedError("ClaimNotFound", message)
            modes = set(claim["spec"]["accessModes"])
            if "ReadWriteOncePod" in modes:
                message = f"every rank mounts claim {name}, but it is ReadWriteOncePod"
                raise RefusedError(SpecError.reason, message)
            if name in claims_in([gang.job.spec.output]):
                modes.discard("ReadOnlyMany")  # it is attached for writing
            if not modes & {"ReadOnlyMany", "ReadWriteMany"}:
                shared = name
        return shared


def _refusal(error: ClusterError, what: str) -> Exception:
    message = str(error)
    if error.code in (0, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS):
        return error  # says nothing about this job
    if "exceeded quota" in message or "failed quota" in message:
        reason = QUOTA_EXCEEDED
    elif error.code == HTTPStatus.FORBIDDEN or "denied" in message:
        reason = "AdmissionDenied"
    elif error.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
        # Not the spec's fault: the address that a deleted Service had is taken.
        reason = "CreateFailed" if "failed to allocate IP" in message else SpecError.reason
    else:
        reason = "CreateFailed"
    return RefusedError(reason, f"{what}: {message}")
