"""Which store serves a location. A client library is imported when a job first needs it."""

from functools import cache

from disttrain.errors import SpecError
from disttrain.locations import Location
from disttrain_worker.storage.local import LocalStore
from disttrain_worker.storage.store import Store


def store_for(location: str) -> Store:
    scheme = Location.parse(location).scheme
    if scheme in ("", "pvc"):
        return _local()
    raise SpecError(f"{location} is not a place for files")


@cache
def _local() -> Store:
    return LocalStore()
