"""Tables from any source, as one contiguous range of typed Arrow rows per rank."""

from disttrain_worker.tables.columns import find_column
from disttrain_worker.tables.listing import Listing, list_table
from disttrain_worker.tables.opening import open_shard
from disttrain_worker.tables.shard import Dataset, Shard

__all__ = ["Dataset", "Listing", "Shard", "find_column", "list_table", "open_shard"]
