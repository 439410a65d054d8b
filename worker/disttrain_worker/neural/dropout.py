"""Dropout that follows from a row's number, so that it is the same on whichever rank the row is.

The factors are overlapping windows on one run of draws, which is far cheaper than fresh draws.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disttrain_worker.features.draws import uniform

_WINDOWS = 1 << 16


class Dropout:
    def __init__(self, rate: float, widest: int, seed: int, device: torch.device) -> None:
        kept = np.random.default_rng(seed).random(_WINDOWS + widest) >= rate
        self._run = torch.from_numpy(kept / (1 - rate)).float().to(device)

    def windows(self, numbers: NDArray[np.int64], seed: int, stream: int) -> Tensor:
        """The window that each of these rows picks."""
        picked = (uniform(numbers, seed, stream) * _WINDOWS).astype(np.int64)
        return torch.from_numpy(picked).to(self._run.device)

    def factors(self, windows: Tensor, width: int) -> Tensor:
        return self._run.unfold(0, width, 1).index_select(0, windows)
