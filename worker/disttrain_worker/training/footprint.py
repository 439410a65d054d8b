"""What training on a table takes of a rank's memory, even with the rows on scratch disk.

There are two figures. The *floor* is well under any peak that was measured, so a job that exceeds
it is refused. The *need* is over them, and is what a user is told to ask for.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from disttrain.job import Data
from disttrain.memory import MIB
from disttrain.oom import library_bytes
from disttrain_worker.features.labels import MAX_CLASSES
from disttrain_worker.features.values import is_number, is_text
from disttrain_worker.runtime.context import Runtime
from disttrain_worker.runtime.memory import Need
from disttrain_worker.sources import Shard
from disttrain_worker.sources.text.numbers import MISSING

_BATCH_BYTES = 64 * MIB  # batches on their way, and XGBoost's pages
# For each row: labels, scores, gradients and orders. Peaks grow by 58 to 70 bytes a row.
_ROW_BYTES, _LEAST_ROW_BYTES, _LEAST_BESIDE_GPU = 80, 40, 8
_CLASS_BYTES, _QUANTILE_BYTES = 24, 48
_RANKED_COPIES = 4  # a ranking job sorts its whole shard in memory
_SEARCHED_BYTES = 70, 70  # for each row of a rank, and for each of all ranks


@dataclass(frozen=True)
class Footprint:
    """`rows` are a rank's, of all the job's tables."""

    runtime: Runtime
    rows: int
    schema: pa.Schema
    classes: int = 0

    def need(self, in_memory: float = 0) -> Need:
        spec = self.runtime.spec
        fixed, row_bytes = library_bytes(spec)[1] + _BATCH_BYTES, _ROW_BYTES
        row_bytes += _CLASS_BYTES * self.classes * (self.classes > 2)
        row_bytes += _QUANTILE_BYTES * len((spec.xgboost and spec.xgboost.levels) or ())
        if spec.data and spec.data.group:
            row_bytes += _RANKED_COPIES * sum(map(_value_bytes, self.schema.types))
        if spec.tune:
            row_bytes += _SEARCHED_BYTES[0]
            fixed += _SEARCHED_BYTES[1] * self.rows * self.runtime.gang.world_size
        return Need(fixed, row_bytes * self.rows, in_memory)

    def report(self, in_memory: float = 0) -> None:
        """`in_memory` is the limit with which the learner keeps its rows off the disk."""
        self.runtime.allowance.expect(self.need(in_memory))


def check_room(runtime: Runtime, data: Data, train: Shard) -> None:
    """Before the rows are read, refuse a table that cannot fit. All ranks call this together."""
    gang, allowance = runtime.gang, runtime.allowance
    Footprint(runtime, train.num_rows, train.schema).report()
    libraries = library_bytes(runtime.spec)[0]
    row_bytes = _LEAST_BESIDE_GPU if runtime.gpus else _LEAST_ROW_BYTES
    # Some rank has at least the mean of the rows, however they are moved or held out.
    ranks = gang.allgather([train.num_rows, min(allowance.ceiling, 2**62)])
    rows, ceilings = zip(*ranks, strict=True)
    fitting = (max(ceilings) - libraries) / row_bytes
    if sum(rows) / len(rows) <= fitting or not data.label:
        return
    usable, classes = _usable_rows(train, data, enough=2 * fitting)
    if (mean := gang.sum_counts([usable])[0] / len(rows)) <= fitting:
        return
    footprint = Footprint(runtime, max(rows), train.schema, max(gang.allgather(classes)))
    what = f"its {math.ceil(sum(rows) / len(rows)):,} rows, even with their features on disk"
    raise allowance.refusal(what, libraries + row_bytes * mean, footprint.need())


def _usable_rows(train: Shard, data: Data, enough: float) -> tuple[int, int]:
    """How many rows surely have a label and a weight, and the classes that these seem to have."""
    assert data.label
    count, seen = 0, set[object]()
    for batch in train.iter_batches([*filter(None, [data.label, data.weight])]):
        label = batch[data.label]
        usable = ~np.asarray(label.is_null(nan_is_null=True))
        if is_text(label.type):
            words = pc.utf8_trim_whitespace(label)
            usable &= ~np.asarray(pc.is_in(words, pa.array([*MISSING, "NA"], words.type)))
        if data.weight:
            weight = batch[data.weight]
            usable &= is_number(weight.type) and np.asarray(weight.cast(pa.float64(), False)) > 0
        if len(seen) <= MAX_CLASSES and (is_text(label.type) or data.label in data.categorical):
            seen.update(label.unique().to_pylist())
        if (count := count + int(usable.sum())) >= enough:
            break
    return count, len(seen) if len(seen) <= MAX_CLASSES else 0


def _value_bytes(kind: pa.DataType) -> int:
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) else 32
