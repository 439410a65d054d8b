"""What is particular to a disk: homes, claims, links, modes and failures half way."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from disttrain.environment import CLAIMS_VARIABLE
from disttrain.errors import DataError, OutputError
from disttrain_worker.storage import read_bytes, store_for
from tests.support.searches import find_files

store = store_for("/")


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_homes_claims_and_relative_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "data"))
    monkeypatch.setenv(CLAIMS_VARIABLE, str(tmp_path))
    store.write("pvc://data/a.csv", b"x")
    (tmp_path / "data" / "lost+found").mkdir()
    (tmp_path / "data" / "lost+found" / "#12").write_text("junk")
    monkeypatch.chdir(tmp_path / "data")
    meanings = {"pvc://data": "pvc://data/a.csv", "~": "~/a.csv", "~/*.csv": "~/a.csv"}
    for text, meant in (meanings | {"*.csv": "a.csv", ".": "./a.csv", "**": "a.csv"}).items():
        assert [file.location for file in find_files(text)] == [meant]
        assert read_bytes(meant) == b"x"


def test_links_are_followed_but_not_in_circles(tmp_path):
    store.write(f"{tmp_path}/real/a", b"abc")
    (data := tmp_path / "data").mkdir()
    (data / "file").symlink_to(tmp_path / "real" / "a")
    (data / "folder").symlink_to(tmp_path / "real")
    (data / "loop").symlink_to(data)
    found = {file.location: file.size for file in find_files(str(data))}
    assert found == {f"{data}/file": 3, f"{data}/folder/a": 3}


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_a_broken_link_is_never_just_fewer_rows(tmp_path, pattern):
    (tmp_path / "a").write_text("x")
    (tmp_path / "b").symlink_to(tmp_path / "gone")
    with pytest.raises(DataError, match="b is a link"):
        find_files(f"{tmp_path}{pattern}")


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="pipe"):
        find_files(f"{tmp_path}/pipe")


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_a_name_that_no_manifest_could_hold(tmp_path):
    (tmp_path / os.fsdecode("süd.csv".encode("latin-1"))).write_text("x")
    with pytest.raises(DataError, match=r"s\?d\.csv is not UTF-8"):
        find_files(str(tmp_path))


def test_files_get_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    store.write(f"{tmp_path}/ours", b"x")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    store.write(f"{tmp_path}/f", b"earlier")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OutputError, match=f"{tmp_path}/f: No space"):
        store.write(f"{tmp_path}/f", b"later")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"f": b"earlier"}


def test_a_volume_without_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", failing(errno.EPERM))
    assert [store.create(f"{tmp_path}/a", text) for text in (b"1", b"2")] == [True, False]
    store.copy(store.stat(f"{tmp_path}/a"), f"{tmp_path}/b")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"1", "b": b"1"}


def test_a_local_job_imports_no_cloud_client(tmp_path):
    program = (
        "import sys; from disttrain_worker.publish import Output; "
        "Output.claim(sys.argv[1], 'job', 1); print("
        "{'boto3', 'obstore', 'oss2'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]).strip() == b"set()"
