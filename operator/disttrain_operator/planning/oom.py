"""What is known of a pod that was killed for want of memory, put to the shared rules."""

from disttrain.job import JobSpec
from disttrain.memory import MemoryUse
from disttrain.oom import judge_kill
from disttrain.restarts import OOM_KILLED, Cause
from disttrain.status import JobStatus
from disttrain_operator.views.pods import PodView


def with_memory(cause: Cause, spec: JobSpec, pod: PodView | None, status: JobStatus) -> Cause:
    if cause.reason != OOM_KILLED or pod is None or pod.exit is None:
        return cause
    note = MemoryUse.left_in(pod.exit.report) or MemoryUse()
    if note.limit is None:  # a user's command leaves no note
        note = note.model_copy(update={"limit": pod.memory_limit})
    restarts = [broken.summary for broken in status.history]
    return judge_kill(cause, spec, note, restarts, local=False)
