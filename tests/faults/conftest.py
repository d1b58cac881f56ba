import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def start_cluster(start_redis, tmp_path):
    made = []

    def start(*options, **keywords):
        made.append(Cluster(tmp_path / "cluster", *options, **keywords))
        return made[-1]

    yield start
    for cluster in made:
        cluster.kill()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()
