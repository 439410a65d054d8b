"""The published result, and the files of others that lie around it."""

import hashlib
import json

import pytest

from disttrain.errors import DataError, OutputError
from disttrain_worker.publish import Output, read_manifest, read_published
from disttrain_worker.storage import read_bytes, store_for
from tests.support.outputs import NEW, OLD, listed, lying, publish, run_job


def test_the_manifest(place):
    output = Output.claim(place, "job", 1)
    assert output.published() is read_manifest(place) is None
    output.publish([output.stage("a/b", b"xy")], {"classes": ["süd"], "auc": float("nan")})
    file = {"path": "a/b", "size": 2, "sha256": hashlib.sha256(b"xy").hexdigest()}
    meant = {"formatVersion": 1, "jobId": "job", "classes": ["süd"], "auc": None, "files": [file]}
    assert json.loads(read_bytes(f"{place}/manifest.json")) == read_manifest(place) == meant
    assert output.published() == Output.claim(place, "job", 2).published() == meant
    assert Output.claim(place, "another", 1).published() is None


def test_only_our_own_files_make_way(place):
    run_job(place, "old", OLD | {"edited": b"ours"})
    theirs = {"notes": b"1", "parts/notes": b"2", "edited": b"mine"}
    for name, content in theirs.items():
        store_for(place).write(f"{place}/{name}", content)
    output = Output.claim(place, "new", 1)
    output.check_free(["model", "parts/[0-9]*"])
    publish(output, NEW)
    assert (listed(place), lying(place)) == (NEW, NEW | theirs)


@pytest.mark.parametrize(
    ("theirs", "named"),
    [
        ("model", "model"),
        ("model/inside", "model/"),
        ("parts/part-7.parquet", "parts/part-7.parquet"),
        ("parts", "parts"),
        ("manifest.json", "manifest.json"),
    ],
)
def test_a_foreign_file_in_the_way(place, theirs, named):
    store_for(place).write(f"{place}/{theirs}", b'{"name": "my web app", "files": []}')
    output = Output.claim(place, "job", 1)
    with pytest.raises(OutputError, match=f"{place}/{named} .*move it"):
        output.check_free(["model", "parts/part-*.parquet"])
    with pytest.raises(OutputError, match=f"{place}/{named} .*move it"):
        publish(output, {"model": b"x", "parts/part-7.parquet": b"x"})
    assert b"web app" in read_bytes(f"{place}/{theirs}")


def test_a_file_of_ours_that_the_user_replaced_is_theirs(tmp_path):
    run_job(place := str(tmp_path), "old", OLD)
    (tmp_path / "model").write_bytes(b"own")
    with pytest.raises(OutputError, match="model is in the way and was changed"):
        run_job(place, "new", NEW)
    (tmp_path / "model").unlink()
    run_job(place, "new", NEW)
    assert lying(place) == NEW


def test_an_output_whose_name_looks_like_a_glob(tmp_path):
    for job_id, files in (("old", OLD), ("new", NEW)):
        run_job(f"{tmp_path}/run[1]*/", job_id, files)
    assert lying(f"{tmp_path}/run[1]*") == NEW


@pytest.mark.parametrize("name", ["", "../x", "/x", "a//b", "manifest.json", ".disttrain/x"])
def test_names_stay_inside_the_output(tmp_path, name):
    with pytest.raises(OutputError, match="cannot be the name"):
        Output.claim(str(tmp_path), "job", 1).stage(name, b"x")


def test_a_manifest_cannot_make_us_delete_outside_the_output(tmp_path):
    run_job(place := f"{tmp_path}/out", "old", {"model": b"x"})
    (tmp_path / "model").write_bytes(b"x")
    manifest = tmp_path / "out" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"model"', '"../model"'))
    with pytest.raises(OutputError, match=r"manifest\.json is damaged"):
        run_job(place, "new", {"other": b"y"})
    assert (tmp_path / "model").exists()


def test_a_newer_manifest_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"formatVersion": 2}')
    for use in (read_manifest, lambda place: Output.claim(place, "job", 1)):
        with pytest.raises(OutputError, match="format version 2"):
            use(str(tmp_path))


def test_loaders_are_told_of_damage(tmp_path):
    run_job(place := str(tmp_path), "job", OLD)
    (tmp_path / "model").write_bytes(b"0ld")
    (tmp_path / "same").unlink()
    for name, words in {"model": "SHA-256", "same": "is missing", "other": "lists no"}.items():
        with pytest.raises(DataError, match=words):
            read_published(place, read_manifest(place), name)
