import pytest

from tests.support.chaos import ChaosPlan, run_chaos


@pytest.mark.exclusive
def test_a_short_chaos_run(namespace, tmp_path):
    hands = {
        "job_hand": ("kill master", "resize", "storage"),
        "cluster_hand": ("cut", "drain", "rival"),
    }
    dealt = run_chaos(namespace, tmp_path, ChaosPlan(1, seed=1, lanes=1, spacing=1, **hands))
    assert set(dealt) == {fault for hand in hands.values() for fault in hand}
