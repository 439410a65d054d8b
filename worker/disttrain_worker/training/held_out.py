"""What the output tells of the rows that were held out: which, how, and their predictions."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from disttrain_worker.runtime.upload import Upload, parts_in
from disttrain_worker.sources import find_column
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.scorer import Scores, prediction_columns

_FOLDERS = {table: f"held_out/{table}" for table in ("validation", "test")}
FILES = tuple(map(parts_in, _FOLDERS.values()))


def deliver_held_out(upload: Upload, data: PreparedTable, scores: Mapping[str, Scores]) -> None:
    """All ranks call this together."""
    for table, folder in _FOLDERS.items():
        if table in scores:
            batches = _batches(data, table, scores[table])
            deque(upload.deliver_rows(folder, batches, next(batches).schema), 0)


def _batches(data: PreparedTable, table: str, scores: Scores) -> Iterator[pa.RecordBatch]:
    """The rows' predictions, beside the label and the columns that may identify a row.

    The first batch is empty, and only gives the schema.
    """
    shard, target = data.shards[table], data.target
    wanted = [*data.numbering, *data.side_columns, target.group, target.column]
    copied = shard.select(
        [name for name in wanted if name and find_column(shard.schema.names, name)]
    )
    numbers = shard.row_numbers

    def batch(source: pa.RecordBatch, start: int) -> pa.RecordBatch:
        rows = slice(start, start + source.num_rows)
        place = {"split": pa.repeat(table, source.num_rows), "row": numbers[rows]}
        answer = prediction_columns(target, scores[rows])
        own: dict[str, pa.Array] = {}
        for name, values in zip(source.schema.names, source.columns, strict=True):
            while name in place or name in answer or name in own:
                name += "_"
            own[name] = values
        return pa.record_batch(place | own | answer)

    yield batch(pa.RecordBatch.from_pylist([], copied.schema), 0)
    start = 0
    for source in copied.iter_batches():
        yield batch(source, start)
        start += source.num_rows


def split_details(data: PreparedTable, is_drawn: bool) -> dict[str, Any]:
    """For the manifest. `is_drawn` says that we chose rows, and were not just given tables."""
    split = data.splitter.split
    how = {"kind": data.splitter.kind, **({"column": split.column} if split else {})}
    return {"split": how if is_drawn else {"kind": "tables"}} if len(data.labels) > 1 else {}
