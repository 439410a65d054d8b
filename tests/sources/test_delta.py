"""Delta tables, against deltalake's own reader."""

import errno
import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from disttrain.errors import DataError, InputChangedError, SpecError
from disttrain_worker import libraries
from disttrain_worker.sources import list_table
from disttrain_worker.sources.lake import source
from disttrain_worker.storage.scratch import ScratchError
from tests.support import lakes
from tests.support.lakes import add, choose, commit, metadata, pin, protocol, rows_of
from tests.support.table_ranks import open_shards, read_table


def numbers(start, end):
    ids = range(start, end)
    return pa.table({"id": ids, "part": [("a/b", "c %d", None)[n % 3] for n in ids]})


def field(name, kind, number=None, **notes):
    mapped = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapped if number else notes}


def assert_read_as_by_deltalake(table, version=None, location=None):
    listing = pin(location or table, as_of=version)
    rows = read_table(listing)
    assert rows_of(rows) == rows_of(DeltaTable(table, version).scan())
    assert read_table(listing, 3) == rows
    return rows


@pytest.fixture
def table(tmp_path):
    """Version 1 is an overwrite, 2 a delete, and 3 adds a column."""
    folder = tmp_path / "t"
    write_deltalake(folder, numbers(0, 10), partition_by=["part"])
    write_deltalake(folder, numbers(100, 130), mode="overwrite")
    DeltaTable(folder).delete("id % 5 = 0")
    wider = numbers(200, 206).append_column("added", [[0.5] * 6])
    write_deltalake(folder, wider, mode="append", schema_mode="merge")
    return folder


def test_each_version_is_read_from_each_store(table, any_place):
    lakes.upload(table, any_place)
    counts = [len(assert_read_as_by_deltalake(table, v, any_place)) for v in (0, 1, 2, 3, None)]
    assert counts == [10, 30, 24, 30, 30]


def test_tables_that_spark_wrote(public_data):
    counts = {
        t.name: len(assert_read_as_by_deltalake(t)) for t in (public_data / "delta").iterdir()
    }
    assert counts["table-with-dv-small"] == 8
    for version in range(4):
        assert_read_as_by_deltalake(public_data / "delta/simple_table", version)


