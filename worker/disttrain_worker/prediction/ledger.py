"""The checkpoint of a `predict` job: the parts that are staged, and whose rows they hold."""

import logging
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from disttrain.reports import Progress
from disttrain_worker.publish import StagedFile
from disttrain_worker.runtime.checkpoints import State
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.upload import PART_ROWS, PREDICTIONS

log = logging.getLogger(__name__)


class Ledger:
    """Resumes when it is made, and saves after each part. All ranks use it together."""

    def __init__(self, runtime: Runtime, model_digest: str, *marks: str) -> None:
        self._runtime, ranks = runtime, runtime.env.world_size
        self._fingerprint = runtime.inputs.fingerprint(model_digest, *marks, str(ranks))
        self.rows = [0] * ranks  # that each rank has delivered
        self._counts: list[int] = []  # what all ranks have counted of those rows
        if state := runtime.checkpoints.load(self._fingerprint, self._is_staged):
            self.rows, runtime.upload.staged = state["ledger"]["rows"], _files(state)
            self._counts = state["ledger"].get("counts", [])
            log.info("Resuming after %s rows", f"{sum(self.rows):,}")

    def deliver(
        self,
        batches: Iterable[pa.RecordBatch],
        schema: pa.Schema,
        total: int,
        counts: NDArray[np.int64] | None = None,
        part_rows: int = PART_ROWS,
    ) -> None:
        """`batches` are this rank's rows after those that it has delivered.

        Making a batch may add to `counts`. They are saved with each part, and after a restart rank
        0's begin with those of all earlier parts.
        """
        runtime, gang = self._runtime, self._runtime.gang
        if counts is not None and self._counts and gang.rank == 0:
            counts += self._counts
        runtime.watchdog.report(Progress(stage="predicting", step=sum(self.rows), total=total))
        for rows in runtime.upload.deliver_rows(PREDICTIONS, batches, schema, self.rows, part_rows):
            self.rows = rows
            self._counts = [] if counts is None else gang.sum_counts(counts).tolist()
            runtime.checkpoints.save(self._fingerprint, self._state)
            runtime.watchdog.report(Progress(stage="predicting", step=sum(rows), total=total))

    def _state(self) -> State:
        files = [file.to_dict() for file in self._runtime.upload.staged]
        return {"ledger": {"files": files, "rows": self.rows, "counts": self._counts}}

    def _is_staged(self, state: State) -> bool:
        assert self._runtime.output
        return all(map(self._runtime.output.has, _files(state)))


def _files(state: State) -> list[StagedFile]:
    return list(map(StagedFile.model_validate, state["ledger"]["files"]))
