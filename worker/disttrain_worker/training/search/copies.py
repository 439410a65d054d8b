"""A small table, copied whole to every rank, so that each can run trials of its own."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard
from disttrain_worker.sources.batches import pack_table, unpack_table
from disttrain_worker.training.prepare import PreparedTable

MOST_ROWS, MOST_BYTES = 500_000, 128 << 20
_MEMORY_FOR_A_BYTE = 16  # the copies in transit, and each fold's encoded rows
_ROW, _SAMPLE = "\0row", "\0sample"


def is_small(data: PreparedTable, runtime: Runtime) -> bool:
    """All ranks call this together."""
    shards, gang = _searched(data).values(), runtime.gang
    if gang.sum_counts([sum(shard.num_rows for shard in shards)])[0] > MOST_ROWS:
        return False
    own = sum(batch.nbytes for shard in shards for batch in shard.iter_batches())
    most = min(MOST_BYTES, min(gang.allgather(runtime.memory)) // _MEMORY_FOR_A_BYTE)
    return bool(gang.sum_counts([own])[0] <= most)


def whole_copy(data: PreparedTable, gang: Communicator, alone: Communicator) -> PreparedTable:
    """The data as a job of one rank has it, but without test rows. All ranks call this together."""
    shards = {name: _whole(shard, gang) for name, shard in _searched(data).items()}
    return replace(data, splitter=replace(data.splitter, gang=alone)).on(shards, curve=False)


def _searched(data: PreparedTable) -> dict[str, Shard]:
    return {name: data.shards[name] for name in ("train", "validation") if name in data.shards}


def _whole(shard: Shard, gang: Communicator) -> Shard:
    own = shard.to_arrow().append_column(_ROW, pa.array(shard.row_numbers))
    own = own.append_column(_SAMPLE, pa.array(shard.sample_ids))
    pieces = [unpack_table(message) for message in gang.gather_bytes(pack_table(own))]
    message = b""
    if pieces:
        in_order = [(_SAMPLE, "ascending"), (_ROW, "ascending")]
        message = pack_table(pa.concat_tables(pieces).sort_by(in_order))
    table = unpack_table(gang.broadcast_bytes(message))
    rows, samples = (np.asarray(table[name]) for name in (_ROW, _SAMPLE))
    batches = table.drop_columns([_ROW, _SAMPLE]).to_batches(1 << 14)
    copy = Shard.from_batches(shard.schema, batches, locate=lambda at: f"row {rows[at] + 1}")
    queries = None if shard.queries is None else samples
    return replace(copy, moved_from=rows, renumbered=samples, queries=queries)