@pytest.mark.parametrize("storage", ["i", "u", "p"])
def test_deletion_vectors(tmp_path, storage):
    deleted = [[*range(35), 50, 99], list(range(100)), [], [1, 3, *range(60, 100)]]
    actions = [
        add(
            tmp_path,
            f"{n}.parquet",
            pa.table({"id": range(n * 100, n * 100 + 100)}),
            row_group_size=30,
        )
        for n in range(4)
    ]
    for n in (0, 1, 3):
        actions[n] = lakes.with_deletion_vector(tmp_path, actions[n], deleted[n], storage)
    commit(tmp_path, protocol("deletionVectors"), metadata([field("id", "long")]), *actions)
    live = [n for n in range(400) if n % 100 not in deleted[n // 100]]
    assert assert_read_as_by_deltalake(tmp_path)["id"].to_pylist() == live
    shards = open_shards(pin(tmp_path), 7)
    assert all(abs(shard.num_rows - len(live) / 7) < 4 for shard in shards)
    places = [shard.locate(row) for shard in shards for row in range(shard.num_rows)]
    assert places == [f"{tmp_path}/{n // 100}.parquet, row {n % 100 + 1}" for n in live]
    rows, filtered, _ = choose(tmp_path, "id >= 350")
    assert (rows["id"].to_pylist(), filtered) == (live[-10:], len(live) - 10)


def test_a_damaged_deletion_vector_is_refused(tmp_path):
    action = add(tmp_path, "a.parquet", pa.table({"id": range(9)}))
    action = lakes.with_deletion_vector(tmp_path, action, [4], "u")
    commit(tmp_path, protocol("deletionVectors"), metadata([field("id", "long")]), action)
    (vector,) = tmp_path.rglob("*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + b"\5" + vector.read_bytes()[-5:])
    with pytest.raises(DataError, match=r"\.bin is damaged.*checksum"):
        read_table(tmp_path, 2)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_renamed_swapped_dropped_and_added(tmp_path, mode):
    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    def schema(*fields):
        settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
        return metadata(fields, [fields[-1]["name"]], **settings)

    def structs(*fields):
        element = {"type": "struct", "fields": fields}
        return {"type": "array", "elementType": element, "containsNull": True}

    kinds = [pa.int64(), pa.int64(), pa.int64(), pa.list_(pa.struct([stored(5, pa.int64())]))]
    columns = [[1, 2, 3], [10, 20, 30], [7, 7, 7], [[{"col-5": 1}, None], None, [{"col-5": 2}]]]
    rows = pa.table(columns, schema=pa.schema(map(stored, range(1, 5), kinds)))
    stats = {"minValues": {"col-1": 1, "col-2": 10}, "maxValues": {"col-1": 3, "col-2": 30}}
    old = [field("a", "long", 1), field("b", "long", 2), field("c", "long", 3)]
    old += [field("items", structs(field("x", "long", 5)), 4), field("day", "date", 6)]
    files = [add(tmp_path, f"{n}.parquet", rows, {"col-6": f"2024-01-0{n}"}, stats) for n in (1, 2)]
    commit(tmp_path, protocol("columnMapping"), schema(*old), *files)
    new = [field("b", "long", 1), field("a", "long", 2), field("c", "string", 7)]
    new += [field("items", structs(field("new", "long", 8), field("y", "long", 5)), 4)]
    commit(tmp_path, schema(*new, field("when", "date", 6)))
    assert_read_as_by_deltalake(tmp_path, 0)
    assert assert_read_as_by_deltalake(tmp_path).to_pylist()[0] == {
        "b": 1,
        "a": 10,
        "c": None,
        "when": date(2024, 1, 1),
        "items": [{"new": None, "y": 1}, None],
    }
    assert choose(tmp_path, "a > 20")[0]["b"].to_pylist() == [3, 3]
    assert choose(tmp_path, "\"when\" > '2024-01-01'")[1:] == (3, 1)


def test_types_of_columns_and_partitions(tmp_path):
    time = datetime(2024, 2, 29, 1, 2, 3, 456789)
    values = {"int": pa.array([-3, None], pa.int16()), "float": [0.1, None], "bool": [True, False]}
    values |= {"date": [time.date(), None], "naive": [time, None], "text": ["007", "é=x"]}
    values |= {"zoned": [time.replace(tzinfo=UTC), None], "decimal": [Decimal("1.50"), None]}
    nested = {"list": [[1], None], "struct": [None, {"a": "b"}]}
    nested["map"] = pa.array([None, [("k", 1)]], pa.map_(pa.string(), pa.int64()))
    rows = pa.table(values | nested)
    for name, partitions in ("plain", None), ("partitioned", list(values)):
        write_deltalake(tmp_path / name, rows, partition_by=partitions)
        assert assert_read_as_by_deltalake(tmp_path / name).sort_by("text") == rows
    only_partitions = read_table(tmp_path / "partitioned", 2, columns=["text"])
    assert rows_of(only_partitions) == rows_of(rows.select(["text"]))


def test_a_pinned_table_is_the_same_after_later_commits(table):
    listing = pin(table)
    rows = read_table(listing)
    DeltaTable(table).alter.set_table_description("the same rows")
    DeltaTable(table).create_checkpoint()
    assert pin(table).fingerprint() == listing.fingerprint()
    write_deltalake(
        table, numbers(0, 3), mode="overwrite", schema_mode="overwrite", partition_by="part"
    )
    assert read_table(listing, 2) == rows
    assert pin(table).fingerprint() != listing.fingerprint() == pin(table, as_of=3).fingerprint()
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputChangedError):
        read_table(listing)
    with pytest.raises(DataError, match=r"is gone.*as of 3; a vacuum"):
        pin(table, as_of=3)


def test_a_delete_that_changes_no_file_changes_the_fingerprint(tmp_path):
    action = add(tmp_path, "a.parquet", pa.table({"id": range(9)}))
    commit(tmp_path, protocol("deletionVectors"), metadata([field("id", "long")]), action)
    for position in (1, 2):
        removed = {"remove": action["add"]}
        action = lakes.with_deletion_vector(tmp_path, action, [position], "i")
        commit(tmp_path, removed, action)
    assert len({pin(tmp_path, as_of=version).fingerprint() for version in range(3)}) == 3


def test_as_of_a_time(tmp_path):
    for day in (1, 3, 5):
        time = {"timestamp": int(datetime(2024, 1, day, tzinfo=UTC).timestamp() * 1000)}
        start = [protocol(), metadata([field("id", "long")])] if day == 1 else []
        commit(
            tmp_path, {"commitInfo": time}, *start, add(tmp_path, f"{day}", pa.table({"id": [day]}))
        )

    def version(time, **query):
        return pin(tmp_path, as_of=time, **query).snapshots[0].version

    assert [version(f"2024-01-0{day}") for day in range(1, 7)] == [0, 0, 1, 1, 2, 2]
    assert version("2024-01-03T08:59+09:00") == version("2024-01-03 08:59", zone="Asia/Tokyo") == 0
    assert pin(tmp_path).snapshots[0].committed_at == datetime(2024, 1, 5, tzinfo=UTC)
    for as_of, words in [
        ("2023-12-31", "no version as of 2023-12-31.*oldest is from 2024-01-01"),
        (3, "has no version 3; it holds 0 to 2"),
        ("2024-13-01", "neither a version .* nor a time"),
    ]:
        with pytest.raises(DataError, match=words):
            version(as_of)


@pytest.mark.parametrize("layout", ["single", "parts", "sidecar"])
def test_a_log_that_begins_with_a_checkpoint(table, layout):
    expected = rows_of(DeltaTable(table).scan())
    DeltaTable(table, 2).create_checkpoint()
    log, stem = table / "_delta_log", f"{2:020}.checkpoint"
    actions = pq.read_table(single := log / f"{stem}.parquet")
    for path in (log / "_last_checkpoint", *(log / f"{n:020}.json" for n in (0, 1))):
        path.unlink()
    if layout == "parts":
        for part, own in enumerate([actions[:3], actions[3:]], 1):
            pq.write_table(own, log / f"{stem}.{part:010}.{2:010}.parquet")
        pq.write_table(
            actions[:3], log / f"{3:020}.checkpoint.{1:010}.{2:010}.parquet"
        )  # half done
    elif layout == "sidecar":
        (log / "_sidecars").mkdir()
        pq.write_table(actions.select(["add", "remove"]), sidecar := log / "_sidecars/a.parquet")
        listed = {"path": "a.parquet", "sizeInBytes": sidecar.stat().st_size, "modificationTime": 1}
        lines = [
            {"checkpointMetadata": {"version": 2}},
            protocol("v2Checkpoint"),
            {"sidecar": listed},
        ]
        lines.append(metadata([field("id", "long"), field("part", "string")], ["part"]))
        name = f"{stem}.80a083e8-7026-4e79-81be-64bd76c43a11.json"
        (log / name).write_text("\n".join(map(json.dumps, lines)))
    if layout != "single":
        single.unlink()
    assert rows_of(read_table(table, 2)) == expected
    with pytest.raises(DataError, match="has lost the commits that lead to version 1; it holds 2"):
        pin(table, as_of=1)


def test_a_log_that_cannot_be_followed_is_refused(table, tmp_path):
    commit(tmp_path / "new", protocol("timeMachine"), metadata([field("id", "long")]))
    with pytest.raises(DataError, match="timeMachine"):
        pin(tmp_path / "new")
    (table / f"_delta_log/{3:020}.json").write_text("{")
    with pytest.raises(DataError, match=f"cannot read the Delta table {table}"):
        pin(table)
    (table / f"_delta_log/{2:020}.json").unlink()
    with pytest.raises(DataError, match="lost the commits that lead to version 3"):
        pin(table)


def test_several_tables_and_an_empty_one(tmp_path):
    for name, rows in ("a", numbers(0, 4)), ("b", numbers(4, 6).select(["part", "id"])):
        write_deltalake(tmp_path / name, rows)
    DeltaTable.create(tmp_path / "empty", numbers(0, 4).schema, partition_by=["part"])
    assert read_table([tmp_path / name for name in ("a", "empty", "b")], 4) == numbers(0, 6)
    assert read_table(tmp_path / "empty", 2) == numbers(0, 6)[:0]
    assert choose(tmp_path / "empty", "id > 1")[1:] == (0, 0)
    with pytest.raises(DataError, match="cannot form one table"):
        list_table([str(tmp_path / "a"), "sklearn://iris"])


def test_a_shallow_clone_reads_the_files_of_its_source(tmp_path):
    action = add(tmp_path / "a b", "a.parquet", numbers(0, 3))
    action["add"]["path"] = (tmp_path / "a b/a.parquet").as_uri()
    commit(tmp_path / "clone", protocol(), metadata([field("id", "long")]), action)
    assert read_table(tmp_path / "clone") == numbers(0, 3).select(["id"])


def test_each_rank_fetches_its_own_files_and_where_spares_the_others(tmp_path, oss, monkeypatch):
    rows = pa.table(
        {"day": [n // 5000 for n in range(50_000)], "x": [hash(n / 7) for n in range(50_000)]}
    )
    write_deltalake(tmp_path / "t", rows, partition_by=["day"])
    lakes.upload(tmp_path / "t", place := "oss://bucket/t")
    size = sum(path.stat().st_size for path in (tmp_path / "t").rglob("*.parquet"))

    def fetched(work):
        oss.reset_stats()
        work()
        return oss.stats()["bytesServed"]

    assert size < fetched(lambda: read_table(place, 5)) < 1.1 * size
    assert fetched(lambda: choose(place, "day = 3", 1)) < 0.15 * size
    listing = pin(place)
    monkeypatch.setattr(source, "_MOST_STATS", 3)
    assert pin(place) == listing


def test_a_full_scratch_disk_is_not_blamed_on_the_table(table, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(ScratchError, match=r"the log of .* scratch folder .*: No space left"):
        pin(table)


def test_a_missing_library_is_named_with_its_extra(table, monkeypatch):
    monkeypatch.setattr(libraries, "find_spec", lambda module: module != "deltalake")
    with pytest.raises(SpecError, match=r"(?s)needs deltalake.*install.*delta"):
        pin(table)


def test_reading_a_pinned_table_or_plain_files_loads_no_library(table):
    code = """import sys
from disttrain_worker.sources import Listing
from tests.support.table_ranks import read_table
assert read_table(Listing.model_validate_json(sys.argv[1])) and read_table(sys.argv[2])
assert not {"deltalake", "pyiceberg"} & set(sys.modules)"""
    pq.write_table(numbers(0, 3), plain := table.parent / "plain.parquet")
    subprocess.run([sys.executable, "-c", code, pin(table).to_json(), plain], check=True)
