"""A part, its file, and the output of a `partition` job that holds such files.

The file is Arrow IPC with one row, each column a list that holds a whole array. That keeps arrays
of any length, strings included, in one file that maps without a copy.
"""

import hashlib
import json
import mmap
import os
import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain.job.graph import Relation
from disttrain_worker.graph.columns import Column, Columns
from disttrain_worker.graph.layout import FORMAT_VERSION, LAYOUT, GraphLayout
from disttrain_worker.graph.sharding.sorting import Ints
from disttrain_worker.publish import read_manifest, read_published
from disttrain_worker.publish.envelope import refuse_newer
from disttrain_worker.storage import FileStream, join, store_for
from disttrain_worker.storage.local import is_local, real_path
from disttrain_worker.storage.scratch import scratch_errors

PARTS = "parts/part-*.arrow"


@dataclass(frozen=True, eq=False, repr=False)
class Part:
    layout: GraphLayout
    number: int
    nodes: dict[str, Columns]
    halo: dict[str, Columns]
    edges: dict[Relation, Columns]

    def new_ids(self, node_type: str) -> Ints:
        """Of the nodes that an `edge_index` points at: the owned ones, then the halo."""
        return np.concatenate([self.nodes[node_type]["new_id"], self.halo[node_type]["new_id"]])

    def inner(self, relation: Relation) -> Ints:
        """Which edges have both ends in this part."""
        src, dst = self.edges[relation]["edge_index"]
        owned = [len(self.nodes[name]["new_id"]) for name in relation[::2]]
        return np.asarray((src < owned[0]) & (dst < owned[1]))


@dataclass(frozen=True, eq=False, repr=False)
class MappedPart(Part):
    """Sent to a subprocess, it maps the same file there instead of being copied."""

    path: Path
    keeper: object  # what keeps a downloaded file on disk

    def __reduce__(self) -> tuple[Any, ...]:
        return map_part, (self.path, self.layout, self.number)


def part_name(part: int) -> str:
    return PARTS.replace("*", f"{part:05d}")


def write_part(path: Path, part: Part) -> None:
    edges = {":".join(relation): columns for relation, columns in part.edges.items()}
    arrays = {
        f"{section}/{kind}/{name}": column
        for section, kinds in (("nodes", part.nodes), ("halo", part.halo), ("edges", edges))
        for kind, columns in kinds.items()
        for name, column in columns.items()
    }
    fields, lists = [], []
    for name, values in arrays.items():
        form = None
        if isinstance(values, np.ndarray):
            form = {"shape": json.dumps(values.shape), "dtype": values.dtype.name}
            values = pa.array(
                values.reshape(-1).view(np.uint8 if values.dtype == bool else values.dtype)
            )
        else:  # a slice would be written with stray bytes of its neighbours
            values = pa.concat_arrays([values])
        lists.append(pa.LargeListArray.from_arrays(pa.array(np.array([0, len(values)])), values))
        fields.append(pa.field(name, lists[-1].type, metadata=form))
    schema = pa.schema(fields, {"formatVersion": str(part.layout.format_version)})
    with pa.ipc.new_file(str(path), schema) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(lists, schema=schema))


def map_part(path: Path, layout: GraphLayout, number: int, keeper: object = None) -> MappedPart:
    """Every process that maps the file shares its pages. A write stays private to the writer."""
    with path.open("rb") as stream:
        memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
    content = pa.py_buffer(memory)
    reader = pa.ipc.open_file(content)
    refuse_newer(int(reader.schema.metadata[b"formatVersion"]), FORMAT_VERSION, str(path))
    sections: dict[str, dict[Any, Columns]] = {"nodes": {}, "halo": {}, "edges": {}}
    for about, column in zip(reader.schema, reader.get_batch(0).columns, strict=True):
        section, kind, name = about.name.split("/", 2)
        values: Column = column.values
        if form := about.metadata:
            offset = values.buffers()[1].address - content.address if len(values) else 0
            flat = np.frombuffer(memory, form[b"dtype"].decode(), len(values), offset)
            values = flat.reshape(json.loads(form[b"shape"]))
        key = tuple(kind.split(":")) if section == "edges" else kind
        sections[section].setdefault(key, {})[name] = values
    return MappedPart(layout, number, **sections, path=path, keeper=keeper)


class Partition:
    """The output of a `partition` job, opened. Parts in object storage are downloaded once."""

    def __init__(
        self, location: str | os.PathLike[str], manifest: dict[str, Any] | None = None
    ) -> None:
        self.location = os.fspath(location)
        manifest = manifest or read_manifest(self.location)
        if manifest is None or manifest.get("task") != "partition":
            raise DataError(f"{self.location} is not the output of a finished partition job")
        self.manifest = manifest
        about = json.loads(read_published(self.location, manifest, LAYOUT))
        refuse_newer(about["formatVersion"], FORMAT_VERSION, join(self.location, LAYOUT))
        self.layout = GraphLayout.model_validate(about)
        self._files = {entry.get("name", entry["path"]): entry for entry in manifest["files"]}
        self._paths: dict[int, Path] = {}

    def part(self, number: int) -> Part:
        """Its file is checked against the manifest the first time."""
        if not 0 <= number < self.layout.parts:
            raise DataError(f"{self.location} has parts 0 to {self.layout.parts - 1}, not {number}")
        if number not in self._paths:
            self._paths[number] = self._fetch(part_name(number))
        return map_part(self._paths[number], self.layout, number, keeper=self)

    def discard(self, number: int) -> None:
        """Delete the part's download, if it has one. What is mapped already stays readable."""
        if (path := self._paths.pop(number, None)) and not is_local(self.location):
            path.unlink()

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _fetch(self, name: str) -> Path:
        location = join(self.location, self._files[name]["path"])
        if (file := store_for(location).stat(location)) is None:
            raise DataError(f"{location} is listed in the manifest but is missing")
        if is_local(location):
            path = Path(real_path(location))
        else:
            path = Path(self._downloads.name, Path(name).name).absolute()
            with scratch_errors("a part of the graph"), path.open("wb") as copy:
                shutil.copyfileobj(FileStream(file), copy, 16 << 20)
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != self._files[name]["sha256"]:
                raise DataError(
                    f"{file.location} does not match its SHA-256 checksum in the manifest:"
                    " it is damaged, or was replaced"
                )
        return path
