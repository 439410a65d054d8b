"""Publishing small results, looking at them, and stepping in between storage operations."""

import threading

import pytest

from disttrain_worker.publish import Output, folder, read_manifest, read_published
from disttrain_worker.storage import store_for

OLD = {"model": b"old", "same": b"same", "parts/0": b"old 0", "parts/1": b"old 1"}
NEW = {"model": b"new", "same": b"same", "parts/0": b"new 0", "extra": b"new extra"}


def publish(output, files):
    output.publish([output.stage(name, content) for name, content in files.items()], {})


def run_job(place, job_id, files, attempt=1):
    output = Output.claim(place, job_id, attempt)
    if not output.published():
        output.check_free(files)
        publish(output, files)


def listed(place):
    """What the manifest lists, each file read from the very path that it gives."""
    if (manifest := read_manifest(place)) is None:
        return None
    assert all(store_for(place).stat(f"{place}/{entry['path']}") for entry in manifest["files"])
    names = [entry.get("name", entry["path"]) for entry in manifest["files"]]
    return {name: read_published(place, manifest, name) for name in names}


def lying(place):
    """All that lies in the output, but for the manifest and the claim."""
    store = store_for(place)
    files = {file.location.removeprefix(f"{place}/"): file for file in store.walk(place)}
    ours = ("manifest.json", ".disttrain/claim-")
    return {name: store.get(f.location) for name, f in files.items() if not name.startswith(ours)}


class Interposed:
    """A store that calls `before(number, operation, location)` ahead of each operation."""

    def __init__(self, store, before):
        self._store, self._before = store, before
        self._lock = threading.Lock()
        self._count = 0

    def __getattr__(self, operation):
        def call(*arguments):
            with self._lock:
                self._count += 1
                self._before(self._count, operation, str(arguments[0]))
                return getattr(self._store, operation)(*arguments)

        return call


def claim_interposed(place, job_id, attempt, before):
    stores = [Interposed(store_for(place), before)]
    with pytest.MonkeyPatch.context() as patch:
        # Only the first to ask gets it: `before` may itself run another job.
        patch.setattr(folder, "store_for", lambda at: stores.pop() if stores else store_for(at))
        return Output.claim(place, job_id, attempt)
