"""A job that asks for a GPU gets one or fails: it never falls back to the CPU in silence."""

import torch

from disttrain.errors import DeviceError


def choose_device(gpus: int) -> torch.device:
    """Whoever starts a rank shows it its own GPU alone, so that is always the first."""
    if not gpus:
        return torch.device("cpu")
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise DeviceError(
            f"resources ask for a GPU, but this PyTorch ({torch.__version__}) is built for the CPU"
            " alone; use the CUDA variant of the worker image, or a CUDA build of torch"
        )
    if not torch.cuda.is_available():
        raise DeviceError(
            "resources ask for a GPU, but CUDA finds none for this rank; every replica needs a GPU"
            " of its own and a working driver"
        )
    return torch.device("cuda", 0)
