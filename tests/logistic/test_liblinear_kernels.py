"""The kernels of liblinear's two solvers equal their plain twins."""

from itertools import islice

import liblinear_twin as twin
import numpy as np
import pytest
from logistic_problems import rows_of
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from shmtune.logistic import liblinear
from shmtune.logistic.kernels import trust_region
from shmtune.logistic.table import Problem, read_table

pytestmark = pytest.mark.parametrize(("seed", "C"), list(enumerate([0.1, 1, 30])))


def problem_of(seed, C):
    """Return the rows as the kernels take them and as the twins do, and their costs."""
    X, y = rows_of(seed)
    X, weights = X[:, :8], 1.0 + np.arange(len(y)) % 3
    X[::3, 0] = 0  # so that columns are of all three kinds: full, sparse, and of ones
    rows = liblinear._Rows(Problem(read_table(X, y), weights, LogisticRegression()))
    order = np.argsort(y, kind="stable")
    signed = np.column_stack([X, np.ones(len(y))]) * (2 * y - 1)[:, None]
    return rows, signed[order], C * weights[order]


def test_each_step_of_descent(seed, C):
    rows, signed, costs = problem_of(seed, C)
    iterates = liblinear._descend(rows, rows.signs(1), costs, 1e-4, liblinear.Twister(seed))
    steps = [each.copy() for each in islice(iterates, 1, 12)]
    assert len(steps) > 3
    assert_allclose(steps, list(islice(twin.descend(signed, costs, seed), len(steps))), atol=1e-9)


def test_the_passes_of_the_trust_region(seed, C):
    rows, signed, costs = problem_of(seed, C)
    weights, direction = np.random.default_rng(seed).standard_normal((2, rows.n_columns))
    solver, bent = liblinear._TrustRegion(rows, rows.signs(1), costs), np.zeros(rows.n_columns)
    gradient, hessian = twin.derivatives(signed, costs, weights)
    assert_allclose(
        solver._loss(weights), twin.loss(signed, costs, weights) + weights @ weights / 2
    )
    assert_allclose(solver._gradient(weights), gradient + weights)
    trust_region.add_hessian_product(solver._rows.address, direction, bent)
    assert_allclose(bent, hessian @ direction)
