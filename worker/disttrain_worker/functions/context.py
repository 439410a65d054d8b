"""`JobContext`, the one argument of a user's function. It means the same in every framework."""

import json
import logging
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pyarrow as pa
from numpy.typing import ArrayLike

from disttrain.errors import SpecError
from disttrain.job import XGBoostTask
from disttrain.reports import Progress
from disttrain_worker.features.in_memory import as_table
from disttrain_worker.functions.call_check import RETURN, CallCheck
from disttrain_worker.functions.dataset import Dataset
from disttrain_worker.functions.loading import UserFunction
from disttrain_worker.functions.metrics import Reported, evaluate
from disttrain_worker.metrics import evaluator_for
from disttrain_worker.prediction.parent import read_parent
from disttrain_worker.publish.manifest import is_result_name
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.result import reserve
from disttrain_worker.runtime.upload import parts_in
from disttrain_worker.training.learner import Export
from disttrain_worker.training.tables import Tables, open_tables

if TYPE_CHECKING:
    from disttrain_worker.functions.graph import GraphContext

log = logging.getLogger(__name__)


class _Due(IntEnum):
    NO = 0
    YES = 1
    AND_STOP = 2


@dataclass(frozen=True)
class Call:
    """What one call of the function needs. A search makes many, with the same code and rows."""

    function: UserFunction
    tables: Tables | None
    check: CallCheck
    trial: int | None = None

    @classmethod
    def open(cls, kind: type["JobContext"], runtime: Runtime) -> Self:
        """All ranks call this together."""
        assert runtime.spec.function
        reserve(runtime, kind._MODEL_FILES)
        kind._start(runtime)
        function = UserFunction(runtime.spec.function)
        tables = open_tables(runtime) if runtime.spec.data else None
        return cls(function, tables, CallCheck(runtime.gang))


