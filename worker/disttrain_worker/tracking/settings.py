"""MLflow's own variables: the server's address, its keys, and how long to wait for it."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from disttrain.errors import TrackingError
from disttrain_worker.tracking.entries import HIDDEN, without_secrets

ADDRESS_VARIABLE = "MLFLOW_TRACKING_URI"
REGISTRY_VARIABLE = "MLFLOW_REGISTRY_URI"
TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"

_DEFAULTS = {
    # MLflow's own would retry one request for a quarter of an hour.
    TIMEOUT_VARIABLE: "30",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_KEY_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN")
_PASSWORD_IN_ADDRESS = re.compile(r"://[^/:]*:(.+)@")


def configure() -> None:
    """Before MLflow is imported, which without an address would log to a folder in the pod."""
    if not os.environ.get(ADDRESS_VARIABLE):
        raise TrackingError(
            f"tracking.mlflow needs the server's address in {ADDRESS_VARIABLE}; on a cluster, put"
            " it into the Secret that credentials.secretName names"
        )
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if not re.fullmatch(r"[1-9][0-9]*", os.environ[TIMEOUT_VARIABLE]):
        raise TrackingError(f"{TIMEOUT_VARIABLE} must be a whole number of seconds")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # it would print a password too


def shown_address(variables: Mapping[str, str]) -> str:
    return re.sub(r"://.*@", "://", variables[ADDRESS_VARIABLE]).rstrip("/")


def run_url(variables: Mapping[str, str], experiment_id: str, run_id: str) -> str | None:
    """The run's page. A database that is opened directly has none."""
    address = shown_address(variables)
    if not address.startswith(("http://", "https://")):
        return None
    return f"{address}/#/experiments/{experiment_id}/runs/{run_id}"


def scrubbed(text: str, variables: Mapping[str, str]) -> str:
    """Without the keys, wherever a library's or a server's message repeats them."""
    keys = [variables.get(name, "") for name in _KEY_VARIABLES]
    for name in (ADDRESS_VARIABLE, REGISTRY_VARIABLE):
        if found := _PASSWORD_IN_ADDRESS.search(variables.get(name, "")):
            text = text.replace(found[0], "://")
            keys += [found[1], unquote(found[1])]
    text = without_secrets(text)
    for key in filter(None, keys):
        # Not inside a longer name: the password may be `mlflow`, and the host mlflow.example.com.
        text = re.sub(rf"(?<![\w./-]){re.escape(key)}(?![\w/-]|\.\w)", HIDDEN, text)
    return text
