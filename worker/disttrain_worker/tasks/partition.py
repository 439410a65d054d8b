"""The `partition` task, from the tables to the published parts."""

import logging

from disttrain.job.partition import PartitionTask
from disttrain.reports import Progress
from disttrain_worker.graph.export import dgl, pyg
from disttrain_worker.graph.layout import LAYOUT
from disttrain_worker.graph.partitioned_graph import move_to_parts
from disttrain_worker.graph.parts.assembly import ASSIGNMENTS, write_parts
from disttrain_worker.graph.parts.files import PARTS
from disttrain_worker.graph.source import assign_parts, read_slices
from disttrain_worker.libraries import require_full_image
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.result import TaskResult, reserve
from disttrain_worker.storage.scratch import scratch_errors

log = logging.getLogger(__name__)


def run(runtime: Runtime) -> TaskResult:
    task, upload = runtime.spec.partition, runtime.upload
    assert task
    _require_libraries(task)
    exports = {"pyg": pyg.FILES, "dgl": dgl.FILES}
    reserve(runtime, [LAYOUT, PARTS, ASSIGNMENTS, *(n for e in task.export for n in exports[e])])
    slices = read_slices(runtime)
    assignment = assign_parts(runtime, slices, task)
    runtime.watchdog.report(Progress(stage="writing"))
    with scratch_errors():
        if "dgl" in task.export:
            dgl.export_chunks(slices, runtime.env.job_name, upload)
            dgl.export_assignment(assignment, task, runtime.env.rank, upload)
            upload.deliver()
        graph = move_to_parts(slices, assignment, task.parts, task.assign_edges)
        cut = write_parts(graph, upload)
        upload.deliver()
        if "pyg" in task.export:
            pyg.export_pyg(graph, upload)

    layout = graph.layout
    share = cut / max(layout.totals["edges"], 1)
    log.info("Cut %.1f%% of the edges; balance %.3f", 100 * share, layout.balance)
    if runtime.output:
        upload.add_contents({LAYOUT: layout.to_json().encode()})
    details = {
        "rows": layout.totals,
        "parts": task.parts,
        "method": "assignments" if task.assignments else task.method,
        "edgeCut": share,
        "balance": layout.balance,
    }
    return TaskResult(graph.totals, details)


def _require_libraries(task: PartitionTask) -> None:
    if "pyg" in task.export:
        require_full_image("the pyg export", "torch", "torch", library="PyTorch")
    if task.method == "mincut" and task.parts > 1 and not task.assignments:
        require_full_image("method: mincut", "torch", "pymetis")
