"""The all-to-all, announcements and shared errors, among threads on real sockets."""

import socket
from threading import Barrier

import numpy as np
import pytest

from disttrain.errors import DataError, SpecError
from disttrain_worker.collectives import fail_together
from disttrain_worker.runtime import rendezvous
from disttrain_worker.runtime.communicator import BUFFER_BYTES
from disttrain_worker.runtime.watchdog import Interrupted
from tests.support.threads import on_ranks


@pytest.mark.parametrize(("ranks", "most"), [(1, 9), (3, BUFFER_BYTES // 2), (12, 3)])
def test_each_rank_gets_its_rows_in_the_order_of_their_senders(ranks, most):
    random = np.random.default_rng(0)
    counts = random.integers(0, most, (ranks, ranks))
    runs = [[random.integers(0, 1 << 15, (n, 3), np.int16) for n in row] for row in counts]

    def work(gang):
        mine, sent = runs[gang.rank], counts[gang.rank]
        rows = gang.all_to_all(np.concatenate(mine), sent, gang.all_to_all_counts(sent))
        return rows, gang.all_to_all_bytes([run.tobytes() for run in mine])

    for rank, (rows, messages) in enumerate(on_ranks(ranks, work)):
        assert np.array_equal(rows, np.concatenate([row[rank] for row in runs]))
        assert [*map(bytes, messages)] == [row[rank].tobytes() for row in runs]


@pytest.mark.parametrize("source", [0, 2])
def test_all_ranks_get_the_files_of_one(source):
    files = [{"same": b"first", "empty": b""}, {}, {"same": b"last", "long": b"x" * BUFFER_BYTES}]
    got = on_ranks(3, lambda gang: gang.broadcast_files(files[gang.rank], source))
    assert got == [files[source]] * 3


@pytest.mark.parametrize("direction", ["to", "from"])
def test_a_rank_that_leaves_an_all_to_all_is_named(direction):
    def work(gang):
        gang.all_to_all_counts([0, 0, 0])
        if gang.rank == 1:
            some, none = np.array([0, 0, 8 * BUFFER_BYTES]), np.zeros(3, int)
            sent, received = (some, none) if direction == "to" else (none, some)
            with pytest.raises(Interrupted) as caught:
                gang.all_to_all(np.zeros(sent.sum(), np.uint8), sent, received)
            assert caught.value.outcome.culprit == 2

    on_ranks(3, work)


def test_ranks_listen_late_on_their_own_address_and_only_for_this_attempt(monkeypatch):
    listen, addresses, strangers = rendezvous.listen, [], []

    def listen_to_a_stranger_first(host):
        server = listen(host)
        addresses.append(server.getsockname()[0])
        strangers.append(stranger := socket.create_connection(server.getsockname()))
        rendezvous.send_message(stranger, rendezvous.greeting_of("test 0", 1, "mesh"))
        return server

    monkeypatch.setattr(rendezvous, "listen", listen_to_a_stranger_first)
    on_ranks(2, lambda gang: gang.allgather(None))
    assert not addresses
    found = on_ranks(2, lambda gang: gang.all_to_all_counts([gang.rank + 5] * 2).tolist())
    assert found == [[5, 6], [5, 6]]
    assert addresses == ["127.0.0.1"] * 2
    for stranger in strangers:
        stranger.close()


def test_announcements_wait_for_a_rank_that_is_far_behind():
    values, all_sent = [n % 251 for n in range(5000)], Barrier(3, timeout=60)

    def work(gang):
        heard = [] if gang.rank else [*map(gang.announce, values)]
        all_sent.wait()
        if gang.rank == 1:  # rank 2 never asks
            heard = [gang.announce(0) for _ in values]
        gang.allgather(None)
        return heard, bool(gang._backlogs)

    assert on_ranks(3, work) == [(values, True), (values, False), ([], False)]


def test_waiting_for_an_announcement_ends_with_rank_0():
    with pytest.raises(Interrupted, match="rank 0 was lost"):
        on_ranks(2, lambda gang: gang.rank and gang.announce(0))


def test_all_ranks_raise_the_lowest_ranks_error():
    def work(gang):
        with pytest.raises(DataError, match="rank 1"), fail_together(gang):
            if gang.rank:
                raise [DataError, SpecError][gang.rank - 1](f"rank {gang.rank}")

    on_ranks(3, work)
