"""The process of one rank: it meets the others, does the task, and says how that ended."""

import gc
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from disttrain.environment import HOST_VARIABLE, OUTCOME_VARIABLE, RankEnvironment
from disttrain.errors import JobError, SpecError
from disttrain.job import JobSpec
from disttrain.reports import EXIT_CODES, Ending, Outcome, Progress, Result
from disttrain_worker.libraries import (
    import_numpy_for_sorting,
    import_xgboost_alone,
    keep_pandas_out,
    loading_problem,
    require_torch,
)
from disttrain_worker.runtime.memory import Allowance
from disttrain_worker.runtime.monitor.outcome_file import write_outcome
from disttrain_worker.runtime.rendezvous import meet, raise_open_file_limit
from disttrain_worker.runtime.watchdog import Interrupted, Watchdog

if TYPE_CHECKING:
    from disttrain_worker.publish import Output
    from disttrain_worker.runtime.context import Runtime
    from disttrain_worker.runtime.result import TaskResult

log = logging.getLogger("disttrain_worker")

# A library may fail because a peer has died, and the watchdog may learn of that a moment later.
LATE_NEWS_SECONDS = 1.0
_ending = threading.Lock()  # never released: the first thread to take it ends the process
_exit_hooks: list[Callable[[Outcome], None]] = []  # each returns within a few seconds


def main() -> NoReturn:
    env = RankEnvironment.from_variables(os.environ)
    # A descriptor of our own, since a user's code may redirect or close the standard output.
    output = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    log.addHandler(logging.StreamHandler(output))
    log.setLevel(logging.WARNING if env.rank else logging.INFO)
    log.propagate = False
    raise_open_file_limit()  # before the monitor starts, which inherits it
    watchdog = Watchdog(env.rank, env.spec.run_policy.stall_timeout_seconds, _end)
    watchdog.start()
    try:
        outcome = Outcome(ending=Ending.SUCCEEDED, result=_work(env, watchdog))
    except Interrupted as interruption:
        outcome = watchdog.trouble or interruption.outcome
    except JobError as error:
        ending = Ending.FATAL if error.permanent else Ending.CRASHED
        outcome = Outcome(ending=ending, reason=error.reason, message=str(error))
        log.error("error: %s", error)
    except BaseException as error:
        outcome = watchdog.await_trouble(LATE_NEWS_SECONDS) or _crash(error)
    _end(outcome)


def _work(env: RankEnvironment, watchdog: Watchdog) -> Result | None:
    host, allowance = os.environ[HOST_VARIABLE], Allowance.of(env, watchdog)
    allowance.check_libraries(env)
    if allowance.lean:
        log.info("An earlier attempt ran out of memory, so this one keeps less there")
    links = meet(env, host, lambda rank: watchdog.report(Progress(stage="meeting", awaiting=rank)))
    watchdog.watch(links.pulse)
    watchdog.report(Progress(stage="loading"))

    # Imported late: from here on a rank that freezes is noticed.
    if env.spec.xgboost:
        import_numpy_for_sorting()
    from disttrain_worker.runtime.communicator import Communicator
    from disttrain_worker.runtime.context import Runtime
    from disttrain_worker.runtime.result import Usage, publish

    usage, gang = Usage(), Communicator(env.rank, env.world_size, links)
    runtime = Runtime.open(env, host, gang, watchdog, allowance)
    output, details = runtime.output, {}
    if output and env.spec.tracking:
        runtime = _tracked(runtime, output)
    # An attempt can be lost between publishing and exiting.
    if not gang.broadcast(output is not None and output.published() is not None):
        gc.disable()  # a library's objects live for ever, and sweeping them slows its import
        task = _import_task(env.spec)
        gc.freeze()
        gc.enable()
        details = publish(runtime, task(runtime), usage)
    if output is None:
        gang.broadcast(None)  # no rank succeeds before the result is out
        return None
    watchdog.finish()
    gang.broadcast(None)
    output.delete_frames(env.spec.read_by_all)
    reported = (output.published() or {}) | {"output": env.spec.output}
    if runtime.tracker:
        from disttrain_worker.tasks.hand_over import hand_over

        watchdog.report(Progress(stage="tracking"))
        reported["tracking"] = hand_over(runtime.tracker, output, details)
    return Result.model_validate(reported)


def _tracked(runtime: "Runtime", output: "Output") -> "Runtime":
    from disttrain_worker.tracking import tracker_for

    tracker = tracker_for(runtime.env)

    def end_run(outcome: Outcome) -> None:
        with runtime.watchdog.protecting():  # or the monitor would allow only three seconds
            tracker.abort(outcome)

    _exit_hooks.append(end_run)
    tracker.start(output)
    runtime.watchdog.tracking_url = tracker.link.url
    return replace(runtime, tracker=tracker)


def _import_task(spec: JobSpec) -> "Callable[[Runtime], TaskResult]":
    """Each task loads only the libraries that it needs."""
    if spec.torch or spec.gnn or (spec.predict and spec.graph):
        require_torch("this job")
    if spec.function:
        from disttrain_worker.tasks import function

        return partial(function.run, function.context_class(spec))
    if spec.xgboost:
        import_xgboost_alone()
    keep_pandas_out()
    if spec.learner:
        from disttrain_worker.tasks import train
        from disttrain_worker.training.learner import learner_class

        return partial(train.run, learner_class(spec.learner))
    if spec.predict and spec.graph:
        from disttrain_worker.tasks import predict_graph

        return predict_graph.run
    if spec.predict:
        from disttrain_worker.tasks import predict

        return predict.run
    from disttrain_worker.tasks import partition

    return partition.run


def _crash(error: BaseException) -> Outcome:
    log.error("The rank crashed.", exc_info=error)
    if problem := loading_problem(error):
        return Outcome(ending=Ending.FATAL, reason=SpecError.reason, message=problem)
    first_line = str(error).strip().partition("\n")[0]
    return Outcome(ending=Ending.CRASHED, message=f"{type(error).__name__}: {first_line}")


def _end(outcome: Outcome) -> NoReturn:
    """Exit from any thread. A library's own shutdown could wait for a lost peer for ever."""
    _ending.acquire()
    write_outcome(os.environ[OUTCOME_VARIABLE], outcome.to_bounded_json(), replace=True)
    for hook in _exit_hooks:
        with suppress(Exception):
            hook(outcome)
    with suppress(Exception):  # a user's code may have closed it, or put anything in its place
        sys.stdout.flush()
    os._exit(EXIT_CODES[outcome.ending])


if __name__ == "__main__":
    main()
