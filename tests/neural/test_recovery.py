"""An interrupted network goes on from its checkpoint to the weights of an undisturbed one."""

import re
import signal

from disttrain.reports import Ending
from tests.support.networks import assert_same_weights, mlp
from tests.support.ranks import Attempt, manifest, run_job, wait_until
from tests.support.samples import FEATURES, people, saved

STEPS = 100  # in an epoch


def long_job(folder, replicas, **options):
    options = {"epochs": 4, "batchSize": 16, "earlyStoppingEpochs": 2} | options
    table = saved(people(2000), folder / "t.parquet")
    data = {"label": "bought", "features": FEATURES, "validationFraction": 0.2}
    return mlp(table, folder / "o", replicas=replicas, options=options, **data)


def interrupt(spec, step, rank, number):
    """The step that the attempt began at, and its ranks' endings."""
    with Attempt(spec) as attempt:
        attempt.start().wait_for_step(step)
        attempt.signal(rank, number)
        endings = [outcome and outcome.ending for outcome in attempt.wait()]
        return resumed_at(attempt.log()), endings


def resumed_at(log):
    match = re.search(r"Resuming after step (\d+) of epoch (\d+)", log)
    return (int(match[2]) - 1) * STEPS + int(match[1]) if match else 0


def test_an_eviction_and_a_kill_change_no_bit(tmp_path):
    spec = long_job(tmp_path, 3)
    run_job(spec | {"output": tmp_path / "undisturbed"})
    assert interrupt(spec, 1, 0, signal.SIGTERM)[1][0] is Ending.TERMINATED
    start, endings = interrupt(spec, STEPS + 1, 2, signal.SIGKILL)
    assert start > 0 and endings == [Ending.PEER_LOST, Ending.PEER_LOST, None]
    assert resumed_at(run_job(spec)) > STEPS
    assert_same_weights(tmp_path / "o", tmp_path / "undisturbed")
    for key in ("epochs", "history", "metrics"):
        assert manifest(tmp_path / "o")[key] == manifest(tmp_path / "undisturbed")[key]


def test_other_replicas_go_on_with_the_same_batches(tmp_path):
    spec = long_job(tmp_path, 1, hidden=[4])
    run_job(spec | {"output": tmp_path / "undisturbed"})
    interrupt(spec | {"replicas": 2}, 1, 1, signal.SIGTERM)
    assert resumed_at(run_job(spec)) > 0
    assert_same_weights(tmp_path / "o", tmp_path / "undisturbed", tolerance=1e-4)


def test_a_killed_master_resumes_from_a_timed_checkpoint(tmp_path):
    spec = long_job(tmp_path, 1, epochs=100_000, earlyStoppingEpochs=100_000)
    with Attempt(spec) as attempt:
        attempt.start()
        wait_until(lambda: list((tmp_path / "o").rglob("checkpoint*")), "a checkpoint")
        attempt.signal(0, signal.SIGKILL)
        attempt.wait()
    assert interrupt(spec, 1, 0, signal.SIGKILL)[0] > 0
