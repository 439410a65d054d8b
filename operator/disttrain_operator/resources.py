"""The kinds of object that the operator touches."""

from dataclasses import dataclass

from disttrain.job import GROUP, PLURAL, VERSION
from disttrain.pods.gang import JOB_ID_LABEL


@dataclass(frozen=True)
class Resource:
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
NETWORK_POLICIES = Resource("networking.k8s.io", "v1", "networkpolicies")
