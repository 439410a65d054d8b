"""A network namespace in which every packet, also to 127.0.0.1, can take a set time to arrive.

Not every kernel has netem. So packets are routed into a tun device, and a process hands each one
back when it is due. Both sides of a comparison run unchanged, on the kernel's own TCP.
"""

import collections
import contextlib
import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import sys
import time

ISOLATED = "DISTTRAIN_BENCH_ISOLATED"
_DEVICE = "delayed"
_RULE = "preference 10 iif lo lookup 100"  # `iif lo` means what this host sends
_TUNSETIFF, _TUNSETOFFLOAD = 0x400454CA, 0x400454D0
_TUN_WITH_OFFLOAD_HEADER = 0x0001 | 0x1000 | 0x4000  # IFF_TUN, IFF_NO_PI and IFF_VNET_HDR
_NO_CHECKSUMS = 0x01  # TUN_F_CSUM


def isolate(module):
    """Start `module` again, with loopback as its only network, unless that has happened."""
    if ISOLATED in os.environ:
        _ip("link set lo up")
        _ip("rule add preference 20 lookup local")  # leaves room for a rule before it
        _ip("rule delete preference 0")
        return
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    command = [*unshare, sys.executable, "-m", module, *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | {ISOLATED: "1"})


@contextlib.contextmanager
def delayed_links(seconds):
    """Inside this block each hop takes so long, or longer while the cores are busy."""
    assert ISOLATED in os.environ, "this would slow the whole machine's loopback"
    with open("/dev/net/tun", "r+b", buffering=0) as tun:  # noqa: PTH123
        request = struct.pack("16sH22x", _DEVICE.encode(), _TUN_WITH_OFFLOAD_HEADER)
        fcntl.ioctl(tun, _TUNSETIFF, request)
        fcntl.ioctl(tun, _TUNSETOFFLOAD, _NO_CHECKSUMS)
        for setting in ("route_localnet=1", "accept_local=1", "rp_filter=0"):
            subprocess.run(["sysctl", "-qw", f"net.ipv4.conf.{_DEVICE}.{setting}"], check=True)
        # Large packets spare the cores, which the ranks need.
        _ip(f"link set {_DEVICE} up mtu 65535 txqueuelen 10000")
        _ip(f"route add 127.0.0.0/8 dev {_DEVICE} src 127.0.0.1 table 100 congctl cubic")
        fork = multiprocessing.get_context("fork")
        line = fork.Process(target=_hand_back, args=(tun.fileno(), seconds), daemon=True)
        line.start()
        _ip(f"rule add {_RULE}")
        try:
            yield
        finally:
            _ip(f"rule delete {_RULE}")
            line.kill()
            line.join()


def _hand_back(tun, seconds):
    os.set_blocking(tun, False)
    waiting = collections.deque()
    while True:
        timeout = max(waiting[0][0] - time.perf_counter(), 0) if waiting else None
        if select.select([tun], [], [], timeout)[0]:
            waiting.append((time.perf_counter() + seconds, os.read(tun, 66_000)))
        while waiting and waiting[0][0] <= time.perf_counter():
            os.write(tun, waiting.popleft()[1])


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True)
