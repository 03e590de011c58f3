import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shortcut_cases import table
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVR

from shmtune.records import no_progress
from shmtune.shortcuts.contract import Declined
from shmtune.shortcuts.kernel.matrix import Kernel, Points, scoring_matrix, training_matrix

NAMES = ["linear", "rbf", "poly", "sigmoid"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["ordinary", "repeated", "tied", "sparse"])
def test_libsvm_takes_the_same_steps_on_the_matrix_as_on_its_own_kernel(kind, name):
    X, y = table(kind, rows=230, columns=40)()
    matrix = training_matrix(Kernel(name, 0.02, 3, 0.5), Points(X), no_progress)
    ours = SVR(kernel="precomputed", C=0.3).fit(matrix, y)
    theirs = SVR(kernel=name, gamma=0.02, degree=3, coef0=0.5, C=0.3).fit(X, y)
    assert (ours.n_iter_, ours.intercept_) == (theirs.n_iter_, theirs.intercept_)
    assert_array_equal(ours.support_, theirs.support_)


def test_values_near_a_rounding_boundary_are_repaired():
    X, y = table(rows=400, columns=40)()
    X += 15  # far enough from the origin that some values from BLAS round the other way
    matrix = training_matrix(Kernel("rbf", 0.02, 3, 0.0), Points(X), no_progress)
    ours, theirs = SVR(kernel="precomputed").fit(matrix, y), SVR(gamma=0.02).fit(X, y)
    assert_array_equal(ours.dual_coef_, theirs.dual_coef_)


@pytest.mark.parametrize("name", NAMES)
def test_the_scoring_matrix_is_the_kernel(name):
    X, _ = table(rows=250)()
    matrix, _ = scoring_matrix(Kernel(name, 0.1, 5, 0.5), Points(X[50:]), Points(X[:50]))
    params = {"gamma": 0.1, "degree": 5, "coef0": 0.5}
    expected = pairwise_kernels(X[50:], X[:50], name, filter_params=True, **params)
    assert_allclose(matrix, expected, atol=1e-12)


def test_a_kernel_that_is_mostly_rounding_is_declined():
    X = np.random.default_rng(0).standard_normal((100, 8)) + 1e5
    with pytest.raises(Declined, match="scale the columns"):
        training_matrix(Kernel("rbf", 0.1, 3, 0.0), Points(X), no_progress)
