"""Delta Lake tables. deltalake replays a local copy of the log."""

import re
import uuid
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.errors import DataError, JobError
from disttrain.locations import holds_files
from disttrain_worker.libraries import require_full_image
from disttrain_worker.sources.lake.columns import FieldLookup, as_text, with_lookup
from disttrain_worker.sources.lake.deletes import z85_decode
from disttrain_worker.sources.lake.delta_log import LOG, DeltaLog, committed_at
from disttrain_worker.sources.lake.source import (
    DataFile,
    LakeSource,
    TableState,
    location_of,
    names_in,
)
from disttrain_worker.sources.lake.statistics import ColumnBounds
from disttrain_worker.sources.query import TableQuery
from disttrain_worker.sources.schemas import plain_type
from disttrain_worker.sources.snapshots import Deletes
from disttrain_worker.storage import join

# We read the data files ourselves, so it is not enough that deltalake knows a feature.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_ID, _PHYSICAL_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"


class DeltaSource(LakeSource):
    name = "delta"

    def holds(self, location: str) -> bool:
        return holds_files(location) and LOG in names_in(location, LOG.rstrip("/"))

    def load(self, location: str, query: TableQuery) -> TableState:
        require_full_image(f"the Delta table {location}", "delta", "deltalake", "pyroaring")
        from deltalake import DeltaTable

        log = DeltaLog(location)
        with TemporaryDirectory() as copy:
            try:
                version = log.version_for(query)
                log.copy(version, Path(copy))
                table = DeltaTable(copy, version)
                _check_features(location, table.protocol().reader_features or [])
                schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
                actions = pa.table(table.get_add_actions())
                time = committed_at(Path(copy), version)
            except (JobError, MemoryError):
                raise
            except Exception as error:  # deltalake has no one class for a bad log
                problem = str(error).replace(f"file://{copy}", location).replace(copy, location)
                raise DataError(f"cannot read the Delta table {location}: {problem}") from None
        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        partitions = {
            name: _child(actions, "partition", name) for name in metadata.partition_columns
        }
        columns = pa.schema(_field(own, mode, own.name in partitions) for own in schema)
        bounds = partial(_bounds, actions, schema, mode, partitions)
        files = _data_files(location, actions, partitions)
        return TableState(location, version, time, columns, files, bounds)


def _check_features(location: str, features: list[str]) -> None:
    if unknown := sorted(set(features) - _READER_FEATURES):
        raise DataError(
            f"the Delta table {location} uses {' and '.join(unknown)}, which disttrain cannot read;"
            " drop that feature, or copy the rows to a table without it"
        )


def _physical_name(field: pa.Field, mode: str) -> str:
    mapped = mode != "none" and (field.metadata or {}).get(_PHYSICAL_NAME)
    return str(mapped.decode() if mapped else field.name)


def _field(field: pa.Field, mode: str, is_partition: bool = False) -> pa.Field:
    """A partition column comes from the log, even where files hold it too."""
    number = (field.metadata or {}).get(_ID) if mode == "id" and not is_partition else None
    names = [] if is_partition else [_physical_name(field, mode)]
    lookup = FieldLookup(id=number and int(number), names=names, any_case=True)
    return with_lookup(field.name, _type(field.type, mode), lookup)


def _type(kind: pa.DataType, mode: str) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([_field(field, mode) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_type(kind.key_type, mode), _type(kind.item_type, mode))
    return pa.list_(_type(kind.value_type, mode)) if pa.types.is_list(kind) else plain_type(kind)


def _data_files(root: str, actions: pa.Table, partitions: dict[str, pa.Array]) -> list[DataFile]:
    values = {name: as_text(column) for name, column in partitions.items()}
    told = [
        name for name in ("path", "num_records", "deletion_vector") if name in actions.schema.names
    ]
    files = []
    for index, action in enumerate(actions.select(told).to_pylist()):
        rows, vector = action["num_records"], action.get("deletion_vector")
        files.append(
            DataFile(
                _resolved(root, action["path"]),
                rows - vector["cardinality"] if rows and vector else rows,
                {name: own[index] for name, own in values.items()},
                [_deletion_vector(root, vector)] if vector else [],
            )
        )
    return files


def _resolved(root: str, uri: str) -> str:
    """A shallow clone names the files of its source in full."""
    path = unquote(uri)
    return location_of(path) if re.match(r"([a-z][a-z0-9]*:)?/", uri) else join(root, path)


def _deletion_vector(root: str, vector: dict[str, Any]) -> tuple[str | None, Deletes]:
    text, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    if vector["storageType"] == "i":
        return None, Deletes(format="delta", inline=text, size=size)
    stored = Deletes(format="delta", offset=vector["offset"], size=size)
    if vector["storageType"] == "p":
        return _resolved(root, text), stored
    name = f"deletion_vector_{uuid.UUID(bytes=z85_decode(text[-20:]))}.bin"
    return join(root, text[:-20], name), stored


def _child(actions: pa.Table, struct: str, name: str) -> pa.Array:
    """Nulls, if the log says nothing of that column."""
    if struct not in actions.schema.names or actions[struct].type.get_field_index(name) < 0:
        return pa.nulls(actions.num_rows)
    return pc.struct_field(actions[struct].combine_chunks(), [name])


def _bounds(
    actions: pa.Table,
    schema: pa.Schema,
    mode: str,
    partitions: dict[str, pa.Array],
    field: pa.Field,
) -> ColumnBounds:
    kind, everywhere = field.type, np.ones(actions.num_rows, bool)
    if field.name in partitions:
        values = partitions[field.name].cast(kind)
        return ColumnBounds(values, values, everywhere, everywhere, everywhere)
    declared = schema.field(field.name)
    low, high, nulls = (
        _child(actions, struct, _physical_name(declared, mode))
        for struct in ("min", "max", "null_count")
    )
    # Some writers round decimals, and a float that was widened keeps the bounds of its old type.
    if pa.types.is_decimal(kind) or b"delta.typeChanges" in (declared.metadata or ()):
        low = high = pa.nulls(actions.num_rows)
    low, high, nulls = low.cast(kind), high.cast(kind), nulls.cast(pa.int64())
    # The protocol lets writers cut text to a prefix, and times to milliseconds.
    if kind == pa.string():
        high = pc.binary_join_element_wise(high, "\U0010ffff" * 2, "")
    elif pa.types.is_timestamp(kind):
        high = pc.add(high.cast(pa.int64()), 999).cast(kind)
    has_nulls = np.asarray(pc.not_equal(nulls, 0).fill_null(True))
    has_values = np.asarray(pc.not_equal(nulls, actions["num_records"]).fill_null(True))
    return ColumnBounds(low, high, has_nulls, has_values, ~everywhere)
