"""`dataset.to_torch()`: a stand-in for PyTorch's DataLoader that keeps the ranks in step."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from disttrain.errors import SpecError
from disttrain.job.metric_names import Problem
from disttrain_worker.collectives import Peers
from disttrain_worker.features.draws import uniform
from disttrain_worker.features.encoding import width_of
from disttrain_worker.features.labels import Classes, Target
from disttrain_worker.features.signature import Signature
from disttrain_worker.neural.batches import as_arrays, check_width, encoded, label_arrays
from disttrain_worker.neural.rows import Order, RowStore, even_edges, own_order
from disttrain_worker.read_ahead import prefetched
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.sources import Shard
from disttrain_worker.training.tables import Tables, labels_of

log = logging.getLogger(__name__)

Collate: TypeAlias = Callable[[dict[str, NDArray[Any]]], Any]


def _as_tensors(columns: Mapping[str, NDArray[Any]]) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, columns.values()))


class Loader:
    """Each pass is an epoch. All ranks make theirs together, but a pass needs no other rank."""

    signature: Signature  # what sizes a model; only a loader without a `collate_fn` has it

    def __init__(
        self,
        rows: RowStore,
        peers: Peers,
        batch_size: int,
        *,
        seed: int | None,  # None keeps the rows in order
        collate: Collate | None = None,
        prefetch: int = 0,
    ) -> None:
        counts: list[int] = peers.allgather(rows.count)
        self.batch_size = batch_size
        self.dataset = range(rows.count)  # for `len(loader.dataset)`
        self.epoch = 0
        # Times this, the last batch's mean loss gives each row of the table the same weight.
        self.batch_weight = 1.0
        self._rows, self._peers, self._seed = rows, peers, seed
        self._collate, self._prefetch = collate or _as_tensors, prefetch
        self._steps = -(-max(counts) // batch_size)
        self._mean_rows = sum(counts) / len(counts) / self._steps
        self._step = 0
        self._pass: object = None  # names the latest pass, which alone may move the position

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        self._end_pass(self._pass)
        this = self._pass = object()
        batches = self._batches(self._order(), self._step)
        made = prefetched(batches, self._prefetch) if self._prefetch else batches
        try:
            for rows, batch in made:
                self._step += self._pass is this
                self.batch_weight = rows / self._mean_rows
                yield batch
        finally:
            made.close()
            self._end_pass(this)

    @property
    def num_features(self) -> int:
        return width_of(self.signature.features)

    @property
    def features(self) -> list[str]:
        return [name for feature in self.signature.features for name in feature.marked_names]

    @property
    def categories(self) -> dict[str, list[str] | list[int]]:
        return {f.column: f.categories for f in self.signature.features if f.categories}

    @property
    def classes(self) -> Classes | None:
        return self.signature.target.classes

    @property
    def sampler(self) -> Self:
        """For `loader.sampler.set_epoch(epoch)`, which is not needed but does no harm."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self._step, self._pass = epoch, 0, None

    def state_dict(self) -> dict[str, int]:
        """The position after the batch that was handed out last. It is the same on all ranks."""
        return {"epoch": self.epoch, "step": self._step, "ranks": self._peers.world_size}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass gives the rest of that epoch."""
        self.epoch, self._step, self._pass = state["epoch"], state["step"], None
        if self._step and state["ranks"] != self._peers.world_size:
            log.info("Other replicas make other batches, so the loader starts its epoch again")
            self._step = 0

    def _end_pass(self, which: object) -> None:
        if which is not None and which is self._pass:
            self.set_epoch(self.epoch + 1)

    def _order(self) -> Order:
        if self._seed is None:
            return Order(None, even_edges(self._rows.count, self._steps))
        return own_order(self._rows.count, self._steps, self._seed, self.epoch, self._peers.rank)

    def _batches(self, order: Order, first_step: int) -> Generator[tuple[int, Any], None, None]:
        with closing(self._rows.runs(order, first_step)) as runs:
            for run, edges in runs:
                columns = as_arrays(run).items()
                for start, end in pairwise(edges):
                    yield end - start, self._collate({n: c[start:end] for n, c in columns})


class Loaders:
    """Makes a function's loaders. All ranks call `make` together."""

    def __init__(self, runtime: Runtime, tables: Tables, earlier: Signature | None) -> None:
        """`earlier` is the encoding of the model that the job continues."""
        self._runtime, self._tables, self._earlier = runtime, tables, earlier
        # What the training rows make of each choice of columns, so that validation rows match.
        self._signatures: dict[tuple[str, ...], Signature] = {}

    def make(
        self,
        name: str,
        shard: Shard,
        batch_size: int,
        shuffle: bool,
        seed: int | None,
        collate_fn: Collate | None,
        prefetch: int,
    ) -> Loader:
        runtime, gang = self._runtime, self._runtime.gang
        seed = runtime.spec.seed if seed is None else seed
        _check_counts(batch_size=(batch_size, 1), seed=(seed, 0), prefetch=(prefetch, 0))
        signature = None
        if collate_fn:
            schema, batches = shard.schema, shard.iter_batches()
        else:
            shard = shard.materialize()
            signature = self._signature(name, shard)
            schema, batches = _as_numbers(signature, shard)
        if shuffle and gang.world_size > 1:
            rows = _shuffle_across_ranks(runtime, schema, batches, shard.num_rows, seed)
        else:
            rows = RowStore.of(schema, batches, runtime.memory)
        seed = seed if shuffle else None
        loader = Loader(rows, gang, batch_size, seed=seed, collate=collate_fn, prefetch=prefetch)
        if signature:
            loader.signature = signature
        return loader

    def common_signature(self) -> Signature | None:
        """The model's, if all loaders have the same features. Some may lack the label or weight."""
        found = sorted(self._signatures.values(), key=lambda each: each.target.column is None)
        if not found or any(each.features != found[0].features for each in found):
            return None
        return found[0].with_distributions(None)  # inherited ones would tell of other rows

    def _signature(self, name: str, shard: Shard) -> Signature:
        tables, columns = self._tables, tuple(sorted(shard.schema.names))
        if columns not in self._signatures:
            train = shard if name == "train" else tables.shards["train"].select(columns)
            train = train.materialize()
            unlabelled = Target(problem=Problem.REGRESSION)
            is_labelled = tables.data.label in train.schema.names
            if earlier := self._earlier:
                target = unlabelled
                if is_labelled and earlier.target.column:
                    target = tables.in_own_roles(earlier.target)
                elif is_labelled:
                    target = tables.survey(train, None).target
                inherited = earlier.with_target(target).without_threshold()
                signature = tables.encoded_like(inherited, train)
            elif is_labelled:
                signature = tables.survey(train, None)
            else:
                tables = replace(
                    tables, data=tables.data.model_copy(update={"positive_label": None})
                )
                signature = tables.signature(tables.learnable(train), unlabelled)
            check_width(signature.features)
            self._signatures[columns] = signature
        return self._signatures[columns]


