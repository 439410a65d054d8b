"""Numbers and dates that a typed file holds as text, read as the same text in a CSV file is.

Hive's tables over CSV files have only text columns, and so have their copies in Parquet. But a
writer that had types and still chose text may mean codes, such as postcodes. In such a table, a
column is converted only if its own values cannot be codes.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from disttrain.job.csv_options import CsvOptions
from disttrain_worker.collectives import Peers, fail_together
from disttrain_worker.sources.batches import batch_of
from disttrain_worker.sources.columns import Names, ReadRequest, Selection
from disttrain_worker.sources.shard import Shard
from disttrain_worker.sources.text.column_stats import MANY, ColumnStats, of_all_ranks
from disttrain_worker.sources.text.converters import CODES, WORDS, Converter
from disttrain_worker.sources.text.traits import KINDS
from disttrain_worker.sources.text.type_inference import decide, kind_of

log = logging.getLogger(__name__)

_MOST_CODES = 100
_MARK = b"disttrain.storedAsText"


def is_converted(field: pa.Field) -> bool:
    """Whether the file holds the column as text, and this module has changed it."""
    return _MARK in (field.metadata or {})


def with_inferred_types(
    shard: Shard,
    peers: Peers,
    csv: CsvOptions,
    *,
    label: str | None,
    categorical: Sequence[str],
    untouched: Sequence[str],
    partitions: Sequence[str],
) -> Shard:
    """For a training table. All ranks call this together, and fail together."""
    request = ReadRequest(Selection(), csv, Names(untouched), Names(categorical), pa.schema([]))
    stats = survey_text(shard, text_columns(shard.schema, request), peers, request)
    kinds = {
        name: kind
        for name, found in stats.items()
        if name not in request.categorical and (kind := _plain_kind(found))
    }
    varied = {
        name
        for name in kinds
        if _has_more_values(shard, name, MANY if name == label else _MOST_CODES, peers)
    }
    has_integers = any(
        pa.types.is_integer(field.type) for field in shard.schema if field.name not in partitions
    )
    # Many numbers as text, and no integer column: the writer had no types, so all are converted.
    is_untyped = not has_integers and "number" in map(kinds.get, varied)
    if not is_untyped:
        stats = {n: stats[n] for n in kinds if n in varied or _cannot_be_codes(stats[n])}
    converters = converters_for(stats, request)
    if names := [name for name, converter in converters.items() if not converter.is_text]:
        log.info("Stored as text, and read as in a CSV file: %s", ", ".join(names[:20]))
    return converted(shard, converters, request)


def with_trained_types(shard: Shard, peers: Peers, request: ReadRequest) -> Shard:
    """Convert text as it was for training, such as to numbers where training had numbers.

    A column that now holds mostly words stays text, for the caller to refuse.
    """
    trained = {
        name: field
        for name in text_columns(shard.schema, request)
        if (field := request.trained(name)) and name not in request.categorical
    }
    kinds = {name: kind_of(field.type) or "word" for name, field in trained.items()}
    stats = survey_text(shard, [name for name in kinds if kinds[name] != "word"], peers, request)
    stats = {name: found for name, found in stats.items() if found.is_mostly(kinds[name])}
    words = {n: c for n, f in trained.items() if (c := Converter.of(f)).spelling in (WORDS, CODES)}
    return converted(shard, converters_for(stats, request) | words, request)


def text_columns(schema: pa.Schema, request: ReadRequest) -> list[str]:
    """The text columns whose type no reader has inferred yet, and that need not stay as written."""
    return [
        field.name
        for field in schema
        if field.type == pa.string()
        and not Converter.of(field).spelling
        and field.name not in request.text
    ]


def survey_text(
    shard: Shard, names: list[str], peers: Peers, request: ReadRequest
) -> dict[str, ColumnStats]:
    """The stats of these columns over all ranks' kept rows."""
    if not names:
        return {}
    stats, row = {name: ColumnStats() for name in names}, 0
    with fail_together(peers):
        for batch in _kept_only(shard, names, names, request):
            for name in names:
                stats[name].take(batch[name], row)
            row += batch.num_rows
        own = {name: found.located(shard.first_row, shard.locate) for name, found in stats.items()}
    return of_all_ranks(own, peers)


def converters_for(stats: Mapping[str, ColumnStats], request: ReadRequest) -> dict[str, Converter]:
    return decide(stats, {","}, request)


def converted(shard: Shard, converters: Mapping[str, Converter], request: ReadRequest) -> Shard:
    if not converters:
        return shard
    fields = {name: converter.field(name) for name, converter in converters.items()}
    marked = {n: f.with_metadata({**(f.metadata or {}), _MARK: b""}) for n, f in fields.items()}
    schema = pa.schema(marked.get(field.name, field) for field in shard.schema)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        for batch in _kept_only(shard, names, [n for n in names if n in converters], request):
            columns = [
                converters[n].apply(batch[n]) if n in converters else batch[n] for n in names
            ]
            yield batch_of(wanted, columns, batch.num_rows)

    return replace(shard, schema=schema, _read=read, _materialized=False)


def _kept_only(
    shard: Shard, names: list[str], texts: list[str], request: ReadRequest
) -> Iterator[pa.RecordBatch]:
    """With `texts` empty in the rows that a `where` leaves out, where they may hold anything."""
    end = 0
    for batch in shard.iter_batches(names):
        start, end = end, end + batch.num_rows
        if request.kept is not None:
            for name in texts:
                kept = pc.if_else(request.kept[start:end], batch[name], None)
                batch = batch.set_column(batch.schema.get_field_index(name), name, kept)
        yield batch


def _plain_kind(stats: ColumnStats) -> str | None:
    """Whether the column holds numbers or dates, apart from placeholders. `00501` is a code."""
    kinds = ("date",) if "leading zero" in stats else ("number", "date")
    return next(filter(stats.is_all_but_placeholders, kinds), None)


def _cannot_be_codes(stats: ColumnStats) -> bool:
    """Nothing but dates, or nothing but numbers with fractions among them."""
    found = [kind for kind in KINDS if kind in stats]
    has_fractions = "not whole ." in stats or "only ," in stats
    return found == ["date"] or (found == ["number"] and has_fractions)


def _has_more_values(shard: Shard, name: str, most: int, peers: Peers) -> bool:
    seen = set[str]()
    for batch in shard.iter_batches([name]):
        seen.update(batch[name].drop_null().unique()[: most + 1].to_pylist())
        if len(seen) > most:
            break
    return len(set().union(*peers.allgather(list(seen)))) > most
