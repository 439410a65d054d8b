"""A row counts once, in one role: which files a job's tables may not take."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pytest

from disttrain.errors import DataError
from disttrain_worker.collectives import Alone
from disttrain_worker.publish.readback import stray_results
from disttrain_worker.sources.locality import list_tables
from disttrain_worker.storage import store_for, survey
from tests.support.bucket_server import ServiceError
from tests.support.odps_server import OdpsServer
from tests.support.outputs import run_job as publish
from tests.support.searches import find_files


def fill(place, *names, content=b"x\n1\n"):
    for name in names:
        store_for(place).write(f"{place}/{name}", content)


def listed(**tables):
    tables = {name: [at] if isinstance(at, str) else at for name, at in tables.items()}
    return list_tables(tables, Alone(), stray_results, {})


def assert_accepted(location):
    assert listed(train=location)["train"].files == find_files(location)


def assert_refused(words, **tables):
    with pytest.raises(DataError, match=words):
        listed(**tables)


def assert_same_source(one, other):
    assert_refused("listed twice", train=[one, other])
    assert_refused("in both data.train and data.validation", train=one, validation=other)
    assert_refused("in both data.train and data.test", train=one, test=other)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    fill(".", "data/a.csv", "data/b.csv", "other/a.csv")
    return tmp_path


def test_a_file_is_known_under_any_spelling(disk):
    Path("link.csv").symlink_to("data/a.csv")
    Path("linked").symlink_to("data")
    Path("hard.csv").hardlink_to("data/a.csv")
    spellings = ["data/a.csv", "./data/a.csv", "other/../data/a.csv", "data//a.csv", "~/data/a.csv"]
    others = [f"{disk}/data/a.csv", "link.csv", "linked", "hard.csv", "d*/a.*", "pvc://data/a.csv"]
    for spelling in spellings + others:
        assert_same_source("data", spelling)


def test_a_link_within_a_folder_repeats_its_target(disk):
    Path("data/latest.csv").symlink_to("b.csv")
    assert_refused("predict.input: data/latest.csv, which is the same as data/b.csv", input="data")


def test_files_that_are_only_alike_are_distinct(place):
    fill(place, "train/a.csv", "test/a.csv")
    for name in ("train", "test") if "://" not in place else ():
        os.utime(f"{place}/{name}/a.csv", (1, 1))
    assert len(listed(train=f"{place}/train", validation=f"{place}/test")) == 2
    assert_same_source(f"{place}/t*", f"{place.replace('bucket/', 'bucket//')}/test/a.csv")


def test_a_graph_may_read_one_file_in_several_tables_but_once_in_each(disk):
    assert len(listed(**dict.fromkeys(["nodes/user", "edges/a", "edges/b"], "data"))) == 3
    assert_refused("graph.edges: .* listed twice", **{"edges/a": ["data", "./data/a.csv"]})


def test_a_bundled_data_set_has_one_role():
    assert_refused("in both", train="sklearn://iris", validation="sklearn://iris/")


def test_a_maxcompute_partition_has_one_role(monkeypatch):
    with OdpsServer() as server:
        for name in [name for name in os.environ if name.startswith(("ODPS_", "ALIBABA_CLOUD_"))]:
            monkeypatch.delenv(name)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        first, second = (server.put("t", pa.table({"x": [1]}), f"ds={day}") for day in (1, 2))
        table = first.removesuffix("/ds=1")
        assert len(listed(train=first, validation=second)) == 2
        assert_same_source(table, second)
        assert_same_source(first, f"{table}/ds='1'/")


TABLES = {
    "Delta": ("_delta_log/00000000000000000000.json", "day=1"),
    "Hudi": (".hoodie/hoodie.properties", "2024/01"),
    "Iceberg": ("metadata/00001-5f2c.metadata.json", "data/day=1"),
    "Paimon": ("snapshot/snapshot-1", "day=1/bucket-0"),
}


def test_no_way_into_a_table_reads_loose_files(place):
    for kind, (log, inner) in TABLES.items():
        top = f"{place}/{kind}"
        fill(top, f"t/{log}", f"t/{inner}/a.parquet", "t2/a.parquet", "t/notes/a.csv")
        ways = [
            "",
            "t",
            "t/",
            "t/**/*.parquet",
            f"t/{inner}",
            f"*/{inner}/a*",
            f"t/{inner}/a.parquet",
            *([f"t/{log}"] if kind == "Delta" else []),
        ]
        for way in ways:
            if way not in ("t", "t/") or kind not in ("Delta", "Iceberg"):
                assert_refused(f"data.train: .* {kind} table", train=f"{top}/{way}")
        assert_accepted(f"{top}/t2")
        assert_accepted(f"{top}/**/*.csv")


def test_a_table_is_known_through_links_and_from_inside(disk, monkeypatch):
    fill(".", "t/_delta_log/0.json", "t/day=1/a.parquet", "blob", "u/_delta_log/0.json")
    Path("day").symlink_to("t/day=1")
    Path("a.parquet").symlink_to("t/day=1/a.parquet")
    Path("u/a.parquet").symlink_to("../blob")
    for way in ("day", "a.parquet", "u", "pvc://t/day=1"):
        assert_refused("Delta table", train=way)
    assert_accepted("t/../data")
    monkeypatch.chdir("t/day=1")
    assert_refused("Delta table", train="a.parquet")


def test_the_insides_of_real_delta_tables_are_refused(public_data):
    tables = list((public_data / "delta").iterdir())
    for table in tables:
        for way in (table / "**/*.parquet", min(table.rglob("part-*.parquet"))):
            assert_refused("Delta table.*name the table itself", train=str(way))
    assert tables


def test_folders_that_only_share_a_name_with_a_log_are_read(disk):
    fill(".", "t/a.parquet", "t/metadata/a.metadata.json", "t/schema/a.sql", "t/snapshot/a.parquet")
    assert_accepted("t/**/*.parquet")


def test_databricks_commits(place):
    def commit(number, added, removed=()):
        content = json.dumps({"added": added, "removed": removed}).encode()
        fill(place, f"day=1/_committed_{number}", content=content)

    old, new, retried = "part-0-tid-7-a.csv", "part-0-tid-8-a.csv", "part-0-tid-8-b.csv"
    fill(place, f"day=1/{old}", "day=1/_started_7")
    commit(7, [old])
    assert_accepted(place)
    fill(place, f"day=1/{new}", "day=1/_started_8")
    for way in (place, f"{place}/*/part-*"):
        assert_refused("uncommitted .*_started_8", train=way)
    commit(8, [new], [old])
    assert_refused(f"{old} was replaced", train=place)
    store_for(place).delete(f"{place}/day=1/{old}")
    assert_accepted(place)
    fill(place, f"day=1/{retried}")
    assert_refused(f"{retried} was replaced or never committed", train=place)


def test_a_stream_is_read_while_its_log_has_every_file(place):
    for batch, name in (("9.compact", "a b.csv"), ("10", "c.csv")):
        entry = {"path": f"s3a://elsewhere/day=1/{name.replace(' ', '%20')}", "action": "add"}
        fill(place, f"_spark_metadata/{batch}", content=f"v1\n{json.dumps(entry)}".encode())
        fill(place, f"day=1/{name}")
    assert_accepted(place)
    fill(place, "day=1/orphan.csv")
    assert_refused("orphan.csv was replaced or never committed", train=f"{place}/day=1")


def test_a_hadoop_write_counts_once_it_has_succeeded(place):
    fill(place, "part-0.csv", "_temporary/0/part-1.csv")
    assert_refused("uncommitted .*_temporary", train=place)
    assert_accepted(f"{place}/part-0.csv")
    fill(place, "_SUCCESS")
    assert_accepted(place)


def test_results_are_read_on_purpose_only(place):
    fill(place, "a.parquet", "b.parquet")
    fill(place, "manifest.json", content=b'{"entries": []}')
    for day in ("1", "2"):
        publish(f"{place}/scores/{day}", day, {"predictions/part-0.parquet": b"x"})
    for way in ("", "**/*.parquet"):
        assert_refused("output of a disttrain job", train=f"{place}/{way}")
    for way in ("*.parquet", "scores/1/predictions", "scores/*/predictions", "scores/**/*.parquet"):
        assert_accepted(f"{place}/{way}")
    both = listed(train=[f"{place}/*.parquet", f"{place}/scores/1/predictions"])
    assert len(both["train"].files) == 3
    for day in ("1", "2"):  # as after a copy that leaves out hidden files
        store_for(place).delete(f"{place}/scores/{day}/.disttrain/claim-0000000001")
    assert_refused("output of a disttrain job", train=f"{place}/**/*.parquet")


def test_an_interrupted_publish_is_not_read(disk):
    publish("out", "job", {"predictions/0.parquet": b"x", "predictions/1.parquet": b"x"})
    manifest = Path("out/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"replaces": []}))
    assert_refused("parts of two results", train="out/predictions")


def test_a_broken_link_above_the_input_is_no_fault(disk):
    Path("loop").symlink_to("loop")
    assert_accepted("data")


def test_keys_that_are_limited_to_a_prefix_still_read_it(oss, monkeypatch):
    fill("oss://bucket", "team/train/a.csv", "team/train/b.csv", "team/t/_delta_log/0", "team/t/a")
    handle = oss.api.handle

    def limited(request):
        if not (request.key or request.query["prefix"]).startswith(("team/train/", "team/t/")):
            raise ServiceError(403, "AccessDenied")
        return handle(request)

    monkeypatch.setattr(oss.api, "handle", limited)
    for way in ("train", "train/", "train/*.csv", "train/a.csv"):
        assert_accepted(f"oss://bucket/team/{way}")
    assert_refused("Delta table", train="oss://bucket/team/t")


def test_the_checks_cost_one_request_for_each_folder_above_and_each_kind_of_table(oss):
    fill("oss://bucket/lake/t", *(f"day={day}/a.csv" for day in range(20)))

    def requests(work):
        oss.reset_stats()
        work()
        return oss.stats()["requests"]

    for way in ("oss://bucket/lake/t", "oss://bucket/lake/t/*/*.csv"):
        assert requests(lambda: listed(train=way)) == requests(lambda: find_files(way)) + 4  # noqa: B023


def test_a_log_is_found_in_a_folder_of_many_files(oss, monkeypatch):
    monkeypatch.setattr(survey, "_PAGE", 2)
    fill("oss://bucket/t", "0.parquet", "1.parquet", "2.parquet")
    assert_accepted("oss://bucket/t/1.parquet")
    fill("oss://bucket/t", "_delta_log/0.json")
    assert_refused("Delta table", train="oss://bucket/t/1.parquet")
