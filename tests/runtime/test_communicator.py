"""Reductions, the all-to-all, announcements and shared errors, among threads on real sockets."""

import json
import socket
from collections import Counter
from threading import Barrier

import numpy as np
import pytest

from disttrain.errors import DataError, SpecError
from disttrain_worker.collectives import fail_together
from disttrain_worker.features.vocabulary import total_counts
from disttrain_worker.runtime import rendezvous
from disttrain_worker.runtime.communicator import BUFFER_BYTES
from disttrain_worker.runtime.pairwise import steps_of
from disttrain_worker.runtime.watchdog import Interrupted
from tests.support.threads import on_ranks


@pytest.mark.parametrize("ranks", [1, 2, 3, 6, 8, 13])
def test_all_ranks_get_the_same_bits_from_a_reduction(ranks):
    random = np.random.default_rng(0)
    floats = random.normal(size=(ranks, 3, 500)) * 10.0 ** random.integers(-9, 9, (ranks, 1, 1))
    keys = random.integers(0, 2**64, (ranks, 7), np.uint64)
    flags, zeros = random.random((ranks, 5)) < 0.2, random.choice([0.0, -0.0], (ranks, 9))

    def work(gang):
        at = gang.rank
        return [
            *gang.sum_and_max(floats[at].T, keys[at]),
            *gang.sum_and_max(np.empty((0, 2)), flags[at]),
            gang.max(zeros[at]),
            gang.sum_counts(at),
        ]

    first, *others = on_ranks(ranks, work)
    expected = [floats.sum(axis=0).T, keys.max(axis=0), np.empty((0, 2)), flags.any(axis=0)]
    expected += [np.zeros(9), np.arange(ranks).sum()]
    np.testing.assert_allclose(first[0], expected[0], rtol=1e-9, strict=True)
    for found, wanted in zip(first[1:], expected[1:], strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    for other in others:
        assert [each.tobytes() for each in other] == [each.tobytes() for each in first]


def test_ranks_swap_more_than_their_sockets_hold():
    values = np.arange(BUFFER_BYTES // 2)
    assert all(on_ranks(3, lambda gang: (gang.sum(values) == 3 * values).all()))


@pytest.mark.parametrize(("ranks", "hops"), [(8, 3), (12, 5), (512, 9), (1023, 11)])
def test_the_hops_of_a_reduction_grow_with_the_logarithm_of_the_ranks(ranks, hops):
    assert max(len(steps_of(rank, ranks)) for rank in (0, 1, ranks - 1)) == hops


def test_arrays_of_different_sizes_are_not_added():
    with pytest.raises(RuntimeError, match="different sizes"):
        on_ranks(2, lambda gang: gang.sum(np.ones(2 + gang.rank)))


def test_a_rank_that_leaves_a_reduction_is_named():
    def work(gang):
        gang.sum_counts(1)
        if gang.rank == 2:
            with pytest.raises(Interrupted, match="rank 3 was lost"):
                gang.sum_counts(1)

    on_ranks(4, work)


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


@pytest.mark.parametrize(
    ("most", "expected"), [(4, {"all": 10, "0": 2, "1": 2, "2": 1}), (3, None)]
)
def test_counts_of_names_are_added_up_unless_they_are_too_many(most, expected):
    def work(gang):
        return total_counts(Counter({"all": gang.rank, str(gang.rank % 3): 1}), most, gang)

    assert on_ranks(5, work) == [expected] * 5
    one_gives_up = on_ranks(3, lambda g: total_counts(None if g.rank == 1 else Counter("a"), 9, g))
    assert one_gives_up == [None] * 3


def test_rank_0_sends_each_rank_the_names_once(monkeypatch):
    names, sizes, send = Counter(map(str, range(1000))), [], rendezvous.send_message
    monkeypatch.setattr(rendezvous, "send_message", lambda *a: (sizes.append(len(a[1])), send(*a)))
    on_ranks(6, lambda gang: total_counts(names, 1000, gang))
    assert sizes == [len(json.dumps(names))] * 10


def test_all_ranks_raise_the_lowest_ranks_error():
    def work(gang):
        with pytest.raises(DataError, match="rank 1"), fail_together(gang):
            if gang.rank:
                raise [DataError, SpecError][gang.rank - 1](f"rank {gang.rank}")

    on_ranks(3, work)
