"""The compiled kernels against their plain twins."""

import numpy as np
import plain_svm
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from shortcut_cases import table

from shmtune.records import no_progress
from shmtune.svm import matrix as matrices
from shmtune.svm.matrix import KernelMatrix, Problem
from shmtune.svm.recipe import Kernel, Room, Rules, padded
from shmtune.svm.table import Table

KERNELS = [
    Kernel.named("linear", 0, 0, 0),
    *(Kernel.named("rbf", gamma, 0, 0) for gamma in (0, 1e-3, 0.3, 4)),
    *(Kernel.named("poly", 0.2, coef0, degree) for coef0, degree in ((0, 2), (-1, 1), (1, 0))),
    *(Kernel.named("sigmoid", gamma, coef0, 0) for gamma, coef0 in ((0.01, 0), (2, -1))),
]


def matrix_of(X, kernel, multiplies=False, on_progress=no_progress):
    rows = Table.of(X, {}).prepare(np.zeros if multiplies else None, no_progress)
    return KernelMatrix(rows, kernel, Room.within(2**24, X.shape[0], 0), on_progress)


def two_classes(n_rows, bounds):
    return Problem(np.arange(n_rows, dtype=np.uint32), n_rows // 2, np.ones(n_rows) * bounds)


@pytest.mark.parametrize("kind", ["ordinary", "tied", "scales", "timestamp", "wide", "sparse"])
def test_stored_rows_are_libsvms_values_rounded_to_float32(kind):
    X = table(kind, rows=70, columns=21)()[0]
    if kind == "timestamp":
        X[:, -1] -= 1.7e9 - 1e6  # its square still drowns ten digits of a distance
    for turn, kernel in enumerate(KERNELS):
        matrix = matrix_of(X, kernel, multiplies=turn % 2)
        matrix.solve(two_classes(70, 1e-30), Rules(max_iter=500))  # each row goes to its bound
        record = matrix._matrix._fields
        read = np.flatnonzero(record["place_of"] >= 0)
        stored = record["stored"].reshape(-1, padded(70))[record["place_of"][read], :70]
        expected = plain_svm.kernel_matrix(X, kernel)
        assert len(read) >= 2
        assert_array_equal(stored, expected[read].astype(np.float32))
        assert_array_equal(record["diagonal"], expected.diagonal())


@pytest.mark.parametrize("seed", range(10))
def test_the_solver_takes_the_steps_of_its_twin(seed):
    random = np.random.default_rng(seed)
    n_rows, kernel = int(random.integers(2, 50)), KERNELS[seed]
    X = random.standard_normal((n_rows, 4)).round(seed % 3)
    X = sparse.csr_array(X) if seed % 2 else X
    problem = two_classes(n_rows, 3 * random.exponential(size=n_rows))
    ours = matrix_of(X, kernel).solve(problem, Rules(shrinking=False))
    signs = np.where(problem.rows < problem.n_positive, 1.0, -1.0)
    expected, n_steps = plain_svm.solve(
        plain_svm.kernel_matrix(X, kernel), signs, problem.bounds, 1e-3
    )
    assert ours.n_iter == n_steps
    assert_array_equal(ours.coefficients, expected)


def test_a_fit_that_pauses_after_each_step_reports_it_and_ends_alike(monkeypatch):
    X, problem, steps = table(rows=60)()[0], two_classes(60, 2), []
    whole = matrix_of(X, KERNELS[0]).solve(problem, Rules())
    monkeypatch.setattr(matrices, "WORK_OF_A_CALL", 1)
    monkeypatch.setattr(matrices, "SECONDS_BETWEEN_REPORTS", 0)
    paused = matrix_of(X, KERNELS[0], on_progress=lambda _, done, total: steps.append(done))
    assert_array_equal(paused.solve(problem, Rules()).coefficients, whole.coefficients)
    assert sorted(set(steps)) == list(range(1, whole.n_iter + 1))
