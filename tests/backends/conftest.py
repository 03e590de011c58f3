import pytest
from clusters import local_cluster


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as client:
        yield client
