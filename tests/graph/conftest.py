import numpy as np
import pytest
from leaks import eventually, segments
from scipy import sparse

from shmtune.workers.process import PROCESSES


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    # A caught exception's frames may hold an unfinished epoch until they are collected.
    assert eventually(lambda: len(PROCESSES.lent) == 0 and segments() <= before)


@pytest.fixture(scope="session")
def web():
    """A directed graph with hubs, loops and lone nodes. Each edge has a value of its own."""
    rng, n_nodes = np.random.default_rng(0), 3000
    ends = rng.permutation(n_nodes)[(n_nodes * rng.random((2, 30_000)) ** 3).astype(int)]
    graph = sparse.csr_array((np.ones(ends.shape[1]), ends.astype(np.int32)), (n_nodes, n_nodes))
    graph.data[:] = 1 + np.arange(graph.nnz)
    return graph
