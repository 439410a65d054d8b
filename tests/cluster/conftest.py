from pathlib import Path

import pytest

from tests.support.cluster import open_cluster
from tests.support.cluster_backends import NoClusterError
from tests.support.skips import skip_outside_ci


def pytest_itemcollected(item):
    if Path(__file__).parent in item.path.parents:
        item.add_marker(pytest.mark.cluster)
        # The first test's set-up may have to fetch Kubernetes and build the images.
        item.add_marker(pytest.mark.timeout(600, func_only=True))


@pytest.fixture(scope="session")
def cluster():
    try:
        with open_cluster() as cluster:
            yield cluster
    except NoClusterError as error:
        skip_outside_ci(str(error))


@pytest.fixture
def namespace(cluster):
    with cluster.namespace() as namespace:
        yield namespace
