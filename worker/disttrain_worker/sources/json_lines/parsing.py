"""A block of lines as columns.

Arrow's parser is quick, but fails if a key's values differ in type, even where nobody reads that
key, or on `Infinity`, and does not say on which line. Such a block goes to Python's parser, which
gives equal values.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from disttrain_worker.sources.batches import arrow_reader
from disttrain_worker.sources.text.scanning import NOT_UTF8, RowError

_SAMPLE_ROWS = 256
_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_ONE_A_LINE = "JSON Lines has one whole object on each line"


class BlockParser:
    """Gives each `wanted` key its values' own type, or text if it is or becomes `mixed`."""

    def __init__(self, wanted: Callable[[str], bool], mixed: Iterable[str] = ()) -> None:
        self.mixed = set(mixed)
        self.keys: set[str] = set()  # all that were seen, wanted or not
        self._wanted = wanted
        self._texts = set(self.mixed)  # named to Arrow, which would take some text for times

    def parse(self, data: bytes, lines: pa.Array, first: int) -> dict[str, pa.Array]:
        """`lines` are those of `data`, and `first` is the row of the first."""
        # Arrow would also take `null`, or an object that is spread over several lines.
        if pc.all(pc.starts_with(lines, "{")).as_py():
            with suppress(pa.ArrowException, UnicodeError):
                if (columns := self._by_arrow(data, lines)) is not None:
                    return columns
        return self._by_python(lines.view(pa.binary()).to_pylist(), first)

    def _by_arrow(self, data: bytes, lines: pa.Array) -> dict[str, pa.Array] | None:
        if len(lines) > 8 * _SAMPLE_ROWS and _has_ever_new_keys(data, lines):
            return None
        table = _read(data, self._texts)
        if table.num_rows != len(lines):
            return None
        self.keys.update(table.column_names)
        names = list(filter(self._wanted, table.column_names))
        columns = {name: table[name].combine_chunks() for name in names}
        self._texts.update(name for name in names if columns[name].type == pa.string())
        for column in columns.values():
            column.validate(full=True)  # that its text is UTF-8
        return columns

    def _by_python(self, lines: list[bytes], first: int) -> dict[str, pa.Array]:
        rows = [parse_object(line, row) for row, line in enumerate(lines, first)]
        keys = dict.fromkeys(key for row in rows for key in row)
        self.keys.update(map(_shown, keys))
        columns = {}
        for name in filter(self._wanted, keys):
            values = [row.get(name) for row in rows]
            try:
                name.encode()
                column = None if name in self.mixed else _of_one_type(values)
                if column is None:
                    self.mixed.add(name)
                    column = pa.array(map(_as_text, values), pa.string(), size=len(values))
            except UnicodeError:
                raise _not_utf8(name, rows, first) from None
            columns[name] = column
        return columns


def parse_object(line: bytes, row: int) -> dict[str, Any]:
    def of_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            twice = next(key for key in keys if keys.count(key) > 1)
            raise RowError(row, f"the key {_shown(twice)!r} occurs twice")
        return found

    # Other encodings matter only in the values that are used. `cat` leaves marks in mid-file.
    text = line.decode(errors="surrogateescape").removeprefix("\ufeff")
    try:
        value = json.loads(text, object_pairs_hook=of_pairs)
    except (ValueError, RecursionError) as error:
        problem = f"{getattr(error, 'msg', error)}, at character {getattr(error, 'pos', 0) + 1}"
        start = _shown(text.strip())[:60]
        raise RowError(row, f"{start!r} is not JSON ({problem}). {_ONE_A_LINE}") from None
    if not isinstance(value, dict):
        raise RowError(row, f"{_shown(text.strip())[:60]!r} is no object. {_ONE_A_LINE}")
    return value


def _read(data: bytes, texts: Iterable[str] = ()) -> pa.Table:
    """With all text as text: which of it is dates is for the whole table to show."""

    def read(fields: Iterable[Any]) -> pa.Table:
        return arrow_json.read_json(
            arrow_reader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(explicit_schema=pa.schema(fields)),
        )

    table = read((name, pa.string()) for name in texts)
    plain = pa.schema(_without_times(pa.struct(table.schema)))
    return table if plain == table.schema else read(plain)


def _without_times(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _has_ever_new_keys(data: bytes, lines: pa.Array) -> bool:
    """Whether rows keep bringing new keys, as objects that are keyed by ids do.

    Arrow would make a column of each key, with a place for every row.
    """
    sample = data[: int(np.frombuffer(lines.buffers()[1], np.int32)[_SAMPLE_ROWS])]
    return _count_leaves(pa.struct(_read(sample).schema)) > 16 * sample.count(b":") / _SAMPLE_ROWS


def _count_leaves(kind: pa.DataType) -> int:
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _of_one_type(values: list[Any]) -> pa.Array | None:
    """In the type that Arrow's parser would give them; None if no one type holds them."""
    types = set(map(type, values)) - {type(None)}
    if types == {list}:
        items = _of_one_type([item for value in values for item in value or ()])
        ends = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        return items if items is None else pa.ListArray.from_arrays(ends, items, mask=_gaps(values))
    if types == {dict}:
        keys = dict.fromkeys(key for value in values for key in value or ())
        fields = [_of_one_type([(value or {}).get(key) for value in values]) for key in keys]
        if any(field is None for field in fields):
            return None
        if not keys:
            return pa.array(values, pa.struct([]))
        return pa.StructArray.from_arrays(fields, list(keys), mask=_gaps(values))
    if len(types) <= 1:
        with suppress(OverflowError):
            return pa.array(values, _SCALARS[next(iter(types))] if types else pa.null())
    if types <= {int, float}:
        with suppress(OverflowError):
            return pa.array([None if value is None else float(value) for value in values])
    return None


def _gaps(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _as_text(value: Any) -> str | None:
    if value is None or value != value:  # Python writes a frame's gaps as NaN, also among text
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _not_utf8(name: str, rows: list[dict[str, Any]], first: int) -> RowError:
    texts = (name + (_as_text(row[name]) or "") if name in row else "" for row in rows)
    at = next(at for at, text in enumerate(texts) if _shown(text) != text)
    value, column = _shown(_as_text(rows[at][name]) or "")[:80], _shown(name)
    return RowError(first + at, f"{value!r} in column {column!r} {NOT_UTF8}", column)


def _shown(text: str) -> str:
    return text.encode(errors="replace").decode()
