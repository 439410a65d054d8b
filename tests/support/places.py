"""Fixtures that give a test an empty folder on each kind of store."""

import os
import uuid
from functools import cache

import botocore.session
import pytest

from disttrain_worker.storage import failures, opening
from tests.support import azure_server, gcs_server, oss_server, s3_server
from tests.support.ranks import preload

preload("disttrain_worker.storage.oss", "disttrain_worker.storage.s3")

_CLOUDS = ("ALIBABA_CLOUD_", "AWS_", "AZURE_", "GCE_", "GOOGLE_", "IDENTITY_", "OSS_")
_ISOLATED = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
    **azure_server.NO_MACHINE_IDENTITY,
    **gcs_server.NO_MACHINE_IDENTITY,
}

# Each new session would parse the description of S3's API again.
_shared_loader = cache(botocore.session.create_loader)


def use_variables(monkeypatch, variables):
    """Leave the clients nothing of the developer's own accounts, on the clouds that are named."""
    named = tuple(cloud for cloud in _CLOUDS if any(name.startswith(cloud) for name in variables))
    for name in [name for name in os.environ if name.startswith(_CLOUDS)]:
        if name.startswith(named) or "DISTTRAIN_TEST_ISOLATED" not in os.environ:
            monkeypatch.delenv(name)
    for name, value in (_ISOLATED | {"DISTTRAIN_TEST_ISOLATED": "true"} | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
    monkeypatch.setattr(failures, "FIRST_DELAY", 0.001)
    opening._object_store.cache_clear()  # an earlier server may have had this one's port


@pytest.fixture
def oss(tmp_path, monkeypatch):
    with oss_server.OssServer(tmp_path / "oss") as server:
        use_variables(monkeypatch, server.env)
        yield server


@pytest.fixture
def gs(monkeypatch):
    with gcs_server.GcsServer() as server:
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


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with azure_server.AzureServer(tmp_path_factory.mktemp("azure")) as server:
        yield server


@pytest.fixture
def az(azurite, monkeypatch):
    use_variables(monkeypatch, azurite.env)
    return azurite


@pytest.fixture(params=["local", "oss", "s3"])
def place(request, tmp_path):
    return folder_on(request.param, request, tmp_path)


@pytest.fixture(params=["local", "oss", "s3", "gs", "az"])
def any_place(request, tmp_path):
    return folder_on(request.param, request, tmp_path)


def folder_on(kind, request, tmp_path):
    if kind == "local":
        return str(tmp_path / "place")
    request.getfixturevalue(kind)
    return f"{kind}://bucket/{uuid.uuid4().hex}"
