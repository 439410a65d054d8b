"""Whether a rank, or a process that it started, computes or moves data, as the kernel sees it."""

import os
import socket
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
_HAS_PROC = (_PROC / "self/stat").exists()
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_IDLE_SHARE = 0.02  # of a core: libraries' threads poll even while they wait
_ROUNDING_TICKS = 2

# /proc does not count the bytes of sockets, so netlink is asked. See sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_INET_DIAG_INFO = 2
_CONNECTED = 0xFFF & ~(1 << 6 | 1 << 10)  # all states but TIME_WAIT and LISTEN

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, extensions, states
_CONNECTION = struct.Struct("=68xI")  # inet_diag_msg: inode
_ATTRIBUTE = struct.Struct("=HH")  # rtattr: length, type
_TCP_INFO = struct.Struct("=120xQQ")  # tcp_info: bytes_acked, bytes_received


class Counters(NamedTuple):
    cpu_ticks: int
    file_bytes: int  # pipes and the log included
    socket_bytes: dict[int, int]
    waits_for_disk: bool
    has_gpu: bool


class _Stat(NamedTuple):
    state: str
    parent: int
    session: int
    cpu_ticks: int  # with those of the children that have ended


class Activity:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counters: Counters | None = None

    def since_last_look(self, seconds: float) -> bool:
        if not _HAS_PROC:  # as on macOS, where a rank gets the benefit of the doubt
            return True
        before, after = self._counters, _read_counters(self._pid)
        self._counters = after
        idle_ticks = _IDLE_SHARE * seconds * _TICKS_PER_SECOND + _ROUNDING_TICKS
        return (
            before is None
            or abs(after.cpu_ticks - before.cpu_ticks) > idle_ticks
            or after.file_bytes != before.file_bytes
            or after.socket_bytes != before.socket_bytes
            or after.waits_for_disk  # one long write or sync moves no counter until it is over
            or (after.has_gpu and _gpu_busy())
        )


def is_running(pid: int) -> bool:
    """False for a process that is stopped or has ended."""
    if not _HAS_PROC:
        state = _output_of("ps", "-o", "state=", "-p", str(pid)).strip()[:1]
    else:
        state = stat.state if (stat := _stat(_PROC / str(pid))) else ""
    return state not in ("", "T", "t", "Z")


def private_bytes(pid: int) -> int:
    """The resident memory that the kernel cannot drop and read again. 0 where /proc cannot tell."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, (_PROC / f"{pid}/statm").read_bytes().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _read_counters(pid: int) -> Counters:
    family = dict(_family(pid))
    files = {name for folder in family for name in _open_files(folder)}
    files -= set(_open_files(_PROC / "self"))  # what monitors send each other is not work
    sockets = {int(name[8:-1]) for name in files if name.startswith("socket:[")}
    threads = (_stat(thread) for folder in family for thread in _entries(folder / "task"))
    return Counters(
        cpu_ticks=sum(stat.cpu_ticks for stat in family.values()),
        file_bytes=sum(map(_file_bytes, family)),
        socket_bytes=_bytes_by_socket(sockets),
        waits_for_disk=any(thread and thread.state == "D" for thread in threads),
        has_gpu=any(name.startswith("/dev/nvidia") for name in files),
    )


def _family(pid: int) -> Iterator[tuple[Path, _Stat]]:
    """The rank and its descendants. One whose parent has gone is still in the rank's session."""
    folders = (folder for folder in _entries(_PROC) if folder.name.isdigit())
    stats = {int(folder.name): stat for folder in folders if (stat := _stat(folder))}
    stats.pop(os.getpid(), None)
    children = defaultdict(list)
    for member, stat in stats.items():
        children[stat.parent].append(member)
    members = [pid, *(member for member, stat in stats.items() if stat.session == pid)]
    while members:
        if (member := members.pop()) in stats:
            yield _PROC / str(member), stats.pop(member)
            members += children[member]


def _stat(folder: Path) -> _Stat | None:
    try:
        fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()  # after the name
        ticks = sum(map(int, fields[11:15]))
        return _Stat(fields[0].decode(), int(fields[1]), int(fields[3]), ticks)
    except (OSError, IndexError):
        return None


def _file_bytes(folder: Path) -> int:
    try:
        counts = dict(line.split(": ") for line in (folder / "io").read_text().splitlines())
    except OSError:
        return 0
    return sum(int(counts.get(name, 0)) for name in ("rchar", "wchar", "read_bytes", "write_bytes"))


def _open_files(folder: Path) -> Iterator[str]:
    for descriptor in _entries(folder / "fd"):
        with suppress(OSError):
            yield str(descriptor.readlink())


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _bytes_by_socket(inodes: Collection[int]) -> dict[int, int]:
    """The bytes that TCP connections have carried. Empty where the kernel does not tell."""
    carried = {}
    for family in (socket.AF_INET, socket.AF_INET6) if inodes else ():
        with suppress(OSError, struct.error):
            for connection in _connections(family):
                (inode,) = _CONNECTION.unpack_from(connection)
                if inode in inodes:
                    attributes = dict(_records(connection[_CONNECTION.size :], _ATTRIBUTE))
                    info = attributes.get(_INET_DIAG_INFO)
                    carried[inode] = sum(_TCP_INFO.unpack_from(info)) if info else 0
    return carried


def _connections(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _CONNECTED)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while True:
            for kind, body in _records(kernel.recv(1 << 16), _HEADER):
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                yield body


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's framing: a length and a type, then the body, padded to four bytes."""
    start = 0
    while start < len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) & ~3


def _gpu_busy() -> bool:
    """CUDA usually spins on the CPU while it waits, but a program can ask it to sleep."""
    loads = _output_of("nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")
    return any(load.isdigit() and int(load) for load in loads.split())


def _output_of(*command: str) -> str:
    import subprocess  # few monitors ever need it

    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
