"""An API server in memory: versions, conflicts, selectors, graceful deletion and watches.

It stands in where a test needs thousands of orders of events. tests/cluster/ has the real one.
"""

import itertools
import json
import re
from collections import defaultdict, deque
from datetime import datetime, timedelta

from tests.support.fake_logs import ContainerLog
from tests.support.virtual_time import now

_PATH = re.compile(r"/apis?(?:/([^/]+))?/v1\w*(?:/namespaces/([^/]+))?/(\w+)(?:/([^/]+))?(/\w+)?")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "DELETE": "delete"}


class StatusError(Exception):
    def __init__(self, code, reason, message=""):
        self.code, self.body = code, {"reason": reason, "message": message or reason}


def stamp(moment=None):
    return (moment or now()).strftime("%Y-%m-%dT%H:%M:%SZ")


def copy(value):
    return json.loads(json.dumps(value, allow_nan=False))


class FakeApi:
    def __init__(self):
        self.objects = {}  # by plural and name; there is one namespace
        self.logs = defaultdict(ContainerLog)  # by pod; None for one that cannot be read
        self.listeners = []  # each is called with the plural, the kind of change and the object
        self.admit = lambda plural, body: None
        self.used = set()  # group, resource and verb
        self.changes = deque(maxlen=100)  # of pods; the least that a real server remembers
        self._versions = itertools.count(1)

    def all(self, plural):
        return [value for (kind, _), value in self.objects.items() if kind == plural]

    def create(self, plural, body):
        body, version = copy(body), next(self._versions)
        metadata = body["metadata"]
        metadata.setdefault("name", f"{metadata.get('generateName')}{version}")
        self.admit(plural, body)
        if (plural, metadata["name"]) in self.objects:
            raise StatusError(409, "AlreadyExists")
        metadata |= {"namespace": "team", "uid": f"uid-{version}", "generation": 1}
        metadata["creationTimestamp"] = stamp()
        if plural == "services":
            body["spec"].setdefault("clusterIP", f"10.96.{version // 250}.{version % 250}")
        self.objects[plural, metadata["name"]] = body
        return self.touch(plural, body, "ADDED")

    def touch(self, plural, stored, change="MODIFIED"):
        stored["metadata"]["resourceVersion"] = str(next(self._versions))
        if plural == "pods":
            self.changes.append(copy({"type": change, "object": stored}))
        for listener in list(self.listeners):
            listener(plural, change, stored)
        return stored

    def remove(self, plural, name):
        if stored := self.objects.pop((plural, name), None):
            self.touch(plural, stored, "DELETED")

    def delete_pod(self, name, grace=None):
        pod = self.objects["pods", name]
        metadata, asked_at = pod["metadata"], now()
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30) if grace is None else grace
        ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if ended or "nodeName" not in pod["spec"]:
            grace = 0
        if "deletionTimestamp" in metadata:
            old = metadata["deletionGracePeriodSeconds"]
            asked_at = datetime.fromisoformat(metadata["deletionTimestamp"]) - timedelta(
                seconds=old
            )
            grace = min(grace, old)
        metadata["deletionTimestamp"] = stamp(asked_at + timedelta(seconds=grace))
        metadata["deletionGracePeriodSeconds"] = grace
        self.touch("pods", pod)
        if grace == 0 and not metadata.get("finalizers"):
            self.remove("pods", name)
        return pod

    def serve(self, method, path, query, body):
        group, _, plural, name, part = _PATH.fullmatch(path).groups()
        verb = "list" if (method, name) == ("GET", None) else _VERBS[method]
        verb = "watch" if "watch" in query else verb
        self.used.add((group or "", plural + (part or ""), verb))
        if verb == "watch":
            return 200, "".join(f"{json.dumps(event)}\n" for event in self._replay(query)).encode()
        try:
            if part == "/log":
                log = self.logs[name] if ("pods", name) in self.objects else None
                return (500, b"{}") if log is None else (200, log.read(query))
            return 200, json.dumps(self._answer(verb, plural, name, query, body)).encode()
        except StatusError as error:
            return error.code, json.dumps(error.body).encode()

    def _replay(self, query):
        versions = [int(change["object"]["metadata"]["resourceVersion"]) for change in self.changes]
        since, oldest = int(query["resourceVersion"]), min(versions, default=next(self._versions))
        if since < oldest - 1:
            message = f"too old resource version: {since} ({oldest - 1})"
            return [{"type": "ERROR", "object": {"code": 410, "message": message}}]
        later = (c for c, version in zip(self.changes, versions, strict=True) if version > since)
        return [change for change in later if selected(change["object"], query)]

    def _answer(self, verb, plural, name, query, body):
        if verb == "create":
            return self.create(plural, body)
        if verb == "list":
            items = [item for item in self.all(plural) if selected(item, query)]
            return {"metadata": {"resourceVersion": str(next(self._versions))}, "items": items}
        if (stored := self.objects.get((plural, name))) is None:
            raise StatusError(404, "NotFound")
        if verb == "update":
            if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise StatusError(409, "Conflict")
            part = "status" if "status" in body else "spec"
            stored[part] = copy(body[part])
            self.touch(plural, stored)
        elif verb == "delete":
            if not body.get("preconditions", {}).items() <= stored["metadata"].items():
                raise StatusError(409, "Conflict")
            if plural == "pods":
                return self.delete_pod(name, body["gracePeriodSeconds"])
            self.remove(plural, name)
        return stored


def selected(item, query):
    key, _, value = query.get("labelSelector", "").partition("=")
    labels = item["metadata"].get("labels", {})
    if key.startswith("!"):
        return key[1:] not in labels and "nodeName" in item["spec"]
    if key and (key not in labels or value not in ("", labels[key])):
        return False
    about = re.match("involvedObject.uid=([^,]+)", query.get("fieldSelector", ""))
    return about is None or item["involvedObject"]["uid"] == about[1]
