"""The sorting helpers against plain Python, and the maps that ranks share."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from disttrain_worker.graph.sharding import index, sorting
from disttrain_worker.graph.sharding.routes import Ranges, Route
from tests.support.threads import on_ranks


@given(st.sampled_from([5, 1 << 20, 1 << 62]), st.data())
def test_grouping_agrees_with_python(bound, data):
    pool = data.draw(st.lists(st.integers(0, bound - 1), min_size=1, max_size=8))
    pairs = data.draw(st.lists(st.tuples(st.sampled_from(pool), st.integers(1, 1000))))
    keys, weights = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    assert sorting.stable_order(keys).tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    found, places = sorting.distinct(keys, bound)
    assert found.tolist() == sorted(set(keys))
    assert found[places].tolist() == keys.tolist()
    totals = Counter()
    for key, weight in pairs:
        totals[key] += weight
    assert list(zip(*sorting.summed(keys, weights, bound), strict=True)) == sorted(totals.items())


@pytest.mark.parametrize("total", [1, 2, 5, 16, 17, 4099])
def test_shuffling_is_a_permutation_that_each_rank_can_compute_alone(total):
    places = sorting.shuffled(np.arange(total), total, 3)
    assert sorted(places) == list(range(total))
    assert sorting.shuffled(np.arange(total)[::3], total, 3).tolist() == places[::3].tolist()
    if total > 1000:
        assert abs(np.corrcoef(places[1:], places[:-1])[0, 1]) < 0.06
        assert (places == sorting.shuffled(np.arange(total), total, 4)).mean() < 0.01


def test_rows_arrive_in_table_order_and_answers_in_request_order():
    numbers = np.arange(500)
    homes = np.random.default_rng(0).choice([0, 2], len(numbers))
    words = pa.array([None if n % 7 == 0 else "é" * (n % 40) for n in numbers], pa.large_string())

    def work(gang):
        own = [slice(0, 0), slice(0, 123), slice(123, None)][gang.rank]
        route = Route.to(gang, homes[own])
        came, text = route.send(np.stack([numbers, -numbers], axis=1)[own]), route.send(words[own])
        assert came[:, 0].tolist() == numbers[homes == gang.rank].tolist()
        assert text == words.filter(homes == gang.rank)
        assert route.reply(came[:, 1]).tolist() == (-numbers[own]).tolist()
        assert route.reply(text) == words[own]

    on_ranks(3, work)


def test_strings_with_the_same_hash_stay_apart(monkeypatch):
    true_keys = index.id_keys
    monkeypatch.setattr(index, "id_keys", lambda ids: true_keys(ids) % 3)
    ids = pa.array([f"id {n}" for n in range(40)], pa.large_string())

    def work(gang):
        rows = Ranges.even(gang, len(ids))
        found = index.IdIndex(rows, ids[rows.first : rows.first + rows.count])
        return [*found.repeated, *found.find(pa.array(["id 39", "id 40", "id 0", None, "id 17"]))]

    assert on_ranks(2, work) == [[39, -1, 0, -1, 17]] * 2
