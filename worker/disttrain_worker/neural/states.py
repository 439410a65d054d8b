"""Training state as JSON and safetensors. Reading it back can never run code, as a pickle could."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch

from disttrain.errors import SpecError
from disttrain_worker.publish.envelope import refuse_newer

FORMAT_VERSION = 1


def pack(state: Mapping[str, Any]) -> dict[str, bytes]:
    """A checkpoint's files. `state` nests tensors, arrays and plain values, as state dicts do."""
    tensors: dict[str, torch.Tensor] = {}
    tree = {name: _encoded(value, name, tensors) for name, value in state.items()}
    return {
        "state.json": json.dumps({"formatVersion": FORMAT_VERSION, "state": tree}).encode(),
        "tensors.safetensors": safetensors.torch.save(tensors),
    }


def unpack(files: Mapping[str, bytes]) -> dict[str, Any]:
    document = json.loads(files["state.json"])
    refuse_newer(document["formatVersion"], FORMAT_VERSION, "the checkpoint")
    tensors = safetensors.torch.load(files["tensors.safetensors"])
    return {name: _decoded(value, tensors) for name, value in document["state"].items()}


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that safetensors accepts: it refuses strided tensors, and those that share memory."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _encoded(value: Any, path: str, tensors: dict[str, torch.Tensor]) -> Any:
    """JSON's own scalars stay as they are; all else becomes a pair of its kind and its content."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        name = str(len(tensors))
        tensors[name] = snapshot(value)
        return ["tensor", name]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return ["array", _encoded(torch.from_numpy(value.copy()), path, tensors)]
    if isinstance(value, Mapping):
        pairs = [
            [_encoded(part, f"{path}[{key!r}]", tensors) for part in (key, item)]
            for key, item in value.items()
        ]
        return ["counter" if isinstance(value, Counter) else "dict", pairs]
    if isinstance(value, list | tuple):
        items = [_encoded(item, f"{path}[{at}]", tensors) for at, item in enumerate(value)]
        return ["list" if isinstance(value, list) else "tuple", items]
    raise SpecError(
        f"a checkpoint cannot hold {path}, a {type(value).__name__}: it holds no pickles, only"
        " dense tensors, arrays, numbers and text, and lists and dicts of them"
    )


def _decoded(value: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    match value:
        case ["tensor", name]:
            return tensors[name].clone()  # into aligned memory, which some kernels' sums depend on
        case ["array", tensor]:
            return _decoded(tensor, tensors).numpy()
        case ["list" | "tuple" as kind, items]:
            decoded = [_decoded(item, tensors) for item in items]
            return decoded if kind == "list" else tuple(decoded)
        case ["dict" | "counter" as kind, pairs]:
            mapping = {_decoded(key, tensors): _decoded(item, tensors) for key, item in pairs}
            return mapping if kind == "dict" else Counter(mapping)
    return value
