"""The `job` of a torch function: its device, its loaders, and checkpoints that resume exactly."""

import json
import logging
import random
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

from disttrain.errors import SpecError
from disttrain_worker.functions import saved_values
from disttrain_worker.functions.context import Call, JobContext, state_dicts
from disttrain_worker.functions.torch_loader import Loaders
from disttrain_worker.neural import process_group, states
from disttrain_worker.neural.model_file import MODEL, Header, export_network, read_model_file
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.training.learner import Export

log = logging.getLogger(__name__)

_TENSORS = "tensors.pt"
_LIKELY_CAUSES = (
    "most likely a missing value, which loaders give as NaN, reached the network; fill it, as with"
    " x.nan_to_num(). Otherwise scale the features or lower the learning rate. If the value is"
    " meant, list the tensor under torch.uncheckedTensors"
)


class TorchContext(JobContext):
    _MODEL_FILES = (MODEL,)

    @classmethod
    def _start(cls, runtime: Runtime) -> None:
        process_group.join(runtime)
        _seed_generators(runtime.spec.seed, runtime.env.rank)

    def __init__(self, runtime: Runtime, call: Call) -> None:
        assert runtime.spec.torch
        self.device = process_group.choose_device(runtime.gpus)
        super().__init__(runtime, call)
        earlier = None
        if self._parent:
            header, self.parent = read_model_file(self._parent.content, self._parent.location)
            earlier = Header.model_validate(header).signature
        self._loaders = self._tables and Loaders(runtime, self._tables, earlier)
        self._unchecked, self._warned = runtime.spec.torch.unchecked_tensors, False
        if runtime.spec.graph:
            from disttrain_worker.functions.graph import GraphContext

            self._graph = GraphContext(runtime, self.device)

    def load_checkpoint(self, **holders: Any) -> dict[str, Any]:
        order_matters = self.world_size > 2 and self.device.type == "cpu"
        for holder in holders.values():
            if isinstance(holder, DistributedDataParallel) and order_matters:
                with suppress(RuntimeError):  # it has a hook of the user's own
                    holder.register_comm_hook(holder.process_group, _average_in_any_order)
        return super().load_checkpoint(**{name: _inner(each) for name, each in holders.items()})

    def _packer(self, values: Mapping[str, Any]) -> Callable[[], State] | None:
        """Every rank's random state is kept too, so that a resumed job draws the same."""
        generators = self._call_check.gather("job.save_checkpoint", _generator_states(self.device))
        values = {name: _inner(value) for name, value in values.items()}
        dicts = state_dicts(values)  # on every rank, since a sharded model gathers its weights
        if self.rank or not self._are_finite(values.values()):
            return None

        def pack() -> State:
            state, tensors = saved_values.pack(dicts, _is_of_torch)
            return state | {_TENSORS: states.dumps(tensors, "a value"), "generators": generators}

        return pack

    def _restore(self, state: State, holders: Mapping[str, Any]) -> dict[str, Any]:
        saved = states.from_version_1(state) or state | {
            "values": saved_values.unpack(state, states.loads(state[_TENSORS]))
        }
        values = self._filled(holders, saved["values"])
        if self.rank < len(saved["generators"]):
            _restore_generators(json.loads(saved["generators"][self.rank]), self.device)
        return values

    def _are_finite(self, values: Iterable[Any]) -> bool:
        """Whether all models among `values` have finite weights.

        If not, it only warns, since the function may still restore earlier weights.
        """
        models = (value for value in values if isinstance(value, torch.nn.Module))
        fault = next(
            filter(None, (states.non_finite(model, self._unchecked) for model in models)), None
        )
        if fault and not self._warned:
            log.warning("No checkpoint is saved while %s", fault)
        self._warned = bool(fault)
        return not fault

    def _export(self, returned: Any) -> Export:
        if self.rank or (model := _inner(returned)) is None:
            return Export({}, {})
        if not isinstance(model, torch.nn.Module):
            raise SpecError(
                f"the function returned a {type(model).__name__}, not a torch.nn.Module"
            )
        states.refuse_non_finite(self._runtime, model, _LIKELY_CAUSES, self._unchecked)
        signature = self._loaders.common_signature() if self._loaders else None
        return export_network(model, Header(signature=signature))


def _is_of_torch(value: Any) -> bool:
    """A tensor, or the likes of `torch.Size` and `torch.dtype`."""
    return isinstance(value, torch.Tensor) or type(value).__module__ == "torch"


def _inner(value: Any) -> Any:
    """A model without the wrappers that would put their names before those of its weights."""
    while isinstance(value, DistributedDataParallel) or hasattr(value, "_orig_mod"):
        value = value._orig_mod if hasattr(value, "_orig_mod") else value.module
    return value


def _average_in_any_order(group: Any, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP rearranges its buckets after its first step, and with them the order of each sum.

    A resumed job's first step would thus round unlike an undisturbed job's. Sums of float32 values
    in float64 are as good as exact.
    """
    gradients = bucket.buffer()
    ranks = group.size()
    total = gradients.to(torch.float64)
    summed = distributed.all_reduce(total, group=group, async_op=True).get_future()
    return summed.then(lambda done: (done.value()[0] / ranks).to(gradients.dtype))  # type: ignore[no-any-return]


def _seed_generators(*entropy: int) -> None:
    """Seed the global generators that a function draws from: Python's, NumPy's and PyTorch's."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _generator_states(device: torch.device) -> dict[str, Any]:
    """As JSON values, which ranks can send each other."""
    name, words, *rest = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": [name, np.asarray(words).tolist(), *rest],
        "torch": torch.get_rng_state().numpy().tobytes().hex(),
    }
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device).numpy().tobytes().hex()
    return state


def _restore_generators(state: dict[str, Any], device: torch.device) -> None:
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(tuple(state["numpy"]))
    torch.set_rng_state(_as_bytes(state["torch"]))
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(_as_bytes(state["cuda"]), device)


def _as_bytes(digits: str) -> torch.Tensor:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8)
