"""Iceberg tables as a source. Kept apart from pyiceberg, which is slow to import."""

import re

from disttrain.errors import DataError
from disttrain.locations import Location, holds_files
from disttrain_worker.libraries import require_full_image
from disttrain_worker.sources.lake.source import LakeSource, TableState, names_in
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.storage import join, read_bytes

HINT = "version-hint.text"
# `v3` is committed by its very creation, and `00003-<uuid>` only once a catalog points to it.
METADATA_FILE = re.compile(r"(v?)(\d+)([-.].*)?\.metadata\.json(\.gz)?")


class IcebergSource(LakeSource):
    name = "iceberg"

    def holds(self, location: str) -> bool:
        if not holds_files(location):
            return Location.parse(location).scheme == "iceberg"
        names = names_in(join(location, "metadata/"))
        return _is_metadata(location) or any(n == HINT or METADATA_FILE.fullmatch(n) for n in names)

    def load(self, location: str, query: TableQuery) -> TableState:
        require_full_image(f"the Iceberg table {location}", "iceberg", "pyiceberg")
        from disttrain_worker.sources.lake.iceberg_scan import load_from_catalog, load_from_file

        if not holds_files(location):
            return load_from_catalog(location, query)
        file = location if _is_metadata(location) else _current_metadata(location, query)
        return load_from_file(file, query)


def _is_metadata(location: str) -> bool:
    return location.endswith((".metadata.json", ".metadata.json.gz"))


def _current_metadata(root: str, query: TableQuery) -> str:
    folder = join(root, "metadata/")
    names = sorted(names_in(folder))
    found = sorted(filter(None, map(METADATA_FILE.fullmatch, names)), key=lambda m: int(m[2]))
    hint = read_bytes(folder + HINT).decode(errors="replace").strip() if HINT in names else None
    if not found:
        raise DataError(f"the Iceberg table {root} has no metadata file in {folder}")
    # Java's readers also go past a hint, which is written after the commit and may lag.
    if all(match[1] for match in found):
        return folder + found[-1][0]
    if hint is not None:
        number = int(hint) if hint.isdecimal() else None
        found = [
            m for m in found if m[0] in (hint, f"{hint}.metadata.json") or int(m[2]) == number
        ] or found
    if len(found) == 1 or isinstance(query.as_of, int):  # a snapshot is the same in any of them
        return folder + found[-1][0]
    raise DataError(
        f"only its catalog knows the current snapshot of the Iceberg table {root}, since a commit"
        " that fails also leaves a metadata file. Name the table as"
        f" iceberg://catalog/namespace/table, or name a metadata file, such as"
        f" {folder}{found[-1][0]}"
    )
