"""The metrics, and the chart's alerts and dashboard on a real Prometheus."""

import asyncio
import json
import re
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from disttrain.job import PLURAL
from disttrain_operator import metrics
from disttrain_operator.views.objects import JobView
from tests.support.cluster_namespace import job
from tests.support.fake_api_server import FakeApiServer
from tests.support.fake_nodes import FakeNodes
from tests.support.monitoring import prometheus, prometheus_program, rendered
from tests.support.operator_process import operator_process
from tests.support.operator_world import World
from tests.support.virtual_time import in_virtual_time, now

ON = {"enabled": True}
NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def sample(name, **labels):
    return REGISTRY.get_sample_value(f"disttrain_{name}", {"namespace": "team"} | labels)


@in_virtual_time
async def test_a_wait_counts_from_the_start_and_then_from_the_break():
    def waited(phase):
        return sample("wait_seconds_sum", phase=phase) or 0

    def longest(phase):
        metrics.take_stock(world.operator.controller.cache.jobs(), now())
        return sample("longest_wait_seconds", phase=phase, reason="Unschedulable")

    world = World()
    world.nodes.on_create = lambda pod: world.nodes.report(pod, bind=False, conditions=[NO_ROOM])
    world.submit(replicas=1)
    for attempt, phase, seconds in ((1, "Pending", 700), (2, "Restarting", 200)):
        before = waited(phase)
        await asyncio.sleep(seconds)
        assert longest(phase) == pytest.approx(seconds, abs=3)
        assert sample("jobs", phase=phase, reason="Unschedulable") == 1
        (pod,) = world.pods(attempt=attempt)
        world.nodes.start(pod)
        await world.running(attempt)
        await asyncio.sleep(1000)
        assert waited(phase) - before == pytest.approx(seconds, abs=3)
        assert longest(phase) is None and sample("jobs", phase=phase, reason="") == 0
        world.nodes.disrupt(pod)


@in_virtual_time
async def test_made_up_reasons_do_not_grow_the_series_without_end():
    def failed(n):
        metadata = {"name": "a", "namespace": "wordy", "uid": str(n), "resourceVersion": "1"}
        status = {"phase": "Failed", "reason": f"Word{n}"}
        metadata |= {"generation": 1, "creationTimestamp": now().isoformat()}
        return JobView.of({"metadata": metadata, "status": status})

    metrics.take_stock(map(failed, range(80)), now())
    assert sample("jobs", namespace="wordy", phase="Failed", reason="Other") == 30


@pytest.fixture(scope="module")
def chart():
    return rendered({"metrics": {"podMonitor": ON, "prometheusRule": ON, "dashboard": ON}}, "ml")


def test_promtool_passes_the_rules_and_their_cases(chart, tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(chart["PrometheusRule"]["spec"]))
    (tmp_path / "cases.yaml").write_text(Path(__file__).with_name("alert_cases.yaml").read_text())
    for words in ("check", "rules", "rules.yaml"), ("test", "rules", "cases.yaml"):
        command = [prometheus_program("promtool"), *words]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


async def until(look, wanted=bool):
    deadline = time.monotonic() + 120
    while not wanted(found := await asyncio.to_thread(look)):
        assert time.monotonic() < deadline, found
        await asyncio.sleep(0.2)
    return found


def scraping(chart, operator):
    """The configuration that the Prometheus Operator makes of the PodMonitor, for one pod."""
    (endpoint,) = chart["PodMonitor"]["spec"]["podMetricsEndpoints"]
    labels = {"namespace": "disttrain-system", "pod": "ml-operator-5d9c7-x2x4z"}
    scrape = {
        "job_name": "disttrain-system/ml-operator",
        "honor_labels": endpoint.get("honorLabels", False),
        "static_configs": [{"targets": [f"127.0.0.1:{operator.port}"], "labels": labels}],
    }
    # A scrape may last no longer than the interval, and one that fails is simply repeated.
    every = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    return {"global": every, "scrape_configs": [scrape], "rule_files": ["rules.yaml"]}


def test_every_query_finds_what_the_operator_did(chart, tmp_path):
    async def main():
        async with FakeApiServer(tmp_path) as server:
            nodes = FakeNodes(server.api, lambda: 0)

            def on_create(pod):
                if pod.startswith("stuck"):
                    nodes.report(pod, bind=False, conditions=[NO_ROOM])
                else:
                    nodes.start(pod)

            nodes.on_create = on_create
            for name in "stuck", "doomed":
                server.api.create(PLURAL, job(name, command=["train"]))
            # Only by this default does the first crash end the job.
            defaults = json.dumps({"runPolicy": {"backoffLimit": 0}})
            with (
                operator_process(server, DISTTRAIN_JOB_DEFAULTS=defaults) as operator,
                prometheus(tmp_path, server.free_port(), scraping(chart, operator)) as monitor,
            ):
                doomed = server.api.objects[PLURAL, "doomed"]
                await until(lambda: doomed.get("status", {}).get("phase") == "Running")
                (pod,) = (name for _, name in server.api.objects if re.match("doomed.*ter$", name))
                nodes.exit(pod, 137, why="OOMKilled")
                await check_dashboard(chart, monitor)
                await check_alerts(chart, monitor)
                operator.process.terminate()  # while its API server still answers
                await until(operator.process.poll, lambda code: code is not None)

    (tmp_path / "rules.yaml").write_text(json.dumps(chart["PrometheusRule"]["spec"]))
    prometheus_program("prometheus")
    asyncio.run(main())


async def check_dashboard(chart, monitor):
    dashboard = json.loads(chart["ConfigMap"]["data"]["disttrain.json"])
    variable = dashboard["templating"]["list"][1]
    exact = {
        "Jobs": {
            (phase,): float(phase in ("Pending", "Failed"))
            for phase in ("Pending", "Running", "Restarting", "Suspended", "Succeeded", "Failed")
        },
        "Waiting jobs, by reason": {("team", "Pending", "Unschedulable"): 1},
        "Broken attempts in the last hour": {("Crash", "OOMKilled"): 1},
        "Jobs that ended in the last hour": {("Failed", "BackoffLimitExceeded"): 1},
    }
    for panel in dashboard["panels"]:
        wanted = exact.pop(panel["title"], None)
        for target in panel["targets"]:
            text = target["expr"].replace("$namespace", variable["allValue"])
            text = text.replace("$__rate_interval", "10m")
            await until(lambda text=text: monitor.query(text), wanted.__eq__ if wanted else bool)
    assert not exact
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    await until(
        lambda: monitor.get(f"label/{label}/values", **{"match[]": metric}),
        lambda found: found == ["team"],
    )


async def check_alerts(chart, monitor):
    for rule in chart["PrometheusRule"]["spec"]["groups"][0]["rules"]:
        # Without its threshold, each has something to measure.
        measure = re.sub(r"^absent|> [\d.]+\s*$", "", rule["expr"])
        await until(lambda measure=measure: monitor.query(measure))
    firing = 'sum by (alertname, namespace, reason) (ALERTS{alertstate="firing"})'
    wanted = {("DisttrainJobFailed", "team", "BackoffLimitExceeded"): 1}
    await until(lambda: monitor.query(firing), wanted.__eq__)
