"""The tabular network's steps. Neither a batch nor its dropout depends on the number of ranks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from disttrain_worker.features.draws import uniform
from disttrain_worker.neural.arrays import as_arrays
from disttrain_worker.neural.network import Mlp
from disttrain_worker.neural.orders import Order, even_edges, table_order
from disttrain_worker.neural.rows import Rows
from disttrain_worker.neural.scoring import SCORED_ROWS

_WARM_UP = 0.05
_MASKS = 1 << 16


def default_batch_size(rows: int) -> int:
    """A small table needs many steps to an epoch, and a large one needs them to be efficient."""
    return int(np.clip(2 ** int(math.log2(max(rows / 64, 1))), 16, 1024))


def rate_factor(done: float) -> float:
    """A short warm-up, then half a cosine down to 0."""
    return min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


@dataclass(frozen=True)
class Steps:
    network: Mlp
    rows: Rows
    first: int  # the number, among all ranks' training rows, of this rank's first
    count: int  # steps in an epoch
    # Makes DDP's mean of the ranks' summed losses a mean over rows. It is the same in every step,
    # so no row counts for more by falling into a smaller batch.
    factor: float
    dropout: float
    seed: int

    def losses(self, model: nn.Module, epoch: int, first_step: int) -> Iterator[Tensor]:
        """`model` is the network, or DDP around it."""
        order = table_order(self.first, self.rows.count, self.count, self.seed, 2 * epoch)
        assert order.rows is not None
        at = int(order.edges[first_step])
        for run, edges in self.rows.runs(order, first_step):
            numbers = self.first + order.rows[at : at + run.num_rows]
            masks = (uniform(numbers, self.seed, 2 * epoch + 1) * _MASKS).astype(np.int64)
            tensors = self.network.on_device(as_arrays(run) | {"mask": masks})
            at += run.num_rows
            for start, end in pairwise(edges):
                yield self._loss(model, {name: t[start:end] for name, t in tensors.items()})

    def _loss(self, model: nn.Module, batch: Mapping[str, Tensor]) -> Tensor:
        dropout = self._masks.index_select(0, batch["mask"]) if self.dropout else None
        losses = self.network.losses(model(batch, dropout), batch["label"])
        return (losses * batch["weight"] if "weight" in batch else losses).sum() * self.factor

    @cached_property
    def _masks(self) -> Tensor:
        """Overlapping windows on one run of draws. Each epoch, a row's number picks its own."""
        width = sum(self.network.shape.hidden)
        kept = np.random.default_rng(self.seed).random(_MASKS + width) >= self.dropout
        factors = self.network.on_device({"": (kept / (1 - self.dropout)).astype(np.float32)})[""]
        return factors.unfold(0, width, 1)


def scores_of(network: Mlp, rows: Rows) -> NDArray[np.float32]:
    order = Order(None, even_edges(rows.count, rows.count // SCORED_ROWS + 1))
    return np.concatenate(
        [
            network.scores(as_arrays(run[start:end]))
            for run, edges in rows.runs(order)
            for start, end in pairwise(edges)
        ]
    )
