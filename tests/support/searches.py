"""The search for files by itself, without the survey of their folders that a job adds."""

from disttrain_worker.storage import store_for
from disttrain_worker.storage.search import Search


def find_files(location, *, required=True):
    return Search(store_for(location)).find(location, required=required)
