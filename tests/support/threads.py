"""Threads joined by real sockets, for tests of collective code that need no processes."""

import socket
from concurrent.futures import ThreadPoolExecutor

from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.runtime.rendezvous import Links


def on_ranks(count, work):
    """What `work(gang)` returns on each rank."""
    links = [Links("127.0.0.1", "test 1") for _ in range(count)]
    for rank in range(1, count):
        links[0].data[rank], links[rank].data[0] = socket.socketpair()
        links[0].announcements[rank], links[rank].announcements[0] = socket.socketpair()

    def run(rank):
        gang = Communicator(rank, count, links[rank])
        try:
            return work(gang)
        finally:  # as when a process ends
            own = links[rank]
            for sockets in (own.data, own.announcements, own.partners, own.mesh):
                for link in sockets.values():
                    link.close()

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(run, rank) for rank in range(count)]
    for future in futures:  # a rank's own error, before those of the ranks that fell over it
        if isinstance(future.exception(), Exception):
            future.result()
    return [future.result() for future in futures]
