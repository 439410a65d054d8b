"""Which of a rank's rows go into which step of an epoch. Each row goes into exactly one."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from disttrain_worker.features.draws import uniform

_CHUNK_ROWS = 1 << 18  # bounds the temporaries


@dataclass(frozen=True)
class Order:
    rows: NDArray[np.int64] | None  # this rank's rows as they are visited; None for as they lie
    edges: NDArray[np.int64]  # where in that sequence each step starts, and the last one ends


def even_edges(rows: int, steps: int) -> NDArray[np.int64]:
    """Batches that differ by a row at most: a short last one would weigh its rows the more."""
    return -(-np.arange(steps + 1) * rows // steps)


def own_order(rows: int, steps: int, *entropy: int) -> Order:
    """A rank's rows, shuffled by themselves. PyTorch does that in half of NumPy's time."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    shuffled = torch.randperm(rows, generator=torch.Generator().manual_seed(seed), device="cpu")
    return Order(shuffled.numpy(), even_edges(rows, steps))


def table_order(first: int, rows: int, steps: int, seed: int, stream: int) -> Order:
    """A rank's part, `rows` rows from row `first`, of batches that do not depend on the ranks.

    The whole table is cut into stretches of `steps` rows, and each stretch gives one row, drawn at
    random, to each step. So every batch is a cross-section of the table, however that is sorted,
    and a rank's share of a batch follows its share of the rows.
    """
    stretches = np.arange(first // steps, -(-(first + rows) // steps))
    drawn = np.empty((steps, len(stretches)), np.int64)
    width = max(_CHUNK_ROWS // steps, 1)
    for at in range(0, len(stretches), width):
        starts = stretches[at : at + width, None] * steps
        places = uniform(starts + np.arange(steps), seed, stream).argsort(axis=1)
        drawn[:, at : at + width] = (starts - first + places).T
    own = (drawn >= 0) & (drawn < rows)
    return Order(drawn[own], np.concatenate([[0], own.sum(axis=1).cumsum()]))