class JobContext(ABC):
    """What a function gets as `job`. Every rank uses its methods, in the same order.

    Attributes:
        rank, world_size: This rank's number, from 0, and how many there are.
        attempt: The job's attempt, from 1.
        seed, params: From the job. With `tune`, `params` has the trial's or the winner's too.
        trial: With `tune`, the trial's number, from 1. None in the call whose model is published.
        rounds, epochs: Two names for the job's `xgboost.rounds` or `torch.epochs`.
        device: Where to compute: a `torch.device`, or for XGBoost `"cpu"` or `"cuda"`.
        parent: The model in the task's `from`, as a Booster or a state dict; or None.
    """

    _MODEL_FILES: ClassVar[Sequence[str]]
    device: Any
    parent: Any = None

    def __init__(self, runtime: Runtime, call: Call) -> None:
        spec, task = runtime.spec, runtime.spec.xgboost or runtime.spec.torch
        assert task and task.function
        self.rank: int = runtime.env.rank
        self.world_size: int = runtime.env.world_size
        self.attempt: int = runtime.env.attempt
        self.seed: int = spec.seed
        self.params: dict[str, Any] = dict(task.params)
        self.rounds: int = task.most_rounds if isinstance(task, XGBoostTask) else task.most_epochs
        self.epochs: int = self.rounds
        self.trial: int | None = call.trial
        self._runtime = runtime
        # More trials keep the spec's fingerprint, but may find another winner.
        self._tuned = [json.dumps(task.params, sort_keys=True)] if spec.tune else []
        self._function, self._tables, self._call_check = call.function, call.tables, call.check
        self._parent = read_parent(runtime)
        self._graph: GraphContext | None = None
        self._reported = Reported()
        self._running = ExitStack()  # what lasts until the function returns
        self._due: _Due | None = None  # None until the function first asks
        self._published = list(self._MODEL_FILES)

    def dataset(self, name: str = "train") -> Dataset:
        """This rank's rows of `train`, `validation` or `test`."""
        if self.trial and name == "test":
            raise SpecError("a trial gets no test rows; ask for them only if job.trial is None")
        if self._tables is None or name not in self._tables.shards:
            raise SpecError(
                f"the function asks for the dataset {name!r}, which `data` does not give"
            )
        return Dataset(name, self._tables.shards[name], self)

    @property
    def graph(self) -> "GraphContext":
        """This rank's parts of the job's `graph`, with samples and the lookup service."""
        if self._graph is None:
            raise AttributeError("job.graph needs a torch function in a job that has a `graph`")
        return self._graph

    def report(self, *, step: int | None = None, total: int | None = None, **metrics: Any) -> None:
        """Show rank 0's figures in the job's status; the last ones go into the manifest."""
        self._reported.add(step, values := {name: float(value) for name, value in metrics.items()})
        if tracker := self._runtime.tracker:
            tracker.log_report(self._reported.step, values)
        self._runtime.watchdog.report(
            Progress(stage="training", step=step, total=total, metrics=self._reported.latest)
        )

    def evaluate(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        *metrics: str,
        weights: ArrayLike | None = None,
        queries: ArrayLike | None = None,
    ) -> dict[str, float]:
        """Metrics such as `auc` over all ranks' rows together.

        `weights` and `queries`, like the rest, have one value for each of this rank's rows.
        """
        evaluator = evaluator_for(self.params, self._runtime.gang)
        return evaluate(evaluator, self._call_check, metrics, labels, scores, weights, queries)

    @property
    def checkpoint_due(self) -> bool:
        """Whether a checkpoint is worth its cost now, or the job is being stopped.

        Read it on every rank, or on rank 0 alone. Rank 0 decides, and the others wait for it.
        """
        runtime = self._runtime
        self._stop_if_asked()
        if self._due is None:  # a function that never asks is not waited for
            self._running.enter_context(runtime.watchdog.protecting())
        due = _Due.AND_STOP if runtime.watchdog.trouble else _Due(runtime.checkpoints.is_due())
        self._due = _Due(self._call_check.from_rank_0("job.checkpoint_due", due))
        return bool(self._due)

    def save_checkpoint(self, **state: Any) -> None:
        """Keep rank 0's values, for `load_checkpoint` after a restart.

        They may be Boosters or tensors, arrays, numbers, text, lists, tuples, sets and dicts of
        those, and objects with a `state_dict()`, such as a network or an optimiser. When the job
        is being stopped, it does not return.
        """
        if pack := self._packer(state):
            self._runtime.checkpoints.save(
                self._fingerprint, lambda: pack() | {"helpers": self._function.helpers()}
            )
        self._runtime.watchdog.note_checkpoint()
        self._stop_if_asked()

    def load_checkpoint(self, **holders: Any) -> dict[str, Any]:
        """Restore each of `holders` with `load_state_dict`, and return the other saved values.

        At the first start, or after the data, the spec or the code changed, it returns `{}`.
        """
        self._call_check("job.load_checkpoint")
        state = self._runtime.checkpoints.load(
            self._fingerprint, lambda state: self._function.has_helpers(state.get("helpers", {}))
        )
        if state is None:
            return {}
        log.info("Resuming from a checkpoint")
        return self._restore(state, holders)

    def publish_table(self, name: str, rows: Any = None) -> None:
        """Publish all ranks' `rows` beside the model, as Parquet files in the folder `name`.

        `rows` is this rank's pandas or Polars frame, Arrow table, list of records or dict of
        columns, or None.
        """
        table = None
        if rows is not None:
            table = as_table(rows, f"the table {name!r}").replace_schema_metadata()
        own = None if table is None else [table.num_rows, table.schema.serialize().hex().decode()]
        schema = _common_schema(name, self._call_check(f"job.publish_table({name!r})", own))
        self._reserve(name, parts_in(name))
        table = table.cast(schema) if table and table.num_rows else schema.empty_table()
        if not self.trial:
            self._runtime.upload.deliver_table(name, table)

    def publish_file(self, name: str, content: bytes | str | os.PathLike[str]) -> None:
        """Publish rank 0's `content` beside the model: bytes, text, or the file at a `Path`."""
        self._reserve(name, name)
        if self.rank or self.trial:
            return
        path = self._runtime.upload.add(name)
        if isinstance(content, os.PathLike):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def _reserve(self, name: str, pattern: str) -> None:
        if not is_result_name(name) or any(sign in name for sign in "*?["):
            raise SpecError(f"{name!r} cannot be published: use a plain path inside the output")
        for taken in self._published:
            if Path(name).is_relative_to(taken) or Path(taken).is_relative_to(name):
                raise SpecError(f"{name!r} cannot be published, since the result has {taken!r}")
        self._published.append(name)
        reserve(self._runtime, [pattern])

    def _stop_if_asked(self) -> None:
        if self._due is _Due.AND_STOP:
            self._runtime.watchdog.await_trouble()
            self._runtime.watchdog.check()

    @cached_property
    def _fingerprint(self) -> str:
        return self._runtime.inputs.fingerprint(self._function.digest, *self._tuned)

    def _filled(self, holders: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        """The values that are left once each holder has taken its own."""
        for name, holder in holders.items():
            if name not in values:
                raise SpecError(f"job.load_checkpoint: the checkpoint has no {name!r}")
            holder.load_state_dict(values.pop(name))
        return values

    @classmethod
    @abstractmethod
    def _start(cls, runtime: Runtime) -> None:
        """Join the library's collective, and seed what the function may draw from."""

    @abstractmethod
    def _packer(self, values: Mapping[str, Any]) -> Callable[[], State] | None:
        """What turns these values into a checkpoint's state on rank 0; None to save none."""

    @abstractmethod
    def _restore(self, state: State, holders: Mapping[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _export(self, returned: Any) -> Export:
        """The files of the model that the function returned. Only rank 0 has any."""


def run_function(
    kind: type[JobContext], runtime: Runtime, call: Call
) -> tuple[Export, dict[str, int]]:
    """Call the user's function on this rank. Gives what to publish, and the rank's row counts.

    It is no method, so that a user's `job` shows only what is meant for users.
    """
    job = kind(runtime, call)
    runtime.watchdog.report(Progress(stage="training"))
    with job._running:
        returned = job._function(job)
        job._call_check(RETURN)  # a model is published only if every rank got through
    runtime.collectives.close()
    export = job._export(returned)
    rows, own_rows = (job._tables.rows, job._tables.own_rows) if job._tables else ({}, {})
    details = {"rows": rows, **export.details, **job._reported.details()}
    if job._parent:
        details["parent"] = job._parent.record()
    return Export(export.files, details), own_rows


def state_dicts(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v.state_dict() if hasattr(v, "state_dict") else v for name, v in values.items()}


def _common_schema(name: str, shares: list[Any]) -> pa.Schema:
    """`shares` has each rank's row count and schema. A rank without rows may not know the types."""
    given = [share for share in shares if share]
    packed = [schema for rows, schema in given if rows] or [schema for _, schema in given[:1]]
    schemas = [pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema))) for schema in packed]
    if not schemas or any(schema.names != schemas[0].names for schema in schemas):
        raise SpecError(f"job.publish_table({name!r}) needs the same columns from every rank")
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise SpecError(f"job.publish_table({name!r}): the ranks' types differ: {error}") from None
