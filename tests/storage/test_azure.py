"""obstore against Azurite: the two spellings, and each kind of credentials."""

import uuid

import pytest

from disttrain.errors import AccessError, SupersededError
from disttrain_worker.publish import Output, read_manifest, read_published
from disttrain_worker.storage import read_bytes, store_for, would_find
from disttrain_worker.storage.azure import azure_config
from tests.support.azure_server import ACCOUNT, account_sas
from tests.support.places import use_variables
from tests.support.searches import find_files

IN_FULL = f"abfss://bucket@{ACCOUNT}.dfs.core.windows.net"


def test_both_spellings_name_one_file(az):
    az.seed(f"{(folder := uuid.uuid4().hex)}/a", b"rows")
    found = [find_files(f"{top}/{folder}")[0] for top in ("az://bucket", IN_FULL)]
    assert [read_bytes(file.location) for file in found] == [b"rows", b"rows"]
    assert len({store_for(file.location).identity(file) for file in found}) == 1
    planned = [f"{IN_FULL}/in/scored/a"]
    assert would_find("az://bucket/in", planned) == planned
    assert would_find("abfss://bucket@other.dfs.core.windows.net/in", planned) == []


def test_a_result_is_published_and_fenced(az, monkeypatch):
    use_variables(monkeypatch, {name: f"{value}\n" for name, value in az.env.items()})
    place = f"{IN_FULL}/{uuid.uuid4().hex}"
    first, second = Output.claim(place, "job", 1), Output.claim(place, "job", 2)
    second.publish([second.stage("model", b"trees")], {})
    with pytest.raises(SupersededError):
        first.publish([first.stage("model", b"stale")], {})
    assert read_published(place, read_manifest(place), "model") == b"trees"


def test_a_sas(az, monkeypatch):
    """Without a delete: obstore sends that as a batch, which Azurite cannot take with a SAS."""
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"?{account_sas()}\n")
    store, name = store_for(IN_FULL), uuid.uuid4().hex
    store.write(f"{IN_FULL}/{name}.draft", b"rows")
    store.copy(store.stat(f"{IN_FULL}/{name}.draft"), f"{IN_FULL}/{name}")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", account_sas("rl"))
    file = f"az://bucket/{name}"
    assert read_bytes(file) == b"rows"
    with pytest.raises(AccessError, match="does not allow it"):
        store_for(file).write(file, b"")


@pytest.mark.parametrize(
    ("root", "endpoint", "credentials"),
    [
        ("c", "https://private.example", "access_key"),
        ("c@own.dfs.core.windows.net", "https://private.example", "access_key"),
        ("c@far.dfs.core.windows.net", "https://far.blob.core.windows.net", "workload_identity"),
        ("c@cn.dfs.core.chinacloudapi.cn", "https://cn.blob.core.chinacloudapi.cn", None),
    ],
)
def test_an_accounts_key_and_endpoint_serve_no_other(root, endpoint, credentials):
    variables = {"AZURE_STORAGE_ACCOUNT_NAME": "own", "AZURE_STORAGE_ACCOUNT_KEY": "key"}
    variables |= {"AZURE_STORAGE_ENDPOINT": "https://private.example"}
    variables |= {"AZURE_FEDERATED_TOKEN_FILE": "token"} if credentials else {}
    config = azure_config(root, variables)
    assert config["endpoint"] == endpoint
    assert config["credential_type"] == (credentials or "managed_identity")
