"""`data.segments`: a table's metrics for each value of a column."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.features import values as arrow
from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.features.encoding import match_columns
from disttrain_worker.features.vocabulary import total_counts
from disttrain_worker.metrics.evaluation import Parts
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard

MAX_SEGMENTS = 30  # the commonest values; then come one part for the others and one for the gaps
_MAX_COUNTED = 20_000  # among more values than this, a sample of so many rows finds the commonest


def check_segments(columns: Sequence[str], schema: pa.Schema) -> None:
    for column in columns:
        kind = schema.field(column).type
        if not (arrow.is_text(kind) or arrow.is_number(kind) or arrow.is_instant(kind)):
            raise DataError(
                f"data.segments: column {column!r} holds {kind}, not text, numbers or dates"
            )


def divide(shard: Shard, column: str, seed: int, gang: Communicator) -> tuple[list[str], Parts]:
    """The commonest values, and each row's part. All ranks call this together.

    When ranking, a query goes by its first row.
    """
    values = shard.column(*match_columns([column], shard.schema.names))
    if shard.queries is not None:
        _, starts, query = np.unique(shard.sample_ids, return_index=True, return_inverse=True)
        values = values.take(starts[query])
    names, indices = arrow.distinct(values)
    names = pc.utf8_trim_whitespace(names)
    # The last name is that of the rows without a value.
    names = pa.concat_arrays([names.fill_null(""), pa.array([""])])
    of_rows = np.asarray(indices.fill_null(len(names) - 1))
    counts = _count(names, of_rows, gang, _MAX_COUNTED)
    if counts is None:
        share = _MAX_COUNTED / gang.sum_counts([len(of_rows)])[0]
        sample = uniform(shard.row_numbers, other_seed(seed, Purpose.SEGMENT_SAMPLE), 0) < share
        counts = _count(names, of_rows[sample], gang, np.inf) or Counter()
    del counts[""]
    shown = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_SEGMENTS]
    # No name is null, so the place of `None` is kept free for the other values.
    places = pc.index_in(names, pa.array([*shown, None, ""], pa.string())).fill_null(len(shown))
    return shown, Parts(np.asarray(places, np.uint8)[of_rows], len(shown) + 2)


def _count(
    names: pa.Array, of_rows: NDArray[np.integer], gang: Communicator, limit: float
) -> Counter[str] | None:
    """How many of all ranks' rows have each name; None if there are more names than `limit`."""
    sizes = np.bincount(of_rows, minlength=len(names))
    table = pa.table({"name": names, "rows": sizes}).filter(sizes > 0)
    own: Counter[str] | None = None
    if len(pc.unique(table["name"])) <= limit:
        own = Counter()
        for name, rows in zip(*table.to_pydict().values(), strict=True):
            own[name] += rows
    return total_counts(own, limit, gang)
