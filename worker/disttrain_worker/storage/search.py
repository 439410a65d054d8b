"""From what a user wrote (a file, a folder or a glob) to the files that are meant."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from disttrain.errors import AccessError, DataError
from disttrain.locations import Location
from disttrain_worker.storage.local import LocalStore, check_claim
from disttrain_worker.storage.store import File, Lister, folders_above, join

_WILDCARD = re.compile(r"[*?[]")


class Search:
    def __init__(self, store: Lister) -> None:
        self.listed: dict[str, set[str]] = {}  # the names in each folder that it has seen whole
        self._store = store

    def find(self, location: str, *, required: bool) -> list[File]:
        """The files at `location`, sorted. A literal name wins over a pattern that is spelt so."""
        path = Location.parse(location).path.lstrip("/")
        found = list(self._expand(location.removesuffix(path), path.split("/")))
        if required and not found:
            check_claim(location)
            raise DataError(f"no files found at {location}")
        return _without_markers({file.location: file for file in found})

    def _expand(self, folder: str, parts: Sequence[str]) -> Iterator[File]:
        """The files that a path or a glob names, and the files in the folders that it names."""
        files = self._named(join(folder, "/".join(parts)))
        index = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if files or index is None:
            yield from files
            return
        folder = join(folder, *parts[:index])
        pattern, *rest = parts[index:]
        if pattern == "**":
            glob = [pattern, *filter(None, rest)]
            for file in self._walk(folder):
                names = file.location.removeprefix(folder).lstrip("/").split("/")
                if _matches(names, glob) or _matches(names, [*glob, "**"]):
                    yield file
            return
        for name in self._fitting_names(folder, pattern):
            if not rest:
                yield from self._named(join(folder, name))
            elif name.endswith("/"):
                yield from self._expand(join(folder, name), rest)

    def _fitting_names(self, folder: str, pattern: str) -> list[str]:
        prefix = _WILDCARD.split(pattern)[0]
        names = list(self._store.names(folder, prefix))
        if not prefix:
            self.listed[folder] = set(names)
        if f"{pattern}/" in names:
            return [f"{pattern}/"]
        # As in a shell, a pattern reaches hidden names only by spelling out their start.
        shown = (name for name in names if is_hidden(prefix) or not is_hidden(name))
        return [name for name in shown if fnmatchcase(name.rstrip("/"), pattern)]

    def _named(self, location: str) -> list[File]:
        """The file of that very name, or the files in the folder of that name."""
        try:
            file = None if location.endswith("/") else self._store.stat(location)
        except AccessError:  # keys that are limited to `train/*` may not ask about `train`
            with suppress(AccessError):
                if files := list(self._walk(location)):
                    return files
            raise
        if file and file.size:
            return [file]
        return list(self._walk(location)) or ([file] if file else [])

    def _walk(self, folder: str) -> Iterator[File]:
        """The files below a folder that are not hidden."""
        if isinstance(self._store, LocalStore):  # a hidden folder may be huge, or closed to us
            yield from self._store.walk(folder, is_hidden)
            return
        top = join(folder, "")
        for file in self._store.walk(folder):
            parent, parts = top, file.location.removeprefix(top).split("/")
            for name in [*(f"{part}/" for part in parts[:-1]), parts[-1]]:
                self.listed.setdefault(parent, set()).add(name)
                parent += name
            if not any(map(is_hidden, parts)):
                yield file


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the parts of a path fit those of a glob, where `**` stands for any number of them."""
    if not pattern or not names:
        return not pattern and not names
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(names[i:], pattern[1:]) for i in range(len(names)))
    fits = names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])
    return fits and _matches(names[1:], pattern[1:])


def _without_markers(files: dict[str, File]) -> list[File]:
    """Some tools mark a folder on an object store with an empty object of the folder's name."""
    folders = {
        above
        for folder in {name[: name.rfind("/") + 1] for name in files}
        for above in folders_above(folder)
    }
    return [files[name] for name in sorted(files) if files[name].size or f"{name}/" not in folders]


def is_hidden(name: str) -> bool:
    # Spark's rule: `_day=1` is a partition, and `x_$folder$` is Hadoop's folder marker.
    underscored = name.startswith("_") and "=" not in name
    return name.startswith(".") or underscored or name.endswith("_$folder$")
