"""Which files a location means, on every store."""

import pytest

from disttrain.errors import DataError
from disttrain_worker.storage import store_for
from tests.support.searches import find_files

FILES = [
    "train/b.csv",
    "train/a.csv",
    "train/c.parquet",
    "train/ds=1/p.csv",
    "train/_day=2/p.csv",
    "train/_SUCCESS",
    "train/.a.csv.crc",
    "train/_temporary/0/x.csv",
    "train/.checkpoints/x.csv",
    "train/ds=1_$folder$",
    "train2/z.csv",
    "_staging/.run/a.csv",
    "v[1].csv",
    "v1.csv",
    "v2.csv",
    "run[1]/a.csv",
    "run1/a.csv",
]
TRAIN = ["train/_day=2/p.csv", "train/a.csv", "train/b.csv", "train/c.parquet", "train/ds=1/p.csv"]
MEANINGS = {
    "train": TRAIN,
    "train/": TRAIN,
    "train/*": TRAIN,
    "train/**": TRAIN,
    "train/a.csv": ["train/a.csv"],
    "train/*.csv": ["train/a.csv", "train/b.csv"],
    "train/**/*.csv": [name for name in TRAIN if name.endswith(".csv")],
    "train/ds=*": ["train/ds=1/p.csv"],
    "train/ds=*/": ["train/ds=1/p.csv"],
    "train*/?.csv": ["train/a.csv", "train/b.csv", "train2/z.csv"],
    "**/ds=1": ["train/ds=1/p.csv"],
    "**/z.csv": ["train2/z.csv"],
    "_staging/.run": ["_staging/.run/a.csv"],
    "train/_SUCCESS": ["train/_SUCCESS"],
    "v[1].csv": ["v[1].csv"],
    "v[12].csv": ["v1.csv", "v2.csv"],
    "run[1]": ["run[1]/a.csv"],
    "run[1]/*.csv": ["run[1]/a.csv"],
}


def test_meanings(place):
    for name in FILES:
        store_for(place).write(f"{place}/{name}", b"x")
    found = {
        text: [file.location.removeprefix(f"{place}/") for file in find_files(f"{place}/{text}")]
        for text in MEANINGS
    }
    assert found == MEANINGS
    for text in ("trai", "train/*.tsv", "no/*/x", "train/a.csv/"):
        with pytest.raises(DataError) as error:
            find_files(f"{place}/{text}")
        assert f"{place}/{text}" in str(error.value)


def test_folder_markers_are_no_files(s3):
    for key, content in {"marked/": b"", "marked/sub/": b"", "marked/sub/a": b"x"}.items():
        s3.client().put_object(Bucket="bucket", Key=key, Body=content)
    assert [file.location for file in find_files("s3://bucket/marked")] == [
        "s3://bucket/marked/sub/a"
    ]


def test_a_whole_bucket_with_markers(oss):
    for name, content in {"d/": b"", "d/a": b"x", "empty": b""}.items():
        oss.api.objects.put("bucket", name, content)
    for location in ("oss://bucket", "oss://bucket/", "oss://bucket/*"):
        found = [file.location for file in find_files(location)]
        assert found == ["oss://bucket/d/a", "oss://bucket/empty"]
