import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def single(tmp_path):
    with Cluster(tmp_path, redis=False) as cluster:
        yield cluster
