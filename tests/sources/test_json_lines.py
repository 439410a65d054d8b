import gzip
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf, nan

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import text_file
from disttrain_worker.sources.json_lines.parsing import BlockParser
from tests.support.table_ranks import open_shards, read_table


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


CLEAN = pa.table(
    {
        "n": [None, 2, 3, 4],
        "price": [1.0, 2.0, None, 1.5],
        "city": ["Köln", 'a "b"\n', " NA", None],
        "ok": [True, None, False, True],
        "day": [date(2024, 1, 31), None, date(2024, 2, 1), date(1999, 1, 1)],
        "at": [
            None,
            datetime(2024, 1, 31, 23, 0, 0, 250_000, UTC),
            None,
            datetime(2024, 2, 1, tzinfo=UTC),
        ],
        "list": [[], [1.0, 2.0], None, [0.5]],
    }
)
TEXT = lines(CLEAN.to_pylist(), default=str, ensure_ascii=False).replace(".0,", ",")
SPARK = lines(
    [{k: v for k, v in r.items() if v is not None} for r in CLEAN.to_pylist()], default=str
)
SAVED = {
    "clean.jsonl": TEXT,
    "bom, crlf, blank lines.ndjson": "\ufeff\n" + TEXT.replace("}\n", "} \r\n\r\n"),
    "indented, no last break.json": " " + TEXT.replace("}\n", "}\n\t").rstrip(),
    "part-00000": SPARK,
    "a.jsonl.gz": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_table_as_in_parquet(write, name):
    for ranks in (1, 2, 5):
        assert read_table(write(SAVED[name], name), ranks) == CLEAN


def test_adult_as_pandas_and_as_spark_write_it(public_data, write):
    expected = pq.read_table(public_data / "adult/test.parquet").to_pydict()
    rows = pq.read_table(public_data / "adult/test.parquet").to_pylist()
    for saved in (rows, [{k: v for k, v in row.items() if v is not None} for row in rows]):
        found = read_table(write(lines(saved), "a.jsonl"), 3).to_pydict()
        assert list(found.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3, 4.5], [1.0, 2.0, 3.0, 4.5]),
        ([1.234, 998, "NaN", "-Infinity"], [1.234, 998.0, None, -inf]),
        ([1, "2", "N/A", 4], [1, 2, None, 4]),
        ([7, "A7", "B", True], ["7", "A7", "B", "true"]),
        ([1, 2, 2**64 - 1, 2**64 - 2], [1, 2, 2**64 - 1, 2**64 - 2]),
        ([-1, 10**20 + 1], [-1, Decimal(10**20 + 1)]),
        ([2**53 + 1, 1], [2**53 + 1, 1]),
        (["007", "1", "2"], ["007", "1", "2"]),
        (["2024-01-31", "soon", "later"], ["2024-01-31", "soon", "later"]),
        (
            [{"a": 1}, {"b": ["2024-01-31"]}],
            [{"a": 1, "b": None}, {"a": None, "b": ["2024-01-31"]}],
        ),
        ([None, None], [None, None]),
        (["a", nan, "b"], ["a", None, "b"]),
        ([[1, inf], None, [2]], [[1.0, inf], None, [2.0]]),
    ],
)
def test_a_type_comes_from_all_values(write, values, expected):
    path = write(lines({"x": value} for value in values), "a.jsonl")
    for ranks in (1, 4):
        assert read_table(path, ranks)["x"].to_pylist() == expected


SCALARS = st.sampled_from(
    [None, None, True, 0, 7, 2**53 + 2, 2**64, 0.1, "x", "é", "2024-01-31", "1"]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner),
    max_leaves=3,
)


@settings(max_examples=80)
@given(st.lists(st.dictionaries(st.sampled_from("abcd"), VALUES), min_size=1, max_size=5))
def test_neither_ranks_nor_parser_change_the_result(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("json") / "a.jsonl"
    path.write_text(lines(rows))

    def result(ranks):
        try:
            table = read_table(path, ranks)
        except DataError as error:
            return str(error)
        return table.schema, table.to_pylist()

    expected = result(1)
    assert result(4) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BlockParser, "_by_arrow", lambda *_: None)
        assert result(1) == expected


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"x": 3', "line 4: '{\"x\": 3' is not JSON"),
        ('{"x": 3} {"x": 4}', "line 4: .* is not JSON"),
        ('{"x":\n3}', "line 4: .* one whole object on each line"),
        ("null", "line 4: 'null' is no object"),
        ('{"x": 3, "x": 4}', "line 4: the key 'x' occurs twice"),
        ('{"X": 3}', "line 4: the key 'X' is spelt 'x' in earlier rows"),
        ('{"x": "unknown"}', "line 4: 'unknown' in column 'x' is not a number"),
        ('{"x": 0.5}\n{"x": 9007199254740993}', "line 5: '9007199254740993' .* would be rounded"),
        ('{"y": "K\xf6ln"}', "line 4: 'K\\?ln' in column 'y' is not UTF-8"),
    ],
)
def test_a_refusal_names_the_line(write, last, message):
    path = write(f'{{"x": 1}}\n\n{{"x": 2}}\n{last}\n'.encode("cp1252"), "a.jsonl")
    for ranks in (1, 3):
        with pytest.raises(DataError, match=f"{re.escape(str(path))}, {message}"):
            read_table(path, ranks)


@pytest.mark.parametrize("text", ['[{"x": 1}]', '{\n  "x": 1\n}'])
def test_one_document_is_told_how_to_become_lines(write, text):
    with pytest.raises(DataError, match=r"a\.json is not JSON Lines.*lines=True"):
        read_table(write(text, "a.json"), 2)


def test_keys_that_are_not_selected_cause_no_error(write):
    path = write(b'{"x": 1, "y": [1], "z": 1}\n{"x": 2, "y": "K\xf6ln", "z": "oops"}\n', "a.jsonl")
    assert read_table(path, 2, columns=["X"]).to_pydict() == {"x": [1, 2]}
    assert read_table(path, ignore=["y", "z"]).to_pydict() == {"x": [1, 2]}
    table = read_table(path, columns=["y"], text=["y"], csv=CsvOptions(encoding="cp1252"))
    assert table["y"].to_pylist() == ["[1]", "Köln"]
    with pytest.raises(DataError, match="no column 'w'; its columns are 'x', 'y', 'z'"):
        read_table(path, columns=["x", "w"])


def test_a_map_from_ids_costs_no_column_for_each(write):
    path = write(lines({"x": row, "seen": {f"id{row}": 1}} for row in range(5000)), "a.jsonl")
    pool, before = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    KEPT_POOLS.append(pool)
    pa.set_memory_pool(pool)
    try:
        assert read_table(path, ignore=["seen"])["x"].to_pylist() == list(range(5000))
    finally:
        pa.set_memory_pool(before)
    assert pool.max_memory() < 20 << 20


KEPT_POOLS = []  # a pool must outlive its buffers


def test_a_rank_fetches_its_share_once_and_keeps_it_in_blocks(oss, monkeypatch):
    monkeypatch.setattr(text_file, "PIECE_BYTES", 1 << 18)
    text = lines({"x": row if row < 59_999 else 0.5, "word": "x" * 20} for row in range(60_000))
    (oss.root / "bucket/a.jsonl").write_text(text)
    shards = open_shards("oss://bucket/a.jsonl", 3)
    assert [value for shard in shards for value in shard.column("x").to_pylist()] == [
        *range(59_999),
        0.5,
    ]
    assert all(shard.num_rows == pytest.approx(20_000, rel=0.05) for shard in shards)
    assert oss.stats()["bytesServed"] < 1.1 * len(text)
