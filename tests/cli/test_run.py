"""What ranks are given, what is shown, and how failures are judged, with real processes."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from disttrain.reports import Ending, Outcome, Progress
from tests.support.cluster_namespace import job
from tests.support.local_runs import script

IRIS = yaml.safe_load((Path(__file__).parents[2] / "examples" / "iris.yaml").read_text())
NO_RETRY = {"backoffLimit": 0}


def report(**fields):
    return f"echo '{Progress(**fields).to_line()}'"


def end(code, **fields):
    return f"echo '{Outcome(**fields).to_json()}' >$DISTTRAIN_OUTCOME_FILE; exit {code}"


def test_the_example_trains_and_is_summed_up(start):
    run = start(IRIS)
    assert run.finish() == 0, run.err
    manifest = json.loads((run.folder / "out" / "iris" / "manifest.json").read_text())
    name, value = next(iter(manifest["metrics"]["validation"].items()))
    summary = run.out.partition("iris succeeded in")[2]
    assert "out/iris" in summary and f"{manifest['rows']['train']} train" in summary
    assert f"{name}={value:.6g}" in summary
    assert "disttrain-progress" not in run.out and "\x1b" not in run.out


def test_bad_data_gets_one_message_and_no_retry(start):
    spec = IRIS["spec"] | {"data": IRIS["spec"]["data"] | {"label": "specie"}}
    run = start(job("iris", **spec))
    assert run.finish() == 1
    assert (run.out + run.err).count("specie") == 1 and "specie" in run.err
    assert "Traceback" not in run.out + run.err and "Restarting" not in run.out


def test_a_crash_in_a_function_is_told_once_and_blames_its_rank(start, tmp_path):
    (tmp_path / "train.py").write_text(
        "import time\n"
        "def main(job):\n"
        "    print('hello')\n"
        "    time.sleep(999 * (job.rank == 0))\n"
        "    raise ValueError('my bug')\n"
    )
    spec = IRIS["spec"] | {"xgboost": {"function": "train.py:main"}, "runPolicy": NO_RETRY}
    run = start(job("iris", **spec))
    assert run.finish() == 1
    assert "[rank 1] hello" in run.out and "my bug" not in run.out
    assert "rank 1: ValueError: my bug" in run.err and 'train.py", line 5' in run.err


def test_ranks_get_their_identity_and_the_templates_plain_values(start, tmp_path):
    def template(*env, **trainer):
        return {"spec": {"containers": [{"name": "trainer", "env": list(env), **trainer}]}}

    (tmp_path / "volumes").mkdir()
    document = script(
        'env >env-$RANK; echo "$0" >$TMPDIR/arg; cat $TMPDIR/arg',
        replicas=3,
        template=template({"name": "WHO", "value": "$(all) [b]"}, args=["[red]word"]),
        masterTemplate=template({"name": "WHO", "value": "master"}),
        resources={"limits": {"cpu": 0.5, "memory": "1Mi"}},
    )
    run = start(document, "--claims", "volumes")
    assert run.finish() == 0
    texts = [(tmp_path / f"env-{rank}").read_text() for rank in range(3)]
    ranks = [dict(re.findall(r"(?m)^(\w+)=(.*)", text)) for text in texts]
    assert [env["RANK"] for env in ranks] == ["0", "1", "2"]
    assert [env["WHO"] for env in ranks] == ["master", "$(all) [b]", "$(all) [b]"]
    assert len({(env["MASTER_PORT"], env["DISTTRAIN_JOB_ID"]) for env in ranks}) == 1
    expected = {
        "WORLD_SIZE": "3",
        "MASTER_ADDR": "127.0.0.1",
        "DISTTRAIN_HOST": "127.0.0.1",
        "DISTTRAIN_CLAIMS": str(tmp_path / "volumes"),
        "DISTTRAIN_MEMORY": str(2**20),
        "OMP_NUM_THREADS": "1",
    }
    assert expected.items() <= ranks[2].items()
    assert "[rank 2] [red]word\n" in run.out


def test_a_worker_that_fails_for_good_ends_the_sleeping_master(start):
    run = start(script("[ $RANK = 0 ] && sleep 999; echo it broke; exit 3", runPolicy=NO_RETRY))
    assert run.finish() == 1
    assert run.err == (
        "error: demo failed (Crashed; 1 attempt, backoffLimit 0): rank 1 exited with code 3\n"
        "The end of rank 1's log:\n  it broke\n"
    )


def test_the_masters_success_is_not_the_jobs(start):
    text = """if [ $RANK = 0 ]; then echo $$ >tmp; mv tmp pid; exit 0; fi
    until [ -e pid ] && ! kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done; exit 1"""
    run = start(script(text, runPolicy=NO_RETRY))
    assert run.finish() == 1
    assert "rank 1 exited with code 1" in run.err and "succeeded" not in run.out


def test_crashes_spend_the_backoff_limit_and_disruptions_do_not(start):
    terminated = end(143, ending=Ending.TERMINATED)
    text = f"echo try $DISTTRAIN_ATTEMPT; [ $DISTTRAIN_ATTEMPT -gt 2 ] && exit 1; {terminated}"
    run = start(script(text, replicas=1, runPolicy={"backoffLimit": 1}))
    assert run.finish() == 1
    assert re.findall(r"] try (\d)", run.out) == ["1", "2", "3", "4"]
    assert "Restarting in 1 s (retry 1 of 1): rank 0 exited with code 1" in run.out


def test_a_killed_rank_restarts_all_ranks(start):
    run = start(script("echo ready $DISTTRAIN_ATTEMPT; [ $DISTTRAIN_ATTEMPT = 2 ] || sleep 999"))
    run.wait_for("ready 1", 2)
    run.rank(1).kill()
    assert run.finish() == 0
    assert run.out.count("ready 2") == 2
    assert "rank 1 was killed by SIGKILL" in run.out and "after 1 restart" in run.out


def test_the_manifest_says_why_the_job_restarted(start, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, xgboost\n"
        "def main(job):\n"
        "    assert os.environ['DISTTRAIN_ATTEMPT'] == '2'\n"
        "    return xgboost.train({}, job.dataset('train').to_dmatrix(), 1)\n"
    )
    spec = IRIS["spec"] | {"replicas": 1, "xgboost": {"function": "train.py:main"}}
    run = start(job("iris", **spec))
    assert run.finish() == 0, run.err
    (restart,) = json.loads((tmp_path / "out/iris/manifest.json").read_text())["restarts"]
    assert (restart["attempt"], restart["rank"], restart["reason"]) == (1, 0, "Crashed")


def test_a_rank_that_fell_over_a_peer_is_not_blamed(start):
    lost = end(75, ending=Ending.PEER_LOST, message="lost a peer")
    fatal = end(65, ending=Ending.FATAL, reason="BadData", message="no such column")
    run = start(script(f"if [ $RANK = 0 ]; then {lost}; fi; sleep 1; {fatal}"))
    assert run.finish() == 1
    assert run.err == "error: demo failed (BadData, rank 1): no such column\n"


def test_a_frozen_master_is_restarted_and_a_quiet_program_is_not(start):
    text = f"if [ $DISTTRAIN_ATTEMPT = 1 ]; then {report(stage='x')}; kill -STOP $$; fi; sleep 1.5"
    run = start(script(text, replicas=1, runPolicy={"stallTimeoutSeconds": 1}))
    assert run.finish() == 0
    assert "rank 0 gave no sign of life for 1 s" in run.out and "after 1 restart" in run.out


def test_the_deadline_fails_the_job(start):
    run = start(script("sleep 999", runPolicy={"activeDeadlineSeconds": 1}))
    assert run.finish() == 1
    assert "DeadlineExceeded" in run.err


def test_a_program_is_looked_for_in_the_users_path_and_then_beside_our_python(start, tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho theirs\n")
    (tmp_path / "python").chmod(0o755)
    document = job("demo", command=["python", "-c", "import sys; print(sys.prefix)"])
    for path, expected in (tmp_path, "theirs"), (tmp_path / "empty", sys.prefix):
        run = start(document, prefix=["env", f"PATH={path}"])
        assert run.finish() == 0, run.err
        assert f"[rank 0] {expected}\n" in run.out


def test_a_missing_program_fails_at_once(start):
    run = start(job("demo", command=["no-such-program"], replicas=2))
    assert run.finish() == 1
    assert "cannot start 'no-such-program': No such file or directory" in run.err
    assert "Restarting" not in run.out


def test_a_terminal_gets_a_bar_with_the_metric_as_text(start):
    ours, theirs = pty.openpty()
    progress = report(stage="[/b]fit", step=5, total=10, metrics={"auc": 0.75})
    run = start(script(f"{progress}; sleep 999", replicas=1), terminal=theirs)
    os.close(theirs)
    screen = b""
    while b"auc=0.75" not in screen:
        screen += os.read(ours, 4096)
    assert b"[/b]fit" in screen and b"5/10" in screen and "━".encode() in screen
    os.close(ours)  # as when its window is closed
    run.process.send_signal(signal.SIGHUP)
    assert run.finish() == 129


def test_a_closed_pipe_does_not_cost_the_job(start):
    text = "until [ -e closed ]; do sleep 0.05; done; seq 50000; touch done-$RANK"
    run = start(script(text), terminal=subprocess.PIPE)
    run.process.stdout.close()
    (run.folder / "closed").touch()
    assert run.finish() == 0
    assert (run.folder / "done-1").exists()
