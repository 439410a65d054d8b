"""`disttrain logs`, against the fake API server."""

import asyncio
import signal

import pytest
from click.testing import CliRunner

from disttrain.cli import main
from disttrain.cluster import logs
from disttrain.cluster.client import ClusterChoice
from disttrain.cluster.command import job_logs
from disttrain.job import PLURAL, Job
from disttrain.pods import Gang, build_pod, build_spare
from tests.support.cluster_namespace import job
from tests.support.fake_api_server import FakeApiServer

BEAT = 'disttrain-progress {"stage": "training"}\n'
BROKE = "== attempt 1 broke on node-2 at 2026-01-01 00:00:00 UTC: rank 1 exited with code 3"


class Demo:
    """A job of three ranks, whose pods and status the test writes."""

    def __init__(self, server):
        self.api, self._kubeconfig = server.api, str(server.kubeconfig)
        self.stored = self.api.create(PLURAL, job("demo", command=["train"], replicas=3))
        self._job = Job.model_validate(self.stored)
        self.stored["status"] = {"phase": "Running"}

    def pod(self, attempt, rank, text="", phase="Running"):
        build = build_pod if rank < self._job.spec.replicas else build_spare
        pod = build(Gang(self._job, attempt), rank) | {"status": {"phase": phase}}
        name = self.api.create("pods", pod)["metadata"]["name"]
        self.api.logs[name].write(text)
        return name

    def break_first_attempt(self):
        cause = {"fault": "Crash", "reason": "Crashed", "message": "rank 1 exited with code 3"}
        where = {"attempt": 1, "rank": 1, "pod": Gang(self._job, 1).pod_name(1), "node": "node-2"}
        end = {"logTail": "loading\nno luck", "endTime": "2026-01-01T00:00:00Z"}
        self.stored["status"]["history"] = [cause | where | end]

    async def run(self, *words):
        command = ["logs", *words, f"--kubeconfig={self._kubeconfig}"]
        # Only the main thread may set the handlers of signals.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(signal, "signal", lambda *_: None)
            return await asyncio.to_thread(CliRunner().invoke, main, command)

    async def follow(self):
        choice = ClusterChoice(self._kubeconfig)
        lines = await asyncio.to_thread(job_logs, "demo", choice, ranks=(), tail=None, follow=True)
        return lambda count: asyncio.to_thread(lambda: [next(lines, None) for _ in range(count)])


def with_demo(test):
    async def run(folder):
        async with FakeApiServer(folder) as server:
            await test(Demo(server))

    def wrapped(tmp_path, monkeypatch):
        monkeypatch.setattr(logs, "ROUND_SECONDS", 0.01)
        asyncio.run(run(tmp_path))

    return wrapped


@with_demo
async def test_all_ranks_come_after_the_end_of_earlier_attempts(demo):
    demo.break_first_attempt()
    demo.pod(2, 2, "two\n")
    demo.pod(2, 0, f"first\n{BEAT}\x1b[2Jsecond\n{BEAT * 5}")
    demo.pod(2, 1, "10%\r100%\n")
    demo.pod(2, 3, phase="Pending")  # a spare, which is no rank
    result = await demo.run("demo")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        *("== attempt 1", "[rank 1] loading", "[rank 1] no luck", BROKE),
        *("== attempt 2", "[rank 0] first", "[rank 0] second", "[rank 1] 100%", "[rank 2] two"),
    ]
    chosen = await demo.run("demo", "--rank=0", "--rank=2", "--tail=1")
    assert chosen.stdout.splitlines()[1:] == [
        *(BROKE, "== attempt 2", "[rank 0] second", "[rank 2] two")
    ]


@with_demo
async def test_a_failed_pod_that_is_still_there_is_shown_whole_and_once(demo):
    demo.break_first_attempt()
    demo.pod(1, 1, "hello\nloading\nno luck\n", "Failed")
    lines = (await demo.run("demo")).stdout.splitlines()
    assert lines[1:] == ["[rank 1] hello", "[rank 1] loading", "[rank 1] no luck", BROKE]


@with_demo
async def test_ranks_with_no_log_do_not_hide_the_others(demo):
    demo.api.logs[demo.pod(1, 0)] = None
    demo.pod(1, 1, phase="Pending")
    demo.pod(1, 2, "well\n")
    result = await demo.run("demo")
    assert (result.exit_code, result.stdout) == (0, "== attempt 1\n[rank 2] well\n")
    assert "cannot read the log of rank 0" in result.stderr
    assert "rank 1 has not started" in result.stderr


@with_demo
async def test_it_says_why_there_is_nothing(demo):
    demo.stored["status"] = {"phase": "Suspended"}
    for words, code, text in (
        (["demo"], 0, "demo has no pods to read; it is Suspended"),
        (["dmeo"], 2, "namespace team has no job 'dmeo'"),
        ([""], 2, "has no job ''"),
        (["demo", "--rank=3"], 2, "demo has the ranks 0 to 2"),
    ):
        result = await demo.run(*words)
        assert (result.exit_code, result.stdout) == (code, "") and text in result.stderr


@with_demo
async def test_following_goes_through_a_restart_and_ends_with_the_job(demo):
    first = demo.pod(1, 0, "one\n")
    take = await demo.follow()
    assert await take(2) == ["== attempt 1", "[rank 0] one"]
    demo.api.logs[first].write("two\n")
    assert await take(1) == ["[rank 0] two"]
    demo.api.remove("pods", first)
    demo.break_first_attempt()
    second = demo.pod(2, 0, "again\n")
    assert (await take(5))[1:] == ["[rank 1] no luck", BROKE, "== attempt 2", "[rank 0] again"]
    demo.api.logs[second].write("done\n")
    demo.stored["status"]["phase"] = "Succeeded"
    assert await take(2) == ["[rank 0] done", None]
