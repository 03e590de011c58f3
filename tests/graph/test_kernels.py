"""Each kernel against a plain twin, and the sampler against the uniform distribution."""

import mmap
from collections import Counter
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from shmtune.graph import kernels
from shmtune.graph.batch import Batch
from shmtune.graph.budget import Budget
from shmtune.graph.graph import Graph
from shmtune.graph.sampling import Epoch


def draw(degree, fanout, n_rows, key=0):
    """The offsets that each of many rows of one degree takes."""
    starts, degrees = degree * np.arange(n_rows), np.full(n_rows, degree)
    indices = (np.arange(n_rows * degree) % degree).astype(np.uint16)
    positions, ends = np.empty(n_rows * fanout, np.int64), np.empty(n_rows * fanout, np.int32)
    kernels.draw_edges(indices, starts, degrees, fanout, key, positions, ends)
    assert np.array_equal(ends, indices[positions])
    assert np.array_equal(positions // degree, np.arange(n_rows).repeat(fanout))
    return np.sort(ends.reshape(n_rows, fanout))


@pytest.mark.parametrize(
    ("degree", "fanout"), [(2, 1), (7, 3), (64, 2), (64, 63), (65, 2), (66, 64)]
)
def test_every_subset_of_neighbours_is_equally_likely(degree, fanout):
    subsets = draw(degree, fanout, 20 * comb(degree, fanout) + 2000)
    counts = Counter(map(bytes, subsets))
    assert np.diff(subsets).all()
    assert len(counts) == comb(degree, fanout)
    assert chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.parametrize("degree", [5, 100])
def test_draws_are_independent_between_rows_and_between_keys(degree):
    first, second = (draw(degree, 1, 20_000, key).ravel() % 5 for key in (0, 1))
    for one, other in [(first[1:], first[:-1]), (first, second)]:
        assert chisquare(np.bincount(5 * one + other, minlength=25)).pvalue > 1e-3


@pytest.mark.parametrize("number", [kernels.number_by_index, kernels.number_by_hash])
@given(ends=st.lists(st.integers(0, 63), max_size=60))
def test_nodes_are_numbered_in_order_of_appearance(number, ends):
    twin = list(dict.fromkeys(ends))
    edges, nodes = np.array(ends, np.int32), np.empty(len(twin) + 1, np.int32)
    count = number(edges, nodes, 0, np.zeros(64, np.int32))
    assert nodes[:count].tolist() == twin
    assert edges.tolist() == [twin.index(end) for end in ends]


def test_edges_beyond_two_to_the_32_are_reached():
    """Node 0 has that many loops, on pages that take no memory. Then come 1 -> 2 -> 3 -> 1."""
    loops, no_reserve = 2**32 + 5, 0x4000
    pages = mmap.mmap(-1, 2 * (loops + 3), mmap.MAP_PRIVATE | no_reserve)
    indices = np.frombuffer(pages, np.uint16)
    indices[loops:] = 2, 3, 1
    graph = Graph(np.r_[0, loops + np.arange(4)], indices, np.array(1.0), loops)

    def sample(node, fanouts):
        budget = Budget(graph, fanouts, 1, 10**6)
        epoch = Epoch(budget, np.array([node], np.int32), np.zeros((1, 2), int))
        return Batch(epoch(0), 0, budget)

    batch = sample(2, (-1, 4))
    assert batch.input_nodes.tolist() == [2, 3, 1]
    assert batch.blocks[0].toarray().tolist() == [[0, 1, 0], [0, 0, 1]]
    positions, ends = np.empty(200, np.int64), np.empty(200, np.int32)
    kernels.draw_edges(indices, np.array([0]), np.array([loops]), 200, 0, positions, ends)
    assert 70 < (positions >= 2**31).sum() < 130
    assert positions.min() >= 0 and positions.max() < loops
