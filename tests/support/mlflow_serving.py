"""`mlflow models serve` in an environment of its own, and its answers beside those of `predict`."""

import json
import os
import signal
import subprocess
import sysconfig
import venv
from contextlib import contextmanager, suppress

import pandas as pd

from tests.support.environments import environment
from tests.support.ranks import wait_until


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


def variables_of(programs):
    own = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(programs.parent)}
    return own | {"MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"}


@contextmanager
def serving(programs, command, folder):
    """Runs the shell command in `folder`. The environment of `programs` must have no disttrain."""
    options = {"env": variables_of(programs), "cwd": folder}
    found = (
        "import importlib.util as u; exit(any(map(u.find_spec, ['disttrain', 'disttrain_worker'])))"
    )
    subprocess.run(["python", "-c", found], check=True, **options)
    with (log := folder / "serve.log").open("w") as file:
        server = subprocess.Popen(
            ["bash", "-c", command], stdout=file, stderr=file, process_group=0, **options
        )

    def is_up():
        assert server.poll() is None, log.read_text()
        return "Uvicorn running" in log.read_text()

    try:
        wait_until(is_up, "the model's server", seconds=280)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def records_of(frame):
    """As a client in any language would send them."""
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))


def assert_served(answer, expected):
    assert "predictions" in answer, answer
    found = pd.DataFrame(answer["predictions"]).astype(expected.dtypes)
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)
