"""Guesses at the time and the memory of fits of `LogisticRegression`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from shmtune.logistic.recipe import AVERAGING
from shmtune.logistic.sklearn_private import KEEPS_DTYPE
from shmtune.logistic.table import Table
from shmtune.shortcuts.contract import Setting

LANES = 8  # paths of SAG or SAGA that cost no more than one
_PER_FIT = 1e-3  # seconds, of its checks and its score
# Of the estimator's own solver: its iterations on an easy table, and for each of them the seconds
# of a call, of a row and of a value. Hard tables take up to `max_iter`.
_RATES = {
    "lbfgs": (30, 2e-4, 2e-8, 1e-9),
    "liblinear": (8, 0.0, 5e-8, 1e-8),
    "newton-cd": (8, 2e-3, 1e-7, 2e-8),
    "newton-cd-gram": (8, 1e-3, 1e-7, 1e-8),
    "newton-cg": (8, 2e-3, 1e-7, 1e-8),
    "newton-cholesky": (6, 1e-3, 1e-7, 1e-8),
    "sag": (25, 0.0, 5e-8, 4e-9),
    "saga": (25, 0.0, 5e-8, 5e-9),
}
_SPARSE_EPOCHS = 4  # times as many, since scikit-learn slows the intercept on sparse rows
L1_FACTOR = 2  # by which an L1 penalty slows a job
_FEW_VALUES = 10  # in a column, below which the passes over all weights are most of an epoch
_CACHED_BYTES = 2**20


class Size(NamedTuple):
    """What is known of a fold's training rows."""

    n_rows: int
    n_columns: int
    n_values: int
    n_outputs: int
    is_sparse: bool

    @classmethod
    def of(cls, table: Table) -> Self:
        n_rows, n_columns = table.X.shape
        return cls(n_rows, n_columns, table.X.size, table.n_outputs, table.is_sparse)

    @classmethod
    def guessed(cls, setting: Setting) -> Self:
        X, n_outputs = setting.X, setting.n_classes if setting.n_classes > 2 else 1
        width = X.nnz / max(X.shape[0], 1) if sparse.issparse(X) else setting.n_columns
        n_values = int(width * setting.n_train)
        return cls(setting.n_train, setting.n_columns, n_values, n_outputs, sparse.issparse(X))

    @property
    def n_weights(self) -> int:
        return (self.n_columns + 1) * self.n_outputs


def plain_seconds(solver: str, max_iter: int, size: Size) -> float:
    """Guess, on the low side, how long one fit takes the estimator's own solver."""
    n_iter, per_call, per_row, per_value = _RATES[solver]
    n_iter *= _SPARSE_EPOCHS if size.is_sparse and solver in AVERAGING else 1
    each = per_call + size.n_outputs * (per_row * size.n_rows + per_value * size.n_values)
    return _PER_FIT + min(n_iter, max_iter) * each


def job_seconds(solver: str, max_iter: int, size: Size, n_paths: int, n_members: int) -> float:
    """Guess a job's time on a table that is neither easy nor hard."""
    n_runs = -(-n_paths // LANES) if solver in AVERAGING else n_paths
    return 2 * n_runs * plain_seconds(solver, max_iter, size) + n_members * _PER_FIT


def suits_lanes(size: Size, l1_ratios: Sequence[float]) -> bool:
    """Tell whether these paths of SAG or SAGA are sooner in one vector than one after the other.

    A vector runs as long as its slowest lane, and moves eight times the memory of one fit.
    """
    is_cached = 2 * 8 * LANES * (size.n_weights + size.n_columns) < _CACHED_BYTES
    n_lanes, has_classes = len(l1_ratios), size.n_outputs > 1
    if (is_cached and not has_classes) or np.count_nonzero(l1_ratios) > 1:
        return True
    if is_cached or not size.is_sparse:
        return n_lanes >= 1 + 2 * has_classes + (not is_cached)
    return n_lanes >= 4 + has_classes and size.n_values > _FEW_VALUES * size.n_columns


def saved_share(solver: str) -> float:
    """Guess how much of its time the estimator's own solver would lose to the kernels."""
    return 0.8 if solver in AVERAGING else 0.3


def table_bytes(size: Size) -> int:
    """Return the size of the checked rows."""
    return (12 if size.is_sparse else 8) * size.n_values + 12 * size.n_rows


def solver_bytes(solver: str, size: Size) -> int:
    """Guess the peak of a solver, whether it is ours or the estimator's own."""
    by_row = 8 * size.n_rows * size.n_outputs
    if solver in AVERAGING:
        vectors = (size.n_rows + 3 * size.n_columns) * size.n_outputs + 2 * size.n_rows
        return 8 * LANES * (vectors + 2 * size.n_columns) + 48 * (size.n_rows + size.n_weights)
    if solver == "liblinear":
        return 44 * (size.n_values + size.n_rows) + 14 * by_row + 80 * size.n_weights
    if solver == "lbfgs":
        widened = table_bytes(size) // 2 * (not KEEPS_DTYPE)  # beyond what float32 rows leave free
        return widened + 3 * by_row + 56 * size.n_rows + 320 * size.n_weights
    squares = 32 * size.n_weights**2 * (solver != "newton-cg")
    if solver == "newton-cd" and size.n_columns > size.n_rows:
        squares = 0
    return 2 * table_bytes(size) + 8 * by_row + 96 * size.n_weights + squares
