"""Each wrong setting gets one message that names the cause, and no secret gets out."""

import logging
import re
import socket
import traceback

import pytest

from disttrain.errors import AccessError, JobError, UnavailableError
from disttrain_worker.publish import Output
from disttrain_worker.storage import failures, read_bytes, store_for
from tests.support import azure_server, gcs_server
from tests.support import oss_server_auth as auth
from tests.support.places import use_variables
from tests.support.searches import find_files

STS = {"OSS_ACCESS_KEY_ID": auth.STS_ID, "OSS_ACCESS_KEY_SECRET": auth.STS_SECRET}
NO_KEY = {"AZURE_STORAGE_ACCOUNT_KEY": ""}
LEAK = re.compile(r"hush|test-\w+-(secret|token)|[0-9a-f]{64}|sig=")
USES = (find_files, read_bytes, lambda location: Output.claim(location, "job", 1))

WRONG = [
    ("oss", {"OSS_ACCESS_KEY_SECRET": "hush"}, "secret key does not belong"),
    ("oss", STS | {"OSS_SESSION_TOKEN": auth.STS_TOKEN, "OSS_ACCESS_KEY_SECRET": "hush"}, "secret"),
    ("oss", {"OSS_ACCESS_KEY_ID": "hush"}, "OSS_ACCESS_KEY_ID is unknown"),
    ("oss", STS, "needs its OSS_SESSION_TOKEN"),
    ("oss", STS | {"OSS_SESSION_TOKEN": "hush"}, "OSS_SESSION_TOKEN is wrong"),
    ("oss", STS | {"OSS_SESSION_TOKEN": "hush\nhush"}, "OSS_SESSION_TOKEN holds a line break"),
    ("oss", {"OSS_REGION": "cn-beijing"}, "check OSS_REGION"),
    ("oss", {"OSS_REGION": ""}, "set OSS_REGION"),
    ("oss", {"OSS_REGION": "", "OSS_ENDPOINT": ""}, "set OSS_ENDPOINT"),
    ("oss", {"OSS_ENDPOINT": "http://me:hush@127.0.0.1"}, "OSS_ENDPOINT must be"),
    ("oss", {"OSS_ACCESS_KEY_SECRET": ""}, "set OSS_ACCESS_KEY_SECRET"),
    ("s3", {"AWS_SECRET_ACCESS_KEY": "hush"}, "secret key does not belong"),
    ("s3", {"AWS_ACCESS_KEY_ID": "hush"}, "AWS_ACCESS_KEY_ID is unknown"),
    ("s3", {"AWS_SESSION_TOKEN": "hush"}, "AWS_SESSION_TOKEN is wrong"),
    ("s3", {"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY"),
    ("s3", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "set AWS_ACCESS_KEY_ID"),
    ("oss", {"OSS_ACCESS_KEY_ID": "", "OSS_ACCESS_KEY_SECRET": ""}, "set OSS_ACCESS_KEY_ID and"),
    ("gs", {"GOOGLE_SERVICE_ACCOUNT_KEY": '{"private_key": "hush"}'}, "must give the JSON key"),
    ("gs", {"GOOGLE_BASE_URL": "hush hush"}, "GOOGLE_BASE_URL must be"),
    ("az", {"AZURE_STORAGE_ACCOUNT_KEY": "hush"}, "check AZURE_STORAGE_ACCOUNT_KEY"),
    ("az", {"AZURE_STORAGE_ACCOUNT_KEY": "hush!"}, "check AZURE_STORAGE_ACCOUNT_KEY"),
    ("az", NO_KEY | {"AZURE_STORAGE_SAS_TOKEN": azure_server.account_sas() + "hush"}, "SAS_TOKEN"),
    ("az", {"AZURE_STORAGE_ACCOUNT_NAME": ""}, "set AZURE_STORAGE_ACCOUNT_NAME"),
    ("az", {"AZURE_STORAGE_ENDPOINT": "http://me:hush@127.0.0.1"}, "ENDPOINT must be"),
]
ENDPOINTS = {
    "az": "AZURE_STORAGE_ENDPOINT",
    "gs": "GOOGLE_BASE_URL",
    "oss": "OSS_ENDPOINT",
    "s3": "AWS_ENDPOINT_URL",
}


@pytest.fixture(params=ENDPOINTS)
def scheme(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.mark.parametrize(("kind", "variables", "words"), WRONG)
def test_wrong_credentials(request, monkeypatch, caplog, kind, variables, words):
    use_variables(monkeypatch, request.getfixturevalue(kind).env | variables)
    caplog.set_level(logging.DEBUG)
    for use in USES:
        with pytest.raises(AccessError, match=words) as error:
            use(f"{kind}://bucket/data")
        assert f"{kind}://bucket/data" in str(error.value)
        assert not LEAK.search("".join(traceback.format_exception(error.value)) + caplog.text)


@pytest.mark.parametrize(("bucket", "words"), [("absent", "not exist"), ("A b", "not a valid")])
def test_a_wrong_bucket(scheme, bucket, words):
    for use in USES:
        with pytest.raises(JobError, match=f"{scheme}://{bucket}/data.*{words}") as error:
            use(f"{scheme}://{bucket}/data")
        assert error.value.permanent


def test_a_service_that_is_down_is_worth_another_attempt(scheme, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv(ENDPOINTS[scheme], f"http://{host}")
        monkeypatch.setattr(failures, "TRIES", 2)
        with pytest.raises(UnavailableError, match=f"{host}: Connection refused"):
            find_files(f"{scheme}://bucket/data")


@pytest.mark.parametrize(
    ("kind", "variables"),
    [
        ("oss", STS | {"OSS_SESSION_TOKEN": auth.EXPIRED_TOKEN}),
        ("gs", {"GOOGLE_SERVICE_ACCOUNT_KEY": gcs_server.service_account_key("revoked")}),
    ],
)
def test_a_stale_secret_is_worth_another_attempt(request, monkeypatch, kind, variables):
    use_variables(monkeypatch, request.getfixturevalue(kind).env | variables)
    for use in USES:
        with pytest.raises(UnavailableError, match=f"{kind}://bucket/data.*has expired"):
            use(f"{kind}://bucket/data")


@pytest.mark.parametrize("kind", ["gs", "az"])
def test_no_credentials_and_no_identity(request, monkeypatch, tmp_path, kind):
    request.getfixturevalue(kind)
    monkeypatch.setenv("HOME", str(tmp_path))  # without gcloud's file
    monkeypatch.delenv(
        "GOOGLE_SERVICE_ACCOUNT_KEY" if kind == "gs" else "AZURE_STORAGE_ACCOUNT_KEY"
    )
    monkeypatch.setattr(failures, "TRIES", 2)
    with pytest.raises(
        UnavailableError, match=r"127.0.0.1:0: .* set credentials, .* DISTTRAIN_PUBLIC_BUCKETS"
    ):
        find_files(f"{kind}://bucket/data")


def test_s3_reads_a_cut_short_body_again(s3, monkeypatch):
    store = store_for("s3://bucket")
    store.write("s3://bucket/cut", content := bytes(range(200)))
    file = store.stat("s3://bucket/cut")
    receive, cuts = socket.socket.recv_into, []

    def cutting(connection, buffer, *rest):
        """Drop the last 100 bytes of the first reply, then act as if the peer had closed."""
        if cuts == ["dropped"]:
            cuts.append("closed")
            return 0
        size = receive(connection, buffer, *rest)
        if not cuts and bytes(buffer[:size]).endswith(content[-1:]):
            cuts.append("dropped")
            return max(0, size - 100)
        return size

    monkeypatch.setattr(socket.socket, "recv_into", cutting)
    assert (store.read(file, 0, 200), cuts) == (content, ["dropped", "closed"])
