"""Kernel matrices from BLAS that libsvm cannot tell from its own.

libsvm trains on kernel values rounded to float32, and on a diagonal in float64. One value that
rounds the other way can send its solver down another path, and move predictions by about `tol`. So
the diagonal, and the few values close to a rounding boundary, are computed libsvm's way.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.blas import ddot
from sklearn.utils.extmath import safe_sparse_dot

from shmtune.memory import empty
from shmtune.records import Activity, ProgressCallback
from shmtune.shortcuts.contract import Declined

Floats = NDArray[np.float64]

EPSILON = float(np.finfo(np.float64).eps)
TILE = 192  # rows and columns; a tile and its temporaries stay in the cache
MAX_REPAIRS = 0.003  # of a tile; each costs as much as some hundred values from BLAS
CANCELS = "large terms cancel or overflow in the kernel, so rounding would show; scale the columns"


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float

    def values(self, dots: Any, squares: Any, library: Any = np) -> Any:
        """From x·y and |x|² + |y|², in libsvm's order. `math` gives its very exp and tanh."""
        if self.name == "linear":
            return dots
        if self.name == "rbf":
            return library.exp(-self.gamma * (squares - 2 * dots))
        inner = self.gamma * dots + self.coef0
        return library.tanh(inner) if self.name == "sigmoid" else _power(inner, self.degree)

    def error(self, values: Floats, dots: Floats, slack: Any) -> Any:
        """How far the values may be off, if the products are off by up to `slack`."""
        if self.name == "linear":
            return slack
        if self.name == "rbf":
            return values * (4 * EPSILON + 4 * self.gamma * slack)
        inner = self.gamma * dots + self.coef0
        moved = self.gamma * slack + (slack > 0) * EPSILON * abs(inner)
        if self.name == "sigmoid":
            return moved + 4 * EPSILON * abs(values)
        return 2 * self.degree * _power(abs(inner) + moved, max(self.degree - 1, 0)) * moved


class Points:
    """Rows of float64: C-ordered, or CSR with sorted indices."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.squares = np.array([self.dot(i, i) for i in range(X.shape[0])])

    def dot(self, i: int, j: int) -> float:
        """As libsvm sums it: by SciPy's BLAS, or else entry by entry."""
        X = self.X
        if not sparse.issparse(X):
            return ddot(X[i], X[j])
        one, other = (slice(X.indptr[row], X.indptr[row + 1]) for row in (i, j))
        if i == j:
            terms = X.data[one] ** 2
        else:
            _, left, right = np.intersect1d(X.indices[one], X.indices[other], True, True)
            terms = X.data[one][left] * X.data[other][right]
        return float(terms.cumsum()[-1]) if len(terms) else 0.0

    @cached_property
    def sums_exactly(self) -> bool:
        """Whether the products are whole numbers that float64 holds in any order."""
        entries = self.X.data if sparse.issparse(self.X) else self.X
        return bool(4 * self.squares.max() < 2**53 and (entries == entries.round()).all())

    @cached_property
    def precision(self) -> float:
        """How far two orders of summing a product differ, relative to the sum of its terms' sizes.

        SciPy multiplies sparse rows in libsvm's order.
        """
        if sparse.issparse(self.X) or self.sums_exactly:
            return 0.0
        return EPSILON * (2 + math.sqrt(self.X.shape[1]))


def training_matrix(kernel: Kernel, points: Points, on_progress: ProgressCallback) -> Floats:
    n_rows = len(points.squares)
    matrix = empty((n_rows, n_rows), np.float64)
    for top in range(0, n_rows, TILE):
        on_progress(Activity.COLUMNS, top, n_rows)
        for left in range(0, top + 1, TILE):
            rows, columns = slice(top, top + TILE), slice(left, left + TILE)
            matrix[rows, columns] = tile = _training_tile(kernel, points, rows, columns)
            matrix[columns, rows] = tile.T
    diagonal = [kernel.values(square, 2 * square, math) for square in points.squares.tolist()]
    np.fill_diagonal(matrix, diagonal)
    return matrix


def scoring_matrix(kernel: Kernel, queries: Points, points: Points) -> tuple[Floats, float]:
    """The kernel between queries and training rows, and the typical rounding of its worst value."""
    matrix, rounding = empty((len(queries.squares), len(points.squares)), np.float64), 0.0
    precision = 0.0 if points.sums_exactly and queries.sums_exactly else EPSILON
    for top in range(0, len(matrix), TILE):
        rows = slice(top, top + TILE)
        dots = safe_sparse_dot(queries.X[rows], points.X.T, dense_output=True)
        squares = queries.squares[rows, None] + points.squares
        matrix[rows] = values = _finite(kernel.values(dots, squares))
        error = kernel.error(values, dots, precision / 2 * squares)
        rounding = max(rounding, float(np.max(error)))
    if not rounding <= 1e-9 * max(matrix.max(), -matrix.min()):
        raise Declined(CANCELS)
    return matrix, rounding


def _training_tile(kernel: Kernel, points: Points, rows: slice, columns: slice) -> Floats:
    these, those = points.X[rows], points.X[columns]
    dots = safe_sparse_dot(these, those.T, dense_output=True)
    squares = points.squares[rows, None] + points.squares[columns]
    values = _finite(kernel.values(dots, squares))
    slack = points.precision / 2 * squares
    doubtful = _near_a_boundary(values, kernel.error(values, dots, slack))
    allowed = MAX_REPAIRS * TILE**2
    if np.count_nonzero(doubtful) > allowed and points.precision:
        # A tighter bound, for rows that have few columns in common or very different lengths.
        slack = points.precision * (abs(these) @ abs(those).T)
        doubtful = _near_a_boundary(values, kernel.error(values, dots, slack))
    if rows == columns:
        np.fill_diagonal(doubtful, False)
    if np.count_nonzero(doubtful) > allowed:
        raise Declined(CANCELS)
    for i, j in np.argwhere(doubtful).tolist() if doubtful.any() else ():
        dot = points.dot(rows.start + i, columns.start + j)
        values[i, j] = kernel.values(dot, float(squares[i, j]), math)
    return values


def _near_a_boundary(values: Floats, error: Any) -> NDArray[np.bool_]:
    return (values - error).astype(np.float32) != (values + error).astype(np.float32)


def _finite(values: Floats) -> Floats:
    if not max(values.max(), -values.min()) < float(np.finfo(np.float32).max):
        raise Declined(CANCELS)
    return values


def _power(base: Any, degree: int) -> Any:
    """By repeated squaring, which rounds as libsvm does."""
    result = base * 0.0 + 1.0
    for bit in range(degree.bit_length()):
        if bit:
            base = base * base
        if degree >> bit & 1:
            result = result * base
    return result
