"""A leap over equal steps has the bits of single steps, at ties and at changes of exponent too."""

import logistic_twin
import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

from shmtune.logistic.kernels.lagging import catch_up
from shmtune.logistic.kernels.lanes import LANES, load, store
from shmtune.trees.kernels.pointers import start_of


@njit
def caught_up(vectors, starts, sizes, end):
    given = start_of(vectors)
    weight, total, steps, prox = load(given, 0), load(given, 1), load(given, 2), load(given, 3)
    runs = start_of(starts), start_of(sizes), prox > 0, True
    store(given, 0, catch_up(weight, total, steps, prox, (0, end, len(starts) - 1), runs))
    return vectors[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_catching_up_equals_replaying_each_step(dtype):
    random, spacing = np.random.default_rng(0), np.finfo(dtype).eps
    for _ in range(400):
        counts = random.integers(1, 30, 3)
        # Steps are a few quarters of the spacing of floats just above 1, where the weights lie.
        sizes = (random.integers(1, 12, (3, 2, LANES)) * spacing / 4).astype(dtype)
        offset = random.choice([0, 20, 300, 1e5]) + random.integers(-5, 40, LANES)
        weight = random.choice([-1, 1], LANES) * (random.choice([0, 1, 1, 1]) + offset * spacing)
        total = random.choice([-3, -2, -1, 1, 2, 3], LANES)
        steps, prox = np.repeat(sizes, counts, axis=0).transpose(1, 2, 0)
        vectors = np.array([weight, total, steps.sum(axis=1), prox.sum(axis=1)], dtype)
        expected = [
            logistic_twin.shrink(w - g * all_steps, all_prox)
            if abs(g * all_steps) < all_prox
            else logistic_twin.replay(w, g, steps[lane], prox[lane])
            for lane, (w, g, all_steps, all_prox) in enumerate(vectors.T)
        ]
        starts = (counts.cumsum() - counts).astype(np.int32)
        assert_array_equal(caught_up(vectors, starts, sizes, counts.sum()), expected, strict=True)
