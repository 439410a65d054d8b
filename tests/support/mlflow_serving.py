"""`mlflow models serve` in an environment of its own, and its answers beside those of `predict`."""

import json
import os
import signal
import subprocess
import sysconfig
import venv
from contextlib import contextmanager, suppress

import pandas as pd
import requests

from tests.support.environments import environment
from tests.support.ranks import free_port, wait_until


def linked_environment(folder, requirements):
    """A virtual environment with just these packages, linked and not downloaded. Its bin folder."""
    venv.create(root := folder / "venv", symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": root})
    with open(f"{packages}/linked.pth", "w") as file:  # noqa: PTH123
        print(environment(folder, requirements), file=file)
    for name, entry in ("mlflow", "mlflow.cli import cli"), ("uvicorn", "uvicorn.main import main"):
        (script := root / "bin" / name).write_text(
            f"#!/bin/sh\nexec {root}/bin/python -c 'from {entry} as run; run()' \"$@\"\n"
        )
        script.chmod(0o755)
    return root / "bin"


def variables_of(programs, **others):
    own = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(programs.parent)}
    return own | {"MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"} | others


@contextmanager
def serving(programs, model_uri, **variables):
    """Yields a function that posts to /invocations. That environment must have no disttrain."""
    options = {"env": variables_of(programs, **variables), "cwd": programs.parent}
    found = (
        "import importlib.util as u; exit(any(map(u.find_spec, ['disttrain', 'disttrain_worker'])))"
    )
    subprocess.run(["python", "-c", found], check=True, **options)
    url, log = f"http://127.0.0.1:{(port := free_port())}", programs.parent / "serve.log"
    command = ["mlflow", "models", "serve", "-m", str(model_uri), "--env-manager", "local"]
    with log.open("w") as file:
        server = subprocess.Popen(
            [*command, "--port", str(port)], stdout=file, stderr=file, process_group=0, **options
        )

    def is_up():
        assert server.poll() is None, log.read_text()
        return "Uvicorn running" in log.read_text()

    try:
        wait_until(is_up, "the model's server", seconds=280)
        yield lambda **request: requests.post(f"{url}/invocations", **request)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def records_of(frame):
    """As a client in any language would send them."""
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))


def assert_served(response, expected):
    assert response.status_code == 200, response.text
    found = pd.DataFrame(response.json()["predictions"]).astype(expected.dtypes)
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)
