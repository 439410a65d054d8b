"""The real oss2 client against the stand-in: faults, quirks and settings."""

import json
import os
import random
import subprocess
import sys
import uuid
from pathlib import Path

import oss2
import pytest

from disttrain.errors import AccessError, DataError, UnavailableError
from disttrain_worker.publish import Output, read_manifest, read_published
from disttrain_worker.storage import bucket, read_bytes, store_for
from disttrain_worker.storage.oss import endpoint_and_region
from tests.support import oss_server_auth as auth
from tests.support.oss_server import OssRemote
from tests.support.oss_server_objects import crc64
from tests.support.places import use_variables
from tests.support.searches import find_files

FILE = "oss://bucket/f"
CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture
def store(oss, monkeypatch):
    monkeypatch.setattr(bucket, "PART_SIZE", 100 << 10)
    return store_for(FILE)


def test_the_stand_in_has_the_range_quirk_that_we_avoid(oss, store):
    store.write(FILE, b"0123456789")
    keys = oss2.AuthV4(auth.KEY_ID, auth.KEY_SECRET)
    plain = oss2.Bucket(keys, oss.endpoint, "bucket", region=auth.REGION)
    assert plain.get_object("f", (8, 20)).read() == b"0123456789"
    assert store.read(store.stat(FILE), 8, 13) == b"89"
    assert crc64(b"123456789") == 0x995DC9BBDF1939FA  # the check value of CRC-64/XZ


def test_a_range_costs_one_request_and_only_its_bytes(oss, store):
    store.write(FILE, CONTENT)
    file = store.stat(FILE)
    oss.reset_stats()
    assert store.read(file, 1000, 50) == CONTENT[1000:1050]
    assert (oss.stats()["requests"], oss.stats()["bytesServed"]) == (1, 50)


def test_listings_are_paged_and_a_page_is_retried(oss):
    oss.api.page_size = 3
    names = [f"d/{n:02} +é/x" for n in range(10)]
    for name in names:
        oss.api.objects.put("bucket", name, b"x")
    for location in ("oss://bucket/d", "oss://bucket/d/*/x"):
        oss.fail_next("cut", times=2, matching="continuation-token=Z")
        assert [file.location for file in find_files(location)] == [
            f"oss://bucket/{n}" for n in names
        ]
    assert oss.stats()["faults"] == 4


@pytest.mark.parametrize("fault", ["error", "reset", "lost", "cut", "corrupt"])
def test_faults_are_outlasted(oss, store, fault):
    for content in (CONTENT[:1000], CONTENT):
        oss.fail_next(fault, times=2, method="PUT")
        store.write(FILE, content)
        assert (oss.root / "bucket" / "f").read_bytes() == content
        oss.fail_next(fault, times=2, method="GET")
        assert read_bytes(FILE) == content
        oss.fail_next(fault, times=2, method="GET")
        assert store.read(store.stat(FILE), 0, len(content)) == content
    assert oss.stats()["faults"] >= 10


def test_a_lost_reply_does_not_undo_success(oss, store):
    oss.fail_next("lost", method="POST", matching="uploadId")
    store.write(FILE, CONTENT)
    oss.fail_next("lost", method="PUT")
    assert store.create(f"{FILE}2", b"x")
    assert (read_bytes(FILE), oss.stats()["faults"]) == (CONTENT, 2)


def test_a_failed_upload_is_aborted_and_leaves_the_earlier_file(oss, store):
    store.write(FILE, b"earlier")
    oss.fail_next("error", times=50, matching="partNumber=2")
    with pytest.raises(UnavailableError, match=FILE):
        store.write(FILE, CONTENT)
    assert (oss.api.uploads, read_bytes(FILE)) == ({}, b"earlier")


def test_a_symlink_in_a_folder_is_read_as_its_target(oss, store):
    store.write(FILE, CONTENT)
    oss.api.link("bucket", "d/latest", "f")
    [file] = find_files("oss://bucket/d")
    assert store.read(file, 0, file.size) == CONTENT
    store.delete(FILE)
    with pytest.raises(DataError, match="a link there leads to a file that is not there"):
        find_files("oss://bucket/d")