def _as_numbers(signature: Signature, shard: Shard) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    target = signature.target
    beside = {}
    if target.column:
        labels = labels_of(shard, target)
        beside = label_arrays(target, labels)
        if target.origin is not None:  # float32 cannot hold them, and the user's loss reads them
            beside["label"] = labels.label
    return encoded(signature.features, shard, lambda block: {"features": block}, beside)


def _check_counts(**arguments: tuple[object, int]) -> None:
    for name, (value, least) in arguments.items():
        if not isinstance(value, int) or value < least:
            raise SpecError(f"to_torch: {name} must be a whole number from {least}, not {value!r}")


def shuffled_ranks(numbers: NDArray[np.int64], ranks: int, seed: int) -> NDArray[np.int64]:
    """The rank that gets each row. Each run of `ranks` rows has one row for every rank."""
    turns = (uniform(numbers // ranks, seed, 0) * ranks).astype(np.int64)
    return (numbers + turns) % ranks


def _shuffle_across_ranks(
    runtime: Runtime, schema: pa.Schema, batches: Iterator[pa.RecordBatch], count: int, seed: int
) -> RowStore:
    """Trade the `count` rows that this rank read for an equal cross-section of the whole table.

    A rank reads one stretch of the table. Were that sorted by label, its batches would hold one
    class each, and batch normalisation would erase just what tells the classes apart.
    """
    gang, ranks, rows = runtime.gang, runtime.gang.world_size, RowStore(schema, runtime.memory)
    first = int(gang.sum_counts_before(count))
    seed = gang.broadcast(seed)  # a script may well pass another on each rank

    def exchange(messages: list[Any]) -> bool:
        came = [message for message in gang.all_to_all_bytes(messages) if message]
        for message in came:
            rows.append(pa.ipc.read_record_batch(message, schema))
        return bool(came)

    for batch in batches:
        to = shuffled_ranks(first + np.arange(batch.num_rows), ranks, seed)
        first += batch.num_rows
        shares = np.split(to.argsort(kind="stable"), np.bincount(to, None, ranks).cumsum()[:-1])
        exchange([batch.take(share).serialize() for share in shares])
    # A rank that still has a batch sends something to every rank, so all stop in the same round.
    while exchange([b""] * ranks):
        pass
    return rows.finish()
