"""Collectives over plain sockets. If a connection breaks, they raise PeerLost with that rank.

Reductions and the all-to-all go directly between ranks. All others go through rank 0.
"""

import json
import select
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disttrain_worker.collectives import Number, OtherNumber
from disttrain_worker.runtime import pairwise, rendezvous
from disttrain_worker.runtime.watchdog import PeerLost

# An all-to-all goes from the sender's array straight into the receiver's, so the kernel's buffers
# are all the memory that it takes. A rank's sockets share this much, in each direction.
BUFFER_BYTES = 4 << 20
_LEAST_BUFFER_BYTES = 64 << 10  # TCP crawls with less than a packet of loopback
# A busy rank answers late, or drops a greeting that it waited too long for.
_BUSY = (TimeoutError, ConnectionResetError, BrokenPipeError)


class Communicator:
    """Both Peers and a Reducer. Every rank makes the same calls in the same order."""

    def __init__(self, rank: int, world_size: int, links: rendezvous.Links) -> None:
        self.rank = rank
        self.world_size = world_size
        self._links = links
        self._steps = pairwise.steps_of(rank, world_size)
        self._backlogs: dict[int, SimpleQueue[bytes]] = {}  # of announcements, by rank

    def gather_bytes(self, message: bytes) -> Iterator[bytes]:
        """On rank 0, every rank's message in order, one in memory at a time. Elsewhere, none."""
        if self.rank:
            self.send(0, message)
            return iter(())
        return (self.receive(rank) if rank else message for rank in range(self.world_size))

    def broadcast_bytes(self, message: bytes) -> bytes:
        if self.rank:
            return self.receive(0)
        for rank in range(1, self.world_size):
            self.send(rank, message)
        return message

    def allgather(self, value: Any) -> list[Any]:
        documents = b",".join(self.gather_bytes(json.dumps(value).encode()))
        return list(json.loads(self.broadcast_bytes(b"[" + documents + b"]")))

    def broadcast(self, value: Any) -> Any:
        return json.loads(self.broadcast_bytes(b"" if self.rank else json.dumps(value).encode()))

    def merge(self, value: Any, combine: Callable[[Iterator[Any]], Any]) -> Any:
        values = map(json.loads, self.gather_bytes(json.dumps(value).encode()))
        return self.broadcast(None if self.rank else combine(values))

    def broadcast_files(self, files: Mapping[str, bytes], source: int = 0) -> dict[str, bytes]:
        """The `files` of the rank `source`, which travel one at a time."""
        names = json.loads(self._broadcast_from(source, json.dumps([*files]).encode()))
        return {name: self._broadcast_from(source, files.get(name, b"")) for name in names}

    def sum(self, values: NDArray[Number]) -> NDArray[Number]:
        return self._reduce([values], [np.add])[0]

    def max(self, values: NDArray[Number]) -> NDArray[Number]:
        return self._reduce([values], [np.maximum])[0]

    def sum_and_max(
        self, summed: NDArray[Number], maximised: NDArray[OtherNumber]
    ) -> tuple[NDArray[Number], NDArray[OtherNumber]]:
        totals, greatest = self._reduce([summed, maximised], [np.add, np.maximum])
        return totals, greatest

    def sum_counts(self, counts: ArrayLike) -> NDArray[np.int64]:
        """The sum of whole numbers, in whatever type they come."""
        return self.sum(np.asarray(counts, np.int64))

    def sum_counts_before(self, counts: ArrayLike) -> NDArray[np.int64]:
        """The same over the lower ranks only: an exclusive scan."""
        total = np.asarray(counts, np.int64)
        if self.rank:
            self.send(0, total.tobytes())
            return np.frombuffer(self.receive(0), np.int64).reshape(total.shape)
        for rank in range(1, self.world_size):
            theirs = np.frombuffer(self.receive(rank), np.int64).reshape(total.shape)
            self.send(rank, total.tobytes())
            total = total + theirs
        return np.zeros_like(total)

    def all_to_all(
        self, rows: NDArray[Any], sent: NDArray[Any], received: NDArray[Any]
    ) -> NDArray[Any]:
        """Give each rank r the next `sent[r]` rows. Returns the `received[r]` of each, in turn."""
        if self.world_size == 1:
            return rows
        result = np.empty((received.sum(), *rows.shape[1:]), rows.dtype)
        self._transfer(_split(np.ascontiguousarray(rows), sent), _split(result, received))
        return result

    def all_to_all_counts(self, counts: ArrayLike) -> NDArray[np.int64]:
        """Give each rank r `counts[r]`. Turns the `sent` of an all-to-all into its `received`."""
        ones = np.ones(self.world_size, np.int64)
        return self.all_to_all(np.asarray(counts, np.int64), ones, ones)

    def all_to_all_bytes(self, messages: Sequence[Any]) -> list[memoryview]:
        """Give each rank r the buffer `messages[r]`. Returns what each has for this one."""
        outgoing = [np.frombuffer(message, np.uint8).data for message in messages]
        if self.world_size == 1:
            return outgoing
        sizes = self.all_to_all_counts([len(message) for message in outgoing])
        incoming = [np.empty(size, np.uint8).data for size in sizes]
        self._transfer(outgoing, incoming)
        return incoming

    def announce(self, value: int) -> int:
        """Rank 0's `value`, from 0 to 255, in a function job. Rank 0 waits for no other rank."""
        if self.rank:
            try:
                return rendezvous.receive_exactly(self._links.announcements[0], 1)[0]
            except OSError:
                raise PeerLost(0) from None
        byte = bytes([value])
        for rank, link in self._links.announcements.items():
            if rank not in self._backlogs:
                try:
                    link.send(byte, socket.MSG_DONTWAIT)
                    continue
                except OSError:  # the rank is far behind, or lost, which the watchdog reports
                    backlog = self._backlogs[rank] = SimpleQueue()
                    threading.Thread(target=_forward, args=[backlog, link], daemon=True).start()
            self._backlogs[rank].put(byte)
        return value

    def send(self, rank: int, message: bytes) -> None:
        """From rank 0 to another rank, or back. The other end calls `receive`."""
        try:
            rendezvous.send_message(self._links.data[rank], message)
        except OSError:
            raise PeerLost(rank) from None

    def receive(self, rank: int) -> bytes:
        try:
            return rendezvous.receive_message(self._links.data[rank])
        except OSError:
            raise PeerLost(rank) from None

    def _broadcast_from(self, source: int, message: bytes) -> bytes:
        if source and self.rank == source:
            self.send(0, message)
        elif source and self.rank == 0:
            message = self.receive(source)
        return self.broadcast_bytes(message)

    def _reduce(
        self, arrays: Sequence[NDArray[Any]], operations: Sequence[np.ufunc]
    ) -> list[NDArray[Any]]:
        if self._steps and not self._links.partners:
            self._connect("partners", {step.partner for step in self._steps}, self._links.partners)
        return pairwise.all_reduce(arrays, operations, self.rank, self._steps, self._swap)

    def _swap(self, rank: int, outgoing: memoryview, incoming: memoryview) -> None:
        _exchange({rank: self._links.partners[rank]}, {rank: outgoing}, {rank: incoming})

    def _transfer(self, outgoing: Sequence[memoryview], incoming: Sequence[memoryview]) -> None:
        """Send each rank its `outgoing` bytes, and fill its `incoming` with what it sends."""
        if not (mesh := self._links.mesh):
            self._connect("mesh", range(self.world_size), mesh)
            share = max(BUFFER_BYTES // len(mesh), _LEAST_BUFFER_BYTES)
            for link in mesh.values():
                link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, share)
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, share)
        incoming[self.rank][:] = outgoing[self.rank]
        _exchange(mesh, dict(enumerate(outgoing)), dict(enumerate(incoming)))

    def _connect(
        self, purpose: str, ranks: Collection[int], sockets: dict[int, socket.socket]
    ) -> None:
        """Connect to the lower of `ranks`, then admit the higher. All ranks call this together."""
        host, attempt = self._links.host, self._links.attempt
        greeting = rendezvous.greeting_of(attempt, self.rank, purpose)
        with rendezvous.listen(host) as server:
            addresses = self.allgather([host, server.getsockname()[1]])
            for rank in sorted(rank for rank in ranks if rank < self.rank):
                try:
                    sockets[rank] = rendezvous.connect(tuple(addresses[rank]), greeting, _BUSY)
                except OSError:
                    raise PeerLost(rank) from None
            higher = [rank for rank in ranks if rank > self.rank]
            rendezvous.admit(server, attempt, higher, {purpose: sockets})
        for link in sockets.values():
            link.setblocking(False)


