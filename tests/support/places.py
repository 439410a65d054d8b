"""Fixtures that give a test an empty folder on each kind of store."""

import os
import uuid

import pytest

from disttrain_worker.storage import failures
from tests.support import oss_server, s3_server


def use_variables(monkeypatch, variables):
    """Leave the clients nothing of the developer's own accounts."""
    for name in [name for name in os.environ if name.startswith(("OSS_", "AWS_"))]:
        monkeypatch.delenv(name)
    isolated = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    isolated |= {"AWS_EC2_METADATA_DISABLED": "true", "BOTO_CONFIG": os.devnull}
    for name, value in (isolated | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(failures, "_FIRST_DELAY", 0.001)


@pytest.fixture
def oss(tmp_path, monkeypatch):
    with oss_server.OssServer(tmp_path / "oss") as server:
        use_variables(monkeypatch, server.env)
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with s3_server.S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    use_variables(monkeypatch, minio.env)
    return minio


@pytest.fixture(params=["local", "oss", "s3"])
def place(request, tmp_path):
    if request.param == "local":
        return str(tmp_path / "place")
    request.getfixturevalue(request.param)
    return f"{request.param}://bucket/{uuid.uuid4().hex}"
