"""The rows of a table that a `where` keeps, opened as if the table had no others.

The condition's columns are read first, and by themselves. So their types do not depend on the roles
that the job gives them, and the rows that are left out have no say in the types of a CSV file.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from disttrain.errors import DataError
from disttrain.job.condition import Expression, columns_in
from disttrain.job.csv_options import CsvOptions
from disttrain.job.data import parse_where
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.sources.batches import Mask
from disttrain_worker.sources.columns import ColumnError, Names
from disttrain_worker.sources.conditions import Evaluator
from disttrain_worker.sources.listing import Listing
from disttrain_worker.sources.opening import open_shard
from disttrain_worker.sources.pruning import matched_columns, prune, text_tests
from disttrain_worker.sources.registry import source_of
from disttrain_worker.sources.shard import Shard

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChosenRows:
    listing: Listing  # without the partitions that are ruled out
    kept: Mask | None = None  # for each row of this rank's range of it; None keeps all
    filtered: int = 0  # how many rows of all ranks are left out, as far as they were counted
    tested: pa.Schema | None = None  # the condition's columns, as they were read
    keeps_none: bool = False  # of a table that has rows

    def open(self, peers: Peers, **options: Any) -> Shard:
        """Like `open_shard`. Only the shard's `row_numbers` and `locate` tell of other rows."""
        whole = open_shard(self.listing, peers, kept=self.kept, **options)
        if self.kept is None:
            return whole
        counts = peers.allgather(int(self.kept.sum()))
        return whole.filter(self.kept).compacted(sum(counts[: peers.rank]), sum(counts))


@dataclass(frozen=True)
class RowChooser:
    """All ranks call `choose` together, and fail together."""

    field: str  # the condition's, for messages
    where: str | None
    peers: Peers
    csv: CsvOptions
    zone: str | None = None  # of times that name none
    categorical: Sequence[str] = ()

    def choose(self, listing: Listing, like: pa.Schema | None = None) -> ChosenRows:
        """`like` says how another table of the same kind was read."""
        if self.where is None:
            return ChosenRows(listing)
        condition = parse_where(self.where)
        try:
            return self._choose(condition, listing, like)
        except DataError as error:
            raise DataError(f"{self.field}: {error}{_quoting_hint(condition, error)}") from None

    def _choose(
        self, condition: Expression, listing: Listing, like: pa.Schema | None
    ) -> ChosenRows:
        pruning = prune(condition, listing.partitions, listing.parts or 1, self.zone)
        opened, stored, skipped = pruning.opened, pruning.stored, listing.skipped_rows
        if not opened.all():
            skipped += _count_rows(listing.only(~opened), self.peers)
        listing = listing.only(opened)
        if pruning.possible.any() and not stored:  # the partitions' values settle every row
            return ChosenRows(listing, filtered=skipped)
        shard = self._open_tested(condition, listing, stored, like)
        kept = np.zeros(shard.num_rows, bool)
        with fail_together(self.peers):
            if pruning.possible.any():
                by_part = {name: values.filter(opened) for name, values in pruning.by_part.items()}
                kept = np.concatenate([kept[:0], *self._masks(condition, shard, stored, by_part)])
        left_out = shard.total_rows - sum(self.peers.allgather(int(kept.sum())))
        if not left_out:
            return ChosenRows(listing, None, skipped, shard.schema)
        keeps_none = left_out == shard.total_rows
        return ChosenRows(listing, kept, skipped + left_out, shard.schema, keeps_none)

    def _open_tested(
        self, condition: Expression, listing: Listing, names: list[str], like: pa.Schema | None
    ) -> Shard:
        """Open just the condition's columns, which are `names`.

        A CSV column of numbers with a few words among them is usually refused. If the condition
        compares it with a word, as in `price != 'unknown'`, it is opened again as text.
        """
        csv = self.csv.model_copy(update={"allow_totals": True})  # those that are kept get checked
        may_be_text = Names({*_compared_with_words(condition), *self.categorical})
        text = matched_columns(condition)
        if not source_of(listing).is_text:
            like = None  # stored text is tested as text, as in training and in a file's statistics
        while True:
            try:
                return open_shard(
                    listing, self.peers, csv=csv, columns=names, categorical=text, like=like
                )
            except ColumnError as error:
                if error.column in text or error.column not in may_be_text:
                    raise
                text.append(error.column)

    def _masks(
        self, condition: Expression, shard: Shard, stored: list[str], by_part: dict[str, pa.Array]
    ) -> Iterator[Mask]:
        spelt, start = Names(shard.schema.names), 0
        for batch in shard.iter_batches():
            columns = {name: batch[spelt.require(name)] for name in stored}
            if by_part:
                assert shard.origins
                parts = shard.origins.files_of(start, batch.num_rows)
                columns |= {name: values.take(parts) for name, values in by_part.items()}
            yield Evaluator(columns, batch.num_rows, self.zone).rows_meeting(condition)
            start += batch.num_rows


def _count_rows(skipped: Listing, peers: Peers) -> int:
    """Those that can be counted without reading them."""
    log.info("Skipping %d partition files", skipped.parts)
    return source_of(skipped).count_rows(skipped, peers)


def _compared_with_words(condition: Expression) -> set[str]:
    tests = list(text_tests(condition))
    dates = {name for name, _, text in tests if re.match(r"\d{4}-\d\d", text)}
    return {name for name, operator, _ in tests if operator in ("=", "!=", "in")} - dates


def _quoting_hint(condition: Expression, error: DataError) -> str:
    for column in columns_in(condition):
        if f"has no column {column.name!r}" in str(error):
            quoted = 'In SQL, "double quotes" name a column. ' * column.sql.startswith('"')
            return (
                f"{'.' * (not str(error).endswith('?'))} {quoted}Text is written as {column.name!r}"
            )
    return ""
