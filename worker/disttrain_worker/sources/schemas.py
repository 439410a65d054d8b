"""One schema for typed sources whose parts order, spell or size their columns differently."""

from base64 import b64decode, b64encode
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import ColumnError, Names, ReadRequest


def common_schema(schemas: Mapping[str, pa.Schema], request: ReadRequest) -> pa.Schema:
    """The selected columns, each with a type that holds the values of every part."""
    names = request.selection.agree({where: schema.names for where, schema in schemas.items()})
    types = {name: (pa.null(), "") for name in names}  # with the first part that gave it a type
    for where, schema in schemas.items():
        known = Names(schema.names, where)
        for name, (kind, first) in types.items():
            own = plain_type(schema.field(known.require(name)).type)
            if own == pa.binary() and name not in request.text:
                own = pa.string()  # Impala and old Hive do not mark their text as text
            try:
                types[name] = common_type(kind, own), where if kind == pa.null() else first
            except pa.ArrowException:
                problem = f"column {name!r} is {kind} in {first} but {own} in {where}"
                raise ColumnError(f"{problem}; give it one type, or ignore it", name) from None
    return pa.schema((name, _known(name, kind, request)) for name, (kind, _) in types.items())


def conform(batch: pa.RecordBatch, own: list[str], schema: pa.Schema, where: str) -> pa.RecordBatch:
    """The columns `own` of one part's batch, under the names and types of `schema`."""
    columns = []
    for name, field in zip(own, schema, strict=True):
        column = batch[name]
        try:
            if column.type != field.type:
                column = _cast(column, field.type)
        except pa.ArrowException as error:
            problem = f"column {name!r} ({column.type}) cannot be read as {field.type}: {error}"
            raise ColumnError(f"{where}: {problem}. Convert or ignore it", name) from None
        columns.append(column)
    return batch_of(schema, columns, batch.num_rows)


def encode_schema(schema: pa.Schema) -> str:
    return b64encode(schema.remove_metadata().serialize()).decode()


def decode_schema(encoded: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(encoded)))


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's safe cast refuses a large integer that a float holds, yet rounds any decimal."""
    if not pa.types.is_floating(kind):
        return column.cast(kind)
    floats = column.cast(kind, safe=False)
    large = pa.array(np.abs(np.asarray(floats)) >= 2.0**53)
    if not pa.types.is_floating(column.type):
        for value in column.filter(large).to_pylist():
            if float(value) != value:
                raise pa.ArrowInvalid(f"another file holds fractions, and {value} would be rounded")
    return floats


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for each kind of value, however a writer chose to lay it out."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain_type(field.type)) for field in kind])
    return kind


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that holds the values of both. Raises an ArrowException if there is none."""
    if one == other:
        return one
    schemas = [pa.schema([("", kind)]) for kind in (one, other)]
    kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    rounds = pa.types.is_floating(kind) and any(map(pa.types.is_decimal, (one, other)))
    return pa.float64() if rounds else kind  # Arrow would take float32 for any decimal


def _known(name: str, kind: pa.DataType, request: ReadRequest) -> pa.DataType:
    """A column without any value has no type of its own."""
    if kind != pa.null():
        return kind
    trained = request.trained(name)
    return pa.float64() if trained is None else plain_type(trained.type)
