"""How columns become float32 features. Saved with the model, so scoring repeats it exactly."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from disttrain.errors import DataError
from disttrain.record import Record
from disttrain_worker.features import spark_vectors
from disttrain_worker.features import values as arrow
from disttrain_worker.features.exact import Exact, exact_numbers
from disttrain_worker.features.rescaling import Rescaling
from disttrain_worker.sources.columns import Names

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Block: TypeAlias = "NDArray[np.float32] | csr_matrix"
Numbers: TypeAlias = Callable[[pa.Array], NDArray[Any]]  # float32, or exact

TimePart: TypeAlias = Literal["seconds", "hour", "weekday", "month"]

_CALENDAR = {"hour": pc.hour, "weekday": pc.day_of_week, "month": pc.month}
# An infinite value, as a ratio gives, is the largest or smallest of all. It has no say in scales.
_bounded = partial(arrow.numbers, infinity=arrow.FLOAT32_MAX)
_exact = partial(exact_numbers, infinity=arrow.FLOAT32_MAX)
_exact_and_finite = partial(exact_numbers, infinity=np.nan)
_FEW_ROWS = 32  # Python looks up so few sooner than Arrow builds its hash table of the categories


class Batched(arrow.Located, Protocol):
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
    parts: list[TimePart] | None = None  # what an instant gives, if not its seconds alone
    rescalings: dict[int, Rescaling] | None = None  # by place among this column's features
    # The zone of times that name none. The job that scores says it, so it is not saved.
    local_zone: str | None = Field(None, exclude=True)

    @property
    def names(self) -> list[str]:
        if self.kind == "list":
            return [f"{self.column}_{index}" for index in range(self.width)]
        suffixes = ["" if part == "seconds" else f"_{part}" for part in self.parts or ["seconds"]]
        return [self.column + suffix for suffix in suffixes]

    @property
    def marked_names(self) -> list[str]:
        """The names, marked where a number is rescaled, so that nobody feeds in the raw one."""
        marks = {} if self.kind == "instant" else self.rescalings or {}
        return [marks[at].mark(name) if at in marks else name for at, name in enumerate(self.names)]

    def in_zone(self, local_zone: str | None) -> Self:
        if self.kind != "instant" or local_zone == self.local_zone:
            return self  # and so keep its cached lookups
        return self.model_copy(update={"local_zone": local_zone})

    def encode(self, values: pa.Array) -> Block:
        if self.kind == "category":
            return self._codes(values)[:, None]
        values = self.unpacked(values)
        if self.kind == "sparse":
            return self._sparse(values)
        if not self.rescalings:
            return self._matrix(values, _bounded)
        exact = self._matrix(values, _exact)
        self._refuse_rounded(values, exact)
        block: NDArray[np.float32] = exact.real.astype(np.float32)
        for place, rescaling in self.rescalings.items():
            block[:, place] = rescaling.apply(exact[:, place])
        return block

    def exact_values(self, values: pa.Array, places: Iterable[int]) -> dict[int, Exact]:
        """The values of this column's features at `places`, before they are rescaled or rounded."""
        values = self.unpacked(values)
        if self.kind != "sparse":
            exact = self._matrix(values, _exact_and_finite)
            return {place: exact[:, place] for place in places}
        _, indices, entries = _entries(values, _exact_and_finite)
        return {place: entries[at] for place, at in _positions(indices, places).items()}

    def unpacked(self, values: pa.Array) -> pa.Array:
        """Spark's vectors as lists, or as a sparse column; other values as they are."""
        if self.kind not in ("list", "sparse") or not spark_vectors.is_vector(values.type):
            return values
        arrow.refuse_any(
            np.asarray(spark_vectors.sizes(values).fill_null(self.width)) != self.width,
            f"holds a vector whose size is not {self.width}, as in other rows",
        )
        return (spark_vectors.as_lists if self.kind == "list" else spark_vectors.as_maps)(values)

    def code_of(self, category: str) -> int | None:
        code = self._by_name.get(category)
        return self._respelt(category) if code is None else code

    def _matrix(self, values: pa.Array, numbers: Numbers) -> NDArray[Any]:
        if self.kind == "list":
            return self._spread(values, numbers)
        if self.kind != "instant":
            return numbers(values)[:, None]
        times = self.in_training_zone(values)
        parts = (
            self._seconds(times, values) if part == "seconds" else _CALENDAR[part](times)
            for part in self.parts or ["seconds"]
        )
        return np.column_stack(list(map(numbers, parts)))

    def in_training_zone(self, values: pa.Array) -> pa.Array:
        """An instant's values as timestamps, which show the clock that training's showed."""
        times = arrow.timestamps(values)
        if bool(times.type.tz) != bool(self.zone) and times.null_count < len(times):
            if self.local_zone is None:
                has, had = ("no", "one") if self.zone else ("a", "none")
                arrow.refuse_any(
                    np.asarray(times.is_valid()),
                    f"has times with {has} zone, but had {had} in training; write them as in"
                    " training, or set timeZone to the zone of the times that name none",
                )
            if self.zone:
                # When the clocks change, an hour comes twice or never.
                times = pc.assume_timezone(
                    times, self.local_zone, ambiguous="earliest", nonexistent="latest"
                )
            else:
                times = pc.local_timestamp(times.cast(pa.timestamp("us", self.local_zone)))
        if times.type.tz == self.zone:
            return times
        return times.cast(pa.timestamp("us", self.zone))

    def _seconds(self, times: pa.Array, values: pa.Array) -> pa.Array:
        """Seconds since the origin. `values` are the original times, for their nanoseconds."""
        ticks = times.view(pa.int64())
        since = np.asarray(ticks.fill_null(0) if ticks.null_count else ticks) - (self.origin or 0)
        if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
            since = since + np.fmod(np.asarray(values.cast(pa.int64()).fill_null(0)), 1000) / 1000
        gaps = np.asarray(ticks.is_null()) if ticks.null_count else None
        return pa.array(since / 1e6, pa.float64(), mask=gaps)

    @cached_property
    def gap_codes(self) -> list[int]:
        """The codes of the categories that stand for a missing value, such as `?`."""
        return [code for code, name in enumerate(self.categories or []) if arrow.is_gap(str(name))]

    def _refuse_rounded(self, values: pa.Array, exact: Exact) -> None:
        """Refuse floats too coarse for a rescaled feature: they have already lost its detail."""
        kind = values.type.value_type if self.kind == "list" else values.type
        for place, rescaling in (self.rescalings or {}).items():
            if pa.types.is_floating(kind) and (kind.bit_width < 64 or rescaling.beyond_float64):
                least = 0 if kind.bit_width < 64 else 2.0**53
                arrow.refuse_any(
                    np.abs(exact[:, place]) >= least,
                    f"holds {kind} values, which are too coarse to tell those of training apart;"
                    " read it in the type that it had in training",
                )

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array([str(name) for name in self.categories or []], pa.string())

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {str(name): code for code, name in enumerate(self.categories or [])}

    @cached_property
    def _by_key(self) -> dict[str, int | None]:
        """Each category's code by its spelling key; None for a key that two categories share."""
        codes: dict[str, int | None] = {}
        for code, name in enumerate(self.categories or []):
            key = arrow.spelling_key(str(name))
            codes[key] = None if key in codes else code
        return codes

    @cached_property
    def _by_folded_key(self) -> dict[str, int | None]:
        """`_by_key` ignoring letter case; empty if only case tells two categories apart."""
        codes = {key.casefold(): code for key, code in self._by_key.items()}
        return codes if len(codes) == len(self._by_key) else {}

    def _respelt(self, name: str) -> int | None:
        key = arrow.spelling_key(name)
        return self._by_key.get(key, self._by_folded_key.get(key.casefold()))

    def _codes(self, values: pa.Array) -> NDArray[np.float32]:
        if len(values) <= _FEW_ROWS:
            few = arrow.names(values).to_pylist()
            return np.array([None if n is None else self.code_of(n) for n in few], np.float32)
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

    def _spread(self, values: pa.Array, numbers: Numbers) -> NDArray[Any]:
        if values.null_count == len(values):
            return np.full((len(values), self.width), np.nan, np.float32)
        lengths = np.asarray(pc.list_value_length(values).fill_null(0))
        arrow.refuse_any(
            (lengths != 0) & (lengths != self.width),
            f"holds a list whose length is not {self.width}, as in other rows",
        )
        try:
            filled = numbers(values.flatten()).reshape(-1, self.width)
        except arrow.BadValueError as error:
            error.row = int(np.flatnonzero(lengths)[error.row // self.width])
            raise
        block = np.full((len(values), self.width), np.nan, filled.dtype)
        block[lengths > 0] = filled
        return block

    def _sparse(self, values: pa.Array) -> "csr_matrix":
        from scipy.sparse import csr_matrix

        rescalings = self.rescalings or {}
        offsets, indices, exact = _entries(values, _exact if rescalings else _bounded)
        entries = exact.real.astype(np.float32, copy=False)
        for place, at in _positions(indices, rescalings).items():
            entries[at] = rescalings[place].apply(exact[at])
        shape = (len(values), max(self.width, int(indices.max(initial=0)) + 1))
        matrix = csr_matrix((entries, indices, offsets), shape)
        return matrix if shape[1] == self.width else matrix[:, : self.width]


def _entries(values: pa.Array, numbers: Numbers) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Of a sparse column: its rows' offsets, its indices and its values."""
    offsets, indices, entries = arrow.sparse_entries(values)
    try:
        return offsets, np.asarray(indices), numbers(entries)
    except arrow.BadValueError as error:
        error.row = int(np.searchsorted(offsets, error.row, side="right")) - 1
        raise


def _positions(indices: NDArray[Any], wanted: Iterable[int]) -> dict[int, NDArray[np.int64]]:
    """Where each of the wanted indices occurs."""
    if not (wanted := list(wanted)):
        return {}
    found = np.flatnonzero(np.isin(indices, wanted))
    found = found[indices[found].argsort(kind="stable")]
    present, starts = np.unique(indices[found], return_index=True)
    return dict(zip(present.tolist(), np.split(found, starts)[1:], strict=True))


def match_columns(wanted: Sequence[str], present: Sequence[str]) -> list[str]:
    """Each wanted column, as the table spells it."""
    found = list(map(Names(present).find, wanted))
    if missing := [name for name, match in zip(wanted, found, strict=True) if match is None]:
        raise DataError(f"the table lacks columns that the model needs: {missing[:10]}")
    return [match for match in found if match is not None]


def columns_of(features: Sequence[Feature], schema: pa.Schema) -> list[str]:
    """Each feature's column, as this table spells it."""
    return match_columns([feature.column for feature in features], schema.names)


def encode_batches(features: Sequence[Feature], table: Batched) -> Iterator[Block]:
    return map(itemgetter(1), inputs_and_blocks(features, table))


def inputs_and_blocks(
    features: Sequence[Feature], table: Batched
) -> Iterator[tuple[pa.RecordBatch, Block]]:
    """Each batch with a column for each feature, and what those become."""
    columns = columns_of(features, table.schema)
    row = 0
    for batch in table.iter_batches(columns):
        inputs = batch.select(columns)
        yield inputs, encode(features, inputs, table, row)
        row += batch.num_rows


def encode(
    features: Sequence[Feature], batch: pa.RecordBatch, table: arrow.Located, first_row: int
) -> Block:
    """The rows as a matrix of features. `batch` has one column for each feature, in order."""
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


def first_slots(features: Sequence[Feature]) -> list[int]:
    """Where each column's features start. A slot is a feature's index among all of a model's."""
    return list(accumulate((feature.width for feature in features), initial=0))[:-1]
