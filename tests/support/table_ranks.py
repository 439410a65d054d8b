"""Threads that stand in for the ranks of a gang that reads a table."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, BrokenBarrierError

import pyarrow as pa

from disttrain.errors import JobError
from disttrain_worker.sources import Listing, list_table, open_shard


class _Peers:
    def __init__(self, rank, slots, barrier):
        self.rank, self.world_size = rank, len(slots)
        self._slots, self._barrier = slots, barrier

    def allgather(self, value):
        self._slots[self.rank] = json.dumps(value)
        self._barrier.wait()
        values = [json.loads(slot) for slot in self._slots]
        self._barrier.wait()
        return values

    def broadcast(self, value):
        return self.allgather(value)[0]

    def merge(self, value, combine):
        return json.loads(json.dumps(combine(iter(self.allgather(value)))))


def open_shards(source, ranks=1, **options):
    """Every rank's shard. If one rank is refused, all must be, and for the same cause."""
    if not isinstance(source, Listing):
        source = list_table([str(at) for at in (source if isinstance(source, list) else [source])])
    listing = Listing.model_validate_json(source.to_json())
    slots, barrier = [None] * ranks, Barrier(ranks, timeout=120)

    def work(rank):
        try:
            return open_shard(listing, _Peers(rank, slots, barrier), **options)
        except (JobError, BrokenBarrierError) as error:
            return error
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(work, range(ranks)))
    if any(isinstance(result, Exception) for result in results):
        assert len({repr(result) for result in results}) == 1, results
        raise results[0]
    return results


def read_table(source, ranks=1, **options):
    """The shards end to end, having checked that they agree with each other and their rows."""
    shards = open_shards(source, ranks, **options)
    batches, row = [], 0
    for shard in shards:
        assert shard.schema.equals(shards[0].schema, check_metadata=True)
        assert shard.first_row == row
        own = list(shard.iter_batches())
        assert sum(batch.num_rows for batch in own) == shard.num_rows
        batches += own
        row += shard.num_rows
    assert {shard.total_rows for shard in shards} == {row}
    table = pa.Table.from_batches(batches, shards[0].schema)
    table.validate(full=True)
    return table
