"""The columns that `predict.reasons` adds: each row's strongest columns, with their values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain_worker.features.encoding import Block, Feature
from disttrain_worker.training.scorer import Scorer

_FIELDS = {"": pa.string(), "_value": pa.string(), "_contribution": pa.float64()}
_SHOWN_ELEMENTS = 8  # of a list
_PART_WORK = 4e9  # about a minute of one core, which is the most that a restart should repeat
_LEAST_PART_ROWS = 2000
_PIECE_REASONS = 1 << 17


class Reasons:
    def __init__(self, model: Scorer, count: int) -> None:
        """Refuses a model that cannot be explained."""
        self._features, self._explainer = model.signature.features, model.for_reasons()
        self._names = pa.array(self._explainer.columns, pa.string())
        self._count = min(count, len(self._names))
        self.fields = [
            pa.field(f"reason_{place + 1}{suffix}", kind)
            for place in range(self._count)
            for suffix, kind in _FIELDS.items()
        ]
        work = self._explainer.row_work / self._explainer.outputs
        self.part_rows = max(int(_PART_WORK / max(work, 1)), _LEAST_PART_ROWS)
        most = min(self.part_rows // 4, _PIECE_REASONS // self._count)
        self.piece_rows = min(self._explainer.piece_rows, most)  # to give `columns` at a time

    def columns(self, inputs: pa.RecordBatch, block: Block) -> dict[str, pa.Array]:
        """`inputs` has a column for each feature, and `block` is what they became."""
        contributions = self._explainer.explain(block)[:, :-1]
        strongest = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, : self._count].T
        amounts = np.take_along_axis(contributions.T, strongest, axis=0)
        rows = np.tile(np.arange(inputs.num_rows), self._count)
        values = self._values(inputs, rows, strongest.ravel())
        found = []
        for place, (columns, amount) in enumerate(zip(strongest, amounts, strict=True)):
            idle = amount == 0  # a column that changes nothing is no reason
            own = np.arange(len(amount)) + place * len(amount)
            found += [
                self._names.take(pa.array(columns, mask=idle)),
                values.take(pa.array(own, mask=idle)),
                pa.array(amount, mask=idle),
            ]
        return {field.name: column for field, column in zip(self.fields, found, strict=True)}

    def _values(
        self, inputs: pa.RecordBatch, rows: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> pa.Array:
        """As text, the value of each of these rows in the column beside it."""
        order = columns.argsort(kind="stable")
        present, starts = np.unique(columns[order], return_index=True)
        texts = []
        for column, own in zip(present.tolist(), np.split(rows[order], starts[1:]), strict=True):
            at = 0 if self._features[0].kind == "sparse" else column
            values = self._features[at].unpacked(inputs.column(at).take(own))
            texts.append(_text(self._features[at], values, self._explainer.slots[column].start))
        return pa.concat_arrays(texts).take(order.argsort())


def _text(feature: Feature, values: pa.Array, slot: int) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    if feature.kind == "sparse":
        values = pc.map_lookup(values, pa.scalar(slot, values.type.key_type), "last")
    if feature.kind == "list":
        first = pc.list_slice(values.cast(pa.list_(values.type.value_type)), 0, _SHOWN_ELEMENTS)
        elements = first.flatten().cast(pa.string()).fill_null("null")
        joined = pc.binary_join(pa.ListArray.from_arrays(first.offsets, elements), ", ")
        end = ", ...]" if feature.width > _SHOWN_ELEMENTS else "]"
        is_filled = pc.greater(pc.list_value_length(first), 0)
        return pc.if_else(is_filled, pc.binary_join_element_wise("[", joined, end, ""), None)
    if pa.types.is_floating(values.type):
        values = pa.array(np.asarray(values), from_pandas=True)  # NaN is a missing value
    return values.cast(pa.string())
