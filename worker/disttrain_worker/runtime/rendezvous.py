"""How ranks connect: to rank 0 at the start, in any order, and to each other when they need to.

A connection opens with a greeting that names the job, the attempt and the rank, so a leftover of
another attempt is never let in. That is no authentication, so messages are never pickles.
"""

import resource
import socket
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from disttrain.environment import RankEnvironment

# A connection to a Service that the node does not know yet gets no answer, so try again soon.
CONNECT_SECONDS = 0.5
GREETING_SECONDS = 2.0
RETRY_SECONDS = 0.05
OPEN_FILES = 8192  # rank 0 of the largest job has 4,092 sockets, and needs files too
_WELCOME = b"welcome"
_LENGTH = struct.Struct("!Q")


@dataclass(frozen=True)
class Links:
    """A rank's sockets, by the rank at their other end."""

    host: str  # the only address that this rank listens on
    attempt: str  # starts every greeting
    # These three join rank 0 with each other rank. They are apart, so that none waits for another.
    data: dict[int, socket.socket] = field(default_factory=dict)
    pulse: dict[int, socket.socket] = field(default_factory=dict)
    announcements: dict[int, socket.socket] = field(default_factory=dict)
    # These join a rank with the few that it pairs with in a reduction, from the first one on.
    partners: dict[int, socket.socket] = field(default_factory=dict)
    # These join every two ranks, from the first all-to-all on. Most jobs never have one.
    mesh: dict[int, socket.socket] = field(default_factory=dict)


def raise_open_file_limit() -> None:
    """The soft limit is often 1,024, whatever the hard one allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def meet(env: RankEnvironment, host: str, awaiting: Callable[[int], None]) -> Links:
    """Connect rank 0 with all others, however late. It tells `awaiting` whom it waits for."""
    links = Links(host, f"{env.job_id} {env.attempt}")
    purposes = {"data": links.data, "pulse": links.pulse}
    if env.spec.function:
        purposes["announcements"] = links.announcements
    if env.rank:
        for purpose, sockets in purposes.items():
            greeting = greeting_of(links.attempt, env.rank, purpose)
            sockets[0] = connect((env.master_addr, env.master_port), greeting, retry_on=[OSError])
    elif env.world_size > 1:
        with listen(host, env.master_port) as server:
            admit(server, links.attempt, range(1, env.world_size), purposes, awaiting)
    return links


def listen(host: str, port: int = 0) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=4096)


def admit(
    server: socket.socket,
    attempt: str,
    ranks: Iterable[int],
    purposes: Mapping[str, dict[int, socket.socket]],
    awaiting: Callable[[int], None] = lambda rank: None,
) -> None:
    """Fill `purposes` with one socket of each from each of `ranks`, and turn all others away."""
    missing = {
        greeting_of(attempt, rank, purpose): (rank, sockets)
        for rank in ranks
        for purpose, sockets in purposes.items()
    }
    expected = dict(missing)  # a rank whose welcome got lost comes again
    while missing:
        awaiting(next(iter(missing.values()))[0])
        link, _ = server.accept()
        try:
            link.settimeout(GREETING_SECONDS)
            rank, sockets = expected[greeting := receive_message(link, limit=1024)]
            send_message(link, _WELCOME)
        except (OSError, KeyError):
            link.close()
        else:
            sockets[rank] = _configured(link)
            missing.pop(greeting, None)


def connect(
    address: tuple[str, int], greeting: bytes, retry_on: Iterable[type[OSError]]
) -> socket.socket:
    """Try until the rank at `address` admits this one. Other errors than `retry_on` are raised."""
    while True:
        with suppress(*retry_on), socket.create_connection(address, CONNECT_SECONDS) as link:
            link.settimeout(None)
            send_message(link, greeting)
            if receive_message(link, limit=1024) != _WELCOME:
                raise ConnectionError("the peer does not speak our protocol")
            return _configured(link.dup())
        time.sleep(RETRY_SECONDS)


def send_message(link: socket.socket, message: bytes) -> None:
    link.sendall(_LENGTH.pack(len(message)))
    if message:  # the length was all that the peer waited for, and it may have left
        link.sendall(message)


def receive_message(link: socket.socket, limit: int | None = None) -> bytes:
    (length,) = _LENGTH.unpack(receive_exactly(link, _LENGTH.size))
    if limit is not None and length > limit:
        raise ConnectionError("the peer does not speak our protocol")
    return receive_exactly(link, length)


def receive_exactly(link: socket.socket, length: int) -> bytes:
    pieces = []
    while length:
        piece = link.recv(min(length, 1 << 22))
        if not piece:
            raise ConnectionResetError("the peer closed the connection")
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)


def greeting_of(attempt: str, rank: int, purpose: str) -> bytes:
    return f"{attempt} {rank} {purpose}".encode()


def _configured(link: socket.socket) -> socket.socket:
    link.settimeout(None)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Address translation forgets a connection that is idle through hours of training.
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return link
