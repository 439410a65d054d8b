"""Which of the files that a job is about to write a location would find, such as its own input."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from disttrain.locations import AZURE_ACCOUNT, AZURE_SCHEMES, Location, azure_parts
from disttrain_worker.storage import local
from disttrain_worker.storage.local import is_local
from disttrain_worker.storage.objects import full_key
from disttrain_worker.storage.search import Search, is_hidden
from disttrain_worker.storage.store import File, folders_above, join


def would_find(location: str, planned: Iterable[str]) -> list[str]:
    """Those of the `planned` files that `location` will mean, once they exist.

    The ordinary search runs over a view that holds only those files, and on a disk the real folders
    and links that may lead to them. So it follows the same rules, and makes no request.
    """
    view = _PlannedFiles(planned)
    found = Search(view).find(location, required=False)
    return [view.files[_place(file.location)] for file in found]


class _PlannedFiles:
    """A `Lister` of files that do not exist yet."""

    def __init__(self, planned: Iterable[str]) -> None:
        self.files = {_place(location): location for location in planned}
        inside: dict[str, set[str]] = defaultdict(set)
        for location in self.files.values():
            path = local.real_path(location) if is_local(location) else full_key(location)
            for folder in folders_above(path):
                name, slash, _ = path.removeprefix(folder).partition("/")
                inside[folder].add(name + slash)
        self._inside = {_place(folder): names for folder, names in inside.items()}

    def stat(self, location: str) -> File | None:
        planned = _place(location) in self.files
        return File(location=location, size=1, version="") if planned else None

    def names(self, folder: str, prefix: str = "") -> Iterator[str]:
        names = set(self._inside.get(_place(folder), ()))
        if is_local(folder):
            for name in local.folders_and_links(folder):
                is_file = _place(join(folder, name)) in self.files
                names.add(name if is_file else f"{name}/")
        return (name for name in sorted(names) if name.startswith(prefix))

    def walk(self, folder: str, above: tuple[Hashable, ...] = ()) -> Iterator[File]:
        if (place := _place(folder)) in above:  # a link back to a folder that is being walked
            return
        for name in self.names(folder):
            if not name.endswith("/"):
                yield File(location=join(folder, name), size=1, version="")
            elif not is_hidden(name.rstrip("/")):
                yield from self.walk(join(folder, name), (*above, place))


def _place(location: str) -> Hashable:
    """Equal for all spellings of a location."""
    if is_local(location):
        return local.place_of(location)
    place = Location.parse(full_key(location).rstrip("/"))
    if place.scheme in AZURE_SCHEMES:  # a container has two spellings
        container, account, _ = azure_parts(place.root)
        return container, account or os.environ.get(AZURE_ACCOUNT, "").strip(), place.path
    return place