def test_versioning_keeps_users_files_and_no_checkpoints(oss, store):
    oss.api.versions = {}
    for key in ("out/model", "out/.disttrain/checkpoint-1"):
        store.write(f"oss://bucket/{key}", b"x")
        store.delete(f"oss://bucket/{key}")
    assert list(oss.api.versions.values()) == [
        ("out/model", "Version"),
        ("out/model", "DeleteMarker"),
    ]


def test_sts_keys_saved_with_line_breaks(oss, monkeypatch):
    use_variables(monkeypatch, {name: f"{value}\n" for name, value in oss.sts_env.items()})
    store_for(FILE).write(FILE, b"x")
    assert read_bytes(FILE) == b"x"


def test_keys_that_may_only_read_one_folder(oss, monkeypatch):
    oss.api.objects.put("bucket", "shared/a", b"x")
    monkeypatch.setenv("OSS_ACCESS_KEY_ID", auth.READER_ID)
    monkeypatch.setenv("OSS_ACCESS_KEY_SECRET", auth.READER_SECRET)
    assert len(find_files("oss://bucket/shared")) == 1
    with pytest.raises(AccessError, match="cannot write oss://bucket/shared/model: "):
        Output.claim("oss://bucket/shared/model", "job", 1)


@pytest.mark.parametrize(
    ("endpoint", "region", "meant"),
    [
        ("oss-eu-west-1.aliyuncs.com", "", ("https://oss-eu-west-1.aliyuncs.com", "eu-west-1")),
        ("http://oss-cn-wuhan-internal.aliyuncs.com", "", (None, "cn-wuhan")),
        ("", "oss-cn-beijing", ("https://oss-cn-beijing.aliyuncs.com", "cn-beijing")),
        ("files.example.com", "cn-beijing", ("https://files.example.com", "cn-beijing")),
    ],
)
def test_endpoints_and_regions(endpoint, region, meant):
    found = endpoint_and_region({"OSS_ENDPOINT": endpoint, "OSS_REGION": region})
    assert found == (meant[0] or endpoint, meant[1])


def test_an_endpoint_that_tells_no_region():
    with pytest.raises(AccessError, match="OSS_REGION"):
        endpoint_and_region({"OSS_ENDPOINT": "oss-accelerate.aliyuncs.com"})


@pytest.mark.parametrize(("cname", "host"), [("true", "oss.test"), ("", "bucket.oss.test")])
def test_a_custom_domain_gets_no_bucket_name(oss, monkeypatch, cname, host):
    urls = []

    def record(_session, request, timeout):
        urls.append(request.url)
        raise oss2.exceptions.NoSuchKey(404, {}, b"", {"Code": "NoSuchKey"})

    monkeypatch.setattr(oss2.Session, "do_request", record)
    monkeypatch.setenv("OSS_ENDPOINT", "oss.test")
    monkeypatch.setenv("OSS_CNAME", cname)
    assert (store_for(FILE).get(FILE), urls) == (None, [f"https://{host}/f"])


def test_the_stand_in_as_a_process(tmp_path, monkeypatch):
    command = [sys.executable, "-m", "tests.support.oss_server", "--root", tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as server:
        try:
            use_variables(monkeypatch, env := json.loads(server.stdout.readline()))
            (tmp_path / "bucket" / "f").write_bytes(b"seeded")
            remote = OssRemote(env["OSS_ENDPOINT"])
            remote.fail_next("reset", times=2)
            assert read_bytes(FILE) == b"seeded"
            assert (remote.stats()["requests"], remote.stats()["bytesServed"]) == (3, 6)
        finally:
            server.kill()


@pytest.mark.skipif(
    "DISTTRAIN_TEST_OSS" not in os.environ,
    reason="set DISTTRAIN_TEST_OSS=oss://bucket/folder and the OSS_* variables to use the service",
)
def test_the_live_service():
    location = f"{os.environ['DISTTRAIN_TEST_OSS']}/{uuid.uuid4().hex}"
    store, content = store_for(location), random.Random(0).randbytes(17 << 20)
    try:
        output = Output.claim(location, "live", 1)
        output.publish([output.stage("a b/数据", content)], {})
        assert read_published(location, read_manifest(location), "a b/数据") == content
        [file] = find_files(f"{location}/a*")
        assert store.read(file, file.size - 5, 100) == content[-5:]
        assert not store.create(file.location, b"other")
    finally:
        for file in list(store.walk(location)):
            store.delete(file.location)
