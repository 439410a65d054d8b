"""Quotes as Spark escapes them are read exactly, or refused; other backslashes are left alone."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disttrain.errors import DataError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import text_file
from disttrain_worker.sources.text import scanning
from tests.support.table_ranks import read_table

SPARK = CsvOptions(escape="\\")
VALUES = st.text('aN,"\\\n ', min_size=1, max_size=8)


def as_spark(value):
    if not set(value) & set(',"\n'):
        return value
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def spark_file(rows):
    lines = (f"{as_spark(left)},{n},{as_spark(right)}\n" for n, (left, right) in enumerate(rows))
    return "left,id,right\n" + "".join(lines)


@settings(max_examples=80)
@given(st.lists(st.tuples(VALUES, VALUES), max_size=12), st.integers(1, 6), st.integers(1, 30))
def test_escapes_are_exact_however_the_bytes_are_split(tmp_path_factory, rows, ranks, window):
    path = tmp_path_factory.mktemp("spark") / "a.csv"
    path.write_text(spark_file(rows))
    with (
        mock.patch.object(scanning, "WINDOW_BYTES", window),
        mock.patch.object(text_file, "PIECE_BYTES", window * 3),
    ):
        table = read_table(path, ranks, csv=SPARK, text=["left", "right"])
    assert [(row["left"], row["right"]) for row in table.to_pylist()] == rows


@pytest.mark.parametrize("value", ['TV 55" black', 'TV 55"', ' TV 55"', 'say "hi", ok', '5", 6'])
@pytest.mark.parametrize("rows", [1, 2, 7])
def test_escapes_are_refused_until_the_job_names_them(write, value, rows):
    path = write(spark_file([(value, "x")] * rows))
    for ranks in (1, 3):
        with pytest.raises(DataError, match=r"line 2: .*set csv\.escape"):
            read_table(path, ranks)
    assert read_table(path, 3, csv=SPARK, text=["left"])["left"].to_pylist() == [value] * rows


def test_an_escape_in_an_unused_column_does_no_harm(write):
    path = write(spark_file([("a, b", 'TV 55" black')]))
    assert read_table(path, ignore=["right"]).to_pylist() == [{"left": "a, b", "id": 0}]


def test_a_header_is_escaped_too(write):
    path = write('"55\\", wide",a\\b\n1,2\n')
    assert read_table(path, csv=SPARK).column_names == ['55", wide', "a\\b"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_windows_paths_may_end_in_a_backslash(write, end):
    path = write(f'a,b{end}"C:\\a, b\\","\\\\host\\"{end}"D:\\" ,"x\\""y"')
    expected = {"a": ["C:\\a, b\\", "D:\\"], "b": ["\\\\host\\", 'x\\"y']}
    assert read_table(path, 2).to_pydict() == expected


def test_quotes_that_enclose_nothing(write):
    path = write('n\ttext\n1\t"so it began\n2\t"Al" said\n')
    with pytest.raises(DataError, match=r"line 2: .*csv\.quoted: false"):
        read_table(path, 2)
    table = read_table(path, 2, csv=CsvOptions(quoted=False))
    assert table["text"].to_pylist() == ['"so it began', '"Al" said']
