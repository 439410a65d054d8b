"""A row of sums is refused wherever it stands, and rows that add up by chance are not."""

import numpy as np
import pytest

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import batches, text_file
from tests.support.table_ranks import open_shards, read_table

HEADER = "shop,region,units,price\n"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_file, "PIECE_BYTES", 2000)
    monkeypatch.setattr(batches, "_COLUMN_BYTES", 1)
    monkeypatch.setattr(batches, "BATCH_BYTES", 2000)


def sales(rows, total=None, seed=0):
    """`total` is the pattern of a last row, in which {0} and {1} are the columns' sums."""
    random = np.random.default_rng([rows, seed])
    units, prices = random.integers(1, 50, rows), random.lognormal(3, 1, rows)
    text = "".join(f"s,north,{n},{price:.2f}\n" for n, price in zip(units, prices, strict=True))
    return text + (total.format(units.sum(), f"{prices.sum():.2f}") + "\n" if total else "")


def assert_refused(files, place, **options):
    for ranks in (1, 2, 5):
        with pytest.raises(DataError, match=f"{place}: this row of totals.*csv.allowTotals: true"):
            open_shards(files, ranks, **options)


@pytest.mark.parametrize(
    "total", ["Total,,{0},{1}", ",Yekûn,{0},{1}", ",,,{1}", "s,north,{0},25", ",Итого:,25,30"]
)
def test_a_total_that_ends_an_earlier_file(write, total):
    parts = [sales(250), sales(300, total), sales(40)]
    files = [write(HEADER + part, f"{n}.csv") for n, part in enumerate(parts)]
    assert_refused(files, "1.csv, line 302")
    assert read_table(files, 2, csv=CsvOptions(allow_totals=True)).num_rows == 591


@pytest.mark.parametrize("rows", [2, 15, 300])
@pytest.mark.parametrize("total", [",North Total,{0},", ",,{0},{1}"])
def test_totals_that_end_sections(write, rows, total):
    text = "".join(sales(rows, total, seed) for seed in range(4)) + sales(3)
    assert_refused(write(HEADER + text), f"line {rows + 2}", ignore=["region"])


def test_a_grand_total_of_all_files(write):
    files = [
        write("x\n" + "".join(f"{x}\n" for x in xs), f"{xs[0]}.csv")
        for xs in [range(1, 30), [*range(30, 50), sum(range(50))]]
    ]
    assert_refused(files, "30.csv, line 22")


def test_a_total_of_formatted_numbers(write):
    values = [*range(900, 1100, 7), sum(range(900, 1100, 7))]
    text = "".join(f"a;{value:,}.50\n" for value in values).translate(str.maketrans(",.", ".,"))
    assert_refused(write(f"shop;price\n{text}"), f"line {len(values) + 1}")


def test_a_company_named_total(write):
    middle = write(f"{HEADER}{sales(20)}Total,north,7,9.5\n{sales(5)}Total Wine,north,3,2.5\n")
    assert read_table(middle, 3).num_rows == 27
    assert read_table(write(f"{HEADER}Total,north,7,9.5\n")).num_rows == 1
    last = write(f"{HEADER}{sales(20)}Total,north,7,9.5\n")
    assert_refused(last, "line 22")
    assert read_table(last, 3, csv=CsvOptions(allow_totals=True))["shop"][-1].as_py() == "Total"


ORDINARY = {
    "small": lambda random, rows: random.integers(0, 4, rows),
    "signed": lambda random, rows: random.integers(-5, 6, rows),
    "mostly zeros": lambda random, rows: random.poisson(0.1, rows),
    "heavy tail": lambda random, rows: random.zipf(2, rows),
    "cumulative": lambda random, rows: random.integers(0, 9, rows).cumsum(),
    "cycle": lambda random, rows: np.arange(rows) % random.integers(3, 6),
    "doubling": lambda random, rows: 2 ** (np.arange(rows) % random.integers(12, 30)),
    "multiples": lambda random, rows: (random.geometric(0.5, rows) * 9.99).round(2),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_tables_pass(write, kind):
    random = np.random.default_rng(0)
    for rows, width in [(6, 1), (6, 3), (40, 1), (40, 2), (250, 1), (250, 4)] * 2:
        columns = [ORDINARY[kind](random, rows) for _ in range(width)]
        columns.append(random.choice(["m", "f", "Total" if rows > 40 else "x"], rows))
        lines = [[f"c{at}" for at in range(width + 1)], *zip(*columns, strict=True)]
        path = write("".join(",".join(map(str, line)) + "\n" for line in lines))
        assert open_shards(path)[0].total_rows == rows


def test_a_total_of_only_the_second_section(write):
    text = sales(30) + sales(40, "s,South total,{0},{1}") + sales(5)
    assert_refused(write(HEADER + text), "line 72")


def headed(rows, total, seed=0):
    *lines, last = sales(rows, total, seed).splitlines(keepends=True)
    return last + "".join(lines)


@pytest.mark.parametrize("total", ["Grand Total,,{0},{1}", ",,{0},{1}", "Total,,{0},"])
def test_a_total_above_its_rows(write, total):
    assert_refused(write(HEADER + headed(300, total)), "line 2")
    files = [write(HEADER + headed(300, total, n), f"{n}.csv") for n in range(2)]
    assert_refused(files, "0.csv, line 2")


def test_totals_that_begin_sections(write):
    text = sales(250) + "".join(headed(15, "s,North Total,{0},", seed) for seed in range(3))
    assert_refused(write(HEADER + text), "line 252")


def test_a_value_that_halves_is_no_total(write):
    assert read_table(write("x\n" + "".join(f"{2**n}\n" for n in range(30, 0, -1)))).num_rows == 30


@pytest.mark.parametrize("words", ["dim sum", "total loss", "lump sum paid"])
def test_ordinary_words_beside_a_large_value(write, words):
    path = write(f"{HEADER}{sales(150)}s,{words},7,25000\n{sales(20)}")
    assert read_table(path, 3).num_rows == 171


def test_a_last_row_whose_caption_is_a_place_or_is_ignored(write):
    assert read_table(write(f"{HEADER}{sales(20)}s,SoMa,7,9.5\n")).num_rows == 21
    assert (
        read_table(write(f"{HEADER}{sales(20)}Total,north,7,9.5\n"), ignore=["shop"]).num_rows == 21
    )
    for total in ("Total,,{0},", "Somme,,{0},"):
        assert_refused(write(HEADER + sales(3, total)), "line 5", ignore=["shop"])
