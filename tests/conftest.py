import compileall
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from disttrain.environment import thread_variables

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")
# Before any library loads. On a busy machine, OpenMP's threads spin while they wait for each other.
os.environ.update(thread_variables(1))
# Under nohup, the processes that tests start would ignore the hang-ups that tests send them.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile our code."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("disttrain", "operator", "worker", "tests/support"):
            compileall.compile_dir(session.config.rootpath / folder, quiet=2)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of this repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DISTTRAIN_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no public data sets; set DISTTRAIN_TEST_DATA to their folder")
    return folder
