"""`where` skips files by their statistics, and keeps the rows that it would keep without them."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from disttrain.errors import DataError
from disttrain.job.data import parse_where
from disttrain_worker.sources.conditions import Evaluator
from tests.support import lakes
from tests.support.lakes import choose, pin

NAN, LONG = float("nan"), "z" * 80
ROWS = pa.table(
    {
        "id": range(8),
        "n": [1, 2, 5, 5, None, None, 2**53, 2**53 + 1],
        "x": pa.array([0.1, NAN, 0.7, 0.7, NAN, NAN, None, float("inf")], pa.float32()),
        "s": ["10", "9", "11", "11", None, None, "100", "100"],
        "word": ["a", "b", "c", "d", "e", "f", LONG, LONG + "é"],
        "ok": [True, True, False, False, None, None, True, False],
        "at": [datetime(2024, 1, n // 2 + 1, 0, 0, 0, 100 * n, UTC) for n in range(8)],
        "cost": pa.array([Decimal(10**20 + n) / 100 for n in range(8)], pa.decimal128(24, 2)),
    }
)
# With the most files, of four that hold two rows each, that each may need.
CONDITIONS = {
    "n = 5": 1,
    "5 > n": 1,
    "n <= 5": 2,
    "n != 5": 2,
    "not n >= 5": 1,
    "n in (2, 3, 5)": 2,
    "n not in (5, 6)": 2,
    "n is null": 1,
    "n is not null": 3,
    "n > 9007199254740992": 1,
    "n = '5' or id = 2 + 5": 2,
    "N between 2 and 4 and id < 6": 1,
    "n > id": 4,
    "id % 2 = 1": 4,
    "x = 0.1": 3,
    "x > 1": 4,
    "x is null": 4,
    "s < 10": 4,
    "s > 50": 4,
    "s = '11'": 2,
    f"word > '{LONG}'": 1,
    "word like 'c%'": 4,
    "ok": 2,
    "not ok": 2,
    "at > '2024-01-04 00:00:00.00065'": 1,
    "at < '2024-01-02'": 2,
    "cost = 1000000000000000000.03": 4,
}


@pytest.fixture(scope="module", params=["delta", "iceberg"])
def table(request, tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("lake"), [ROWS[n : n + 2] for n in range(0, 8, 2)]
    if request.param == "delta":
        for rows in files:
            write_deltalake(folder, rows, mode="append")
        return folder
    with pytest.MonkeyPatch.context() as patch, lakes.iceberg_catalog(folder, patch) as catalog:
        table = catalog.create_table("db.t", ROWS.schema)
        for rows in files:
            table.append(rows)
    return table.metadata_location.removeprefix("file://")


@pytest.mark.parametrize("where", CONDITIONS)
def test_skipping_loses_no_row(table, where):
    columns = {name: ROWS[name].combine_chunks() for name in ROWS.column_names}
    kept = Evaluator(columns | {"N": columns["n"]}, len(ROWS), None).rows_meeting(
        parse_where(where)
    )
    rows, filtered, files = choose(table, where)
    assert sorted(rows["id"].to_pylist()) == kept.nonzero()[0].tolist()
    assert filtered == (~kept).sum()
    assert files <= CONDITIONS[where]


def test_a_faulty_condition_is_told_although_it_skips_every_file(table):
    for where, words in (
        ("n > 'x' and id < 0", "needs a number"),
        ("m = 1 and id < 0", "no column 'm'"),
    ):
        assert len(pin(table, where=where).files) == 1
        with pytest.raises(DataError, match=words):
            choose(table, where)


def test_bounds_that_a_delta_writer_cut_short(tmp_path):
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": {}}
        for name, kind in (("word", "string"), ("at", "timestamp"))
    ]
    cut = {"word": "z" * 32, "at": "2024-01-04T00:00:00.000Z"}
    files = [
        lakes.add(tmp_path, name, ROWS[7:], stats={"minValues": cut, "maxValues": cut})
        for name in "ab"
    ]
    lakes.commit(tmp_path, lakes.protocol(), lakes.metadata(fields), *files)
    for where in f"word > '{LONG}'", "at > '2024-01-04 00:00:00.0006'":
        assert len(choose(tmp_path, where)[0]) == 2
