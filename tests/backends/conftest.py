from importlib.util import find_spec

import pytest
from clusters import local_cluster

collect_ignore = [] if find_spec("distributed") else ["dask"]


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as client:
        yield client
