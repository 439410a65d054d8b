"""What this process may use of the machine: in a container, less than the machine has."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP, _PROC = Path("/sys/fs/cgroup"), Path("/proc")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota.isdigit():
                return max(1, min(cores, int(quota) // int(period)))
    return cores


def usable_memory(ranks: int = 1, cgroup: Path = _CGROUP) -> int:
    """In bytes, if that many containers may share the machine."""
    share = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // ranks
    return min(share, memory_limit(cgroup) or share)


def memory_limit(cgroup: Path = _CGROUP) -> int | None:
    """The container's, in bytes."""
    return _limit(cgroup / "memory.max") or _limit(cgroup / "memory/memory.limit_in_bytes")


def memory_ceiling(memory: int, cgroup: Path = _CGROUP, proc: Path = _PROC) -> int | None:
    """That much memory, and the swap space beyond it. None on macOS, which adds swap as needed."""
    if (kibibytes := _figure(proc / "meminfo", "SwapTotal:")) is None:
        return None
    swap, allowed = kibibytes * 1024, _limit(cgroup / "memory.swap.max")
    ceiling = memory + (swap if allowed is None else min(swap, allowed))
    return min(ceiling, _limit(cgroup / "memory/memory.memsw.limit_in_bytes") or ceiling)


def oom_kills(cgroup: Path = _CGROUP, proc: Path = _PROC) -> int:
    """How many processes of our cgroup the kernel has killed for want of memory, where it tells."""
    files = {"": "memory.events.local", "memory": "memory.oom_control"}  # of cgroups v2 and v1
    with suppress(OSError):
        for line in (proc / "self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            # A container may see its own cgroup as the root, under the host's name for it.
            for folder in (path.lstrip("/"), "") if controller in files else ():
                count = _figure(cgroup / controller / folder / files[controller], "oom_kill")
                if count is not None:
                    return count
    return 0


def _limit(file: Path) -> int | None:
    with suppress(OSError, ValueError):  # no limit is written as `max`, or as nearly 2**63
        if (limit := int(file.read_text())) < 2**53:
            return limit
    return None


def _figure(file: Path, name: str) -> int | None:
    with suppress(OSError, ValueError):
        words = file.read_text().split()
        return int(words[words.index(name) + 1])
    return None
