"""obstore against the stand-in for GCS: faults, quirks and settings."""

import gzip
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import pytest

from disttrain.errors import DataError, JobError, UnavailableError
from disttrain_worker.storage import Survey, bucket, read_bytes, store_for
from tests.support.bucket_server import Reply
from tests.support.searches import find_files

FILE = "gs://bucket/f"


@pytest.fixture
def store(gs):
    return store_for(FILE)


@pytest.mark.parametrize("fault", ["error", "reset", "lost", "cut"])
def test_faults_are_outlasted(gs, store, fault):
    def after_faults(method, request, *arguments):
        gs.fail_next(fault, times=2, method=method)
        return request(*arguments)

    content = random.Random(0).randbytes(100_000)
    assert after_faults("PUT", store.create, FILE, content)
    [file] = after_faults("GET", lambda: list(store.walk("gs://bucket")))
    assert after_faults("GET", store.read, file, 5, 90_000) == content[5:90_005]
    after_faults("PUT", store.write, f"{FILE}2", b"earlier")
    after_faults("PUT", store.copy, file, f"{FILE}2")
    after_faults("DELETE", store.delete, FILE)
    assert {key: blob.content for key, blob in gs.buckets["bucket"].items()} == {"f2": content}
    assert gs.stats()["faults"] >= 6  # a reply without a body cannot be cut


def test_an_upload_in_parts_ends_whole_or_not_at_all(gs, store, monkeypatch):
    monkeypatch.setattr(bucket, "PART_SIZE", 5 << 20)
    content = bytes((5 << 20) + 1)
    gs.fail_next("lost", method="POST", matching="uploadId")
    store.write(FILE, content)
    gs.fail_next("error", times=8, matching="partNumber=2")
    with pytest.raises(UnavailableError, match=FILE):
        store.write(FILE, content + b"later")
    assert (gs.uploads, read_bytes(FILE) == content) == ({}, True)


def test_listings_are_paged_and_markers_are_no_files(gs, store):
    gs.page_size = 3
    names = [f"d/{n:02} +é/x" for n in range(5)] + ["d/empty"]
    for name in [*names, "d/", "d/00 +é/", "d/hollow/"]:
        gs.put(name, b"")
    assert [file.location for file in store.walk("gs://bucket/d")] == [
        f"gs://bucket/{name}" for name in names
    ]
    assert sorted(store.names("gs://bucket/d"))[4:] == ["04 +é/", "empty", "hollow/"]


def test_a_large_folder_above_a_file_is_listed_once(gs):
    for number in range(1500):
        gs.put(f"logs/{number}", b"x")
    survey = Survey("gs://bucket/logs/7")
    gs.reset_stats()
    assert survey.has("gs://bucket/logs/", "999") and not survey.has("gs://bucket/logs/", "_x/")
    assert gs.stats()["requests"] == 0


def test_an_object_that_is_stored_compressed_is_read_as_stored(gs, store):
    gs.put("f", packed := gzip.compress(b"a,b\n" * 100), encoding="gzip")
    assert store.read(store.stat(FILE), 2, 999) == packed[2:]


def test_a_name_that_the_client_cannot_hold_is_refused(gs):
    gs.put("d//x", b"x")
    for location in ("gs://bucket/d", "gs://bucket/d//x"):
        with pytest.raises(DataError, match="a control character, or an empty"):
            find_files(location)


def test_a_key_in_a_file(gs, monkeypatch, tmp_path):
    (tmp_path / "key.json").write_text(gs.env["GOOGLE_SERVICE_ACCOUNT_KEY"])
    monkeypatch.delenv("GOOGLE_SERVICE_ACCOUNT_KEY")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", f"{tmp_path}/key.json\n")
    gs.put("f", b"x")
    assert read_bytes(FILE) == b"x"


def test_a_copy_that_goes_on_after_its_reply_is_waited_for(gs, store, monkeypatch):
    """As Azure's may. Azurite's never does."""
    gs.put("f", b"model")
    source, handle, looks = store.stat(FILE), gs.handle, []

    def slowly(request):
        if request.method == "PUT":
            return Reply(202, headers=gs.put("copy", b"").headers)
        looks.append(request.key)
        if looks.count("copy") == 3:
            gs.put("copy", b"model")
        return handle(request)

    monkeypatch.setattr(gs, "handle", slowly)
    store.copy(source, "gs://bucket/copy")
    assert gs.buckets["bucket"]["copy"].content == b"model"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_gets_an_error_where_it_would_hang(gs, store):
    store.write(FILE, b"x")
    forks = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with forks, pytest.raises(JobError, match="forkserver"):
        forks.submit(read_bytes, FILE).result()
