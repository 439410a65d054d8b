"""Learning to rank compares rows within a query, so each query must be whole on one rank."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain_worker.features.values import decoded, is_text
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.sources import Shard
from disttrain_worker.sources.batches import pack_table, unpack_table


def whole_queries(shard: Shard, group: str, gang: Communicator) -> Shard:
    """Move the rows of queries that span ranks, and sort by query. Holds the shard in memory."""
    table = shard.to_arrow()
    ids = decoded(table[group])
    if not (is_text(ids.type) or pa.types.is_integer(ids.type) or pa.types.is_floating(ids.type)):
        raise DataError(f"the group column {group!r} holds {ids.type}, not numbers or text")
    if (row := pc.index(ids.is_null(nan_is_null=True), True).as_py()) >= 0:
        raise DataError(f"the group column {group!r} is empty in {shard.locate(row)}")
    local = ids.unique()
    numbers, owners = _assign_queries(local, gang)
    place = pc.index_in(ids, local).to_numpy()
    table = table.append_column("\0query", pa.array(numbers[place]))
    table = table.append_column("\0row", pa.array(shard.row_numbers))
    if origins := shard.origins:
        rows = shard.row_numbers - shard.first_row
        files = origins.files_of(0, shard.range_rows)[rows]
        table = table.append_column("\0file", pa.array(files, pa.int32()))
        table = table.append_column("\0line", pa.array(origins.numbers()[rows]))
    table = _move(table, owners[place], gang)
    table = table.sort_by([("\0query", "ascending"), ("\0row", "ascending")])
    batches = table.select(shard.schema.names).to_batches(1 << 14)
    places = table.select(["\0file", "\0line"] if origins else ["\0row"])

    def locate(row: int) -> str:
        found = [column[row].as_py() for column in places.columns]
        return origins.place(*found) if origins else f"row {found[0] + 1}"

    moved = Shard.from_batches(shard.schema, batches, locate=locate)
    return replace(moved, queries=table["\0query"].to_numpy(), moved_from=table["\0row"].to_numpy())


def _assign_queries(
    local: pa.Array, gang: Communicator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each local query's number, in order of first appearance, and the rank that is to hold it."""
    held = [
        unpack_table(message)["id"]
        for message in gang.gather_bytes(pack_table(pa.table({"id": local})))
    ]
    if gang.rank:
        answer = gang.receive(0)
    else:
        ids = pa.chunked_array([chunk for column in held for chunk in column.chunks], local.type)
        numbers = pc.index_in(ids, ids.unique()).to_numpy().astype(np.int64)
        holders = np.repeat(np.arange(gang.world_size), [len(column) for column in held])
        owners = np.where(np.bincount(numbers)[numbers] > 1, numbers % gang.world_size, holders)
        pairs = np.column_stack([numbers, owners])
        answer, *others = (
            share.tobytes() for share in np.split(pairs, np.cumsum([len(c) for c in held])[:-1])
        )
        for rank, message in enumerate(others, 1):
            gang.send(rank, message)
    pairs = np.frombuffer(answer, np.int64).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def _move(table: pa.Table, owners: NDArray[np.int64], gang: Communicator) -> pa.Table:
    """The rows that this rank owns, from all ranks."""
    receivers = set(np.unique(owners).tolist()) - {gang.rank}
    if not any(gang.allgather(bool(receivers))):  # then the ranks need not connect to each other
        return table
    ranks = range(gang.world_size)
    came = gang.all_to_all_bytes(
        [pack_table(table.filter(owners == rank)) if rank in receivers else b"" for rank in ranks]
    )
    return pa.concat_tables(
        [table.filter(owners == gang.rank), *map(unpack_table, filter(None, came))]
    )
