"""A task's result: reserving its place in the output, and publishing it with a manifest."""

import json
import logging
import resource
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from disttrain.errors import GateError, OutputError
from disttrain.job.gate import gated_table
from disttrain_worker.publish import Output, read_manifest
from disttrain_worker.publish.readback import refuse_reading_own_output
from disttrain_worker.runtime.context import Runtime

log = logging.getLogger(__name__)

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class TaskResult:
    """What a task returns on every rank. Its files are those that it gave to `runtime.upload`."""

    own_rows: Mapping[str, int]  # this rank's, by table
    details: Mapping[str, Any]  # for the manifest; only rank 0's count


class Usage:
    """What this rank spends from now on."""

    def __init__(self) -> None:
        self._started, self._busy = time.monotonic(), time.process_time()

    def so_far(self) -> dict[str, float]:
        return {
            "seconds": round(time.monotonic() - self._started, 3),
            "cpuSeconds": round(time.process_time() - self._busy, 3),
            "peakMemory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT,
        }


def reserve(runtime: Runtime, names: Sequence[str]) -> None:
    """Learn before the work, not after it, that something is in the way of these files or globs."""
    if (output := runtime.output) is None:
        return
    output.check_free(names)
    manifest, task = read_manifest(output.location) or {}, runtime.spec.task
    earlier, gate = manifest.get("task", task), runtime.spec.quality_gate
    is_compared = gate and gate.no_worse and earlier in ("xgboost", "torch")
    if earlier != task and not is_compared:
        raise OutputError(
            f"{output.location} holds the result of an earlier {earlier} job, which this {task}"
            " job would replace; choose another output"
        )
    replaced = [file["path"] for file in manifest.get("files", [])]
    refuse_reading_own_output(runtime.spec, [*names, *replaced])


def publish(runtime: Runtime, result: TaskResult, usage: Usage) -> dict[str, Any]:
    """Publish the result, if it passes the quality gate. All ranks call this together.

    Rank 0 gets the details for the manifest, even if there was no file to publish.
    """
    own = json.dumps({"rows": dict(result.own_rows), **usage.so_far()}).encode()
    ranks = list(map(json.loads, runtime.gang.gather_bytes(own)))
    if runtime.output is None:
        runtime.upload.deliver()
        return {}
    details = _about_job(runtime, ranks) | dict(result.details)
    _pass_gate(runtime, runtime.output, details)
    runtime.upload.deliver()
    if files := sorted(runtime.upload.staged, key=lambda file: file.name):
        finished_at = datetime.now(UTC).isoformat(timespec="seconds")
        runtime.output.publish(files, details | {"finishedAt": finished_at})
    else:
        log.info("The function returned no model, so none is published")
        runtime.checkpoints.discard()
    return details


def _pass_gate(runtime: Runtime, output: Output, details: Mapping[str, Any]) -> None:
    if (gate := runtime.spec.quality_gate) is None:
        return
    metrics, earlier = details["metrics"], details.get("comparison", {}).get("earlier")
    table = "reported" if runtime.spec.function else gated_table(metrics)
    if objection := gate.objection(metrics, table, details.get("weighted", ()), earlier):
        error = GateError(f"{objection}; nothing in {output.location} was replaced")
        if runtime.tracker:
            runtime.tracker.refuse(details, error)
        runtime.checkpoints.discard()
        raise error


def _about_job(runtime: Runtime, ranks: list[Any]) -> dict[str, Any]:
    env, gate = runtime.env, runtime.spec.quality_gate
    return {
        "task": env.spec.task,
        "job": env.job_name,
        "spec": env.spec.model_dump(mode="json", exclude_defaults=True),
        "attempt": env.attempt,
        "restarts": [restart.to_dict() for restart in env.restarts],
        "resumed": runtime.checkpoints.resumed,
        "replicas": env.world_size,
        "ranks": ranks,
        **({"qualityGate": gate.model_dump(exclude_defaults=True)} if gate else {}),
        **({"tracking": runtime.tracker.link.to_dict()} if runtime.tracker else {}),
        **runtime.inputs.details(),
    }
