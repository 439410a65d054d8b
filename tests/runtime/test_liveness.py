"""A rank that works is left alone, whatever it prints or holds. A gang that does nothing is not."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from disttrain.reports import Ending, Progress
from disttrain_worker.runtime.monitor import activity
from tests.support.ranks import Attempt, preload, run_job

preload("disttrain_worker.functions.torch_context")

STALL = 2
BEYOND_IDLE = 12 * STALL
HOLD_GIL = "__import__('ctypes').PyDLL(None).sleep"
ALL_REDUCE = {
    "xgboost": "xgboost.DMatrix([[1]])",
    "torch": "torch.distributed.all_reduce(torch.ones(1))",
}


def start_all(stack, specs):
    """At once, since each of them takes long and costs little."""
    return {name: stack.enter_context(Attempt(spec)).start() for name, spec in specs.items()}


def trickle(server):
    with server, server.accept()[0] as link:
        for _ in range(BEYOND_IDLE * 2):
            link.sendall(b"x")
            time.sleep(0.5)


def test_only_gangs_that_do_nothing_are_stalled(function_job):
    server = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=trickle, args=[server], daemon=True).start()
    steps = f"for step in range({BEYOND_IDLE * 2}): time.sleep(0.5); "
    compute = (
        f"import time\\nfor _ in range({BEYOND_IDLE}):\\n time.sleep(0.9);"
        " end = time.process_time() + 0.1\\n while time.process_time() < end: pass"
    )
    fetch = f"socket.create_connection({server.getsockname()}).makefile().read()"
    work = {
        "child": f"import subprocess; subprocess.run([{sys.executable!r}, '-c', '{compute}'])",
        "download": f"import socket; {fetch}",
        "bar": steps + "print(step, end='\\r', flush=True)",
        "reports": steps + "job.report(step=step)",
    }
    healthy = {
        name: function_job(f"if job.rank:\n {line}\n{ALL_REDUCE['xgboost']}", 2, STALL, name=name)
        for name, line in work.items()
    }
    in_trial = f"if job.trial:\n {work['reports']}\njob.report(loss=0)"
    tune = {"trials": 1, "metric": "loss", "goal": "minimize", "space": {"x": {"min": 0, "max": 1}}}
    healthy["trial"] = function_job(in_trial, 1, STALL, name="trial") | {"tune": tune}
    apart = "if job.rank: {}\nelse: time.sleep(9999)"
    idle = {
        "loop": function_job("while True: job.report(step=1); time.sleep(0.5)", 1, STALL),
        "gil": function_job(f"{HOLD_GIL}(9999)", 2, STALL, name="gil"),
    } | {
        task: function_job(apart.format(call), 3, STALL, task, name=f"on_{task}")
        for task, call in ALL_REDUCE.items()
    }
    places = {
        "loop": "rank 0 at code.py:3 in main",
        "gil": "rank 0 and 1 more at gil.py:3 in main",
    } | {
        task: f"rank 0 at on_{task}.py:4 in main; rank 1 and 1 more at on_{task}.py:3 in main"
        for task in ALL_REDUCE
    }
    with ExitStack() as stack:
        attempts = start_all(stack, healthy | idle)
        for name in healthy:
            attempts[name].succeed()
        for name in idle:
            master, *others = attempts[name].wait()
            assert master.ending is Ending.STALLED
            assert master.message.endswith(f"runPolicy.stallTimeoutSeconds): {places[name]}")
            assert {other.ending for other in others} <= {Ending.PEER_LOST}
            for rank in attempts[name].processes:
                assert " in main\n" in attempts[name].log(rank).partition("The stack of rank")[2]


def test_the_heartbeat_outlasts_a_held_gil_and_a_closed_output(function_job):
    body = f"""
        import os, sys
        sys.stdout.close(), sys.stderr.close(), os.closerange(1, 3)
        job.report(step=7)
        {HOLD_GIL}({3 * STALL})
    """
    log = run_job(function_job(body, replicas=2, stall=STALL))
    reports = filter(None, map(Progress.from_line, log.splitlines()))
    assert sum(report.step == 7 for report in reports) >= 4
    assert "returned no model" in log


def test_a_stopped_master_logs_no_heartbeat(function_job):
    body = "job.report(step=1); time.sleep(999)"
    with Attempt(function_job(body, replicas=1, stall=STALL)) as attempt:
        attempt.start().wait_for_step(1)
        attempt.signal(0, signal.SIGSTOP)
        before = attempt.log().count("\n")
        time.sleep(STALL)
        assert attempt.log().count("\n") <= before + 1  # one may have been on its way


def test_sigterm_ends_ranks_that_hold_the_gil(function_job):
    with Attempt(function_job(f"job.report(step=1); {HOLD_GIL}(999)", replicas=2)) as attempt:
        attempt.start().wait_for_step(1)
        attempt.signal(1, signal.SIGTERM)
        assert [end.ending for end in attempt.wait()] == [Ending.PEER_LOST, Ending.TERMINATED]


def test_the_monitor_is_not_among_a_functions_children(function_job):
    body = "import psutil; time.sleep(1); assert not psutil.Process().children()"
    run_job(function_job(body, replicas=1))


@pytest.mark.parametrize(("load", "active"), [(0, False), (97, True)])
def test_a_rank_that_sleeps_on_a_busy_gpu_works(tmp_path, monkeypatch, load, active):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 0; echo {load}")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    asleep = activity.Counters(0, 0, {}, waits_for_disk=False, has_gpu=True)
    monkeypatch.setattr(activity, "_read_counters", lambda _: asleep)
    watched = activity.Activity(os.getpid())
    watched.since_last_look(1)
    assert watched.since_last_look(1) == active


def test_the_monitor_needs_only_the_standard_library():
    from disttrain_worker.runtime.watchdog import _MONITOR

    subprocess.run([sys.executable, "-I", "-S", "-c", _MONITOR.removesuffix("main()")], check=True)


@pytest.mark.parametrize("task", ["xgboost", "torch"])
@pytest.mark.parametrize("call", ["sys.exit(0)", "if job.rank: sys.exit()"])
def test_a_clean_exit_is_a_return(function_job, task, call):
    assert "returned no model" in run_job(function_job(f"import sys\n{call}", 2, task=task))


@pytest.mark.parametrize("code", [3, "no data"])
def test_any_other_exit_is_a_crash(function_job, code):
    with Attempt(function_job(f"raise SystemExit({code!r})", replicas=1)) as attempt:
        (outcome,) = attempt.start().wait()
    assert (outcome.ending, outcome.message) == (Ending.CRASHED, f"SystemExit: {code}")
