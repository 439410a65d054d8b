"""What all networks share as learners: gradient steps under DDP, their rate, dropout and state."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from disttrain.job.tune import Space
from disttrain_worker.features.draws import uniform
from disttrain_worker.neural import states
from disttrain_worker.neural.gradient_wait import GradientWait
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Learner, SearchDefaults

log = logging.getLogger(__name__)

_LOGGED_EPOCHS = 10
_MILESTONES = (0.15, 0.3, 0.6)  # of the epochs
_WARM_UP = 0.05
_WINDOWS = 1 << 16


def default_batch_size(rows: int) -> int:
    """A small table needs many steps to an epoch, and a large one needs them to be efficient."""
    return int(np.clip(2 ** int(math.log2(max(rows / 64, 1))), 16, 1024))


def rate_factor(done: float) -> float:
    """A short warm-up, then half a cosine down to 0."""
    return min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


class NetworkLearner(Learner):
    """A subclass gives `losses`, `score` and `export`, and ends its `__init__` with `set_up`."""

    space: ClassVar[Space] = {}  # what a search varies by default; these are fields of the task

    @classmethod
    def search_defaults(cls, runtime: Runtime, data: Any) -> SearchDefaults:
        assert runtime.spec.trainer
        usual = runtime.spec.trainer.to_dict()
        first = [{name: usual[name] for name in cls.space}]
        return replace(super().search_defaults(runtime, data), space=cls.space, first=first)

    def set_up(self, network: nn.Module, optimizer: torch.optim.Optimizer, rate: float) -> None:
        """`rate` is the learning rate at its peak."""
        self._network, self._optimizer, self._rate = network, optimizer, rate
        self._model, epochs = network, self.schedule.rounds
        milestones = [math.ceil(share * epochs) for share in _MILESTONES]
        self.schedule = replace(self.schedule, milestones=milestones)
        self._wait: GradientWait | None = None
        if self.runtime.gang.world_size > 1:
            self._model = DistributedDataParallel(
                network, gradient_as_bucket_view=True, forward_sync_buffers=False
            )
            # DDP rearranges its buckets after one step, and with them the order of each sum. A
            # resumed job's first step would round unlike an undisturbed job's, so take one now.
            next(self.losses(self._model, 0, 0)).backward()  # type: ignore[no-untyped-call]
            if self.runtime.gpus:
                self._wait = GradientWait(self.runtime.watchdog)

    @abstractmethod
    def losses(self, model: nn.Module, epoch: int, first_step: int) -> Iterator[Tensor]:
        """This rank's loss for each step. `model` is the network, or DDP around it."""

    def train(self, round_: int, first_step: int) -> Iterator[None]:
        epochs, steps, optimizer = self.schedule.rounds, self.schedule.steps, self._optimizer
        total, losses = torch.zeros(()), self.losses(self._model, round_, first_step)
        for step, loss in enumerate(losses, round_ * steps + first_step):
            for group in optimizer.param_groups:
                group["lr"] = self._rate * rate_factor((step + 0.5) / (epochs * steps))
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            with self._wait.stepping() if self._wait else nullcontext():
                optimizer.step()
            total = total + loss.detach()
            yield
        cause = f"training diverged in epoch {round_ + 1}; lower learningRate"
        states.refuse_non_finite(self.runtime, self._network, cause)
        if (round_ + 1) % -(-epochs // _LOGGED_EPOCHS) == 0:
            summed, count = self.runtime.gang.sum(np.array([total.item(), steps - first_step]))
            log.info("Epoch %d: training loss %.4g", round_ + 1, summed / max(count, 1))

    def state(self) -> State:
        return self.snapshot() | {"optimizer.pt": states.dumps(self._optimizer.state_dict())}

    def restore(self, state: State) -> None:
        self.rewind(0, state)
        self._optimizer.load_state_dict(states.loads(state["optimizer.pt"]))

    def snapshot(self) -> State:
        return {"network.pt": states.dumps(self._network.state_dict())}

    def rewind(self, round_: int, snapshot: State) -> None:
        self._network.load_state_dict(states.loads(snapshot["network.pt"]))

    def upgraded(self, state: State) -> State:
        if (old := states.from_version_1(state)) is None:
            return state
        dicts = {
            "network": old["network"],
            "optimizer": old["optimizer"],
            "best/network": old["best"],
        }
        files = {f"{name}.pt": states.dumps(value) for name, value in dicts.items() if value}
        return files | {"history": old["history"], "step": old["step"]}


class Dropout:
    """Dropout that follows from a row's number, so it is the same on whichever rank the row is.

    The factors are overlapping windows on one run of draws, which is far cheaper than fresh draws.
    """

    def __init__(self, rate: float, widest: int, seed: int, device: torch.device) -> None:
        kept = np.random.default_rng(seed).random(_WINDOWS + widest) >= rate
        self._run = torch.from_numpy(kept / (1 - rate)).float().to(device)

    def windows(self, numbers: NDArray[np.int64], seed: int, stream: int) -> Tensor:
        """The window that each of these rows picks."""
        picked = (uniform(numbers, seed, stream) * _WINDOWS).astype(np.int64)
        return torch.from_numpy(picked).to(self._run.device)

    def factors(self, windows: Tensor, width: int) -> Tensor:
        return self._run.unfold(0, width, 1).index_select(0, windows)
