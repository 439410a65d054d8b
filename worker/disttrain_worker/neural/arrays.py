"""NumPy arrays as the columns of an Arrow batch and back, so that all rows are kept in one way."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.features.encoding import Block, Feature, width_of

MAX_WIDTH = 1 << 16
_PIECE_CELLS = 1 << 20


def as_batch(arrays: Mapping[str, NDArray[Any]]) -> pa.RecordBatch:
    """A matrix becomes a column of lists."""

    def column(array: NDArray[Any]) -> pa.Array:
        flat = pa.array(array.ravel())
        return flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])

    return pa.record_batch({name: column(array) for name, array in arrays.items()})


def as_arrays(batch: pa.RecordBatch) -> dict[str, NDArray[Any]]:
    """Copies, which their reader may change. Lists of a fixed length become a matrix."""

    def array(column: pa.Array) -> NDArray[Any]:
        if pa.types.is_fixed_size_list(column.type) and not column.null_count:
            values = array(column.flatten())
            return values.reshape(len(column), column.type.list_size, *values.shape[1:])
        return np.asarray(column.to_numpy(zero_copy_only=False, writable=True))

    return dict(zip(batch.schema.names, map(array, batch.columns), strict=True))


def check_width(features: Sequence[Feature]) -> None:
    if (width := width_of(features)) > MAX_WIDTH:
        raise DataError(
            f"the table has {width:,} features, and a dense tensor takes {MAX_WIDTH:,} at most; use"
            " xgboost, or a function that reads them with collate_fn"
        )


def dense_pieces(block: Block) -> Iterator[NDArray[np.float32]]:
    """A few rows at a time, since a sparse block can be vast with its zeros filled in."""
    rows = max(_PIECE_CELLS // block.shape[1], 1)
    for at in range(0, block.shape[0], rows):
        piece = block[at : at + rows]
        yield piece if isinstance(piece, np.ndarray) else piece.toarray()
