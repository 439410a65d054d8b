"""How columns become float32 features. Saved with the model, so scoring repeats it exactly."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.features import values as arrow
from disttrain_worker.tables.columns import Names

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Block: TypeAlias = "NDArray[np.float32] | csr_matrix"


class Table(arrow.Located, Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def iter_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]: ...


class Feature(Record):
    """One column, which fills `width` features. Missing and unseen values become NaN."""

    column: str
    kind: Literal["number", "category", "instant", "list", "sparse"]
    width: int = 1
    categories: list[str] | list[int] | None = None  # a category becomes its index here
    # An instant becomes seconds since this one, in microseconds since 1970. Counted from 1970,
    # float32 would round to two minutes.
    origin: int | None = None
    zone: str | None = None  # of the training column

    @property
    def names(self) -> list[str]:
        if self.kind == "list":
            return [f"{self.column}_{index}" for index in range(self.width)]
        return [self.column]

    def encode(self, values: pa.Array) -> Block:
        match self.kind:
            case "number":
                return arrow.numbers(values)[:, None]
            case "category":
                return self._codes(values)[:, None]
            case "instant":
                since = pc.subtract(arrow.microseconds(values, self.zone), self.origin)
                return arrow.numbers(pc.divide(since.cast(pa.float64(), safe=False), 1e6))[:, None]
            case "list":
                return self._spread(values)
            case "sparse":
                return self._sparse(values)

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array([str(name) for name in self.categories or []], pa.string())

    @cached_property
    def _by_key(self) -> dict[str, int | None]:
        """None where two categories differ only in spelling."""
        codes: dict[str, int | None] = {}
        for code, name in enumerate(self.categories or []):
            key = arrow.spelling_key(str(name))
            codes[key] = None if key in codes else code
        return codes

    @cached_property
    def _by_folded_key(self) -> dict[str, int | None]:
        """Empty where letter case tells any two categories apart."""
        codes = {key.casefold(): code for key, code in self._by_key.items()}
        return codes if len(codes) == len(self._by_key) else {}

    def _respelt(self, name: str) -> int | None:
        key = arrow.spelling_key(name)
        return self._by_key.get(key, self._by_folded_key.get(key.casefold()))

    def _codes(self, values: pa.Array) -> NDArray[np.float32]:
        names, indices = arrow.distinct(values)
        codes = pc.index_in(names, self._vocabulary)
        if codes.null_count:
            missed = codes.is_null()
            respelt = [
                self._respelt(name) if name is not None else None
                for name in names.filter(missed).to_pylist()
            ]
            codes = pc.replace_with_mask(codes, missed, pa.array(respelt, codes.type))
        return np.asarray(codes.cast(pa.float32()).take(indices))

    def _spread(self, values: pa.Array) -> NDArray[np.float32]:
        block = np.full((len(values), self.width), np.nan, np.float32)
        if values.null_count < len(values):
            lengths = np.asarray(pc.list_value_length(values).fill_null(0))
            arrow.refuse_any(
                (lengths != 0) & (lengths != self.width),
                f"holds a list whose length is not {self.width}, as in other rows",
            )
            try:
                block[lengths > 0] = arrow.numbers(values.flatten()).reshape(-1, self.width)
            except arrow.BadValueError as error:
                error.row = int(np.flatnonzero(lengths)[error.row // self.width])
                raise
        return block

    def _sparse(self, values: pa.Array) -> "csr_matrix":
        from scipy.sparse import csr_matrix

        if not pa.types.is_map(values.type):
            raise pa.ArrowTypeError("it is not sparse, as LibSVM data is")
        offsets = np.asarray(values.offsets)
        first, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        indices = np.asarray(values.keys.slice(first, count))
        try:
            entries = arrow.numbers(values.items.slice(first, count))
        except arrow.BadValueError as error:
            error.row = int(np.searchsorted(offsets, first + error.row, side="right")) - 1
            raise
        shape = (len(values), max(self.width, int(indices.max(initial=0)) + 1))
        matrix = csr_matrix((entries, indices, offsets - first), shape)
        return matrix if shape[1] == self.width else matrix[:, : self.width]


def match_columns(wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    """Each wanted column, as the table spells it."""
    found = list(map(Names(present).find, wanted))
    if missing := [name for name, match in zip(wanted, found, strict=True) if match is None]:
        raise DataError(f"the table lacks columns that the model needs: {missing[:10]}")
    return [match for match in found if match is not None]


def encode_batches(features: Sequence[Feature], table: Table) -> Iterator[Block]:
    columns = match_columns([feature.column for feature in features], table.schema.names)
    row = 0
    for batch in table.iter_batches(columns):
        yield encode(features, batch.select(columns), table, row)
        row += batch.num_rows


def encode(
    features: Sequence[Feature], batch: pa.RecordBatch, table: arrow.Located, first_row: int
) -> Block:
    """`batch` has one column for each feature, in order."""
    if features[0].kind == "sparse":
        with arrow.blaming(features[0].column, table, first_row):
            return features[0].encode(batch.column(0))
    block = np.empty((batch.num_rows, width_of(features)), np.float32, order="F")
    start = 0
    for feature, values in zip(features, batch.columns, strict=True):
        with arrow.blaming(feature.column, table, first_row):
            block[:, start : start + feature.width] = feature.encode(values)
        start += feature.width
    return block


def width_of(features: Sequence[Feature]) -> int:
    return sum(feature.width for feature in features)
