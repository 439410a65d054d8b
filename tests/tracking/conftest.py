import os
import uuid

import pytest

from tests.support.mlflow_server import KEYS, Proxy, mlflow_address  # noqa: F401
from tests.support.ranks import preload
from tests.support.samples import people, saved

preload("disttrain_worker.tracking.tracker", "disttrain_worker.export.mlflow")


@pytest.fixture
def client(mlflow_address, monkeypatch):  # noqa: F811
    """MLflow's own, to see what the server holds."""
    from mlflow import MlflowClient

    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    own = {"MLFLOW_TRACKING_URI": mlflow_address, "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (KEYS | own).items():
        monkeypatch.setenv(name, value)
    return MlflowClient()


@pytest.fixture
def proxy(mlflow_address):  # noqa: F811
    with Proxy(mlflow_address) as proxy:
        yield proxy


@pytest.fixture
def variables(proxy):
    """For the ranks, which reach the server through the proxy."""
    return KEYS | {"MLFLOW_TRACKING_URI": proxy.address, "MLFLOW_HTTP_REQUEST_TIMEOUT": "75"}


@pytest.fixture
def name():
    """Of this test's own experiment and registered model."""
    return f"it's 客户 {uuid.uuid4().hex[:8]}"


@pytest.fixture
def table(tmp_path):
    return saved(people(400), tmp_path / "people.parquet")
