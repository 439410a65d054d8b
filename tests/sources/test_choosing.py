"""Opening the rows that a `where` keeps: partitions, text files and any number of ranks."""

import pandas as pd
import pyarrow as pa
import pytest

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import list_table
from disttrain_worker.sources.choosing import RowChooser
from disttrain_worker.sources.locality import make_plan
from tests.support.samples import people, saved
from tests.support.table_ranks import read_table
from tests.support.threads import on_ranks


def choose(table, where, ranks=3, **options):
    """The rows, their numbers in the table, and how many were left out."""
    listing = list_table([str(table)])

    def work(gang):
        categorical = options.get("categorical", ())
        rows = RowChooser("where", where, gang, CsvOptions(), None, categorical).choose(listing)
        shard = rows.open(gang, **options)
        return shard.to_arrow(), shard.row_numbers.tolist(), rows.filtered

    tables, numbers, filtered = zip(*on_ranks(ranks, work), strict=True)
    return pa.concat_tables(tables), [n for own in numbers for n in own], filtered[0]


def partitioned(folder, suffix, **parts):
    for value, frame in parts.items():
        (folder / f"p={value}").mkdir(parents=True)
        saved(frame, folder / f"p={value}" / f"part{suffix}")


@pytest.mark.parametrize("ranks", [1, 3])
def test_rows_that_are_left_out_have_no_say_in_a_csv_files_types(tmp_path, ranks):
    good = [b"ok,%d,%d,a,2024-01-%02d" % (n, n % 3, n % 9 + 1) for n in range(30)]
    bad = [b"void,n.a.,none,\xff,soon"] * 40 + [b"Total,435,30,,"]
    for name, lines in ("all", [*bad[:5], *good, *bad[5:]]), ("good", good):
        (tmp_path / f"{name}.csv").write_bytes(b"\n".join([b"state,price,size,note,day", *lines]))
    for where in "state = 'ok'", "price != 'n.a.' and price between 0 and 29":
        table, numbers, filtered = choose(tmp_path / "all.csv", where, ranks)
        assert table == read_table(tmp_path / "good.csv")
        assert (numbers, filtered) == (list(range(5, 35)), 41)


def test_a_bad_value_that_is_kept_is_found_on_its_line(tmp_path):
    (tmp_path / "t.csv").write_text("n,price\n0,x\n1,1\n2,2\n3,y\n4,4\n")
    with pytest.raises(DataError, match="line 5: 'y' in column 'price'"):
        choose(tmp_path / "t.csv", "n > 0")


def test_a_columns_role_does_not_change_how_it_compares(tmp_path):
    (tmp_path / "t.csv").write_text("zip,day\n00501,31/01/2024\n9,01/02/2024\n10001,02/02/2024\n")
    options = {"categorical": ["zip"], "text": ["day"]}
    table, *_ = choose(tmp_path / "t.csv", "ZIP < 1000 and day > '2024-01-31'", **options)
    assert table.to_pylist() == [{"zip": "9", "day": "01/02/2024"}]
    table, *_ = choose(tmp_path / "t.csv", "zip like '00%'", columns=["day"], text=["day"])
    assert table.to_pylist() == [{"day": "31/01/2024"}]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_partitions_that_are_ruled_out_are_not_read(tmp_path, suffix):
    frame = people(40)[["age", "town"]]
    partitioned(tmp_path, suffix, **{"1": frame, "2": frame, "old": frame, "bad": frame})
    (tmp_path / "p=bad" / f"part{suffix}").write_bytes(b'PAR1\0\xff"')
    counted = 40 * (suffix == ".parquet")

    table, _, filtered = choose(tmp_path, "p not in ('old', 'bad')")
    assert (table["p"].to_pylist(), filtered) == ([1] * 40 + [2] * 40, counted)

    table, _, filtered = choose(tmp_path, "not (p != '1' or age < 50) or p = '2'")
    expected = pd.concat([frame[frame.age >= 50], frame]).age.tolist()
    assert (table["age"].to_pylist(), filtered) == (expected, 80 - len(expected) + counted)

    table, *_ = choose(tmp_path, "p = 'none'")
    assert (table.num_rows, table.column_names) == (0, ["age", "town", "p"])


def test_ranks_keep_to_the_files_that_they_see(tmp_path):
    partitioned(tmp_path, ".csv", **{str(n): pd.DataFrame({"n": [n, -n]}) for n in (1, 2, 3)})
    listing = list_table([str(tmp_path)])
    plan = make_plan([file.size for file in listing.files], [{0, 1}, {2}])

    def work(gang):
        chooser = RowChooser("where", "p > 1 and n > 0", gang, CsvOptions())
        rows = chooser.choose(listing.model_copy(update={"plan": plan}))
        return rows.open(gang).to_arrow().to_pylist()

    assert on_ranks(2, work) == [[{"n": 3, "p": 3}], [{"n": 2, "p": 2}]]


def test_partitions_of_dates_compare_as_dates_and_match_as_text(tmp_path):
    days = ["2024-01-31", "2024-02-01", "__HIVE_DEFAULT_PARTITION__"]
    partitioned(tmp_path, ".parquet", **{d: pd.DataFrame({"n": [n]}) for n, d in enumerate(days)})
    for where, n in ("p < date '2024-02-01'", 0), ("p like '2024-02%'", 1), ("p is null", 2):
        assert choose(tmp_path, where)[0]["n"].to_pylist() == [n]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_an_unknown_column_is_explained(tmp_path, suffix):
    table = saved(people(20), tmp_path / f"t{suffix}")
    with pytest.raises(DataError, match=r"where: .* has no column 'scor'; did you mean 'score'"):
        choose(table, "scor > 0")
    with pytest.raises(DataError, match=r"\"double quotes\" name a column.* written as 'yes'"):
        choose(table, 'bought = "yes"')
