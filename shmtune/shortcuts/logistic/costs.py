"""Guesses at the time and the memory of fits of `LogisticRegression`."""

from typing import NamedTuple, Self

from scipy import sparse

from shmtune.logistic.recipe import AVERAGING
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
        return cls(*table.X.shape, table.X.size, table.n_outputs, table.is_sparse)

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


def suits_one_lane(size: Size, l1_ratio: float) -> bool:
    """Tell whether a lone fit by SAG or SAGA is sooner in a vector whose other lanes are idle."""
    is_cached = 4 * 8 * LANES * size.n_weights < _CACHED_BYTES
    return is_cached or (size.is_sparse and l1_ratio > 0)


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
        return 3 * by_row + 56 * size.n_rows + 320 * size.n_weights
    squares = 32 * size.n_weights**2 * (solver != "newton-cg")
    if solver == "newton-cd" and size.n_columns > size.n_rows:
        squares = 0
    return 2 * table_bytes(size) + 8 * by_row + 96 * size.n_weights + squares
