"""Ways into and out of Arrow that leave pandas alone.

`pa.array`, `pa.scalar` (so any Python value given to a compute function) and `to_numpy` all import
pandas, which costs every rank half a second and 50 MiB.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any]) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """A view of numbers or a copy of booleans, which must hold no nulls."""
    if pa.types.is_boolean(array.type):
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def from_strings(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    array = pa.Array.from_buffers(pa.string(), len(values), buffers)
    return without(array, np.array([value is None for value in values], bool))


def without(array: pa.Array, missing: NDArray[np.bool_]) -> pa.Array:
    """`array` with nulls where `missing` is true."""
    if not missing.any():
        return array
    return pc.if_else(from_numpy(missing), pa.nulls(1, array.type)[0], array)


def matches(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which strings match as a whole; nulls do not."""
    found = pc.match_substring_regex(strings, f"^(?:{pattern})$")
    return to_numpy(pc.and_kleene(found, found.is_valid()))


def batch_of(schema: pa.Schema, columns: Sequence[pa.Array], rows: int) -> pa.RecordBatch:
    """A batch that knows its length even if it has no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns), schema=schema)
    return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])
