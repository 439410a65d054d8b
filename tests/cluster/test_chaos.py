from tests.support.chaos import run_chaos


def test_a_short_chaos_run(namespace, tmp_path):
    hand = ("evict", "kill master", "freeze", "storage")
    dealt, recoveries = run_chaos(namespace, tmp_path, len(hand), seed=1, hand=hand)
    assert set(dealt) == set(hand)
    assert recoveries
