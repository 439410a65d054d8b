"""This rank's device, and PyTorch's default process group among ranks that have already met."""

import os
import re
import socket
from datetime import timedelta

import psutil
import torch
from torch import distributed
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from disttrain.errors import DeviceError
from disttrain_worker.runtime.context import Runtime

# The watchdog tells a frozen rank from a slow one; a timeout cannot.
TIMEOUT = timedelta(days=14)
# DDP frees its group while it holds the GIL, and waits for gloo's threads, which may need the GIL
# to finish. So no DDP model may be a group's last owner: each lives as long as the process.
_groups: list[object] = []


def join(runtime: Runtime) -> torch.device:
    """All ranks call this together, and get their device. A GPU job can reduce CPU tensors too.

    The ranks stay in the group until `runtime.collectives` is closed.
    """
    gang, device = runtime.gang, choose_device(runtime.gpus)
    if distributed.is_initialized():
        return device
    if device.type == "cuda":
        torch.cuda.set_device(device)
        check_capability(torch.cuda.get_device_capability(), torch.cuda.get_arch_list())
    # Left alone, both listen wherever the host name leads. Groups made later heed these too.
    interface = _interface_of(runtime.host)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    distributed.init_process_group(
        backend_for(device),
        store=_open_store(runtime),
        rank=gang.rank,
        world_size=gang.world_size,
        timeout=TIMEOUT,
    )
    _groups.append(distributed.group.WORLD)
    runtime.collectives.callback(_leave, runtime)
    return device


def _leave(runtime: Runtime) -> None:
    runtime.gang.allgather(None)  # a rank that is still at work needs the store
    if distributed.is_initialized():
        distributed.destroy_process_group()


def backend_for(device: torch.device) -> str:
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"


def _open_store(runtime: Runtime) -> TCPStore:
    if runtime.env.rank:
        host, port = runtime.gang.broadcast(None)
        return TCPStore(host, port, timeout=TIMEOUT)
    # On a socket of its own, the store would listen on every interface.
    family = socket.AF_INET6 if ":" in runtime.host else socket.AF_INET
    listener = socket.create_server((runtime.host, 0), family=family, backlog=4096)
    port = listener.getsockname()[1]
    store = TCPStore(
        runtime.host,
        port,
        is_master=True,
        timeout=TIMEOUT,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    runtime.gang.broadcast([runtime.host, port])
    return store


def _interface_of(host: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next(
        str(name) for name, found in interfaces if any(one.address == host for one in found)
    )


def choose_device(gpus: int) -> torch.device:
    """A job that asks for a GPU gets one or fails. A rank sees only its own, as number 0."""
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


def check_capability(capability: tuple[int, int], architectures: list[str]) -> None:
    """On too old a GPU, PyTorch only warns, and then crashes in every attempt's first kernel."""
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(architectures))]
    own = capability[0] * 10 + capability[1]
    if own < min(built_for, default=0):
        raise DeviceError(
            f"this GPU is sm_{own}, and this PyTorch needs sm_{min(built_for)} or later; choose a"
            " newer GPU, or an image with PyTorch for an older CUDA"
        )