def _exchange(
    links: Mapping[int, socket.socket],
    unsent: dict[int, memoryview],
    unfilled: dict[int, memoryview],
) -> None:
    """Send each linked rank its `unsent` bytes, and fill its `unfilled` ones with what it sends.

    Whichever socket is ready is served, so no size of message can make ranks wait in a circle.
    """
    busy, poller = {link.fileno(): (rank, link) for rank, link in links.items()}, select.poll()
    ready = [(descriptor, select.POLLOUT) for descriptor in busy]
    while ready:
        for descriptor, events in ready:
            rank, link = busy[descriptor]
            try:
                if unsent[rank] and events != select.POLLIN:
                    unsent[rank] = unsent[rank][link.send(unsent[rank]) :]
                if unfilled[rank] and events != select.POLLOUT:
                    if not (count := link.recv_into(unfilled[rank])):
                        raise PeerLost(rank)
                    unfilled[rank] = unfilled[rank][count:]
            except BlockingIOError:
                pass
            except OSError:
                raise PeerLost(rank) from None
            wanted = select.POLLOUT * bool(unsent[rank]) | select.POLLIN * bool(unfilled[rank])
            poller.register(descriptor, wanted)
            if not wanted:
                poller.unregister(descriptor)
                del busy[descriptor]
        ready = poller.poll() if busy else []


def _split(rows: NDArray[Any], counts: NDArray[Any]) -> list[memoryview]:
    """The bytes of each run of `counts` rows, not copied."""
    content, width = rows.reshape(-1).view(np.uint8).data, rows.itemsize * prod(rows.shape[1:])
    sizes = [count * width for count in counts.tolist()]
    return [content[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _forward(backlog: SimpleQueue[bytes], link: socket.socket) -> None:
    with suppress(OSError):
        while True:
            link.sendall(backlog.get())
