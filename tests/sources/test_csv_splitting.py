"""However the bytes of text files fall to ranks, the rows are the same and each is read once."""

import bz2
import csv
import gzip
import io
import lzma
import re
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disttrain.errors import DataError, InputChangedError
from disttrain.job.csv_options import CsvOptions
from disttrain_worker.sources import list_table, text_file
from disttrain_worker.sources.text import scanning
from tests.support.places import oss  # noqa: F401
from tests.support.table_ranks import open_shards, read_table

QUOTED = st.text('a,"\n\r é', max_size=12).map(lambda text: '"' + text.replace('"', '""') + '"')
STRAY = st.text('b"', max_size=4).map(lambda text: f"5{text}")
ROWS = st.lists(st.tuples(QUOTED | STRAY, QUOTED | STRAY, st.booleans()), max_size=25)
NUMBERED = "id,square\n" + "".join(f"{n},{n * n}\n" for n in range(3000))


@settings(max_examples=120)
@given(ROWS, st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 7), st.integers(1, 60))
def test_rows_and_lines_are_those_of_pythons_reader(tmp_path_factory, rows, end, ranks, window):
    lines = [f"{a},{n},{b}{end * gap}" for n, (a, b, gap) in enumerate(rows)]
    text = end.join(["left,id,right", *lines]) + end * (window % 2)
    path = tmp_path_factory.mktemp("split") / ("a.csv" if window % 5 else "a.csv.gz")
    path.write_bytes(text.encode() if window % 5 else gzip.compress(text.encode()))
    reader, expected, places, line = csv.reader(io.StringIO(text, newline="")), [], [], 1
    for row in reader:
        if row and line > 1:
            expected.append([value or None for value in row])
            places.append(f"{path}, line {line}")
        line = reader.line_num + 1
    with (
        mock.patch.object(scanning, "WINDOW_BYTES", window),
        mock.patch.object(text_file, "PIECE_BYTES", window * 3),
        mock.patch.object(text_file, "HEAD_BYTES", 16),
    ):
        shards = open_shards(path, ranks, text=["left", "id", "right"])
    found = [row for shard in shards for row in shard.materialize().to_arrow().to_pylist()]
    assert [list(row.values()) for row in found] == expected
    assert [shard.locate(row) for shard in shards for row in range(shard.num_rows)] == places


def test_a_quoted_value_that_looks_like_rows_and_spans_ranks(write):
    inner = "7,x\n" * 20_000
    table = read_table(write(f'id,note\n1,a\n2,"{inner}"\n3,b\n'), 4, text=["note"])
    assert table.to_pydict() == {"id": [1, 2, 3], "note": ["a", inner, "b"]}


def test_ranks_fetch_about_their_share_once(oss):  # noqa: F811
    rows = "".join(f'{n},"line\nbreak {n % 7}",{n / 8}\n' for n in range(120_000))
    size = (oss.root / "bucket/a.csv").write_text(f"id,note,x\n{rows}")
    shards = open_shards("oss://bucket/a.csv", 4)
    for shard in shards * 2:
        assert sum(batch.num_rows for batch in shard.iter_batches()) == shard.num_rows
        assert shard.num_rows == pytest.approx(30_000, rel=0.1)
    assert size <= oss.stats()["bytesServed"] < 1.1 * size


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
    ],
)
def test_a_compressed_file_is_shared_and_must_be_whole(write, suffix, compress):
    packed = compress(NUMBERED.encode())
    path = write(packed, f"a.csv.{suffix}")
    assert read_table(path, 3)["id"].to_pylist() == list(range(3000))
    assert min(shard.num_rows for shard in open_shards(path, 3)) > 800
    for ranks in (1, 3):
        with pytest.raises(DataError, match=f"a.csv.{suffix} is cut short"):
            read_table(write(packed[:-5], f"a.csv.{suffix}"), ranks)


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding(write, encoding):
    path = write(("城市\tn\n" + "北京\t1\n東京\t2\n" * 50).encode(encoding))
    table = read_table(path, 3, csv=CsvOptions(encoding=encoding))
    assert table.to_pydict() == {"城市": ["北京", "東京"] * 50, "n": [1, 2] * 50}
    with pytest.raises(DataError, match=r"not UTF-8.*csv\.encoding"):
        read_table(path)


@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_files_are_matched_by_name_and_typed_together(write, tmp_path, ranks):
    write("1,2,10,label\n1,2,3,a\n", "t/day=1/a.csv")
    write("Label;10;2;1\nb;6,5;5;4\n", "t/day=2/b.csv")
    write("1,2,10,label\n", "t/day=2/c.csv")
    write("", "t/day=2/part-00003")
    write("", "t/_SUCCESS")
    table = read_table(tmp_path / "t", ranks, ignore=["2"])
    assert table.column_names == ["1", "10", "label", "day"]
    assert table.to_pydict() == {"1": [1, 4], "10": [3, 6.5], "label": ["a", "b"], "day": [1, 2]}


def test_a_column_in_only_some_files_must_be_left_out(write, tmp_path):
    write("x,y\n1,2\n", "a.csv")
    write("x,extra,y\n3,oops,4\n", "b.csv")
    with pytest.raises(DataError, match=r"a\.csv has no column 'extra', which .*b\.csv has"):
        read_table(tmp_path, 2)
    assert read_table(tmp_path, 2, ignore=["extra"]).to_pydict() == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "the row has 1 fields where the header has 2"),
        ("1,2,3", "the row has 3 fields where the header has 2"),
        ('1,"2', "a quote is never closed"),
        ('1,"2\n3,4\n5,"6', "a quote opens a value and is never closed"),
        ("1,two", "'two' in column 'square' is not a number"),
    ],
)
def test_a_bad_row_is_named_by_its_line(write, ranks, row, message):
    path = write(f"{NUMBERED}\n{row}\n8,64\n")
    with pytest.raises(DataError, match=re.escape(f"{path}, line 3003: {message}")):
        read_table(path, ranks)


def test_an_endless_row_is_refused_at_the_limit(write, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_ROW_BYTES", 10_000)
    with pytest.raises(DataError, match="line 3: the row is longer than the limit"):
        read_table(write(f'id,square\n1,1\n2,"4\n{NUMBERED}'), 2)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_file_that_changed_is_an_error(write, name):
    pack = gzip.compress if name.endswith("gz") else bytes
    listing = list_table([str(write(pack(NUMBERED.encode()), name))])
    write(pack(NUMBERED[:1000].encode()), name)
    with pytest.raises(InputChangedError, match=name):
        read_table(listing, 2)
