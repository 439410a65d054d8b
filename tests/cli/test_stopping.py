"""However a run is stopped, its ranks get to save their work and no process is left."""

import signal
import time

import psutil
import pytest

from disttrain.reports import Progress
from tests.support.local_runs import script, wait_until

# A child, a daemon that has left the rank's session, and a child without the rank's variables.
FAMILY = """sleep 999 &
setsid sh -c 'sleep 999 &'
env -i TEST_RUN="$TEST_RUN" sleep 999 &
touch $TMPDIR/litter
"""
STUBBORN = "trap '' TERM\n" + FAMILY + "echo ready; wait"


def grace(seconds):
    return {"spec": {"terminationGracePeriodSeconds": seconds}}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_an_interrupted_run_lets_ranks_save(start, number):
    saver = 'trap "sleep 0.3; touch saved-$RANK; exit" TERM; sleep 999 & echo ready; wait'
    run = start(script(f"{FAMILY}sh -c '{saver}'; true"))
    run.wait_for("ready", 2)
    run.process.send_signal(number)
    assert run.finish() == 128 + number
    assert sorted(path.name for path in run.folder.glob("saved-*")) == ["saved-0", "saved-1"]
    assert run.err == f"demo was interrupted by {number.name}\n"


def test_ranks_that_ignore_sigterm_are_killed_after_the_grace_period(start):
    run = start(script(STUBBORN, template=grace(1)))
    run.wait_for("ready", 2)
    run.process.terminate()
    assert run.finish() == 143


def test_a_second_ctrl_c_does_not_wait(start):
    run = start(script(STUBBORN, template=grace(999)))
    run.wait_for("ready", 2)
    run.process.send_signal(signal.SIGINT)
    run.wait_for("Stopping")
    run.process.send_signal(signal.SIGINT)
    assert run.finish() == 130


def test_a_killed_runner_leaves_nothing(start):
    run = start(script(STUBBORN))
    run.wait_for("ready", 2)
    assert len(run.processes()) >= 10
    run.process.kill()
    wait_until(lambda: not run.processes())
    assert run.finish() == -signal.SIGKILL


def test_success_leaves_nothing(start):
    assert start(script(FAMILY)).finish() == 0


def test_nohup_is_respected(start):
    run = start(script("echo ready; until [ -e go ]; do sleep 0.05; done"), prefix=["nohup"])
    run.wait_for("ready", 2)
    run.process.send_signal(signal.SIGHUP)
    (run.folder / "go").touch()
    assert run.finish() == 0


def test_ctrl_z_pauses_the_ranks_and_is_no_stall(start):
    beat = f"echo '{Progress(stage='fit').to_line()}'"
    text = f"{beat}; echo ready; until [ -e go ]; do {beat}; sleep 0.2; done"
    run = start(script(text, replicas=1, runPolicy={"stallTimeoutSeconds": 3, "backoffLimit": 0}))
    run.wait_for("ready")
    run.process.send_signal(signal.SIGTSTP)
    runner = psutil.Process(run.process.pid)
    wait_until(lambda: runner.status() == psutil.STATUS_STOPPED)
    (run.folder / "go").touch()
    time.sleep(3.5)  # longer than the stall timeout, and time enough to finish if it were running
    assert run.rank(0).status() != psutil.STATUS_ZOMBIE
    runner.resume()
    assert run.finish() == 0, run.err
