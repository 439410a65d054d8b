import pytest

from tests.support.local_runs import Run


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(*arguments, **options):
        runs.append(Run(tmp_path, *arguments, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()
