"""State dicts: checked for NaN and infinity, and turned into a checkpoint's bytes and back.

The bytes are in PyTorch's own format. They are read with `weights_only`, which builds tensors and
plain values and can run no code.
"""

import io
import pickle
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import serialization

from disttrain.errors import SpecError
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime

# What NumPy's arrays and scalars of numbers are rebuilt from.
_NUMPY: list[Any] = [
    np.ndarray,
    np.dtype,
    np.empty(0).__reduce__()[0],
    np.float64().__reduce__()[0],
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


def dumps(value: Any, name: str = "the state") -> bytes:
    stream = io.BytesIO()
    try:
        torch.save(value, stream)
        stream.seek(0)
        with serialization.safe_globals(_NUMPY):
            others = ", ".join(serialization.get_unsafe_globals_in_checkpoint(stream))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        others = str(error)
    if others:
        raise SpecError(
            f"a checkpoint cannot hold {name} ({others}): it holds only tensors, arrays, numbers"
            " and text, and lists and dicts of them"
        )
    return stream.getvalue()


def loads(content: bytes) -> Any:
    with serialization.safe_globals(_NUMPY):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def from_version_1(state: State) -> dict[str, Any] | None:
    """The values in a checkpoint of format 1: tagged JSON beside safetensors. None for a later."""
    if "tensors.safetensors" not in state:
        return None
    tensors = safetensors.torch.load(state["tensors.safetensors"])

    def decoded(value: Any) -> Any:
        match value:
            case ["tensor", name]:
                return tensors[name].clone()  # aligned, as some kernels' sums depend on that
            case ["array", tensor]:
                return decoded(tensor).numpy()
            case ["list" | "tuple" as kind, items]:
                return {"list": list, "tuple": tuple}[kind](map(decoded, items))
            case ["dict" | "counter" as kind, pairs]:
                mapping = {decoded(key): decoded(item) for key, item in pairs}
                return mapping if kind == "dict" else Counter(mapping)
        return value

    return {name: decoded(value) for name, value in state["state"]["state"].items()}


def non_finite(model: torch.nn.Module, unchecked: Sequence[str] = ()) -> str | None:
    """Names the first tensor with NaN or infinity.

    One that is not trained may hold -inf, as a mask does.
    """
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not _holds_floats(tensor) or any(fnmatchcase(name, each) for each in unchecked):
            continue
        values = tensor.detach()
        if values.element_size() == 1:  # float8 lacks these operations
            values = values.half()
        if values.isfinite().all():
            continue
        if values.isnan().any():
            return f"{name!r} holds NaN"
        if tensor.requires_grad or values.is_complex() or values.isposinf().any():
            return f"{name!r} holds an infinite value"
    return None


def refuse_non_finite(
    runtime: Runtime, model: torch.nn.Module, cause: str, unchecked: Sequence[str] = ()
) -> None:
    """Also drops the checkpoints, which would only lead the next run to the same end."""
    if fault := non_finite(model, unchecked):
        runtime.checkpoints.discard()
        raise SpecError(f"the model is not published, because {fault}: {cause}")


def _holds_floats(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and (value.is_floating_point() or value.is_complex())
        and value.layout == torch.strided
        and not (value.is_meta or torch.nn.parameter.is_lazy(value))
    )
