"""Buckets that anyone may read."""

import json
import uuid

import pytest

from disttrain.errors import AccessError
from disttrain_worker.storage import read_bytes, store_for
from tests.support.searches import find_files

KEYS = {
    "az": ["AZURE_STORAGE_ACCOUNT_KEY"],
    "gs": ["GOOGLE_SERVICE_ACCOUNT_KEY"],
    "oss": ["OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET"],
    "s3": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
}


@pytest.fixture(params=KEYS)
def public(request):
    """A public bucket that holds `data/a`, beside the private one that each server has."""
    server, name = request.getfixturevalue(request.param), uuid.uuid4().hex
    if request.param == "az":
        server.create_container(name, public=True)
    elif request.param == "s3":
        rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
        rule["Resource"] = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        (client := server.client()).create_bucket(Bucket=name)
        client.put_bucket_policy(Bucket=name, Policy=policy)
    else:
        server.add_public_bucket(name)
    store_for(bucket := f"{request.param}://{name}").write(f"{bucket}/data/a", b"rows")
    return bucket


def read_all(location):
    return [store_for(location).read(file, 0, 99) for file in find_files(location)]


def test_a_named_bucket_is_read_unsigned_while_others_keep_their_keys(public, monkeypatch):
    private = f"{public.partition(':')[0]}://bucket/{uuid.uuid4().hex}"
    monkeypatch.setenv("DISTTRAIN_PUBLIC_BUCKETS", f"s3://another, {public}/")
    assert read_all(f"{public}/data") == [b"rows"]
    store_for(private).write(private, b"model")
    assert read_bytes(private) == b"model"
    monkeypatch.setenv("DISTTRAIN_PUBLIC_BUCKETS", private.rpartition("/")[0])
    with pytest.raises(AccessError, match="needs credentials"):
        read_bytes(private)


def test_no_keys_are_needed(public, monkeypatch, tmp_path):
    scheme = public.partition(":")[0]
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in KEYS[scheme]:
        monkeypatch.delenv(name)
    if scheme in ("az", "gs"):  # which would otherwise ask for the machine's identity
        monkeypatch.setenv("DISTTRAIN_PUBLIC_BUCKETS", public)
    assert read_all(f"{public}/data") == [b"rows"]
